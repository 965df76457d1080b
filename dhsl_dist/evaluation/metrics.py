"""The metrics themselves, as functions of scores and lists."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.top_k import Lists

Metrics = dict[str, float]
WITH_REPEATS = "with_repeats/"  # before the metrics of lists that may hold what the user has
# Names that end in these travel with the metrics, and are not shown as such.
NOT_METRICS = ("users", "with_repeats/users", "threshold", "margin", "repeat_fraction")


def link_metrics(scores: np.ndarray, labels: np.ndarray, threshold: float | None = None) -> Metrics:
    """AUROC and AUPRC; precision and recall from `threshold` up, by default the one of best F1."""
    positives, negatives = int(labels.sum()), int((~labels).sum())
    if not positives or not negatives:
        return {}
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # ties enter together
    called, true = ends + 1, labels[order].cumsum()[ends]
    recall, false_rate = np.append(0, true / positives), np.append(0, (called - true) / negatives)
    if threshold is None:
        threshold = float(scores[order][ends[np.argmax(true / (called + positives))]])
    chosen = scores >= threshold
    return {
        "auroc": float(np.trapezoid(recall, false_rate)),
        "auprc": float(np.diff(recall) @ (true / called)),
        "precision": float(labels[chosen].sum() / max(1, chosen.sum())),
        "recall": float(labels[chosen].sum() / positives),
        "threshold": threshold,
    }


def pooled_link_metrics(
    world: World, scores: Tensor, labels: Tensor, threshold: float | None
) -> Metrics:
    pooled = world.all_gather(torch.stack([scores, labels.to(scores)], 1)).cpu().numpy()
    return link_metrics(pooled[:, 0], pooled[:, 1] > 0, threshold)


def list_metrics(
    world: World, lists: Lists, relevant: Pairs, items: int, ks: Sequence[int]
) -> tuple[Metrics, dict[str, np.ndarray]]:
    """The means over all ranks' users who have a relevant item, and each such user's values."""
    ends = (torch.from_numpy(end).to(world.device) for end in (lists.user, lists.item))
    is_hit, rank = relevant.find(*ends)[0].cpu().numpy(), lists.rank
    users, wanted = np.unique(relevant.user.cpu().numpy(), return_counts=True)
    counted, place = np.isin(lists.user, users), users.searchsorted(lists.user)
    discounts = 1 / np.log2(np.arange(2, max(ks) + 2))

    def pooled(values: np.ndarray) -> np.ndarray:
        return world.all_gather(torch.from_numpy(values).to(world.device)).cpu().numpy()

    if not (total := world.count(len(users))):
        return {}, {}
    metrics, by_user = {}, {}
    for k in ks:
        hits = is_hit & (rank <= k)
        found = np.bincount(place[hits], minlength=len(users))
        gain = np.bincount(place[hits], discounts[rank[hits] - 1], len(users))
        ideal = discounts.cumsum()[wanted.clip(max=k) - 1]
        each = {"recall": found / wanted, "ndcg": gain / ideal, "hit": (found > 0) * 1.0}
        for name, values in each.items():
            by_user[f"{name}@{k}"] = values = pooled(values)
            metrics[f"{name}@{k}"] = float(values.mean())
        shown = pooled(np.unique(lists.item[counted & (rank <= k)]).astype(np.int64))
        metrics[f"coverage@{k}"] = len(np.unique(shown)) / items
    return metrics | {"users": total}, by_user
