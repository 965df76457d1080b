"""Event logs in, a partitioned dataset out. `pipeline.py` shows the steps."""

from dhsl_dist.preparation.entry import prepare, read_pairs

__all__ = ["prepare", "read_pairs"]
