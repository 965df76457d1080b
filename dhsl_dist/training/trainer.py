"""The training loop: steps, validation, checkpoints and the ways it ends."""

import math
from collections.abc import Callable

import torch

from dhsl_dist.data.sides import Sides
from dhsl_dist.evaluation.evaluator import Evaluator, Model, Weights
from dhsl_dist.evaluation.metrics import Metrics
from dhsl_dist.evaluation.snapshot import Snapshot
from dhsl_dist.model.network import AnyEncoder
from dhsl_dist.model.table_network import TableNetwork
from dhsl_dist.ranking.head.held_out import TrainingShard
from dhsl_dist.training.best import Best
from dhsl_dist.training.checkpoint.state import Progress
from dhsl_dist.training.checkpoint.store import Checkpoint, Checkpoints
from dhsl_dist.training.config import JobConfig
from dhsl_dist.training.learner import Learner
from dhsl_dist.training.monitoring.gauges import StepClock, effective_ranks
from dhsl_dist.training.monitoring.logger import MetricsLogger
from dhsl_dist.training.monitoring.stopwatch import Stopwatch

FULL_FINAL_FIT = (
    1 / 8
)  # the fraction of held-out pairs from which the final fit takes all its steps


class Trainer:
    def __init__(
        self,
        config: JobConfig,
        data: TrainingShard,
        evaluator: Evaluator,
        checkpoints: Checkpoints,
        resumed: Checkpoint | None,
        logger: MetricsLogger | None,
    ) -> None:
        self.config, self.world, self.evaluator = config, data.world, evaluator
        self.checkpoints, self.logger = checkpoints, logger
        self.learner, self.best = Learner(config, data), Best(config.model, data)
        self.progress, self.timed = Progress(), Stopwatch()
        self._held_out_fraction = 1 - data.world.count(len(data.train)) / data.manifest.pairs
        self._saved: int | None = None
        self._baselines: dict[str, Metrics] = {}
        if resumed:
            self.progress, self._saved = resumed.progress, resumed.progress.step
            self.learner.restore(resumed.fill, self.progress.step)
            resumed.fill(self.best.tensors())

    @property
    def out_of_patience(self) -> bool:
        return 0 < self.config.evaluation.patience <= self.progress.stale

    def run(self, stop_requested: Callable[[], bool], after_step: Callable[[], None]) -> bool:
        """Train on. Returns False if a stop request came before the end."""
        config, progress = self.config, self.progress
        if self._saved is None and (self.evaluator.can_validate or not config.train.steps):
            self._validate()
        while progress.step < config.train.steps and not self.out_of_patience:
            step, stopping = self._agree(progress.step + 1, stop_requested())
            if stopping:
                self._save()
                return False
            self._step(step)
            after_step()
            due = step % config.evaluation.every == 0 and self.evaluator.can_validate
            if due or step == config.train.steps:
                self._validate()
            if step % config.checkpoint.every == 0:
                self._save()
        if progress.validated_step != progress.step:  # resumed with no steps left to do
            self._validate()
        self._save()
        return True

    @property
    def final_steps(self) -> int:
        """The fewer pairs were held out, the less there is to catch up on."""
        news = min(1.0, self._held_out_fraction / FULL_FINAL_FIT)
        return math.ceil(self.config.model.final_fit * news * (self.progress.best_step or 0))

    def fit_on_everything(self, data: TrainingShard, stop_requested: Callable[[], bool]) -> bool:
        """Move the best model on, on `data`. No checkpoint holds these steps, since they would
        spoil the held-out periods for `evaluate`. Returns False if a stop request came."""
        self.learner.restart(data, self.best, self.progress.step)
        for step in range(1, self.final_steps + 1):
            if self._agree(step, stop_requested())[1]:
                return False
            with self.timed("final fit"):
                self.learner.step(step)
        self.best.keep(*self.learner.network.served, self.best.head)
        return True

    def _agree(self, step: int, stop: bool) -> tuple[int, bool]:
        """The one pacing step, and whether any rank was asked to stop."""
        own = torch.tensor([step, stop], device=self.world.device)
        agreed, stopping = self.world.stack(own).amax(0).tolist()
        return agreed, bool(stopping)

    def _step(self, step: int) -> None:
        clock = StepClock(self.world)
        with self.timed("steps"):
            metrics = self.learner.step(step) | clock.metrics(self.learner.network)
        self.progress.step = step
        if admitted := metrics.get("curriculum/admitted"):
            metrics["curriculum/difficulty"] /= admitted
        if self.logger:
            self.logger.step(step, metrics)

    def _validate(self) -> None:
        """Keep the model if it is the best. With no validation data, the latest is."""
        progress, weights = self.progress, self.weights(*self.learner.network.served)
        with self.timed("evaluation"):
            snapshot, head = model = self.evaluator.for_validation(weights)
            if metrics := self.evaluator.validate(model):
                self._record(snapshot, metrics)
        value = metrics.get(self.config.evaluation.metric)
        if not progress.step:
            progress.start_value = value
        # Patience counts from the best trained model: the start can lead by chance.
        first = not progress.validated_step
        progress.validated_step, self._saved = progress.step, None
        # An extra validation at the last step must not end a continued run any sooner.
        progress.stale += progress.step % self.config.evaluation.every == 0
        if value is None or first or value > (progress.best_value or 0):
            progress.best_value, progress.stale = value, 0
        if value is None or (
            self.config.evaluation.matches(value, progress.best_value or 0)
            and not self._start_is_clearly_better(value, model)
        ):
            progress.best_step = progress.step
            self.best.keep(*weights[:2], head)

    def _start_is_clearly_better(self, value: float, model: Model) -> bool:
        """Whether the model of step 0 is still the best, and beats this one by more than noise."""
        if self.progress.best_step != 0 or value >= (self.progress.start_value or 0):
            return False
        best = self.best
        with self.timed("evaluation"):
            start = self.evaluator.for_validation(
                self.weights(best.encoder, best.tables), best.head
            )
            return self.evaluator.clearly_better(start, model)

    def weights(self, encoder: AnyEncoder, tables: Sides[torch.Tensor]) -> Weights:
        network = self.learner.network
        return encoder, tables, network.graphs if isinstance(network, TableNetwork) else None

    def _record(self, snapshot: Snapshot, metrics: Metrics) -> None:
        step, evaluation = self.progress.step, self.config.evaluation
        self._baselines = self._baselines or self.evaluator.validate_baselines(snapshot)
        users, items = effective_ranks(snapshot, self.config.model.encoder.width)
        if self.logger:
            self.logger.scalars(
                step, {"effective_rank/users": users, "effective_rank/items": items}
            )
            self.logger.validation(step, evaluation.metric, {"model": metrics, **self._baselines})

    def _save(self) -> None:
        if self._saved != self.progress.step:
            if self.logger:
                self.logger.flush()
            with self.timed("checkpoints"):
                tensors = self.learner.tensors() | self.best.tensors()
                self.checkpoints.save(self.progress, tensors, self.config.checkpoint.keep)
            self._saved = self.progress.step
