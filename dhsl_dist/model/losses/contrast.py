"""The contrastive loss: InfoNCE between the online and target views, against the memory bank.

The bank is sharded, so anchors travel to its slices and partial log-sum-exps come back.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from omegaconf import MISSING
from torch import Tensor

from dhsl_dist.errors import require_range
from dhsl_dist.model.bank import EMPTY, Bank
from dhsl_dist.model.curriculum import CurriculumConfig, Scoring, admit_easiest, difficulty, pace
from dhsl_dist.parallel.shard import Sample

# The logit of an entry that is left out. It is finite, so that having no negatives gives no NaN.
ABSENT = -1e30


@dataclass
class ContrastConfig:
    beta: float = MISSING  # 0 turns off the contrast, the target network and the bank
    temperature: float = MISSING
    momentum: float = MISSING
    anchors: int = MISSING  # of each side, at each step; their target embeddings enter the bank
    bank: int = MISSING  # entries for each side

    def __post_init__(self) -> None:
        require_range("model.contrast.beta", self.beta, 0)
        require_range("model.contrast.temperature", self.temperature, above=0)
        require_range("model.contrast.momentum", self.momentum, 0, 1)
        require_range("model.contrast.anchors", self.anchors, 1)
        require_range("model.contrast.bank", self.bank, self.anchors)


class InfoNCE(NamedTuple):
    losses: Tensor  # [local anchors]
    admitted: Tensor  # negatives in this rank's slice, summed over all anchors
    similarity: Tensor  # their dot products with the anchors, summed


def contrast_loss(
    anchors: Sample,
    online: Tensor,
    target: Tensor,
    trained: Tensor,
    bank: Bank,
    config: ContrastConfig,
    curriculum: CurriculumConfig,
    step: int,
    steps: int,
) -> dict[str, Tensor]:
    """Push one side's anchors into its bank. Returns this rank's part of their mean metrics.

    `online` and `target` are [local anchors, d]. Anchors that are not `trained` have no edges and
    all have the same embedding, so they are neither anchors nor negatives.
    """
    nodes = torch.where(anchors.all_gather(trained.long()) > 0, anchors.ids, EMPTY)
    filled = bank.push(step, nodes, anchors.all_gather(target))
    fraction = pace(curriculum.pacing, step, curriculum.full_at or steps)
    admitted = max(1, round(fraction * filled)) if fraction < 1 else None
    found = info_nce(
        anchors, online, target, bank, config.temperature, curriculum.scoring, admitted
    )
    sums = {
        "loss/contrast": (found.losses * trained).sum(),
        "curriculum/pacing": online.new_tensor(fraction * len(online)),
        "curriculum/admitted": found.admitted,
        "curriculum/difficulty": found.similarity,
        "target/cosine": torch.cosine_similarity(online.detach(), target).sum(),
    }
    return {name: total / len(anchors.ids) for name, total in sums.items()}


def info_nce(
    anchors: Sample,
    online: Tensor,
    target: Tensor,
    bank: Bank,
    temperature: float,
    scoring: Scoring,
    admitted: int | None,
) -> InfoNCE:
    """`admitted` is P(t), the number of negatives for each anchor, or None for the whole bank."""
    world, queries = anchors.world, anchors.all_gather(online)
    left_out = (bank.nodes == anchors.ids[:, None]) | (bank.nodes == EMPTY)
    if admitted is not None:
        scores = difficulty(scoring, queries.detach(), bank).masked_fill(left_out, torch.inf)
        left_out |= ~admit_easiest(scores, admitted, bank.slots)

    logits = queries / temperature @ bank.embeddings.T
    # The extra column is for a rank whose slice of the bank is empty.
    partial = F.pad(logits.masked_fill(left_out, ABSENT), (0, 1), value=ABSENT).logsumexp(1)
    returned = world.exchange(partial, anchors.counts, [len(online)] * world.size)
    negatives = returned.view(world.size, len(online)).logsumexp(0)
    positives = torch.linalg.vecdot(online, target) / temperature
    similarity = logits.detach().masked_fill(left_out, 0).sum() * temperature
    return InfoNCE(F.softplus(negatives - positives), (~left_out).count_nonzero(), similarity)
