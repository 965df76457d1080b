"""Validation during a run, and the final report."""

from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.manifest import TEST, TRAIN, VALID
from dhsl_dist.data.sides import Sides
from dhsl_dist.evaluation.backtests import Backtests
from dhsl_dist.evaluation.config import EvaluationConfig
from dhsl_dist.evaluation.metrics import WITH_REPEATS, Metrics
from dhsl_dist.evaluation.report import Report, Result, evaluate, evaluate_baselines
from dhsl_dist.evaluation.sets import HeldOut
from dhsl_dist.evaluation.snapshot import Observed, Snapshot
from dhsl_dist.graph.hypergraph import Hypergraphs
from dhsl_dist.model.config import ModelConfig
from dhsl_dist.model.network import AnyEncoder
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.head.fit import fit_head
from dhsl_dist.ranking.head.held_out import TrainingShard, set_aside
from dhsl_dist.ranking.head.linear import LinearHead
from dhsl_dist.ranking.head.temporal import TemporalHead
from dhsl_dist.ranking.scorer import Head

# An encoder with its tables and, if it has a user table and they are at hand, the training graphs.
Weights = tuple[AnyEncoder, Sides[Tensor], Hypergraphs | None]
Model = tuple[Snapshot, LinearHead | TemporalHead]


def load_shard(world: World, dataset: Path, model: ModelConfig, seed: int) -> TrainingShard:
    """This rank's shard, with the part that is set aside for the ranking head."""
    return set_aside(DatasetShard.load(world, dataset), model, Key(seed) / "head")


class Evaluator:
    """Where the encoder knows times, the head is temporal. Its fit is dear, so it comes once,
    after training. A linear head is fitted anew for each validation."""

    def __init__(
        self, config: EvaluationConfig, model: ModelConfig, data: TrainingShard, seed: int
    ) -> None:
        self.config, self.model, self.data = config, model, data
        self.key = Key(seed) / "evaluation"
        manifest, device = data.manifest, data.world.device
        self.prior: LinearHead | TemporalHead = (
            LinearHead.prior(manifest, model.recommendation, device)
            if data.head_from is None
            else TemporalHead.prior(manifest, model).to(device)
        )
        self._backtests: Backtests | None = None
        with_repeats = config.metric.startswith(WITH_REPEATS)
        self._sample = HeldOut(data, VALID, config.users, self.key, with_repeats)

    @property
    def can_validate(self) -> bool:
        return self._sample.available > 0

    @cached_property
    def training(self) -> Observed:
        return Observed(self.data, self.data.training, self.key)

    @cached_property
    def _before_validation(self) -> Observed:
        return self._observed_through(TRAIN)

    def _observed_through(self, split: int) -> Observed:
        return Observed(self.data, self.data.history_through(split), self.key)

    def for_validation(self, weights: Weights, head: LinearHead | None = None) -> Model:
        """With a linear head: the given one, or else one that is fitted now."""
        if isinstance(self.prior, TemporalHead):
            return self._before_validation.encode(*weights), self.prior
        snapshot = self.training.encode(*weights)
        if head is None and self.model.head:
            inputs = self.data, snapshot.users, snapshot.catalogue
            head = fit_head(self.prior, *inputs, self.model.head_fit, self.key / "head")
        return snapshot.observing(self._before_validation), head or self.prior

    def validate(self, model: Model) -> Metrics:
        return self._validate(*model).metrics

    def clearly_better(self, first: Model, second: Model) -> bool:
        """Whether the first model's `evaluation.metric` is higher by more than noise."""
        return self._validate(*first).clearly_above(self._validate(*second), self.config.metric)

    def _validate(self, snapshot: Snapshot, head: Head) -> Result:
        return evaluate(self.data.world, head, self._sample.for_model(snapshot), self.config.ks)

    def validate_baselines(self, snapshot: Snapshot) -> dict[str, Metrics]:
        on = self._sample.for_model(snapshot)
        results = evaluate_baselines(self.data.world, self.prior.roles, on, self.config.ks)
        return {name: result.metrics for name, result in results.items()}

    def report(self, weights: Weights, linear_head: LinearHead) -> dict[str, Any]:
        """`valid` and `test` metrics of the best model, and the baselines'."""
        data, most_users = self.data, self.config.final_users
        snapshot, head = self.for_validation(weights, linear_head)
        if isinstance(head, TemporalHead) and self.model.head:
            self._backtests = Backtests(self.model, data, head, *weights[:2], self.key)
            head = self._backtests.fit()
        report = Report(data.world, head, self.config.ks)
        repeats = data.manifest.timeline is not None
        # A dataset of format 1 has no timeline, however it was split.
        by_time = repeats or data.manifest.source["settings"]["split"]["kind"] in ("time", "last")
        report.fields |= {"valid": {}, "test": {}, "random_split": not by_time}
        if (valid := HeldOut(data, VALID, most_users, self.key, repeats)).available:
            report.add("valid", valid.for_model(snapshot), None)
        del snapshot, self._before_validation
        if (test := HeldOut(data, TEST, most_users, self.key, repeats)).available:
            on = test.for_model(self._observed_through(VALID).encode(*weights[:2]))
            report.add("test", on, report.fields["valid"].get("threshold"))
        return report.fields

    def head_to_export(self, linear_head: LinearHead) -> LinearHead | TemporalHead:
        """After `report`. A temporal head is fitted again, to the held-out periods too."""
        if (backtests := self._backtests) is None:
            return self.prior if isinstance(self.prior, TemporalHead) else linear_head
        self._backtests = None
        backtests.add_held_out_periods()
        return backtests.fit()
