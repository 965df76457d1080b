"""The user-item graph as the baselines see it: users are the first nodes, and items follow."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import coalesce

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.ops.indexing import group_by
from dhsl_dist.ops.sparse import sparse_product


@dataclass(frozen=True)
class Sparse:
    """A square matrix that knows its transpose, which torch would build at every backward."""

    offsets: Tensor
    columns: Tensor
    weights: Tensor
    transpose: tuple[Tensor, Tensor, Tensor]  # its offsets and columns, and the weights' order

    @classmethod
    def of(cls, edges: Tensor, weights: Tensor, nodes: int) -> "Sparse":
        """The weights of repeated edges add up."""
        (rows, columns), weights = coalesce(edges, weights, nodes)
        offsets, order = group_by(columns, nodes)
        transpose = offsets, rows[order].int(), order
        return cls(group_by(rows, nodes)[0], columns.int(), weights, transpose)

    def csr(self) -> Tensor:
        """For PyG's layers."""
        offsets, columns, nodes = self.offsets.long(), self.columns.long(), len(self.offsets) - 1
        shape = nodes, nodes
        return torch.sparse_csr_tensor(offsets, columns, self.weights, shape, check_invariants=True)

    def __matmul__(self, x: Tensor) -> Tensor:
        return _Product.apply(self, x)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Sparse, x: Tensor) -> Tensor:
        ctx.matrix = matrix
        return sparse_product(matrix.offsets, matrix.columns, matrix.weights, x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        offsets, columns, order = ctx.matrix.transpose
        return None, sparse_product(offsets, columns, ctx.matrix.weights[order], gradient)


@dataclass(frozen=True)
class Graph:
    users: int
    items: int
    behaviors: int
    pairs: Pairs

    @property
    def nodes(self) -> int:
        return self.users + self.items

    @cached_property
    def links(self) -> Tensor:
        """[2, pairs]: the user's node and the item's."""
        return torch.stack([self.pairs.user, self.pairs.item + self.users]).long()

    @cached_property
    def edges(self) -> Tensor:
        """[2, 2 * pairs]: the links in both directions."""
        return torch.cat([self.links, self.links.flip(0)], 1)

    @cached_property
    def degrees(self) -> Tensor:
        return torch.bincount(self.edges[0], minlength=self.nodes).float()

    def of_behavior(self, behavior: int) -> "Graph":
        return replace(self, pairs=self.pairs.having(1 << behavior))

    def mean(self) -> Sparse:
        """D^-1 A: each node's mean over its neighbours."""
        return Sparse.of(self.edges, 1 / self.degrees[self.edges[0]], self.nodes)

    def symmetric(self) -> Sparse:
        """D^-1/2 A D^-1/2."""
        return Sparse.of(self.edges, self.degrees[self.edges].prod(0).rsqrt(), self.nodes)

    def incidence(self) -> Tensor:
        """The [users, items] block of `symmetric`, as a sparse tensor."""
        ends = torch.stack([self.pairs.user, self.pairs.item])
        weights = self.degrees[self.links].prod(0).rsqrt()
        shape = self.users, self.items
        return torch.sparse_coo_tensor(ends, weights, shape, check_invariants=True).coalesce()
