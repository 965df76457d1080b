"""The layout of a prepared dataset, and the manifest that describes it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from dhsl_dist.data.timeline import Timeline
from dhsl_dist.storage.formats.dataset import DATASET

# Values of an edge's `split` column.
TRAIN, VALID, TEST = 0, 1, 2
# A further behaviour on a pair from an earlier period: no input then, and no new pair to predict.
LATER = 3

# A pair's behaviours are the bits of one int32.
MAX_BEHAVIORS = 31


def nodes_dir(dataset: Path, side: str) -> Path:
    """Parquet parts of `node` (int32, ascending), `id` (string) and optional `attributes`."""
    return dataset / side


def edges_dir(dataset: Path, behavior: int) -> Path:
    """Parquet parts of `user`, `item` (int32) and `split` (int8), sorted by user, then item."""
    return dataset / "edges" / f"behavior-{behavior:02d}"


def events_dir(dataset: Path) -> Path:
    """Parquet parts of the columns of `Events`, in its order. Only a dataset with a timeline."""
    return dataset / "events"


@dataclass(frozen=True)
class Manifest:
    rows_read: int
    rows_skipped: int
    users: int
    items: int
    behaviors: dict[str, int]  # name to distinct pairs; the order gives each its number
    pairs: int  # distinct pairs over all behaviours
    target: str | None
    splits: dict[str, int]  # target pairs (any pair without a target) in train, valid and test
    user_attributes: int  # width; 0 for none
    item_attributes: int
    timeline: Timeline | None  # None for a random split, which keeps no events
    fingerprint: str  # of the contents: equal for equal ids, edges, events, splits and attributes
    source: dict[str, Any]  # the files and settings it was made from
    summary: dict[str, Any]  # figures for people

    @property
    def target_index(self) -> int | None:
        return None if self.target is None else list(self.behaviors).index(self.target)

    def write(self, dataset: Path) -> None:
        DATASET.write(dataset, asdict(self))

    @classmethod
    def read(cls, dataset: Path) -> "Manifest":
        fields = DATASET.read(dataset)
        fields["timeline"] = fields["timeline"] and Timeline(**fields["timeline"])
        return cls(**fields)
