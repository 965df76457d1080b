"""The metrics themselves, as functions of scores and lists."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.top_k import NO_ITEM

Metrics = dict[str, float]
NOT_METRICS = ("users", "threshold")  # they travel with the metrics, and are not shown as such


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
    pooled = world.gather(torch.stack([scores, labels.to(scores)], 1)).cpu().numpy()
    return link_metrics(pooled[:, 0], pooled[:, 1] > 0, threshold)


def ranking_metrics(
    world: World, lists: Tensor, relevant: Pairs, wanted: Tensor, items: int, ks: Sequence[int]
) -> Metrics:
    """Means over all ranks' users. `lists` is [users, k]; `wanted` counts each one's test items."""
    users = world.count(len(lists))
    if not users:
        return {}
    lists = torch.nn.functional.pad(lists, (0, max(ks) - lists.shape[1]), value=NO_ITEM)
    rows = torch.arange(len(lists), device=lists.device)[:, None].expand_as(lists)
    hits = (relevant.behaviors_at(rows, lists) != 0).double()
    discounts = 1 / torch.arange(2, max(ks) + 2, device=lists.device, dtype=torch.float64).log2()
    metrics: Metrics = {}
    for k in ks:
        found, ideal = hits[:, :k].sum(1), discounts.cumsum(0)[wanted.clamp(max=k) - 1]
        each = found / wanted, hits[:, :k] @ discounts[:k] / ideal, (found > 0).double()
        means = world.sum(torch.stack(each).sum(1)) / users
        metrics.update(zip((f"recall@{k}", f"ndcg@{k}", f"hit@{k}"), means.tolist(), strict=True))
        shown = world.gather(lists[:, :k].unique()).unique()
        metrics[f"coverage@{k}"] = int((shown != NO_ITEM).sum()) / items
    return metrics | {"users": users}
