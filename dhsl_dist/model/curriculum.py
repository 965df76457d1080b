"""Which bank entries an anchor meets: the easiest P(t) of the whole bank."""

import math
from dataclasses import dataclass
from enum import Enum

import torch
import torch.nn.functional as F
from omegaconf import MISSING
from torch import Tensor

from dhsl_dist.errors import require_range
from dhsl_dist.model.bank import EMPTY, Bank
from dhsl_dist.ops.indexing import kth_smallest
from dhsl_dist.parallel.shard import Shard


class Scoring(Enum):
    cosine = "cosine"
    dot = "dot"
    mahalanobis = "mahalanobis"


class Pacing(Enum):
    none = "none"
    log = "log"
    root = "root"
    linear = "linear"
    quadratic = "quadratic"


@dataclass
class CurriculumConfig:
    scoring: Scoring = MISSING
    pacing: Pacing = MISSING  # none admits the whole bank from the start
    full_at: int | None = MISSING  # the step at which all is admitted; null means train.steps

    def __post_init__(self) -> None:
        require_range("model.curriculum.full_at", self.full_at, 1)


POWERS = {Pacing.none: 0.0, Pacing.root: 0.5, Pacing.linear: 1.0, Pacing.quadratic: 2.0}
COVARIANCE_RIDGE = 1e-3  # of the mean variance


def pace(pacing: Pacing, step: int, full_at: int) -> float:
    """P(t) / K: the fraction of the bank that is admitted."""
    progress = min(1.0, step / full_at)
    if pacing is Pacing.log:
        return min(1.0, 1 + 0.1 * math.log(progress + math.exp(-10)))
    return progress ** POWERS[pacing]


def difficulty(scoring: Scoring, anchors: Tensor, bank: Bank) -> Tensor:
    """[anchors, local slots], higher for harder. Only the order within a row has a meaning."""
    entries = bank.embeddings
    if scoring is Scoring.dot:
        return anchors @ entries.T
    if scoring is Scoring.cosine:
        return anchors @ F.normalize(entries, dim=1).T
    # Minus the squared Mahalanobis distance, without the part that is the anchor's alone.
    mean, covariance = _moments(bank)
    centred = entries.double() - mean
    whitened = torch.linalg.solve(covariance, centred.T).T
    own = torch.linalg.vecdot(whitened, centred)
    return 2 * (anchors - mean.float()) @ whitened.float().T - own.float()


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
    collected = Shard(world, len(scores))
    sent = [anchors * len(slots) for anchors in collected.sizes]
    received = [len(collected) * size for size in slots.sizes]
    parts = world.exchange(scores.flatten(), sent, received).split(received)
    rows = torch.hstack(
        [p.view(len(collected), n) for p, n in zip(parts, slots.sizes, strict=True)]
    )
    return scores <= world.all_gather(kth_smallest(rows, count), collected.sizes)[:, None]
