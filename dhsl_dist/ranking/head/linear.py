"""The head for a log with no times: a linear layer for each pattern of the user's own behaviours
on an item."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.data.manifest import Manifest
from dhsl_dist.graph.hypergraph import relations_of
from dhsl_dist.model.config import Loss, RecommendationConfig
from dhsl_dist.ranking.head.features import Features, pair_features
from dhsl_dist.ranking.inputs import BehaviorRoles, Nodes, Users
from dhsl_dist.ranking.top_k import Factors


@dataclass(frozen=True)
class LinearHead:
    KIND: ClassVar = "linear"

    roles: BehaviorRoles
    relations: int
    weights: Tensor  # [patterns, features]

    @classmethod
    def plain(cls, manifest: Manifest, device: torch.device) -> "LinearHead":
        """The head that passes the dot product through."""
        roles, relations = BehaviorRoles.of(manifest), len(relations_of(len(manifest.behaviors)))
        shape = roles.pattern_count, sum(Features.widths(relations))
        head = cls(roles, relations, torch.zeros(shape, device=device))
        head.named_weights.dot.fill_(1)
        return head

    @classmethod
    def prior(
        cls, manifest: Manifest, config: RecommendationConfig, device: torch.device
    ) -> "LinearHead":
        """The training loss's own logit. It is the mean of the fit's prior."""
        head = cls.plain(manifest, device)
        if config.loss is Loss.softmax:
            head.named_weights.dot.div_(config.temperature)
            head.named_weights.item_degrees[:, 0] = config.popularity
            # The user's degree changes no list, but it makes the scores of different users
            # comparable: P(u, i) = P(i | u) P(u).
            head.named_weights.user_degrees[:, 0] = 0.5
        return head

    @cached_property
    def named_weights(self) -> Features:
        return Features.split(self.weights, self.relations)

    @cached_property
    def untouched_weights(self) -> Features:
        return Features.split(self.weights[0], self.relations)

    def queries(self, users: Users) -> Factors:
        weights = self.untouched_weights
        bias = torch.linalg.vecdot(users.nodes.log_degrees, weights.user_degrees)
        return Factors(users.nodes.embeddings * weights.dot, bias.add_(weights.constant))

    def item_factors(self, items: Nodes) -> Factors:
        bias = torch.linalg.vecdot(items.log_degrees, self.untouched_weights.item_degrees)
        return Factors(items.embeddings, bias)

    def score_history(self, users: Users, items: Nodes, rows: Tensor) -> Tensor:
        pairs = users.history[rows]
        weights = self.weights[self.roles.patterns(pairs.behaviors)]
        return torch.linalg.vecdot(pair_features(users, items, pairs, self.roles), weights)

    def index_queries(self, users: Nodes) -> Tensor:
        """Their inner products with `index_vectors` order untouched items as the head does."""
        return F.pad(users.embeddings, (0, 1), value=1)

    def index_vectors(self, items: Nodes) -> Tensor:
        bias = self.item_factors(items).bias / self.untouched_weights.dot
        return torch.column_stack([items.embeddings, bias])

    def describe(self) -> dict[str, Any]:
        """For model.json."""
        return {"weights": {name: w.tolist() for name, w in self.named_weights._asdict().items()}}

    @classmethod
    def from_description(cls, roles: BehaviorRoles, fields: dict[str, Any]) -> "LinearHead":
        weights = Features(**{name: torch.tensor(w) for name, w in fields["weights"].items()})
        return cls(roles, weights.item_degrees.shape[1], torch.cat(weights, 1))
