"""How likely the head's set-aside edges are under its weights, with the derivatives."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dhsl_dist.data.pairs import ANY_BEHAVIOR, Pairs
from dhsl_dist.evaluation.snapshot import Snapshot
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.head import Head, pair_features
from dhsl_dist.ranking.top_k import NO_ITEM

# A user's own items and best untouched ones make up the top; random ones stand for the rest.
BEST, RANDOM = 48, 32
TOP, SAMPLED, POSITIVE = 1, 2, 4


@dataclass(frozen=True)
class Likelihood:
    """Each positive's softmax over its user's candidates, which are sorted by pattern."""

    users: Tensor
    patterns: Tensor
    features: Tensor
    log_counts: Tensor  # of the items that each stands for
    positives: Tensor  # [users]: the weight of each one's positives
    observed: Tensor  # [patterns, features]: the weighted sum over the positives

    @classmethod
    def of_catalogue_and_top(
        cls, snapshot: Snapshot, prior: Head, key: Key
    ) -> tuple["Likelihood", "Likelihood"]:
        """Of every edge among all items; and of the top alone, with all users counting alike."""
        data = snapshot.known.data
        chosen = data.head.user.unique_consecutive()
        candidates = _candidates(snapshot, prior, chosen, key)
        users, items, pairs = snapshot.fetch(chosen, candidates.user, candidates.item)
        patterns = prior.patterns(pairs.behaviors)
        warm = items.log_degrees[pairs.item, 0] > 0  # no others are ever recommended
        rows = (warm & (pairs.behaviors & data.target_bits == 0)).nonzero()[:, 0]
        rows = rows[patterns[rows].sort(stable=True).indices]
        features = pair_features(users, items, pairs[rows]).double()
        owners, roles = candidates.user[rows].long(), candidates.behaviors[rows]
        log_counts = (roles == SAMPLED) * math.log(data.shards.items.total / RANDOM)
        columns = owners, patterns[rows], features, log_counts

        def over(kept: Tensor | slice, weights: Tensor) -> "Likelihood":
            owner, pattern, feature, log_count = (column[kept] for column in columns)
            positives = torch.bincount(owner, weights[kept], len(chosen)).double()
            observed = torch.zeros_like(prior.weights, dtype=torch.float64)
            observed.index_add_(0, pattern, feature * weights[kept, None])
            return cls(owner, pattern, feature, log_count, positives, observed)

        each_edge = (roles & POSITIVE != 0).double()
        each_user = each_edge / users.log_degrees[owners, prior.target_relation].exp()
        totals = data.world.sum(torch.stack([each_edge.sum(), each_user.sum()]))
        each_user *= totals[0] / totals[1].clamp(min=1e-12)
        return over(slice(None), each_edge), over(roles & TOP != 0, each_user)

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
    data = snapshot.known.data

    def with_role(pairs: Pairs, role: int) -> Pairs:
        return Pairs(pairs.user, pairs.item, torch.full_like(pairs.item, role))

    def from_lists(items: Tensor, role: int) -> Pairs:
        rows, columns = (items != NO_ITEM).nonzero().T
        item = items[rows, columns].int()
        return with_role(Pairs(rows.int(), item, item), role)

    draws = (users.long() + data.shards.users.start)[:, None] * RANDOM
    draws = key.below(draws + torch.arange(RANDOM, device=users.device), data.shards.items.total)
    return Pairs.merge(
        [
            with_role(data.head.of_users(users), POSITIVE),
            with_role(snapshot.known.pairs.of_users(users), TOP),
            from_lists(snapshot.rank(prior, users, BEST, ANY_BEHAVIOR).items, TOP),
            from_lists(draws, SAMPLED),
        ]
    )
