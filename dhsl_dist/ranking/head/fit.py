"""Fit the ranking head on the training edges that were set aside for it.

Those edges are in no graph, degree or history that gives the features. The losses are convex, so
Newton's method gives one answer on any rank count.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from dhsl_dist.model.config import HeadFitConfig
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.catalogue import Catalogue
from dhsl_dist.ranking.head.features import Features
from dhsl_dist.ranking.head.held_out import TrainingShard
from dhsl_dist.ranking.head.likelihood import Likelihood
from dhsl_dist.ranking.head.linear import LinearHead
from dhsl_dist.ranking.inputs import Users

MOST_ITERATIONS, TOLERANCE = 30, 1e-5
LEAST_DOT_WEIGHT = 1e-3
# A pair that has the target is never held out, so it teaches nothing; but it is a certain link.
KNOWN_BONUS = 10.0


def fit_head(
    prior: LinearHead,
    data: TrainingShard,
    users_at: Callable[[Tensor], Users],
    items: Catalogue,
    config: HeadFitConfig,
    key: Key,
) -> LinearHead:
    """First over the catalogue. That fit is led by the many edges which no list would hold, so
    a second one moves it as far as the edges at the top of the lists give reason to."""
    rows = data.head.user.unique_consecutive()
    catalogue, top = Likelihood.of_catalogue_and_top(prior, data, rows, users_at(rows), items, key)
    precision = _prior_precision(prior, config)
    weights = _most_probable(data.world, catalogue, prior.weights.double(), precision)
    by_weight = Features.split(precision.diagonal().view_as(weights), prior.relations)
    by_weight.dot[0] += config.scale_std**-2
    weights = _most_probable(data.world, top, weights, precision / config.top_std**2)
    fitted = replace(prior, weights=weights.float())
    fitted.untouched_weights.dot.clamp_(min=LEAST_DOT_WEIGHT)
    fitted.named_weights.constant[-1] += KNOWN_BONUS
    return fitted


def _most_probable(world: World, likelihood: Likelihood, mean: Tensor, precision: Tensor) -> Tensor:
    """The weights under a Gaussian prior, by Newton's method with shortened steps."""
    start = mean.flatten()

    def objective(weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        loss, gradient, hessian = likelihood.derivatives(world, weights.view_as(mean))
        pull = precision @ (weights - start)
        return loss + pull @ (weights - start) / 2, gradient + pull, hessian + precision

    weights, (loss, gradient, hessian), length = start, objective(start), 1.0
    for _ in range(MOST_ITERATIONS):
        direction = torch.linalg.solve(hessian, gradient)
        if direction @ gradient <= TOLERANCE * loss:
            weights = weights - direction
            break
        if (trial := objective(weights - length * direction))[0] < loss:
            weights, (loss, gradient, hessian), length = weights - length * direction, trial, 1.0
        else:
            length /= 4
    return weights.view_as(mean)


def _prior_precision(prior: LinearHead, config: HeadFitConfig) -> Tensor:
    """Pattern 0 stays near the prior, and the others near it. A behaviour alone, which some logs
    never show, stays near the same behaviour with others."""
    patterns, features = prior.weights.shape
    std = torch.full((features,), config.other_std, dtype=torch.float64)
    named = Features.split(std, prior.relations)
    named.item_degrees[:] = named.user_degrees[:] = config.degree_std
    differences = torch.eye(patterns, dtype=torch.float64)
    for pattern in range(1, patterns):
        alone = pattern % 2 and pattern < patterns - 1
        differences[pattern, pattern + 1 if alone else 0] = -1
    return torch.kron(differences.T @ differences, std.pow(-2).diag()).to(prior.weights.device)
