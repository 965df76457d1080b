"""A prepared dataset. A migration changes the fields of its manifest."""

from typing import Any

from dhsl_dist.safe_text import without_secrets
from dhsl_dist.storage.formats import Fields, Format

# The `data.*` settings that came with version 2, at the values that read a log as version 1 did.
VERSION_1_SETTINGS = {"ids_as_written": True, "keep_negative": True}


def _add_timeline(fields: Fields) -> None:
    """Version 1 kept no events, even where it split by time."""
    fields["timeline"] = None
    settings = fields["source"]["settings"]
    settings.update(VERSION_1_SETTINGS)
    for attributes in (settings["user_attributes"], settings["item_attributes"]):
        attributes["input"] = paths_without_secrets(attributes["input"])


def paths_without_secrets(paths: Any) -> Any:
    """A setting that names one input, several or none, as a manifest holds it."""
    if isinstance(paths, list | tuple):
        return [paths_without_secrets(path) for path in paths]
    return paths and without_secrets(str(paths))


DATASET = Format(
    "dhsl-dist dataset",
    "manifest.json",
    files=(
        "manifest.json",
        "users/part-*.parquet",
        "items/part-*.parquet",
        "events/part-*.parquet",
        "edges/behavior-*/part-*.parquet",
    ),
    migrations=(_add_timeline,),
)
