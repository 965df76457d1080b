"""What a scorer is evaluated on: pairs that a run held out, or a test file."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.history import pairs_of
from dhsl_dist.data.manifest import VALID
from dhsl_dist.data.normalize import UNKNOWN, find_rows, plain_ids
from dhsl_dist.data.pairs import Pairs
from dhsl_dist.errors import require
from dhsl_dist.evaluation.snapshot import Snapshot
from dhsl_dist.parallel.keyed import Key, threshold
from dhsl_dist.parallel.shard import Shard
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.catalogue import Catalogue
from dhsl_dist.ranking.inputs import Users
from dhsl_dist.serving.stored import StoredModel


@dataclass(frozen=True)
class EvaluationSet:
    """This rank's users. Pairs name a user by their place among them."""

    catalogue: Catalogue
    users: Users
    relevant: Pairs  # all their target pairs in the period, repeats included
    links: tuple[Tensor, Tensor, Tensor]  # the user, item and label of each pair to classify
    with_repeats: bool  # whether lists that keep what a user has are evaluated too

    def first_time(self, target_bits: int) -> Pairs:
        """The relevant pairs that a default list may hold. A repeat is no miss of such a list."""
        earlier = self.users.history.behaviors_at(self.relevant.user, self.relevant.item)
        return self.relevant[earlier & target_bits == 0]


def sample_users(data: DatasetShard, pairs: Pairs, most: int, key: Key) -> tuple[Tensor, int]:
    """The local rows of about `most` of the pairs' users, and how many all ranks have in all."""
    users = pairs.user.unique_consecutive()
    available = data.world.count(len(users))
    draws = (key / "users").hash32(users + data.shards.users.start)
    return users[draws <= threshold(most / max(1, available))], available


class HeldOut:
    """The held-out target pairs of about `most_users` users, the same ones on any rank count."""

    def __init__(
        self, data: DatasetShard, split: int, most_users: int, key: Key, with_repeats: bool
    ) -> None:
        self._target_bits, self._with_repeats = data.target_bits, with_repeats
        pairs = first_time = (data.valid if split == VALID else data.test).having(data.target_bits)
        if with_repeats and data.events is not None:
            pairs = pairs_of(data.events[data.events.split == split]).having(data.target_bits)
        self._users, self.available = sample_users(data, pairs, most_users, key)
        first = data.shards.users.start
        self._relevant = pairs.of_users(self._users)
        self._positives = first_time.of_users(self._users)
        ids = replace(self._positives, user=self._users[self._positives.user]).ids(first)
        self._random_items = (key / "negatives").below(ids, data.shards.items.total).int()

    def for_model(self, snapshot: Snapshot) -> EvaluationSet:
        """The links are each first-time pair, and one random item for its user."""
        relevant, catalogue, users = self._relevant, snapshot.catalogue, snapshot.users(self._users)
        user, item = (
            self._positives.user.repeat(2),
            torch.cat([self._positives.item, self._random_items]),
        )
        label = torch.arange(len(user), device=user.device) < len(self._positives)
        observed = users.history.behaviors_at(user, item) & self._target_bits
        linked = (observed | relevant.behaviors_at(user, item)) != 0
        items, rows = catalogue.fetch(catalogue.nodes, item)
        kept = users.nodes.has_edges[user] & items.has_edges[rows] & (label | ~linked)
        links = user[kept], item[kept], label[kept]
        return EvaluationSet(catalogue, users, relevant, links, self._with_repeats)


def from_test_file(
    world: World, model: StoredModel, test: pa.Table, log: Callable[[str], None]
) -> EvaluationSet:
    """The ranks divide the file's users. Rows with a `label` of 0 count only as links."""
    target = model.head.roles.target
    if target is not None and "behavior" in test.column_names:
        test = test.filter(
            find_rows(test["behavior"].combine_chunks(), pa.array(model.behaviors)) == target
        )
    if "label" not in test.column_names:
        test = test.append_column("label", pa.repeat(1, len(test)))
    require(
        pc.sum(test["label"]).as_py(), "the test file has no positive row of the target behaviour"
    )
    user, item = (
        _numbers(test["user"], model.user_ids.ids),
        _numbers(test["item"], model.item_ids.ids),
    )
    label = torch.tensor(test["label"].to_numpy()) > 0
    known = (user < len(model.user_ids)) & (item < len(model.item_ids))
    if lacking := int((~known).sum()):
        log(
            f"{lacking:,} of {len(test):,} rows have a user or item that the model lacks. Such a "
            "user gets popular items, such an item is a miss, and link metrics leave both out."
        )
    rows, place = user.unique(return_inverse=True)
    shard = Shard(world, len(rows))
    rows, place = rows[shard.start : shard.stop], (place - shard.start).int()
    own = (place >= 0) & (place < len(shard))
    users = model.users_at(rows.masked_fill(rows >= len(model.user_ids), UNKNOWN))
    relevant = Pairs.merge([Pairs(place, item, torch.ones_like(item))[own & label]])
    links = place[own & known], item[own & known], label[own & known]
    found = EvaluationSet(Catalogue(model.items), users, relevant, links, with_repeats=False)
    repeats = len(relevant) - len(found.first_time(model.head.roles.target_bits))
    return replace(found, with_repeats=world.count(repeats) > 0)


def _numbers(column: pa.ChunkedArray, stored: pa.Array) -> Tensor:
    """Each id's row in the model. Those that it lacks are numbered on from its last."""
    ids = column.cast(pa.large_string()).combine_chunks()
    rows, others = find_rows(ids, stored), plain_ids(ids).dictionary_encode().indices.to_numpy()
    return torch.from_numpy(np.where(rows == UNKNOWN, others + len(stored), rows))
