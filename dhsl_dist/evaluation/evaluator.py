"""Validation during a run, and the final report."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.manifest import Manifest
from dhsl_dist.data.pairs import Pairs
from dhsl_dist.data.sides import Sides
from dhsl_dist.evaluation.config import EvaluationConfig
from dhsl_dist.evaluation.head_fit import fit_head
from dhsl_dist.evaluation.held_out import HeldOut
from dhsl_dist.evaluation.metrics import Metrics
from dhsl_dist.evaluation.snapshot import ObservedEdges, Snapshot
from dhsl_dist.graph.hypergraph import Hypergraphs
from dhsl_dist.model.config import Loss, ModelConfig
from dhsl_dist.model.encoder import Encoder
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.head import DEGREES, Head
from dhsl_dist.ranking.head.held_out import TrainingShard, set_aside

# The most edges that are set aside for the head: in all, of the target's, and of all the pairs.
HEAD_PAIRS, HEAD_TARGET_SHARE, HEAD_GRAPH_SHARE = 4000, 0.15, 0.04


def load_shard(world: World, dataset: Path, model: ModelConfig, seed: int) -> TrainingShard:
    """This rank's share, with some target edges set aside if the model has a ranking head."""
    manifest = Manifest.read(dataset)
    pairs = min(HEAD_PAIRS, HEAD_GRAPH_SHARE * manifest.pairs) if model.head else 0
    head_share = min(HEAD_TARGET_SHARE, pairs / max(1, manifest.splits["train"]))
    return set_aside(DatasetShard.load(world, dataset), head_share, Key(seed) / "head")


class Evaluator:
    def __init__(
        self, config: EvaluationConfig, model: ModelConfig, data: TrainingShard, seed: int
    ) -> None:
        self.config, self.model, self.data = config, model, data
        self.key = Key(seed) / "evaluation"
        self.training = ObservedEdges(data, data.train)
        self.prior = Head.plain(data.manifest, data.world.device)
        if model.recommendation.loss is Loss.softmax:
            # Start from the training loss's own logit. The user's degree changes no list, but
            # it makes the scores of different users comparable: P(u, i) = P(i | u) P(u).
            self.prior.weights.div_(model.recommendation.temperature)
            self.prior.weights[:, DEGREES] = model.recommendation.popularity
            self.prior.weights[:, self.prior.user_features.start] = 0.5
        self._sample = HeldOut(data, data.valid, config.users, self.key)

    @property
    def can_validate(self) -> bool:
        return self._sample.available > 0

    @cached_property
    def _before_validation(self) -> ObservedEdges:
        return ObservedEdges(self.data, self.data.train, self.data.head)

    def fit_head(self, snapshot: Snapshot) -> Head:
        return fit_head(snapshot, self.prior, self.key / "head") if self.model.head else self.prior

    def validate(self, snapshot: Snapshot, head: Head) -> Metrics:
        return self._sample.judge(snapshot.knowing(self._before_validation), head, self.config.ks)

    def validate_rules(self, snapshot: Snapshot) -> dict[str, Metrics]:
        snapshot = snapshot.knowing(self._before_validation)
        return self._sample.judge_rules(snapshot, self.prior, self.config.ks)

    def final_model(self, encoder: Encoder, tables: Sides[Tensor]) -> Snapshot:
        """The model to export. It knows every edge, held-out ones included."""
        data = self.data
        parts = data.train, data.head, data.valid, data.test, data.export_only
        return ObservedEdges(data, *parts).encode(encoder, tables)

    def report(
        self, encoder: Encoder, tables: Sides[Tensor], head: Head, graphs: Hypergraphs | None = None
    ) -> dict[str, Any]:
        """`valid` and `test` metrics, and the simple rules'. `graphs` is the training graph."""
        data, ks = self.data, self.config.ks
        report: dict[str, Any] = {"valid": {}, "test": {}, "rules": {}}

        def judge(split: str, pairs: Pairs, encode: Callable[[], Snapshot]) -> None:
            held_out = HeldOut(data, pairs, self.config.final_users, self.key)
            if held_out.available:
                snapshot = encode()
                report[split] = held_out.judge(snapshot, head, ks, report["valid"].get("threshold"))
                report["rules"][split] = held_out.judge_rules(snapshot, head, ks)

        def for_validation() -> Snapshot:
            return self.training.encode(encoder, tables, graphs).knowing(self._before_validation)

        def for_test() -> Snapshot:
            return ObservedEdges(data, self._before_validation.pairs, data.valid).encode(
                encoder, tables
            )

        judge("valid", data.valid, for_validation)
        judge("test", data.test, for_test)
        return report
