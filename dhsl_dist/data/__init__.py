"""The prepared dataset: its settings, its manifest and one rank's share of it."""
