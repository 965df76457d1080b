"""Judge an exported model on a test file that the user brings. The ranks divide its users."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.errors import require
from dhsl_dist.evaluation.metrics import Metrics, pooled_link_metrics, ranking_metrics
from dhsl_dist.parallel.shard import Shard
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.top_k import NO_ITEM
from dhsl_dist.serving.recommender import Recommender
from dhsl_dist.serving.stored import StoredModel


def evaluate_test_file(
    world: World,
    model: StoredModel,
    test: pa.Table,
    ks: Sequence[int],
    threshold: float | None,
    log: Callable[[str], None],
) -> dict[str, Any]:
    """Lists are judged on the positive rows. Link metrics need a `label` column with both kinds."""
    if model.head.target is not None and "behavior" in test.column_names:
        test = test.filter(pc.field("behavior") == model.behaviors[model.head.target])
    if "label" not in test.column_names:
        test = test.append_column("label", pa.repeat(1, len(test)))
    require(
        pc.sum(test["label"]).as_py(), "the test file has no positive row of the target behaviour"
    )
    known = pc.field("user").isin(model.user_ids) & pc.field("item").isin(model.item_ids)
    scorable = test.filter(known)
    if cold := len(test) - len(scorable):
        log(
            f"{cold:,} of {len(test):,} rows have a user or item that the model lacks. Such a user "
            "gets popular items, such an item is a miss, and link metrics leave both out."
        )

    def judge(ranker: Recommender, threshold: float | None) -> Metrics:
        rows = _own_part(world, scorable)
        scores = torch.from_numpy(ranker.score(rows["user"], rows["item"]))
        links = pooled_link_metrics(
            world, scores, torch.tensor(rows["label"].to_numpy()), threshold
        )
        return links | _judge_lists(world, ranker, test.filter(pc.field("label") > 0), ks)

    rules = {
        name: judge(Recommender(replace(model, head=head)), None)
        for name, head in model.head.simple_rules().items()
    }
    return {"test": judge(Recommender(model), threshold), "rules": {"test": rules}}


def _own_part(world: World, rows: Any) -> Any:
    shard = Shard(world, len(rows))
    return rows.slice(shard.start, len(shard))


def _judge_lists(
    world: World, ranker: Recommender, positives: pa.Table, ks: Sequence[int]
) -> Metrics:
    users = _own_part(world, pc.unique(positives["user"]).sort())
    positives = (
        positives.filter(pc.field("user").isin(users)).group_by(["user", "item"]).aggregate([])
    )

    def rows_of(table: pa.Table) -> tuple[torch.Tensor, torch.Tensor]:
        user, item = pc.index_in(table["user"], users), pc.index_in(table["item"], ranker.items)
        return torch.tensor(user.to_numpy()), torch.tensor(item.fill_null(NO_ITEM).to_numpy())

    top = ranker.recommend(users, max(ks))
    lists = torch.full((len(users), max(ks)), NO_ITEM)
    user, item = rows_of(top)
    lists[user, torch.tensor(top["rank"].to_numpy()) - 1] = item.long()
    user, item = rows_of(positives)
    relevant = Pairs.merge([Pairs(user, item, torch.ones_like(item))[item != NO_ITEM]])
    wanted = torch.bincount(user, minlength=len(users))
    return ranking_metrics(world, lists, relevant, wanted, len(ranker.items), ks)
