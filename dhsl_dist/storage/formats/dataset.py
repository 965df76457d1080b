"""A prepared dataset. A migration changes the fields of its manifest."""

from dhsl_dist.storage.formats import Format

DATASET = Format(
    "dhsl-dist dataset",
    "manifest.json",
    files=(
        "manifest.json",
        "users/part-*.parquet",
        "items/part-*.parquet",
        "edges/behavior-*/part-*.parquet",
    ),
    migrations=(),
)
