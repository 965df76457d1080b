"""The part of the training data that is set aside to fit the head. The encoder never trains on it
before the head is fitted, or the head would learn to trust the embeddings too much."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.events import Events
from dhsl_dist.data.history import Clock, History, pairs_of
from dhsl_dist.data.manifest import TEST, TRAIN, VALID
from dhsl_dist.data.pairs import ANY_BEHAVIOR, Pairs
from dhsl_dist.data.timeline import Timeline
from dhsl_dist.model.config import ModelConfig
from dhsl_dist.parallel.keyed import Key, threshold

NEVER = torch.iinfo(torch.int64).max


@dataclass(frozen=True, kw_only=True)
class TrainingShard(DatasetShard):
    training: History  # what the encoder trains on; its pairs are `train`
    head: Pairs  # taken out of `train`
    # For a temporal head: when its period starts, in the whole log or for each local user.
    head_from: int | Tensor | None = None

    def history_through(self, split: int) -> History:
        """All that is known at the end of TRAIN, VALID or TEST, the head's part included."""
        users, timeline = len(self.shards.users), self.manifest.timeline
        if self.events is not None and timeline:
            ends = {TRAIN: timeline.valid_from, VALID: timeline.test_from, TEST: timeline.end}
            events = self.events if split == TEST else self.events[self.events.split <= split]
            return History.of_events(users, events, Clock.at(timeline, ends[split]))
        later = {TRAIN: [], VALID: [self.valid], TEST: [self.valid, self.test, self.export_only]}
        return History(users, Pairs.merge([self.train, self.head, *later[split]]))

    def training_on(self, history: History) -> "TrainingShard":
        return replace(self, train=history.pairs, training=history)


def set_aside(data: DatasetShard, model: ModelConfig, key: Key) -> TrainingShard:
    events, timeline = data.events, data.manifest.timeline
    if events is None or timeline is None or model.encoder.user_table:
        train, head = _random_edges(data, model, key)
        training = History(len(data.shards.users), train)
        return TrainingShard(**vars(replace(data, train=train)), head=head, training=training)
    events = events[events.split == TRAIN]
    start: int | Tensor
    if timeline.valid_from is None:
        start = _last_visits(data, events, model, key)
        is_early, clock = events.time < start[events.user], Clock.at(timeline, None)
    else:
        start = _last_period(timeline, timeline.valid_from, model)
        is_early, clock = events.time < start, Clock.at(timeline, start)
    training = History.of_events(len(data.shards.users), events[is_early], clock)
    fields = vars(replace(data, train=training.pairs))
    head = pairs_of(events[~is_early])
    return TrainingShard(**fields, head=head, training=training, head_from=start)


def _last_period(timeline: Timeline, end: int, model: ModelConfig) -> int:
    """When the last horizon of the training period starts. A short log spares less."""
    most = round((end - timeline.first) * model.backtest.most_fraction)
    return end - min(timeline.horizon, most) * model.head


def _last_visits(data: DatasetShard, events: Events, model: ModelConfig, key: Key) -> Tensor:
    """For some users, the time of their last target event. A first visit always stays."""
    users, config = data.shards.users, model.backtest
    targets = events[(1 << events.behavior.int()) & data.target_bits != 0]
    last = targets.time.new_zeros(len(users))
    last.scatter_reduce_(0, targets.user.long(), targets.time, "amax")
    fraction = min(config.most_fraction, config.users / users.total) * model.head
    return last.masked_fill_((last == 0) | (key.hash32(users.ids()) >= threshold(fraction)), NEVER)


def _random_edges(data: DatasetShard, model: ModelConfig, key: Key) -> tuple[Pairs, Pairs]:
    """What is left to train on, and some of the target's edges."""
    config, manifest = model.head_fit, data.manifest
    most = min(config.pairs, config.graph_fraction * manifest.pairs) if model.head else 0
    fraction = min(config.target_fraction, most / max(1, manifest.splits["train"]))
    pairs, target = data.train, data.target_bits
    draws = key.hash32(pairs.ids(data.shards.users.start))
    aside = (draws < threshold(fraction)) * target
    whole = (draws < threshold(fraction * config.hide_history)) & (pairs.behaviors & target != 0)
    aside = aside.masked_fill_(whole, ANY_BEHAVIOR).int()
    return _keep(pairs, ~aside), _keep(pairs, aside)


def _keep(pairs: Pairs, bits: Tensor) -> Pairs:
    remaining = pairs.behaviors & bits
    return Pairs(pairs.user, pairs.item, remaining)[remaining != 0]
