"""Users as hyperedges over items: the propagation of a model that has no user table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.graph.incidence import CSR
from dhsl_dist.ops.indexing import distinct, group_by, true_places
from dhsl_dist.ops.sparse import sparse_product
from dhsl_dist.parallel.shard import Route, Shard

CHUNK_USERS = 2**18  # whose hyperedge states are in memory at once


class TouchedItems:
    """The items of some of this rank's edges. Only their rows travel to and from their owners."""

    def __init__(self, shard: Shard, items: Tensor) -> None:
        self._route, self.count = None, shard.total
        if shard.world.size > 1:
            wanted, self._rows = distinct(items, shard.total)[0], items.new_zeros(shard.total)
            self._rows[wanted] = torch.arange(len(wanted), dtype=items.dtype, device=items.device)
            self._route, self.count = Route(shard, wanted), len(wanted)

    def rows_of(self, items: Tensor) -> Tensor:
        """The rows that `fetch` gives these touched items."""
        return items if self._route is None else self._rows.index_select(0, items)

    def fetch(self, table: Tensor) -> Tensor:
        return table if self._route is None else self._route.fetch(table)

    def combine(self, partial: Tensor, how: str = "sum") -> Tensor:
        """The reverse of `fetch`: each owner combines what the ranks hold for its rows."""
        return partial if self._route is None else self._route.combine(partial, how)


class ItemGraph:
    """The hypergraph whose nodes are the items, and whose hyperedges are all ranks' `users`."""

    def __init__(self, touched: TouchedItems, pairs: Pairs, users: int) -> None:
        self.touched, pairs = touched, replace(pairs, item=touched.rows_of(pairs.item))
        self.chunks = list(_chunks(pairs, users, touched.count))
        counts = torch.bincount(pairs.item, minlength=touched.count)
        self.degrees = touched.combine(counts.float()[:, None])  # [local items, 1]

    @classmethod
    def of(cls, shard: Shard, pairs: Pairs, users: int) -> "ItemGraph":
        return cls(TouchedItems(shard, pairs.item), pairs, users)

    def sums(self, x: Tensor) -> Tensor:
        """H^T B^-1 H x: for each local item, the sum over its users of the mean of their items."""
        return self.touched.combine(_HyperedgeSums.apply(self.chunks, self.touched.fetch(x)))

    def convolve(self, x: Tensor) -> Tensor:
        """The hypergraph convolution D^-1/2 H^T B^-1 H D^-1/2 x."""
        scales = self.degrees.clamp(min=1).rsqrt()
        return self.sums(x * scales) * scales


@dataclass(frozen=True)
class BatchGraph:
    """The training graph as one step sees it: the batch's hyperedges are those of its view.

    The other users cost nothing, because `cached` has the whole graph's convolution of a recent
    table. The step takes its own users' part out of that, and puts their view's part in.
    """

    view: ItemGraph
    degrees: Tensor  # in the whole graph
    dtype: torch.dtype
    batch: ItemGraph | None  # all edges of the batch; None if it has every user
    cached: Tensor

    def convolve(self, x: Tensor) -> Tensor:
        roots = self.degrees.clamp(min=1).sqrt()
        x, degrees = (x / roots).to(self.dtype), self.view.degrees
        sums = self.view.sums(x)
        if self.batch is not None:
            sums = sums + (self.cached * roots).sub_(self.batch.sums(x.detach()))
            degrees = degrees + self.degrees - self.batch.degrees
        # A mean over the hyperedges that are left has the scale of the whole graph's.
        return sums * (roots / degrees.clamp(min=1) * (degrees > 0))


def _chunks(pairs: Pairs, users: int, items: int) -> Iterator[tuple[CSR, CSR]]:
    """H and H^T for each range of users."""
    offsets = row_offsets(pairs.user, users)
    for first in range(0, max(1, users), CHUNK_USERS):
        own = offsets[first : first + CHUNK_USERS + 1]
        chunk = pairs[int(own[0]) : int(own[-1])]
        item_offsets, order = group_by(chunk.item, items)
        owners = chunk.user.index_select(0, order).sub_(first)
        yield CSR(own - own[0], chunk.item), CSR(item_offsets, owners)


def _hyperedge_sums(chunks: list[tuple[CSR, CSR]], x: Tensor) -> Tensor:
    parts = (
        to_items.times(to_users.times(x).div_(to_users.offsets.diff().clamp_(min=1)[:, None]))
        for to_users, to_items in chunks
    )
    return reduce(Tensor.add_, parts)


class _HyperedgeSums(torch.autograd.Function):
    """The operator is linear and symmetric, so it is its own backward and saves no state."""

    @staticmethod
    def forward(ctx: Any, chunks: list[tuple[CSR, CSR]], x: Tensor) -> Tensor:
        ctx.chunks = chunks
        return _hyperedge_sums(chunks, x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, _hyperedge_sums(ctx.chunks, gradient)


def row_offsets(rows: Tensor, size: int) -> Tensor:
    """The CSR offsets of entries with these ascending rows."""
    return F.pad(torch.bincount(rows, minlength=size).cumsum(0, dtype=torch.int32), (1, 0))


def weighted_sums(
    rows: Tensor, items: Tensor, weights: Sequence[Tensor], size: int, table: Tensor
) -> Tensor:
    """[len(weights), size, d]: under each weighting of the entries, each row's sum of its items.

    `rows` ascend. A weighting may be a mask. Entries of weight 0 cost nothing.
    """
    kept = [true_places(weight.bool()) for weight in weights]
    all_rows = torch.cat([rows.index_select(0, k) + n * size for n, k in enumerate(kept)])
    columns = items.index_select(0, torch.cat(kept)).int()
    values = None
    if weights[0].dtype != torch.bool:
        values = torch.cat([w.index_select(0, k) for w, k in zip(weights, kept, strict=True)])
    sums = sparse_product(row_offsets(all_rows, len(weights) * size), columns, values, table)
    return sums.view(len(weights), size, table.shape[1])
