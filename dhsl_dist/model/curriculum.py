"""Which bank entries an anchor meets: the easiest P(t) of the whole bank."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.model.bank import EMPTY, Bank
from dhsl_dist.model.config import Pacing, Scoring
from dhsl_dist.ops.kernels import kth_smallest, matmul_no_grad
from dhsl_dist.parallel.shard import Shard

POWERS = {Pacing.none: 0.0, Pacing.root: 0.5, Pacing.linear: 1.0, Pacing.quadratic: 2.0}
COVARIANCE_RIDGE = 1e-3  # of the mean variance


def pace(pacing: Pacing, step: int, full_at: int) -> float:
    """P(t) / K: the share of the bank that is admitted."""
    progress = min(1.0, step / full_at)
    if pacing is Pacing.log:
        return min(1.0, 1 + 0.1 * math.log(progress + math.exp(-10)))
    return progress ** POWERS[pacing]


def difficulty(scoring: Scoring, anchors: Tensor, bank: Bank) -> Tensor:
    """[anchors, local slots], higher for harder. Only the order within a row has a meaning."""
    entries = bank.embeddings
    if scoring is Scoring.dot:
        return matmul_no_grad(anchors, entries)
    if scoring is Scoring.cosine:
        return matmul_no_grad(anchors, F.normalize(entries, dim=1))
    # Minus the squared Mahalanobis distance, without the part that is the anchor's alone.
    mean, covariance = _moments(bank)
    centred = entries.double() - mean
    whitened = torch.linalg.solve(covariance, centred.T).T
    own = torch.linalg.vecdot(whitened, centred)
    return matmul_no_grad(anchors - mean.float(), 2 * whitened.float().contiguous(), -own.float())


def _moments(bank: Bank) -> tuple[Tensor, Tensor]:
    rows = F.pad(bank.embeddings.double(), (0, 1), value=1) * (bank.nodes != EMPTY)[:, None]
    moments = bank.slots.world.sum(rows.T @ rows)
    moments = moments / moments[-1, -1].clamp(min=1)
    mean = moments[-1, :-1]
    covariance = moments[:-1, :-1] - mean.outer(mean)
    covariance.diagonal().add_(COVARIANCE_RIDGE * covariance.diagonal().mean() + 1e-12)
    return mean, covariance


def admit_easiest(scores: Tensor, count: int, slots: Shard) -> Tensor:
    """Which of [anchors, local slots] are among their anchor's `count` lowest over all ranks.

    Each rank collects the scores of some anchors and selects their thresholds. Ties all get in.
    """
    world = slots.world
    judged = Shard(world, len(scores))
    sent = [anchors * len(slots) for anchors in judged.sizes]
    received = [len(judged) * size for size in slots.sizes]
    if world.size > 1:
        parts = world.exchange(scores.flatten(), sent, received).split(received)
        rows = torch.cat(
            [p.view(len(judged), n) for p, n in zip(parts, slots.sizes, strict=True)], 1
        )
    else:
        rows = scores
    return scores <= world.gather(kth_smallest(rows, count), judged.sizes)[:, None]
