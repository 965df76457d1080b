"""The cross-entropy of positives against shared negatives, without storing the logits."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from dhsl_dist.ops.dense import chunk_rows, gram, matmul_no_grad


def plain_sampled_softmax(
    queries: Tensor, negatives: Tensor, bias: Tensor, rows: Tensor, logits: Tensor, weights: Tensor
) -> Tensor:
    """The weighted sum over the positives of -log softmax, each against all of the negatives.

    queries [n, d] meet negatives [k, d], whose logits get bias [k]. Positive p belongs to
    queries[rows[p]], and has logits[p] and weights[p].
    """
    totals = (queries @ negatives.T + bias).logsumexp(1)
    return weights @ F.softplus(totals[rows] - logits)


def sampled_softmax(
    queries: Tensor, negatives: Tensor, bias: Tensor, rows: Tensor, logits: Tensor, weights: Tensor
) -> Tensor:
    """It is fastest where `rows` ascend, since a query's positives then share their work."""
    return _SampledSoftmax.apply(queries, negatives, bias, rows, logits, weights)


class _SampledSoftmax(torch.autograd.Function):
    """The result is a scalar, so the forward pass can work out the gradients, a chunk at a time."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        queries, negatives, bias, rows, logits, weights = inputs
        active, place, counts = rows.unique_consecutive(return_inverse=True, return_counts=True)
        starts = F.pad(counts.cumsum(0), (1, 0)).cpu()
        to_queries, to_negatives, to_bias = map(torch.zeros_like, (queries, negatives, bias))
        margins, step = torch.empty_like(logits), chunk_rows(queries, len(negatives) // 2)
        for first in range(0, len(active), step):
            chosen = active[first : first + step].long()
            own = slice(int(starts[first]), int(starts[first + len(chosen)]))  # their positives
            chunk, owner = queries.index_select(0, chosen), place[own] - first
            terms = matmul_no_grad(chunk, negatives, bias.to(chunk.dtype))
            largest = terms.amax(1)
            totals = terms.sub_(largest[:, None]).exp_().sum(1).to(logits.dtype)
            margins[own] = (totals.log() + largest)[owner] - logits[own]
            pulls = margins[own].sigmoid() * weights[own]
            scale = torch.zeros_like(totals).index_add_(0, owner, pulls).div_(totals)[:, None]
            to_queries.index_add_(0, chosen, matmul_no_grad(terms, negatives.T).mul_(scale))
            to_negatives += gram(chunk.mul_(scale), terms).T
            if ctx.needs_input_grad[2]:
                to_bias += (terms * scale).sum(0)
        losses, to_logits = F.softplus(margins), -margins.sigmoid() * weights
        ctx.save_for_backward(to_queries, to_negatives, to_bias, None, to_logits, losses)
        return weights @ losses

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return tuple(None if part is None else part * gradient for part in ctx.saved_tensors)
