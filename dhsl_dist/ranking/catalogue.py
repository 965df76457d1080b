"""All items, whether this process holds them or the ranks hold a shard each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from dhsl_dist.ops.indexing import distinct
from dhsl_dist.parallel.shard import Route, Shard
from dhsl_dist.ranking.inputs import Nodes
from dhsl_dist.ranking.top_k import Factors, ItemBlock

BLOCK_ITEMS = 2**17
Table = TypeVar("Table", Nodes, Factors)


@dataclass(frozen=True)
class Catalogue:
    """With a shard, `nodes` and all tables are this rank's rows, and every rank must call alike."""

    nodes: Nodes
    shard: Shard | None = None

    def fetch(self, table: Table, ids: Tensor) -> tuple[Table, Tensor]:
        """A table that holds the items `ids`, and their rows in it."""
        if self.shard is None:
            return table, ids
        wanted, rows = distinct(ids, self.shard.total)
        return type(table)(*map(Route(self.shard, wanted).fetch, table)), rows

    def count(self, number: int) -> int:
        """The sum over the ranks that share these items."""
        return number if self.shard is None else self.shard.world.count(number)

    def blocks(self, factors: Factors, eligible: Tensor) -> Iterable[ItemBlock]:
        """Local blocks are made once. Sharded ones come from their owners on each pass."""
        if self.shard is not None:
            return _ShardedBlocks(self.shard, (*factors, eligible.to(torch.uint8)))
        parts = zip(*(table.split(BLOCK_ITEMS) for table in (*factors, eligible)), strict=True)
        return [
            ItemBlock(place * BLOCK_ITEMS, Factors(vectors, bias), listed)
            for place, (vectors, bias, listed) in enumerate(parts)
        ]


@dataclass(frozen=True)
class _ShardedBlocks:
    shard: Shard
    tables: tuple[Tensor, ...]

    def __iter__(self) -> Iterator[ItemBlock]:
        streams = (self.shard.blocks(table, BLOCK_ITEMS) for table in self.tables)
        for (first, vectors), (_, bias), (_, eligible) in zip(*streams, strict=True):
            yield ItemBlock(first, Factors(vectors, bias), eligible)
