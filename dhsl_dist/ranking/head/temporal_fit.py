"""Fit the temporal head to back-tests, by Adam. Each rank holds its own users' examples."""

from collections.abc import Sequence
from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.model.config import BacktestConfig
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.head.examples import Examples
from dhsl_dist.ranking.head.temporal import FeatureNet, TemporalHead, node_inputs

LEAST_SCALE = 0.05  # added to a feature's deviation, which may be 0
BIAS_SPEED = 3  # a bias may have far to go: in a log without repeats, down to "never"
LARGEST_SCORE = 30.0


@torch.enable_grad()
def fit_temporal_head(
    world: World, prior: TemporalHead, batches: Sequence[Examples], config: BacktestConfig, key: Key
) -> TemporalHead:
    if not world.count(sum(int(batch.label.sum()) for batch in batches)):
        return prior
    head = deepcopy(prior)
    _standardize(world, head.user_net, [node_inputs(batch.users) for batch in batches])
    _standardize(world, head.item_net, [node_inputs(b.items)[b.item] for b in batches])
    _standardize(world, head.pair_net, [batch.pair_inputs for batch in batches])
    _match_the_rate(world, head, batches)

    nets = head.user_net, head.item_net, head.pair_net
    weights = list(head.requires_grad_().parameters())
    biases = [net.bias for net in nets]
    others = [weight for weight in weights if all(weight is not bias for bias in biases)]
    adam = torch.optim.Adam([{"params": others}, {"params": biases}], fused=True)
    # A batch stands for all of them, and a label weighs 1 on average beside the prior.
    labels = torch.cat([_each_user(batch, batch.label) for batch in batches])
    totals = world.sum(torch.stack([labels.sum(), labels @ _damping(labels)]))
    scale = len(batches) * totals[0] / totals[1]
    order = key.generator().permutation(len(batches))
    for step in range(config.steps):
        # A rate that falls to 0 leaves no trace of the last batch.
        rate = config.lr * min(1.0, 2 * (1 - step / config.steps))
        adam.param_groups[0]["lr"], adam.param_groups[1]["lr"] = rate, BIAS_SPEED * rate
        loss = scale * _loss(head, batches[order[step % len(batches)]])
        penalty = config.node_penalty * (head.user_net.penalty() + head.item_net.penalty())
        loss = loss + (penalty + config.pair_penalty * head.pair_net.penalty()) / world.size
        gradients = torch.autograd.grad(loss, weights)
        total = world.sum(torch.cat([gradient.flatten() for gradient in gradients]))
        for weight, part in zip(weights, total.split([w.numel() for w in weights]), strict=True):
            weight.grad = part.view_as(weight)
        adam.step()
    adam.zero_grad()
    return head.requires_grad_(False)


def _loss(head: TemporalHead, batch: Examples) -> Tensor:
    """Cross-entropy on every candidate makes the scores odds. Repeats would rule it, so a softmax
    over each user's new items is added."""
    scores, new_weight = batch.scores(head), batch.weight * batch.is_new
    entropy = F.binary_cross_entropy_with_logits(
        scores, batch.label, batch.weight, reduction="none"
    )
    odds, found = scores.clamp(-LARGEST_SCORE, LARGEST_SCORE).exp(), batch.label * new_weight
    labels, new_labels = _each_user(batch, batch.label), _each_user(batch, found)
    log_totals = _each_user(batch, odds * new_weight).clamp(min=1e-30).log()
    softmax = new_labels * log_totals - _each_user(batch, found * scores)
    return _each_user(batch, entropy) @ _damping(labels) + softmax @ _damping(new_labels)


def _each_user(batch: Examples, values: Tensor) -> Tensor:
    return values.new_zeros(len(batch.users.log_degrees)).index_add(0, batch.user, values)


def _damping(labels: Tensor) -> Tensor:
    """Each user's weight. Metrics count a user once, however much they buy."""
    return labels.clamp(min=1).rsqrt()


def _standardize(world: World, net: FeatureNet, parts: list[Tensor]) -> None:
    moments = [torch.stack([x.sum(0), x.square().sum(0)]) for x in map(Tensor.double, parts)]
    count = max(1, world.count(sum(map(len, parts))))
    mean, square = world.sum(torch.stack(moments).sum(0)) / count
    net.mean.copy_(mean)
    net.scale.copy_((square - mean.square()).clamp(min=0).sqrt() + LEAST_SCALE)


def _match_the_rate(world: World, head: TemporalHead, batches: Sequence[Examples]) -> None:
    """Start with about as many expected target events as there were."""
    sums = [
        torch.stack([b.weight @ b.label, b.weight @ b.scores(head).exp()]).double() for b in batches
    ]
    found, expected = world.sum(torch.stack(sums).sum(0))
    head.user_net.bias[0] = (found / expected).log()
