"""Event logs in, a partitioned dataset out. `pipeline.py` shows the steps."""

from dhsl_dist.preparation.entry import open_prepared, prepare, read_pairs

__all__ = ["open_prepared", "prepare", "read_pairs"]
