"""The one evaluation of a head, and of the baselines beside it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dhsl_dist.evaluation.comparison import LEAST_USERS, Z_95, compare
from dhsl_dist.evaluation.metrics import Metrics, list_metrics, pooled_link_metrics
from dhsl_dist.evaluation.sets import EvaluationSet
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.baselines import baselines
from dhsl_dist.ranking.inputs import BehaviorRoles
from dhsl_dist.ranking.scorer import Head, Scorer


class Result(NamedTuple):
    metrics: Metrics
    by_user: dict[str, np.ndarray]  # the list metrics, for all ranks' users
    positives: int  # among the links

    def clearly_above(self, other: "Result", metric: str) -> bool:
        """For two results on one evaluation set."""
        if metric in self.by_user:
            return compare(self.by_user[metric], {"": other.by_user[metric]})["verdict"] == "better"
        if metric not in self.metrics or self.positives < LEAST_USERS:
            return False
        # A link metric has no value for each user. As a proportion of the positives it has this
        # variance, which for AUROC is an upper bound.
        ours, theirs = self.metrics[metric], other.metrics[metric]
        variance = max(0, ours * (1 - ours), theirs * (1 - theirs)) / self.positives
        return ours - theirs > Z_95 * variance**0.5


def evaluate(
    world: World, head: Head, on: EvaluationSet, ks: Sequence[int], threshold: float | None = None
) -> Result:
    scorer, (user, item, label) = Scorer.of(head, on.catalogue), on.links
    links = pooled_link_metrics(world, scorer.score(on.users, user, item), label, threshold)
    lists = scorer.top_k(on.users, max(ks), head.roles.target_bits)
    items = on.catalogue.count(len(scorer.factors.bias))
    means, by_user = list_metrics(world, lists, on.relevant, items, ks)
    return Result(links | means, by_user, world.count(int(label.sum())))


def evaluate_baselines(
    world: World, roles: BehaviorRoles, on: EvaluationSet, ks: Sequence[int]
) -> dict[str, Result]:
    return {name: evaluate(world, head, on, ks) for name, head in baselines(roles).items()}


class Report:
    """What metrics.json holds, a split at a time. `comparison` is of the last one."""

    def __init__(self, world: World, head: Head, ks: Sequence[int]) -> None:
        self._world, self._head, self._ks = world, head, ks
        self.fields: dict[str, Any] = {"rules": {}}

    def add(self, split: str, on: EvaluationSet, threshold: float | None) -> None:
        model = evaluate(self._world, self._head, on, self._ks, threshold)
        others = evaluate_baselines(self._world, self._head.roles, on, self._ks)
        self.fields[split] = model.metrics
        self.fields["rules"][split] = {name: other.metrics for name, other in others.items()}
        if (metric := f"ndcg@{min(self._ks)}") not in model.by_user:  # the sample drew no user
            return
        by_user = {name: other.by_user[metric] for name, other in others.items()}
        found = compare(model.by_user[metric], by_user)
        self.fields["comparison"] = {"split": split, "metric": metric, **found}
