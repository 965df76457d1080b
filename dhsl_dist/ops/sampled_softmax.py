"""The cross-entropy of positives against shared negatives, without storing the logits."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from dhsl_dist.ops.dense import chunk_rows, gram, matmul_no_grad
from dhsl_dist.ops.recycling import recycled


def plain_sampled_softmax(
    queries: Tensor,
    items: Tensor,
    bias: Tensor,
    logits: Tensor,
    weights: Tensor,
    rows: Tensor,
    picks: Tensor,
    sizes: Sequence[int],
) -> Tensor:
    """The weighted sum over the positives of -log softmax.

    queries [n, d] come in groups of `sizes`. The negatives of group g are the rows picks[g] of
    items [m, d] and bias [m]. Positive p has queries[rows[p]], logits[p] and weights[p].
    """
    groups = zip(queries.split(list(sizes)), picks, strict=True)
    totals = torch.cat([(group @ items[own].T + bias[own]).logsumexp(1) for group, own in groups])
    return weights @ F.softplus(totals[rows] - logits)


def sampled_softmax(*inputs: Any) -> Tensor:
    """Takes the inputs of `plain_sampled_softmax`. The `rows` must ascend."""
    return _SampledSoftmax.apply(*inputs)


class _SampledSoftmax(torch.autograd.Function):
    """The result is a scalar, so the forward pass can work out the gradients, a chunk at a time."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        queries, items, bias, logits, weights, rows, picks, sizes = inputs
        active, place, counts = rows.unique_consecutive(return_inverse=True, return_counts=True)
        if sum(sizes) != len(queries) or (active.diff() < 0).any():
            raise ValueError("the groups must cover the queries, and the positives' rows ascend")
        starts = F.pad(counts.cumsum(0), (1, 0)).cpu()
        bounds = torch.searchsorted(active, active.new_tensor([0, *accumulate(sizes)])).tolist()
        to_queries, to_items, to_bias = (recycled(x).zero_() for x in (queries, items, bias))
        margins, step = torch.empty_like(logits), chunk_rows(queries, picks.shape[1] // 2)
        for pick, (start, stop) in zip(picks, pairwise(bounds), strict=True):
            negatives, own_bias = items.index_select(0, pick), bias[pick].to(items.dtype)
            for first in range(start, stop, step):
                chosen = active[first : min(first + step, stop)].long()
                own = slice(int(starts[first]), int(starts[first + len(chosen)]))  # their positives
                chunk, owner = queries.index_select(0, chosen), place[own] - first
                scores = matmul_no_grad(chunk, negatives, own_bias)
                # Softmax is one kernel. Its largest value gives the log-sum-exp.
                softmax = scores.softmax(1)
                totals = scores.amax(1) - softmax.amax(1).to(logits.dtype).log()
                margins[own] = totals[owner] - logits[own]
                pulls = margins[own].sigmoid() * weights[own]
                scale = torch.zeros_like(totals).index_add_(0, owner, pulls)[:, None]
                to_queries.index_copy_(0, chosen, matmul_no_grad(softmax, negatives.T).mul_(scale))
                pushes = gram(chunk.mul_(scale), softmax).T.contiguous()
                to_items.index_add_(0, pick, pushes.to(items.dtype))
                if ctx.needs_input_grad[2]:
                    to_bias.index_add_(0, pick, (softmax * scale).sum(0))
        losses, to_logits = F.softplus(margins), -margins.sigmoid() * weights
        ctx.save_for_backward(to_queries, to_items, to_bias, to_logits, losses)
        return weights @ losses

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        # In place, so autograd refuses a second backward pass.
        return *(part.mul_(gradient).detach() for part in ctx.saved_tensors), None, None, None
