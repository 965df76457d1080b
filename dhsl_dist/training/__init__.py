"""The training job: its loop, DeepSpeed engine, checkpoints, monitoring and export."""
