"""A weighted sum of hops over the normalised incidence, worked out among the items.

With A = D^-p H D^(p-1), every scaling between two hops is D^-1. Let `own` be the items' features,
`pooled` the users' after one hop, and M a round trip from the items to the users and back. Then

    users = H (h1 own + h2 pooled + M (h3 own + h4 pooled + M (...)))
    items =             h1 pooled + M (h2 own + h3 pooled + M (...))

Users' states are only passed through, and the two sides share whatever part they have in common.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from dhsl_dist.data.sides import Sides
from dhsl_dist.graph.incidence import CSR, Incidence
from dhsl_dist.ops.recycling import recycled

Hops = Sides[Sequence[float]]
Series = tuple[float, ...]  # the weights of own, pooled, M own, M pooled, ...; the last is not 0


def transposed(hops: Hops) -> Hops:
    """An odd number of hops leads to the other side, so those weights change sides."""
    longest = max(map(len, hops))
    users, items = ([*weights, *[0.0] * (longest - len(weights))] for weights in hops)
    users[::2], items[::2] = items[::2], users[::2]
    return Sides(users, items)


def products(hops: Hops) -> int:
    """How many sparse products a propagation takes, when both sides have features."""
    users, items = _series_of(hops)
    trips = {series[at:] for series in (users, items) for at in range(2, len(series), 2)}
    return 2 * len(trips) + 2


def _series_of(hops: Hops) -> Sides[Series]:
    def trimmed(weights: Sequence[float]) -> Series:
        return tuple(weights[: max((at + 1 for at, w in enumerate(weights) if w), default=0)])

    return Sides(trimmed(hops.users), trimmed([0.0, *hops.items]))


class Scales(NamedTuple):
    """[relations, nodes, 1] for each side."""

    entering: Sides[Tensor]
    between: Sides[Tensor]
    leaving: Sides[Tensor]


class Propagation:
    """States are [relations, nodes, d]. Features may lack the first axis."""

    def __init__(
        self,
        incidence: Incidence,
        matrices: Sides[CSR],
        scales: Scales,
        features: Sides[Tensor],
    ) -> None:
        self.incidence, self.matrices, self.scales = incidence, matrices, scales
        self._features = features
        self._round_trips: dict[Series, Tensor] = {}

    def run(self, hops: Hops, last_hop: CSR) -> Sides[Tensor]:
        """`last_hop` has the rows of the users whose states are wanted."""
        series, leaving = _series_of(hops), self.scales.leaving
        users, items = leaving.map(self._zeros)
        if series.users:
            users = self.incidence.to_users(last_hop, self._sum(series.users), leaving.users)
        if series.items:
            items = _scaled(self._sum(series.items), leaving.items)
        return Sides(users, items)

    def _zeros(self, scales: Tensor) -> Tensor:
        return scales.new_zeros(()).expand(*scales.shape[:2], self._features.items.shape[-1])

    @cached_property
    def _own(self) -> Tensor:
        return _scaled(self._features.items, self.scales.entering.items)

    @cached_property
    def _pooled(self) -> Tensor:
        return self._at_items(_scaled(self._features.users, self.scales.entering.users))

    def _at_items(self, users: Tensor) -> Tensor:
        return self.incidence.to_items(self.matrices.items, users, self.scales.between.items)

    def _round_trip(self, series: Series) -> Tensor:
        if series not in self._round_trips:
            items, between = self._sum(series), self.scales.between.users
            users = self.incidence.to_users(self.matrices.users, items, between)
            self._round_trips[series] = self._at_items(users)
        return self._round_trips[series]

    def _sum(self, series: Series) -> Tensor:
        terms = [(self._round_trip(series[2:]), 1.0)] if series[2:] else []
        terms += [(self._own, series[0])] if series[0] else []
        terms += [(self._pooled, series[1])] if series[1:] and series[1] else []
        (first, factor), *others = terms
        total = first if factor == 1 else torch.mul(first, factor, out=recycled(first))
        for term, weight in others:  # the terms are kept, so the first sum must be a new tensor
            total = torch.add(
                total, term, alpha=weight, out=recycled(first) if total is first else total
            )
        return total


def _scaled(rows: Tensor, scales: Tensor) -> Tensor:
    return torch.mul(rows, scales, out=recycled(rows, (len(scales), *rows.shape[-2:])))
