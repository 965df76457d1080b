"""Fit the ranking head on the training edges that were set aside for it.

Those edges are in no graph, degree or history that gives the features. The loss is each one's
softmax over the catalogue. It is convex, so Newton's method gives one answer on any rank count.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dhsl_dist.data.pairs import ANY_BEHAVIOR, Pairs
from dhsl_dist.evaluation.snapshot import Snapshot
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.world import World
from dhsl_dist.scoring.head import DEGREES, DOT, ONE, Head, pair_features
from dhsl_dist.scoring.top_k import NO_ITEM

# A user's own items and best untouched ones count exactly; random ones stand for the rest.
BEST, RANDOM = 48, 32
EXACT, SAMPLED, POSITIVE = 1, 2, 4
# Spread of the Gaussian priors, which decide what a few dozen events cannot.
DEGREE_SPREAD, OTHER_SPREAD = 0.5, 4.0
MOST_ITERATIONS, TOLERANCE = 30, 1e-5
LEAST_DOT_WEIGHT = 1e-3
# A pair that has the target is never held out, so it teaches nothing; but it is a certain link.
KNOWN_BONUS = 10.0


def fit_head(snapshot: Snapshot, prior: Head, key: Key) -> Head:
    share = snapshot.known.share
    likelihood = _Likelihood.of(snapshot, prior, key)
    precision, start = _prior_precision(prior), prior.weights.double().flatten()

    def objective(weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        loss, gradient, hessian = likelihood.derivatives(
            share.world, weights.view_as(prior.weights)
        )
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
    fitted = prior.with_weights(weights.view_as(prior.weights))
    fitted.weights[0, DOT].clamp_(min=LEAST_DOT_WEIGHT)
    fitted.weights[-1, ONE] += KNOWN_BONUS
    return fitted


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


@dataclass(frozen=True)
class _Likelihood:
    """The candidates of this rank's users, sorted by pattern."""

    users: Tensor
    patterns: Tensor
    features: Tensor
    log_counts: Tensor  # of the items that each stands for
    positives: Tensor  # [users]: how many each has
    observed: Tensor  # [patterns, features]: summed over the positives

    @classmethod
    def of(cls, snapshot: Snapshot, prior: Head, key: Key) -> "_Likelihood":
        share = snapshot.known.share
        users = share.head.user.unique_consecutive()
        candidates = _candidates(snapshot, prior, users, key)
        items, pairs = snapshot.fetch(users[candidates.user], candidates.item)
        patterns = prior.patterns(pairs.behaviors)
        warm = items.log_degrees[pairs.item, 0] > 0  # no others are ever recommended
        rows = (warm & (pairs.behaviors & share.target_bits == 0)).nonzero()[:, 0]
        rows = rows[patterns[rows].sort(stable=True).indices]
        features = pair_features(snapshot.nodes.users, items, pairs[rows])
        owners, roles, patterns = candidates.user[rows], candidates.behaviors[rows], patterns[rows]
        positive = roles & POSITIVE != 0
        observed = torch.zeros_like(prior.weights, dtype=torch.float64)
        observed.index_add_(0, patterns[positive], features[positive].double())
        log_counts = (roles == SAMPLED) * math.log(share.shards.items.total / RANDOM)
        positives = torch.bincount(owners[positive], minlength=len(users)).double()
        return cls(owners.long(), patterns, features.double(), log_counts, positives, observed)

    def derivatives(self, world: World, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The negative log likelihood with its gradient and Hessian, summed over the ranks."""
        sizes = torch.bincount(self.patterns, minlength=len(weights)).tolist()
        blocks = self.features.split(sizes)
        logits = torch.cat(list(map(torch.mv, blocks, weights))) + self.log_counts
        largest = torch.full_like(self.positives, -1e30).scatter_reduce_(
            0, self.users, logits, "amax"
        )
        terms = (logits - largest[self.users]).exp_()
        totals = torch.bincount(self.users, terms, len(largest)).double().clamp_(min=1e-300)
        weighted = (self.features * (terms / totals[self.users])[:, None]).split(sizes)
        expected, squares = [], []
        for users, block, scaled in zip(self.users.split(sizes), blocks, weighted, strict=True):
            lengths = torch.bincount(users, minlength=len(largest))
            expected.append(torch.segment_reduce(scaled, "sum", lengths=lengths, unsafe=True))
            squares.append(scaled.T @ (block * self.positives[users, None]))
        means = torch.cat(expected, 1)  # [users, patterns * features]
        loss = self.positives @ (largest + totals.log()) - (self.observed * weights).sum()
        gradient = self.positives @ means - self.observed.flatten()
        hessian = torch.block_diag(*squares) - means.T @ (means * self.positives[:, None])
        total = world.sum(torch.cat([loss[None], gradient, hessian.flatten()]))
        return total[0], total[1 : 1 + len(gradient)], total[1 + len(gradient) :].view_as(hessian)


def _candidates(snapshot: Snapshot, prior: Head, users: Tensor, key: Key) -> Pairs:
    """Pairs by place in `users`, with their roles in place of behaviours."""
    share = snapshot.known.share

    def with_role(pairs: Pairs, role: int) -> Pairs:
        return Pairs(pairs.user, pairs.item, torch.full_like(pairs.item, role))

    def from_lists(items: Tensor, role: int) -> Pairs:
        rows, columns = (items != NO_ITEM).nonzero().T
        item = items[rows, columns].int()
        return with_role(Pairs(rows.int(), item, item), role)

    draws = (users.long() + share.shards.users.start)[:, None] * RANDOM
    draws = key.below(draws + torch.arange(RANDOM, device=users.device), share.shards.items.total)
    return Pairs.merge(
        [
            with_role(share.head.of_users(users), POSITIVE),
            with_role(snapshot.known.pairs.of_users(users), EXACT),
            from_lists(snapshot.rank(prior, users, BEST, ANY_BEHAVIOR).items, EXACT),
            from_lists(draws, SAMPLED),
        ]
    )
