"""The default recommendation loss: a softmax over sampled items, on cosines and popularity."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.data.sides import Sides
from dhsl_dist.model.config import RecommendationConfig
from dhsl_dist.model.losses.positives import Positives
from dhsl_dist.ops.kernels import chunk_rows, gram, matmul_no_grad, pair_dots
from dhsl_dist.ops.recycling import recycled
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.shard import Sample, Shard, boundaries

# Ranges of users get different negatives: more items get a gradient for the same arithmetic.
MOST_GROUPS, LEAST_GROUP = 32, 512


def softmax_loss(
    z: Sides[Tensor],
    shards: Sides[Shard],
    batch: Positives,
    degrees: Tensor,
    config: RecommendationConfig,
    key: Key,
) -> Tensor:
    """The weighted sum over this rank's edges. `degrees` are those of the local items."""
    users, items = shards
    groups = max(1, min(MOST_GROUPS, users.total // LEAST_GROUP))
    count = min(config.negatives, items.total)
    drawn = np.stack([(key / group).choose(items.total, count) for group in range(groups)])
    ids, places = np.unique(drawn, return_inverse=True)
    sample = Sample(items, torch.from_numpy(ids))
    picks = torch.from_numpy(places.reshape(drawn.shape)).to(degrees.device)

    def popularity(degree: Tensor) -> Tensor:
        # An item with no training edge is no negative: nothing would ever pull it back.
        return torch.where(degree > 0, config.popularity * degree.log1p(), -60.0)

    # Each negative stands for items / count of the catalogue.
    bias = popularity(sample.read(degrees)) + math.log(items.total / count)
    positive = pair_dots(z.users, batch.item_table, batch.users, batch.items) / config.temperature
    positive = positive + popularity(batch.item_degrees)[batch.items]
    ranges = [min(max(at - users.start, 0), len(users)) for at in boundaries(users.total, groups)]
    negatives = sample.read(z.items) / config.temperature
    return _SampledSoftmax.apply(z.users, negatives, positive, bias, picks, ranges, batch)


class _SampledSoftmax(torch.autograd.Function):
    """Weighted softplus(logsumexp(user's negatives) - positive), with its gradients in one pass.

    A user's edges share the logits, which are made a chunk at a time and never stored.
    """

    @staticmethod
    def forward(
        ctx: Any,
        users: Tensor,
        negatives: Tensor,
        positive: Tensor,
        bias: Tensor,
        picks: Tensor,
        ranges: list[int],
        batch: Positives,
    ) -> Tensor:
        active, place = batch.users.unique_consecutive(return_inverse=True)
        first_edges = torch.searchsorted(place, torch.arange(len(active) + 1, device=place.device))
        first_edges, bounds = (
            first_edges.cpu(),
            torch.searchsorted(active, active.new_tensor(ranges)),
        )
        to_users, to_negatives = recycled(users).zero_(), torch.zeros_like(negatives)
        margins, step = torch.empty_like(positive), chunk_rows(users, picks.shape[1] // 2)
        for pick, (start, stop) in zip(picks, pairwise(bounds.tolist()), strict=True):
            items, item_bias = negatives.index_select(0, pick), bias[pick].to(users.dtype)
            for first in range(start, stop, step):
                last = min(first + step, stop)
                edges = slice(int(first_edges[first]), int(first_edges[last]))
                rows, owner = active[first:last].long(), place[edges] - first
                anchors = users.index_select(0, rows)
                # Cosines and log degrees are bounded, so exp cannot overflow.
                terms = matmul_no_grad(anchors, items, item_bias).exp_()
                totals = terms.sum(1).to(positive.dtype).clamp_(min=1e-30)
                margins[edges] = totals.log()[owner] - positive[edges]
                pulls = margins[edges].sigmoid() * batch.weights[edges]
                scale = torch.zeros_like(totals).index_add_(0, owner, pulls).div_(totals)[:, None]
                to_users.index_copy_(0, rows, matmul_no_grad(terms, items.T).mul_(scale))
                pushed = gram(anchors.mul_(scale), terms).T.contiguous()
                to_negatives.index_add_(0, pick, pushed.to(negatives.dtype))
        ctx.gradients = to_users, to_negatives, -margins.sigmoid() * batch.weights
        return batch.weights @ F.softplus(margins)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        return *(part.mul_(gradient) for part in gradients), None, None, None, None
