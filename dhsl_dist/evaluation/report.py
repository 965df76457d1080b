"""The one evaluation of a head, and of the baselines beside it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dhsl_dist.evaluation.comparison import LEAST_USERS, Z_95, compare, standard_error
from dhsl_dist.evaluation.metrics import WITH_REPEATS, Metrics, list_metrics, pooled_link_metrics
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
    result = Result(links, {}, world.count(int(label.sum())))
    items = on.catalogue.count(len(scorer.factors.bias))
    kinds = [("", on.first_time(head.roles.target_bits), head.roles.target_bits)]
    if on.with_repeats:
        kinds.append((WITH_REPEATS, on.relevant, 0))
    for prefix, relevant, exclude in kinds:
        lists = scorer.top_k(on.users, max(ks), exclude)
        means, by_user = list_metrics(world, lists, relevant, items, ks)
        result.metrics.update({prefix + name: value for name, value in means.items()})
        result.by_user.update({prefix + name: values for name, values in by_user.items()})
    return result


def evaluate_baselines(
    world: World, roles: BehaviorRoles, on: EvaluationSet, ks: Sequence[int]
) -> dict[str, Result]:
    heads = baselines(roles, on.catalogue.nodes.has_times)
    return {name: evaluate(world, head, on, ks) for name, head in heads.items()}


class Report:
    """What metrics.json holds, a split at a time. `comparison` is of the last one."""

    def __init__(self, world: World, head: Head, ks: Sequence[int]) -> None:
        self._world, self._head, self._ks = world, head, ks
        self.fields: dict[str, Any] = {"ks": list(ks), "rules": {}}

    def add(self, split: str, on: EvaluationSet, threshold: float | None) -> None:
        model = evaluate(self._world, self._head, on, self._ks, threshold)
        others = evaluate_baselines(self._world, self._head.roles, on, self._ks)
        self.fields[split] = model.metrics
        self.fields["rules"][split] = {name: other.metrics for name, other in others.items()}
        if on.with_repeats and (pairs := self._world.count(len(on.relevant))):
            first = self._world.count(len(on.first_time(self._head.roles.target_bits)))
            model.metrics["repeat_fraction"] = 1 - first / pairs
        comparisons = []
        for metric in (f"{prefix}ndcg@{min(self._ks)}" for prefix in ("", WITH_REPEATS)):
            if (values := model.by_user.get(metric)) is not None:
                model.metrics[f"{metric}_margin"] = Z_95 * standard_error(values)
                by_user = {name: other.by_user[metric] for name, other in others.items()}
                comparisons.append({"split": split, "metric": metric, **compare(values, by_user)})
        if comparisons:  # a small sample may draw no user
            self.fields["comparison"] = comparisons[0]
        if len(comparisons) > 1:
            comparisons[0]["with_repeats"] = comparisons[1]
