"""All that is process-wide: Hydra, error reports, signals and the allocator's settings."""
