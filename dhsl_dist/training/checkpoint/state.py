"""What a checkpoint holds, apart from how it is stored."""

from dataclasses import dataclass, field

from torch import Tensor

from dhsl_dist.data.sides import SIDE_NAMES, Sides
from dhsl_dist.parallel.shard import Shard


@dataclass
class Progress:
    step: int = 0  # optimizer steps done; the next one's number is also its pacing step
    best_step: int | None = None
    best_value: float | None = None  # the highest of evaluation.metric after step 0
    stale: int = 0  # scheduled validations since the highest
    validated_step: int | None = None  # of the latest validation
    start_value: float | None = None  # evaluation.metric at step 0


@dataclass
class Tensors:
    """Named tensors: `rows` are this rank's part of a sharded table, `whole` are on every rank."""

    rows: dict[str, tuple[Shard, Tensor]] = field(default_factory=dict)
    whole: dict[str, Tensor] = field(default_factory=dict)

    def __or__(self, other: "Tensors") -> "Tensors":
        return Tensors(self.rows | other.rows, self.whole | other.whole)

    def under(self, prefix: str) -> "Tensors":
        return Tensors(
            {f"{prefix}/{name}": value for name, value in self.rows.items()},
            {f"{prefix}/{name}": value for name, value in self.whole.items()},
        )

    @classmethod
    def of_sides(cls, shards: Sides[Shard], tables: Sides[Tensor]) -> "Tensors":
        """A table with no columns is left out."""
        sides = zip(SIDE_NAMES, shards, tables, strict=True)
        return cls({name: (shard, table) for name, shard, table in sides if table.shape[1]})
