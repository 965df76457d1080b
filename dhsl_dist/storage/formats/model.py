"""An exported model. A migration changes the fields of its model.json."""

from dhsl_dist.storage.formats import Format

MODEL = Format(
    "dhsl-dist model",
    "model.json",
    files=("model.json", "users/part-*.parquet", "items/part-*.parquet"),
    migrations=(),
)
