"""The one way from users to scores and lists, for validation, `evaluate` and `Recommender`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from dhsl_dist.ranking.baselines import Popularity
from dhsl_dist.ranking.catalogue import Catalogue
from dhsl_dist.ranking.inputs import BehaviorRoles, Nodes, Users
from dhsl_dist.ranking.top_k import Factors, ItemBlock, Lists, best_of, factor_scores, top_k


class Head(Protocol):
    """An item that the user never touched scores `query . item vector + both biases`, so that
    top-k and vector indexes can search for it. An item in the user's history may score anything."""

    @property
    def roles(self) -> BehaviorRoles: ...

    def queries(self, users: Users) -> Factors: ...

    def item_factors(self, items: Nodes) -> Factors: ...

    def score_history(self, users: Users, items: Nodes, rows: Tensor) -> Tensor:
        """The scores of these rows of `users.history`, whose items are rows of `items`."""


@dataclass(frozen=True)
class Scorer:
    head: Head
    catalogue: Catalogue
    factors: Factors  # of `catalogue.nodes`
    allowed: Tensor | None = None  # a mask over a local catalogue; None allows all

    @classmethod
    def of(cls, head: Head, catalogue: Catalogue) -> "Scorer":
        return cls(head, catalogue, head.item_factors(catalogue.nodes))

    def restricted(self, items: Tensor) -> "Scorer":
        """A scorer whose lists hold no other items than these."""
        allowed = torch.zeros_like(self.factors.bias, dtype=torch.bool)
        allowed[items] = True if self.allowed is None else self.allowed[items]
        return replace(self, allowed=allowed)

    def score(self, users: Users, user: Tensor, item: Tensor) -> Tensor:
        """One score for each pair of a place in `users` and an item id. Nothing is masked."""
        factors, rows = self.catalogue.fetch(self.factors, item)
        scores = factor_scores(self.head.queries(users), factors, user, rows)
        touched, history_rows = users.history.find(user, item)
        if self.catalogue.count(len(history_rows)):
            scores[touched] = self._score_history(users, history_rows)
        return scores

    def top_k(self, users: Users, k: int, exclude: int) -> Lists:
        """Each user's best items, without those on which they have a behaviour in `exclude`."""
        if users.is_stranger is not None:
            return self._with_strangers(users, users.is_stranger, k, exclude)
        history = users.history
        untouched = top_k(self.head.queries(users), history, self.blocks, k)
        kept = history.behaviors & exclude == 0
        if self.allowed is not None:
            kept &= self.allowed[history.item]
        rows = kept.nonzero()[:, 0]
        if not self.catalogue.count(rows.shape[0]):
            return untouched
        touched = history.user[rows], history.item[rows], self._score_history(users, rows)
        return best_of([untouched, Lists(*(column.cpu().numpy() for column in touched))], k)

    @cached_property
    def blocks(self) -> Iterable[ItemBlock]:
        eligible = self.catalogue.nodes.has_edges
        eligible = eligible if self.allowed is None else eligible & self.allowed
        return self.catalogue.blocks(self.factors, eligible)

    def _score_history(self, users: Users, rows: Tensor) -> Tensor:
        items, item = self.catalogue.fetch(self.catalogue.nodes, users.history.item)
        users = replace(users, history=replace(users.history, item=item))
        return self.head.score_history(users, items, rows)

    def _with_strangers(self, users: Users, is_stranger: Tensor, k: int, exclude: int) -> Lists:
        parts = []
        for scorer, members in ((self, ~is_stranger), (self._for_strangers, is_stranger)):
            rows = members.nonzero()[:, 0]
            lists = scorer.top_k(users.take(rows), k, exclude)
            parts.append(lists._replace(user=rows.cpu().numpy()[lists.user]))
        return best_of(parts, k)

    @cached_property
    def _for_strangers(self) -> "Scorer":
        rule = Popularity(self.head.roles, trending=self.catalogue.nodes.has_times)
        return replace(Scorer.of(rule, self.catalogue), allowed=self.allowed)
