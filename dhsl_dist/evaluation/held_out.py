"""Judge a snapshot on held-out pairs, beside the simple rules."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.pairs import Pairs
from dhsl_dist.evaluation.metrics import Metrics, pooled_link_metrics, ranking_metrics
from dhsl_dist.evaluation.snapshot import Snapshot
from dhsl_dist.parallel.keyed import Key, threshold
from dhsl_dist.ranking.head import Head


class HeldOut:
    """The held-out target pairs of about `most_users` users, the same ones on any rank count."""

    def __init__(self, data: DatasetShard, pairs: Pairs, most_users: int, key: Key) -> None:
        self.data, pairs = data, pairs.having(data.target_bits)
        users, first = pairs.user.unique_consecutive(), data.shards.users.start
        self.available = data.world.count(len(users))
        draws = (key / "users").hash32(users + first)
        self.users = users[draws <= threshold(most_users / max(1, self.available))]
        self._relevant = pairs.of_users(self.users)
        ids = replace(self._relevant, user=self.users[self._relevant.user]).ids(first)
        self._random_items = (key / "negatives").below(ids, data.shards.items.total).int()

    def judge(
        self, snapshot: Snapshot, head: Head, ks: Sequence[int], threshold: float | None = None
    ) -> Metrics:
        data = self.data
        lists = snapshot.rank(head, self.users, max(ks), data.target_bits).items
        wanted = torch.bincount(self._relevant.user, minlength=len(self.users))
        items = data.shards.items.total
        ranking = ranking_metrics(data.world, lists, self._relevant, wanted, items, ks)
        return self._links(snapshot, head, threshold) | ranking

    def judge_rules(self, snapshot: Snapshot, head: Head, ks: Sequence[int]) -> dict[str, Metrics]:
        blank, rules = snapshot.without_embeddings(), head.simple_rules()
        popularity = self.judge(blank, rules["popularity"], ks)
        # With nothing but the target in it, a history is all masked and leaves popularity.
        history = self.judge(blank, rules["history"], ks) if head.signals else popularity
        return {"popularity": popularity, "history": history}

    def _links(self, snapshot: Snapshot, head: Head, threshold: float | None) -> Metrics:
        """Each pair against one random item for its user. Both ends must have a known edge."""
        relevant = self._relevant
        user, item = relevant.user.repeat(2), torch.cat([relevant.item, self._random_items])
        labels = torch.arange(len(user), device=user.device) < len(relevant)
        users, items, pairs = snapshot.fetch(self.users, user, item)
        linked = (pairs.behaviors & self.data.target_bits | relevant.behaviors_at(user, item)) != 0
        warm = (users.log_degrees[user, 0] > 0) & (items.log_degrees[pairs.item, 0] > 0)
        usable = warm & (labels | ~linked)
        scores = head.score(users, items, pairs[usable])
        return pooled_link_metrics(self.data.world, scores, labels[usable], threshold)
