"""A rank's part of the incidence matrices, and the product with them.

Edges live with their user. Items to users fetches the item rows that this rank's edges touch and
multiplies locally; users to items multiplies locally and sends partial sums to the items' owners.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.data.pairs import Pairs, joined_ranges
from dhsl_dist.data.sides import Sides
from dhsl_dist.errors import require
from dhsl_dist.ops.indexing import distinct, group_by, true_before, true_places
from dhsl_dist.ops.recycling import recycled
from dhsl_dist.ops.sparse import sparse_product
from dhsl_dist.parallel.shard import Route, Shard


class CSR(NamedTuple):
    """A 0/1 matrix in CSR form."""

    offsets: Tensor
    columns: Tensor

    def times(self, x: Tensor) -> Tensor:
        return sparse_product(self.offsets, self.columns, None, x)

    def of_rows(self, rows: Tensor) -> "CSR":
        first, stop = self.offsets[rows], self.offsets[rows + 1]
        offsets = F.pad((stop - first).cumsum(0, dtype=torch.int32), (1, 0))
        return CSR(offsets, self.columns[joined_ranges(first, stop)[1]])


@dataclass(frozen=True)
class Entries:
    """A CSR matrix whose entries carry their pair's hash, so a view masks H and H^T alike."""

    offsets: Tensor
    columns: Tensor
    edge_hash: Tensor
    is_added_edge: Tensor  # a random edge that only views can switch on

    def keeping(self, mask: Tensor) -> CSR:
        """One pass, with no sort. It pays: a zero weight would cost its row in every product."""
        columns = self.columns.index_select(0, true_places(mask))
        return CSR(true_before(mask).index_select(0, self.offsets), columns)


class Incidence:
    """Several relations as one block-diagonal matrix, so they share each product and message.

    A relation is a set of behaviour bits. States are [relations, local nodes, width].
    """

    def __init__(
        self,
        shards: Sides[Shard],
        pairs: Pairs,
        relations: Sequence[int],
        edge_hash: Tensor,
        is_added_edge: Tensor,
    ) -> None:
        self.world, self.relations = shards.users.world, len(relations)
        self.sizes = shards.map(len)
        members = [true_places(pairs.behaviors & bits != 0).int() for bits in relations]
        require(
            max(sum(map(len, members)), shards.items.total * self.relations) < 2**31,
            "a rank would hold more than 2**31 edges or items: use more ranks",
        )
        user_rows = torch.cat(
            [pairs.user[rows] + r * self.sizes.users for r, rows in enumerate(members)]
        )
        item_rows, touched = self._plan_item_rows(shards.items, [pairs.item[m] for m in members])
        pair = torch.cat(members)
        edge_hash, is_added_edge = edge_hash[pair], is_added_edge[pair]
        all_rows = torch.arange(self.relations * self.sizes.users + 1, device=pair.device)
        user_offsets = torch.searchsorted(user_rows, all_rows.int(), out_int32=True)
        item_offsets, order = group_by(item_rows, touched)
        self.entries = Sides(
            Entries(user_offsets, item_rows, edge_hash, is_added_edge),
            Entries(item_offsets, user_rows[order], edge_hash[order], is_added_edge[order]),
        )

    def _plan_item_rows(self, items: Shard, by_relation: list[Tensor]) -> tuple[Tensor, int]:
        """Each entry's row among the item rows that this rank works on, and their number."""
        self._route = None
        if self.world.size == 1:
            rows = torch.cat([item + r * items.total for r, item in enumerate(by_relation)])
            return rows, self.relations * items.total
        # Item-major ids keep each owner's rows together on the wire.
        ids = torch.cat([item * self.relations + r for r, item in enumerate(by_relation)])
        touched, rows = distinct(ids, items.total * self.relations)
        self._route = Route(items.widened(self.relations), touched)
        item, relation = self._route.rows // self.relations, self._route.rows % self.relations
        self._served = relation * len(items) + item
        self._partial_sums = CSR(*group_by(self._served, self.relations * len(items)))
        return rows, len(touched)

    def degrees(self, matrices: Sides[CSR]) -> Sides[Tensor]:
        """[relations, local nodes, 1]"""
        users, items = matrices.map(lambda matrix: matrix.offsets.diff().float()[:, None])
        if route := self._route:
            items = self._partial_sums.times(self.world.exchange(items, route.wanted, route.served))
        return Sides(users, items).map(lambda x, size: x.view(self.relations, size, 1), self.sizes)

    def to_users(self, matrix: CSR, items: Tensor, scales: Tensor) -> Tensor:
        """scales * H items"""
        items = items.flatten(0, 1)
        if route := self._route:
            served = recycled(items, (len(self._served), items.shape[1]))
            torch.index_select(items, 0, self._served, out=served)
            items = self.world.exchange(served, route.served, route.wanted)
        return matrix.times(items).unflatten(0, scales.shape[:2]).mul_(scales)

    def to_items(self, matrix: CSR, users: Tensor, scales: Tensor) -> Tensor:
        """scales * H^T users, where `matrix` is H^T."""
        users = users.flatten(0, 1)
        if route := self._route:
            users = self.world.exchange(matrix.times(users), route.wanted, route.served)
            matrix = self._partial_sums
        return matrix.times(users).unflatten(0, scales.shape[:2]).mul_(scales)
