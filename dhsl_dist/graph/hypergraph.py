"""The dual hypergraphs of base and each behaviour, and the normalised convolution over them."""

from collections.abc import Callable
from enum import Enum
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dhsl_dist.data.pairs import ANY_BEHAVIOR, Pairs
from dhsl_dist.data.sides import Sides
from dhsl_dist.graph.incidence import Entries, Incidence
from dhsl_dist.graph.propagation import Hops, Propagation, Scales, transposed
from dhsl_dist.ops.dense import refuse_gradients
from dhsl_dist.ops.recycling import recycled
from dhsl_dist.parallel.keyed import Key, threshold
from dhsl_dist.parallel.shard import Shard

# Relations share a product while their states stay below this many numbers on a rank.
FUSED_STATE_LIMIT = 2**25

EdgeMask = Callable[[Entries], Tensor]


class Normalization(Enum):
    """The value is the power of the receiving node's degree; the sender's takes the rest."""

    mean = 1.0
    symmetric = 0.5


def relations_of(behaviors: int) -> list[int]:
    """Base, then each behaviour, as behaviour bits. A single behaviour is its own base."""
    return [ANY_BEHAVIOR] + [1 << bit for bit in range(behaviors) if behaviors > 1]


def fused_relations(local_nodes: int, width: int) -> int:
    return max(1, FUSED_STATE_LIMIT // (local_nodes * width))


def real_edges(entries: Entries) -> Tensor:
    return ~entries.is_added_edge


class Hypergraphs:
    """All relations over this rank's pairs, plus `added_edge_rate` times as many random edges.

    Relations are kept in blocks. Those of a block share each sparse product and message.
    """

    def __init__(
        self,
        shards: Sides[Shard],
        pairs: Pairs,
        behaviors: int,
        width: int,
        key: Key,
        added_edge_rate: float = 0.0,
    ) -> None:
        # The labels are part of the random stream: other ones would change a resumed run.
        hash_key, added_key = key / "tickets", key / "decoys"
        self.edge_hash = edge_hash = hash_key.hash32(pairs.ids(shards.users.start))
        is_added_edge = torch.zeros_like(edge_hash, dtype=torch.bool)
        if added_edge_rate:
            pairs, is_added_edge = _with_added_edges(shards, pairs, added_edge_rate, added_key)
            edge_hash = hash_key.hash32(pairs.ids(shards.users.start))
        relations = relations_of(behaviors)
        fused = fused_relations(sum(max(shard.sizes) for shard in shards), width)
        self.blocks = [
            Incidence(shards, pairs, relations[first : first + fused], edge_hash, is_added_edge)
            for first in range(0, len(relations), fused)
        ]

    def view(self, mask: EdgeMask, dtype: torch.dtype) -> list["Convolution"]:
        size = self.blocks[0].relations
        return [Convolution(block, mask, dtype, size * n) for n, block in enumerate(self.blocks)]


def _with_added_edges(
    shards: Sides[Shard], pairs: Pairs, rate: float, key: Key
) -> tuple[Pairs, Tensor]:
    """Copy some edges to a random item. Views switch the copies on, so the CSR never changes."""
    copied = pairs[(key / "lenders").hash32(pairs.ids(shards.users.start)) < threshold(rate)]
    item = (key / "items").below(copied.ids(shards.users.start), shards.items.total).int()
    added = Pairs.merge([Pairs(copied.user, item, copied.behaviors)])
    added = added[pairs.behaviors_at(added.user, added.item) == 0]
    merged = Pairs.merge([pairs, added])
    return merged, added.behaviors_at(merged.user, merged.item) != 0


class Convolution:
    """A block of relations under one edge mask, with the degrees that the mask leaves."""

    def __init__(
        self, incidence: Incidence, mask: EdgeMask, dtype: torch.dtype, first_relation: int = 0
    ) -> None:
        self.incidence, self.dtype = incidence, dtype
        self.relations = slice(first_relation, first_relation + incidence.relations)
        self._matrices = incidence.entries.map(lambda entries: entries.keeping(mask(entries)))
        self.degrees = incidence.degrees(self._matrices)

    def __len__(self) -> int:
        return self.incidence.relations

    def __call__(
        self,
        features: Sides[Tensor],
        hops: Hops,
        normalization: Normalization,
        rows: Sides[Tensor] | None = None,
    ) -> Sides[Tensor]:
        """[nodes, d] or [relations, nodes, d] to the latter: the sum of hops[k-1] * A^k x.

        A takes both sides one normalised step over the incidence. Two steps are the hypergraph
        convolution D^-1 H B^-1 H^T x of each side; one step is the other side's hyperedge states.
        With `rows` the result has those nodes alone, and no gradient.
        """
        if rows:
            refuse_gradients(*features)
            return self._propagate(features, hops, normalization.value, rows)
        return Sides(*_Convolve.apply(self, hops, normalization.value, *features))

    def _propagate(
        self, x: Sides[Tensor], hops: Hops, power: float, rows: Sides[Tensor] | None = None
    ) -> Sides[Tensor]:
        """The edge from node j to node i weighs degree(i)^-power * degree(j)^(power - 1)."""
        precision = torch.promote_types(self.dtype, torch.float32)
        degrees = self.degrees.map(lambda degree: degree.clamp(min=1).to(precision))
        last_hop, receivers = self._matrices.users, degrees.users
        if rows:
            firsts = torch.arange(len(self), device=rows.users.device) * receivers.shape[1]
            last_hop = last_hop.of_rows((firsts[:, None] + rows.users).flatten())
            receivers = receivers.index_select(1, rows.users)
        scales = Scales(
            entering=degrees.map(lambda degree: degree.pow(power - 1)),
            between=degrees.map(torch.reciprocal),
            leaving=Sides(receivers.pow(-power), degrees.items.pow(1 - power)),
        )
        scales = Scales(*(both.map(lambda scale: scale.to(self.dtype)) for both in scales))

        x = x.map(lambda rows: rows.to(self.dtype))
        result = Propagation(self.incidence, self._matrices, scales, x).run(hops, last_hop)
        return result._replace(items=result.items.index_select(1, rows.items)) if rows else result


class _Convolve(torch.autograd.Function):
    """The operator is linear and its transpose is another of its kind, so no state is saved."""

    @staticmethod
    def forward(
        ctx: Any, convolution: Convolution, hops: Hops, power: float, *features: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.operator = convolution, transposed(hops), 1 - power
        ctx.shared = features[0].ndim == 2
        return tuple(convolution._propagate(Sides(*features), hops, power))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        convolution, hops, power = ctx.operator
        gradients = convolution._propagate(Sides(*gradients), hops, power)
        return None, None, None, *(gradients.map(_over_relations) if ctx.shared else gradients)


def _over_relations(states: Tensor) -> Tensor:
    if len(states) == 1 and states.is_contiguous():
        return states[0].data  # autograd adds to no view in place
    return torch.sum(states, 0, out=recycled(states[0]))
