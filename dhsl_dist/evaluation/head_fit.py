"""Fit the ranking head on the training edges that were set aside for it.

Those edges are in no graph, degree or history that gives the features. The losses are convex, so
Newton's method gives one answer on any rank count.
"""

import torch
from torch import Tensor

from dhsl_dist.evaluation.head_likelihood import Likelihood
from dhsl_dist.evaluation.snapshot import Snapshot
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.head import DEGREES, DOT, ONE, Head

# Spread of the Gaussian priors, which decide what a few dozen events cannot.
DEGREE_SPREAD, OTHER_SPREAD = 0.5, 4.0
# The second fit's prior is this much narrower. It also keeps the scale of the scores, which changes
# no list but lets those of different users be compared.
TOP_SPREAD, SCALE_SPREAD = 0.3, 0.1
MOST_ITERATIONS, TOLERANCE = 30, 1e-5
LEAST_DOT_WEIGHT = 1e-3
# A pair that has the target is never held out, so it teaches nothing; but it is a certain link.
KNOWN_BONUS = 10.0


def fit_head(snapshot: Snapshot, prior: Head, key: Key) -> Head:
    """First over the catalogue. That fit is led by the many edges which no list would hold, so
    a second one moves it as far as the edges at the top of the lists give reason to."""
    world, precision = snapshot.known.data.world, _prior_precision(prior)
    catalogue, top = Likelihood.of_catalogue_and_top(snapshot, prior, key)
    weights = _most_probable(world, catalogue, prior.weights.double(), precision)
    precision[DOT, DOT] += SCALE_SPREAD**-2
    weights = _most_probable(world, top, weights, precision / TOP_SPREAD**2)
    fitted = prior.with_weights(weights)
    fitted.weights[0, DOT].clamp_(min=LEAST_DOT_WEIGHT)
    fitted.weights[-1, ONE] += KNOWN_BONUS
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


def _prior_precision(prior: Head) -> Tensor:
    """Pattern 0 stays near the prior, and the others near it. A behaviour alone, which some logs
    never show, stays near the same behaviour with others."""
    patterns, features = prior.weights.shape
    spread = torch.full((features,), DEGREE_SPREAD, dtype=torch.float64)
    spread[:DEGREES] = OTHER_SPREAD
    differences = torch.eye(patterns, dtype=torch.float64)
    for pattern in range(1, patterns):
        alone = pattern % 2 and pattern < patterns - 1
        differences[pattern, pattern + 1 if alone else 0] = -1
    return torch.kron(differences.T @ differences, spread.pow(-2).diag()).to(prior.weights.device)
