"""What a scorer is evaluated on: pairs that a run held out, or a test file."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.pairs import Pairs
from dhsl_dist.errors import require
from dhsl_dist.evaluation.snapshot import Snapshot
from dhsl_dist.parallel.keyed import Key, threshold
from dhsl_dist.parallel.shard import Shard
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.catalogue import Catalogue
from dhsl_dist.ranking.inputs import Users
from dhsl_dist.serving.ids import UNKNOWN, IdIndex
from dhsl_dist.serving.stored import StoredModel


@dataclass(frozen=True)
class EvaluationSet:
    """This rank's users. Pairs name a user by their place among them."""

    catalogue: Catalogue
    users: Users
    relevant: Pairs  # what their lists should hold
    links: tuple[Tensor, Tensor, Tensor]  # the user, item and label of each pair to classify


class HeldOut:
    """The held-out target pairs of about `most_users` users, the same ones on any rank count."""

    def __init__(self, data: DatasetShard, pairs: Pairs, most_users: int, key: Key) -> None:
        self._target_bits, pairs = data.target_bits, pairs.having(data.target_bits)
        users, first = pairs.user.unique_consecutive(), data.shards.users.start
        self.available = data.world.count(len(users))
        draws = (key / "users").hash32(users + first)
        self._users = users[draws <= threshold(most_users / max(1, self.available))]
        self._relevant = pairs.of_users(self._users)
        ids = replace(self._relevant, user=self._users[self._relevant.user]).ids(first)
        self._random_items = (key / "negatives").below(ids, data.shards.items.total).int()

    def for_model(self, snapshot: Snapshot) -> EvaluationSet:
        """The links are each held-out pair, and one random item for its user."""
        relevant, catalogue, users = self._relevant, snapshot.catalogue, snapshot.users(self._users)
        user, item = relevant.user.repeat(2), torch.cat([relevant.item, self._random_items])
        label = torch.arange(len(user), device=user.device) < len(relevant)
        observed = users.history.behaviors_at(user, item) & self._target_bits
        linked = (observed | relevant.behaviors_at(user, item)) != 0
        items, rows = catalogue.fetch(catalogue.nodes, item)
        kept = users.nodes.has_edges[user] & items.has_edges[rows] & (label | ~linked)
        links = user[kept], item[kept], label[kept]
        return EvaluationSet(catalogue, users, relevant, links)


def from_test_file(
    world: World, model: StoredModel, test: pa.Table, log: Callable[[str], None]
) -> EvaluationSet:
    """The ranks divide the file's users. Rows with a `label` of 0 count only as links."""
    target = model.head.roles.target
    if target is not None and "behavior" in test.column_names:
        test = test.filter(pc.field("behavior") == model.behaviors[target])
    if "label" not in test.column_names:
        test = test.append_column("label", pa.repeat(1, len(test)))
    require(
        pc.sum(test["label"]).as_py(), "the test file has no positive row of the target behaviour"
    )
    names = pc.unique(test["user"]).sort()
    shard, all_rows = Shard(world, len(names)), len(test)
    names = names.slice(shard.start, len(shard))
    test = test.filter(pc.field("user").isin(names))
    rows = IdIndex("user", model.user_ids).find(names.to_pylist())
    user = torch.tensor(pc.index_in(test["user"], names).to_numpy(), dtype=torch.int32)
    item = IdIndex("item", model.item_ids).find(test["item"].to_pylist())
    label = torch.tensor(test["label"].to_numpy()) > 0

    known = (rows[user] != UNKNOWN) & (item != UNKNOWN)
    if lacking := all_rows - world.count(int(known.sum())):
        log(
            f"{lacking:,} of {all_rows:,} rows have a user or item that the model lacks. Such a "
            "user gets popular items, such an item is a miss, and link metrics leave both out."
        )
    # An unknown item gets an id past the catalogue: it is relevant, and no list can hold it.
    other = torch.tensor(pc.index_in(test["item"], pc.unique(test["item"])).to_numpy())
    item = torch.where(item == UNKNOWN, other + len(model.item_ids), item).int()
    relevant = Pairs.merge([Pairs(user, item, torch.ones_like(item))[label]])
    links = user[known], item[known], label[known]
    return EvaluationSet(Catalogue(model.items), model.users_at(rows), relevant, links)
