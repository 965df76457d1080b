"""The dual hypergraphs of base and each behaviour, and the normalised convolution over them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dhsl_dist.data.pairs import ANY_BEHAVIOR, Pairs
from dhsl_dist.data.sides import Sides
from dhsl_dist.model.config import Normalization
from dhsl_dist.model.incidence import Entries, Incidence
from dhsl_dist.parallel.keyed import Key, threshold
from dhsl_dist.parallel.shard import Shard

# Relations share a product while their states stay below this many numbers on a rank.
FUSED_STATE_LIMIT = 2**25
CACHE_BYTES, STRIP_BYTES = 2**23, 256

EdgeMask = Callable[[Entries], Tensor]


def relations_of(behaviors: int) -> list[int]:
    """Base, then each behaviour, as behaviour bits. A single behaviour is its own base."""
    return [ANY_BEHAVIOR] + [1 << bit for bit in range(behaviors) if behaviors > 1]


def fused_relations(local_nodes: int, width: int) -> int:
    return max(1, FUSED_STATE_LIMIT // (local_nodes * width))


def real_edges(entries: Entries) -> Tensor:
    return ~entries.decoy


class Hypergraphs:
    """All relations over this rank's pairs, plus `decoy_rate` times as many random edges."""

    def __init__(
        self,
        shards: Sides[Shard],
        pairs: Pairs,
        behaviors: int,
        width: int,
        key: Key,
        decoy_rate: float = 0.0,
    ) -> None:
        self.tickets = (key / "tickets").tickets(pairs.ids(shards.users.start))
        tickets, decoy = self.tickets, torch.zeros_like(self.tickets, dtype=torch.bool)
        if decoy_rate:
            pairs, decoy = _with_decoys(shards, pairs, decoy_rate, key / "decoys")
            tickets = (key / "tickets").tickets(pairs.ids(shards.users.start))
        relations = relations_of(behaviors)
        fused = fused_relations(sum(max(shard.sizes) for shard in shards), width)
        self.blocks = [
            Incidence(shards, pairs, relations[first : first + fused], tickets, decoy)
            for first in range(0, len(relations), fused)
        ]

    def view(self, mask: EdgeMask, dtype: torch.dtype) -> list["Convolution"]:
        return [Convolution(block, mask, dtype) for block in self.blocks]


def _with_decoys(shards: Sides[Shard], pairs: Pairs, rate: float, key: Key) -> tuple[Pairs, Tensor]:
    """Some edges lend their user and behaviours to a random item. The CSR then never changes."""
    lenders = pairs[(key / "lenders").tickets(pairs.ids(shards.users.start)) < threshold(rate)]
    item = (key / "items").below(lenders.ids(shards.users.start), shards.items.total).int()
    decoys = Pairs.merge([Pairs(lenders.user, item, lenders.behaviors)])
    decoys = decoys[pairs.behaviors_at(decoys.user, decoys.item) == 0]
    merged = Pairs.merge([pairs, decoys])
    return merged, decoys.behaviors_at(merged.user, merged.item) != 0


class Convolution:
    """A block of relations under one edge mask, with the degrees that the mask leaves."""

    def __init__(self, incidence: Incidence, mask: EdgeMask, dtype: torch.dtype) -> None:
        self.incidence, self.dtype, self.relations = incidence, dtype, incidence.relations
        self._patterns = incidence.entries.map(lambda entries: entries.keeping(mask(entries)))
        self.degrees = incidence.degrees(self._patterns)

    def __call__(
        self, features: Sides[Tensor], hops: Sequence[float], normalization: Normalization
    ) -> Sides[Tensor]:
        """[relations or 1, nodes, d] to [relations, nodes, d]: the sum of hops[k-1] * A^k x.

        A takes both sides one normalised step over the incidence. Two steps are the hypergraph
        convolution D^-1 H B^-1 H^T x of each side; one step is the other side's hyperedge states.
        """
        return Sides(*_Convolve.apply(self, hops, normalization.value, *features))

    def polynomial(self, x: Sides[Tensor], hops: Sequence[float], power: float) -> Sides[Tensor]:
        """Horner's rule. With A = D^-p H D^(p-1), every scaling between two hops is D^-1."""
        precision = torch.promote_types(self.dtype, torch.float32)
        degrees = self.degrees.map(lambda degree: degree.clamp(min=1).to(precision))

        def scale(exponent: float, factor: float = 1.0) -> Sides[Tensor]:
            return degrees.map(lambda degree: degree.pow(exponent).mul_(factor).to(self.dtype))

        x = x.map(lambda rows: rows.to(self.dtype))
        between, last = scale(-1), scale(-power)
        first = scale(power - 1, hops[-1])
        entering = [scale(power - 1, weight) if weight else None for weight in reversed(hops[:-1])]
        result = x.map(lambda rows: rows.new_empty(self.relations, *rows.shape[1:]))
        for columns in self._column_strips(x.users):
            strip, out = (Sides(*(rows[..., columns] for rows in both)) for both in (x, result))
            state = strip.map(torch.mul, first)
            for scales in entering:
                state = self.incidence.hop(state, self._patterns).map(Tensor.mul_, between)
                if scales:
                    state.map(Tensor.addcmul_, strip, scales)
            state = self.incidence.hop(state, self._patterns)
            state.map(lambda rows, scales, out: torch.mul(rows, scales, out=out), last, out)
        return result

    def _column_strips(self, x: Tensor) -> list[slice]:
        """On a CPU, narrow states stay in the cache from hop to hop, which halves a product."""
        width = x.shape[-1]
        narrow = x.is_cpu and self.incidence.most_rows * width * x.itemsize > CACHE_BYTES
        step = STRIP_BYTES // x.itemsize if narrow else width
        return [slice(first, first + step) for first in range(0, width, step)]


class _Convolve(torch.autograd.Function):
    """The operator is linear and its transpose is the same with 1 - p, so no state is saved."""

    @staticmethod
    def forward(
        ctx: Any, convolution: Convolution, hops: Sequence[float], power: float, *features: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.operator = convolution, hops, 1 - power
        ctx.shapes = [x.shape for x in features]
        return tuple(convolution.polynomial(Sides(*features), hops, power))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        convolution, hops, power = ctx.operator
        gradients = convolution.polynomial(Sides(*gradients), hops, power)
        return None, None, None, *map(Tensor.sum_to_size, gradients, ctx.shapes)
