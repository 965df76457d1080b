"""Back-tests for the temporal head: replay the log up to a cut, and see what followed."""

import math

from torch import Tensor

from dhsl_dist.data.history import Clock, History, pairs_of
from dhsl_dist.data.manifest import TRAIN
from dhsl_dist.data.sides import Sides
from dhsl_dist.evaluation.sets import sample_users
from dhsl_dist.evaluation.snapshot import Observed
from dhsl_dist.model.config import ModelConfig
from dhsl_dist.model.network import AnyEncoder
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.ranking.head.examples import Examples, draw_examples
from dhsl_dist.ranking.head.held_out import TrainingShard
from dhsl_dist.ranking.head.temporal import TemporalHead
from dhsl_dist.ranking.head.temporal_fit import fit_temporal_head

BATCH_USERS = 256


class Backtests:
    """For one trained model, which has seen nothing from `data.head_from` on."""

    def __init__(
        self,
        config: ModelConfig,
        data: TrainingShard,
        prior: TemporalHead,
        encoder: AnyEncoder,
        tables: Sides[Tensor],
        key: Key,
    ) -> None:
        assert data.events is not None and data.manifest.timeline and data.head_from is not None
        self._config, self._data, self._prior, self._key = config.backtest, data, prior, key
        self._events, self._timeline, self._model = (
            data.events,
            data.manifest.timeline,
            (encoder, tables),
        )
        self._batches: list[Examples] = []
        if isinstance(start := data.head_from, int):
            self._add_period(start, self._timeline.valid_from or 0)
        else:
            following = (self._events.split == TRAIN) & (
                self._events.time >= start[self._events.user]
            )
            self._add_cut(data.training, following, key)

    def add_held_out_periods(self) -> None:
        """For the exported head, once the metrics are known. The latest period is the most like
        the next."""
        timeline = self._timeline
        if timeline.valid_from is not None and timeline.valid_from < timeline.end:
            self._add_period(
                max(timeline.valid_from, timeline.end - timeline.horizon), timeline.end
            )

    def fit(self) -> TemporalHead:
        world, key = self._data.world, self._key / "fit"
        return fit_temporal_head(world, self._prior, self._batches, self._config, key)

    def _add_period(self, start: int, stop: int) -> None:
        events, cuts = self._events, self._config.cuts
        for cut in (start + (stop - start) * n // cuts for n in range(cuts)):
            clock = Clock.at(self._timeline, cut)
            history = History.of_events(self._data.training.users, events[events.time < cut], clock)
            self._add_cut(history, (events.time >= cut) & (events.time < stop), self._key / cut)

    def _add_cut(self, history: History, following: Tensor, key: Key) -> None:
        """`following` marks the events that give the labels."""
        data, config = self._data, self._config
        labels = pairs_of(self._events[following])
        is_known = history.first_visits.diff() > 0
        labels = labels[is_known[labels.user]].having(data.target_bits)
        rows, available = sample_users(data, labels, config.users, key)
        if available:
            snapshot = Observed(data, history, self._key).encode(*self._model)
            self._batches += draw_examples(
                self._prior,
                snapshot.users(rows),
                rows.long() + data.shards.users.start,
                labels.of_users(rows),
                snapshot.catalogue,
                math.ceil(min(available, config.users) / BATCH_USERS),
                config,
                key,
            )
