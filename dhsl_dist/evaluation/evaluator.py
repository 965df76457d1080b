"""Validation during a run, and the final report."""

from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.manifest import TEST, VALID
from dhsl_dist.data.sides import Sides
from dhsl_dist.evaluation.config import EvaluationConfig
from dhsl_dist.evaluation.metrics import WITH_REPEATS, Metrics
from dhsl_dist.evaluation.report import Report, Result, evaluate, evaluate_baselines
from dhsl_dist.evaluation.sets import EvaluationSet, HeldOut
from dhsl_dist.evaluation.snapshot import ObservedEdges, Snapshot
from dhsl_dist.graph.hypergraph import Hypergraphs
from dhsl_dist.model.config import ModelConfig
from dhsl_dist.model.encoder import Encoder
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.head.fit import fit_head
from dhsl_dist.ranking.head.held_out import TrainingShard, set_aside
from dhsl_dist.ranking.head.linear import LinearHead
from dhsl_dist.ranking.scorer import Head


def load_shard(world: World, dataset: Path, model: ModelConfig, seed: int) -> TrainingShard:
    """This rank's shard, with some target edges set aside if the model fits a ranking head."""
    return set_aside(DatasetShard.load(world, dataset), model, Key(seed) / "head")


class Evaluator:
    def __init__(
        self, config: EvaluationConfig, model: ModelConfig, data: TrainingShard, seed: int
    ) -> None:
        self.config, self.model, self.data = config, model, data
        self.key = Key(seed) / "evaluation"
        self.training = ObservedEdges(data, data.train)
        self.prior = LinearHead.prior(data.manifest, model.recommendation, data.world.device)
        with_repeats = config.metric.startswith(WITH_REPEATS)
        self._sample = HeldOut(data, VALID, config.users, self.key, with_repeats)

    @property
    def can_validate(self) -> bool:
        return self._sample.available > 0

    @cached_property
    def _before_validation(self) -> ObservedEdges:
        return ObservedEdges(self.data, self.data.train, self.data.head)

    def fit_head(self, snapshot: Snapshot) -> LinearHead:
        if not self.model.head:
            return self.prior
        config, key = self.model.head_fit, self.key / "head"
        return fit_head(self.prior, self.data, snapshot.users, snapshot.catalogue, config, key)

    def validate(self, snapshot: Snapshot, head: Head) -> Metrics:
        return self._validate(snapshot, head).metrics

    def clearly_better(self, first: tuple[Snapshot, Head], second: tuple[Snapshot, Head]) -> bool:
        """Whether the first model's `evaluation.metric` is higher by more than noise."""
        one, other = (self._validate(*model) for model in (first, second))
        return one.clearly_above(other, self.config.metric)

    def _validate(self, snapshot: Snapshot, head: Head) -> Result:
        on = self._validation_set(self._sample, snapshot)
        return evaluate(self.data.world, head, on, self.config.ks)

    def validate_rules(self, snapshot: Snapshot) -> dict[str, Metrics]:
        on = self._validation_set(self._sample, snapshot)
        results = evaluate_baselines(self.data.world, self.prior.roles, on, self.config.ks)
        return {name: result.metrics for name, result in results.items()}

    def _validation_set(self, held_out: HeldOut, snapshot: Snapshot) -> EvaluationSet:
        """The embeddings are the training graph's. Histories and degrees have the head's edges."""
        return held_out.for_model(Snapshot(self._before_validation, snapshot.embeddings))

    def final_model(self, encoder: Encoder, tables: Sides[Tensor]) -> Snapshot:
        """The model to export. It knows every edge, held-out ones included."""
        data = self.data
        parts = data.train, data.head, data.valid, data.test, data.export_only
        return ObservedEdges(data, *parts).encode(encoder, tables)

    def report(
        self, encoder: Encoder, tables: Sides[Tensor], head: Head, graphs: Hypergraphs | None = None
    ) -> dict[str, Any]:
        """`valid` and `test` metrics, and the baselines'. `graphs` is the training graph."""
        data, most_users = self.data, self.config.final_users
        report = Report(data.world, head, self.config.ks)
        repeats = data.manifest.timeline is not None
        # A dataset of format 1 has no timeline, however it was split.
        by_time = repeats or data.manifest.source["settings"]["split"]["kind"] in ("time", "last")
        report.fields |= {"valid": {}, "test": {}, "random_split": not by_time}
        if (valid := HeldOut(data, VALID, most_users, self.key, repeats)).available:
            snapshot = self.training.encode(encoder, tables, graphs)
            report.add("valid", self._validation_set(valid, snapshot), None)
            del snapshot
        if (test := HeldOut(data, TEST, most_users, self.key, repeats)).available:
            observed = ObservedEdges(data, self._before_validation.pairs, data.valid)
            on = test.for_model(observed.encode(encoder, tables))
            report.add("test", on, report.fields["valid"].get("threshold"))
        return report.fields
