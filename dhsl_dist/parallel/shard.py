"""Who owns which rows of a table, and how other ranks get at them."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor

from dhsl_dist.parallel.world import World


def boundaries(total: int, parts: int) -> list[int]:
    return [total * part // parts for part in range(parts + 1)]


class Shard:
    """This rank's contiguous range of `total` rows."""

    def __init__(self, world: World, total: int, rows_each: int = 1) -> None:
        self.world, self.total = world, total * rows_each
        self.bounds = [bound * rows_each for bound in boundaries(total, world.size)]
        self.sizes = [stop - start for start, stop in pairwise(self.bounds)]
        self.start, self.stop = self.bounds[world.rank : world.rank + 2]

    def __len__(self) -> int:
        return self.stop - self.start

    def widened(self, rows_each: int) -> "Shard":
        """The same owners, for a table with this many consecutive rows for each id."""
        return Shard(self.world, self.total, rows_each)

    def ids(self) -> Tensor:
        return torch.arange(self.start, self.stop, device=self.world.device)

    def spread(self, most: int) -> Tensor:
        """The local rows of up to `most` evenly spaced ids. Ids are in hash order, so this is a
        fair sample."""
        return (self.ids() % -(-self.total // most) == 0).nonzero()[:, 0]

    def count_by_owner(self, ids: Tensor) -> list[int]:
        """How many of the ascending ids each rank owns."""
        return torch.searchsorted(ids, ids.new_tensor(self.bounds)).diff().tolist()

    def blocks(self, rows: Tensor, size: int) -> Iterator[tuple[int, Tensor]]:
        """The whole table in id order, as (first id, block), one block in memory at a time."""
        for owner, (start, stop) in enumerate(pairwise(self.bounds)):
            for first in range(start, stop, size):
                length = min(size, stop - first)
                if owner == self.world.rank:
                    block = rows[first - start :][:length].contiguous()
                else:
                    block = rows.new_empty((length, *rows.shape[1:]))
                yield first, self.world.broadcast(block, owner)


class Sample:
    """A few rows that every rank names alike. `ids` are ascending and on the CPU."""

    def __init__(self, shard: Shard, ids: Tensor) -> None:
        self.world = shard.world
        self.counts = shard.count_by_owner(ids)
        self.ids = ids.to(self.world.device, non_blocking=True)
        self.local = self.ids.split(self.counts)[self.world.rank] - shard.start

    def all_gather(self, owned: Tensor) -> Tensor:
        """All of the sample's rows, from each rank's `table[sample.local]`."""
        return self.world.all_gather(owned, self.counts)

    def read(self, table: Tensor) -> Tensor:
        return self.all_gather(table.index_select(0, self.local))


class Route:
    """A plan to fetch the rows that this rank alone names. `ids` are ascending."""

    def __init__(self, shard: Shard, ids: Tensor) -> None:
        self.world, self.owned = shard.world, len(shard)
        self.wanted = shard.count_by_owner(ids)
        one_each = [1] * self.world.size
        self.served = self.world.exchange(ids.new_tensor(self.wanted), one_each, one_each).tolist()
        self.rows = self.world.exchange(ids, self.wanted, self.served) - shard.start

    def fetch(self, table: Tensor) -> Tensor:
        return self.send(table.index_select(0, self.rows))

    def send(self, rows: Tensor) -> Tensor:
        """As `fetch`, from each owner's `table[route.rows]`."""
        return self.world.exchange(rows, self.served, self.wanted)

    def combine(self, partial: Tensor, how: str = "sum") -> Tensor:
        """The reverse of `fetch`: each owner takes the "sum" or "amax" of what the ranks hold for
        its rows. A row that no rank holds is 0."""
        arrived = self.world.exchange(partial, self.wanted, self.served)
        total = arrived.new_zeros(self.owned, *arrived.shape[1:])
        if how == "sum":
            return total.index_add_(0, self.rows, arrived)
        rows = self.rows.long()[:, None].expand_as(arrived)
        return total.scatter_reduce_(0, rows, arrived, how, include_self=False)
