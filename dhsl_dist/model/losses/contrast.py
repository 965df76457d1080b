"""InfoNCE against a sharded bank. Anchors travel to the slices and log-sum-exps come back."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.model.bank import EMPTY, Bank
from dhsl_dist.model.config import Scoring
from dhsl_dist.model.curriculum import admit_easiest, difficulty
from dhsl_dist.ops.kernels import matmul_no_grad
from dhsl_dist.parallel.shard import Sample

# Stands for the logit of no entry. It is finite so that an anchor with no negatives gives no NaN.
ABSENT = -1e30


class Contrast(NamedTuple):
    losses: Tensor  # [local anchors]
    admitted: Tensor  # negatives in this rank's slice, summed over all anchors
    similarity: Tensor  # their dot products with the anchors, summed


def info_nce(
    sample: Sample,
    online: Tensor,
    target: Tensor,
    bank: Bank,
    temperature: float,
    scoring: Scoring,
    admitted: int | None,
) -> Contrast:
    """`online` and `target` are [local anchors, d]. `admitted` is P(t), or None for all."""
    world = sample.world
    anchors = sample.all_gather(online)
    barred = (bank.nodes == sample.ids[:, None]).logical_or_(bank.nodes == EMPTY)
    if admitted is not None:
        scores = difficulty(scoring, anchors.detach(), bank).masked_fill_(barred, torch.inf)
        barred |= ~admit_easiest(scores, admitted, bank.slots)
    partial, *statistics = _LogSumExp.apply(anchors / temperature, bank.embeddings, barred)
    returned = world.exchange(partial, sample.counts, [len(online)] * world.size)
    negatives = returned.view(world.size, len(online)).logsumexp(0)
    positives = torch.linalg.vecdot(online, target) / temperature
    return Contrast(F.softplus(negatives - positives), statistics[0], statistics[1] * temperature)


class _LogSumExp(torch.autograd.Function):
    """Over the entries that are not barred. The bank takes no gradient, so one pass gives all."""

    @staticmethod
    def forward(ctx: Any, anchors: Tensor, entries: Tensor, barred: Tensor) -> tuple[Tensor, ...]:
        allowed = (~barred).view(torch.uint8).to(anchors.dtype)
        logits = matmul_no_grad(anchors, entries)
        statistics = allowed.sum(), logits.flatten() @ allowed.flatten()
        ctx.mark_non_differentiable(*statistics)
        if not len(entries):
            ctx.save_for_backward(torch.zeros_like(anchors))
            return anchors.new_full((len(anchors),), ABSENT), *statistics
        largest = logits.add_(allowed.sub_(1), alpha=-ABSENT).amax(1, keepdim=True)
        # Without the clamp, exp takes a slow path for every barred entry.
        totals = logits.sub_(largest).clamp_(min=-60).exp_().sum(1, keepdim=True)
        ctx.save_for_backward(matmul_no_grad(logits, entries.T) / totals)
        return (largest + totals.log())[:, 0], *statistics

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        return gradient[:, None] * ctx.saved_tensors[0], None, None
