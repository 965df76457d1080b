"""How likely the head's set-aside edges are under its weights, with the derivatives."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dhsl_dist.data.pairs import ANY_BEHAVIOR, Pairs
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.catalogue import Catalogue
from dhsl_dist.ranking.head.features import pair_features
from dhsl_dist.ranking.head.held_out import TrainingShard
from dhsl_dist.ranking.head.linear import LinearHead
from dhsl_dist.ranking.inputs import Users
from dhsl_dist.ranking.scorer import Scorer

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
        cls,
        prior: LinearHead,
        data: TrainingShard,
        chosen: Tensor,
        users: Users,
        catalogue: Catalogue,
        key: Key,
    ) -> tuple["Likelihood", "Likelihood"]:
        """Of every edge among all items; and of the top alone, with all users counting alike."""
        candidates = _candidates(Scorer.of(prior, catalogue), data, chosen, users, key)
        items, item_rows = catalogue.fetch(catalogue.nodes, candidates.item)
        behaviors = users.history.behaviors_at(candidates.user, candidates.item)
        # The candidates hold all of the history, in its order.
        users = replace(users, history=replace(users.history, item=item_rows[behaviors != 0]))
        pairs, patterns = (
            Pairs(candidates.user, item_rows, behaviors),
            prior.roles.patterns(behaviors),
        )
        rows = (items.has_edges[item_rows] & (behaviors & data.target_bits == 0)).nonzero()[:, 0]
        rows = rows[patterns[rows].sort(stable=True).indices]
        features = pair_features(users, items, pairs[rows], prior.roles).double()
        owners, kinds = candidates.user[rows].long(), candidates.behaviors[rows]
        log_counts = (kinds == SAMPLED) * math.log(data.shards.items.total / RANDOM)
        columns = owners, patterns[rows], features, log_counts

        def over(kept: Tensor | slice, weights: Tensor) -> "Likelihood":
            owner, pattern, feature, log_count = (column[kept] for column in columns)
            positives = torch.bincount(owner, weights[kept], len(chosen)).double()
            observed = torch.zeros_like(prior.weights, dtype=torch.float64)
            observed.index_add_(0, pattern, feature * weights[kept, None])
            return cls(owner, pattern, feature, log_count, positives, observed)

        each_edge = (kinds & POSITIVE != 0).double()
        each_user = each_edge / users.nodes.log_degrees[owners, prior.roles.target_relation].exp()
        totals = data.world.sum(torch.stack([each_edge.sum(), each_user.sum()]))
        each_user *= totals[0] / totals[1].clamp(min=1e-12)
        return over(slice(None), each_edge), over(kinds & TOP != 0, each_user)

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


def _candidates(prior: Scorer, data: TrainingShard, rows: Tensor, users: Users, key: Key) -> Pairs:
    """Pairs by place in `users`, with TOP, SAMPLED and POSITIVE in place of behaviours."""
    held_out, best = data.head.of_users(rows), prior.top_k(users, BEST, ANY_BEHAVIOR)
    slots = torch.arange(len(rows) * RANDOM, device=rows.device)
    draws = (rows.long() + data.shards.users.start)[slots // RANDOM] * RANDOM + slots % RANDOM

    def marked(kind: int, *ends: Tensor | np.ndarray) -> Pairs:
        user, item = (torch.as_tensor(end, device=rows.device).int() for end in ends)
        return Pairs(user, item, torch.full_like(item, kind))

    return Pairs.merge(
        [
            marked(POSITIVE, held_out.user, held_out.item),
            marked(TOP, users.history.user, users.history.item),
            marked(TOP, best.user, best.item),
            marked(SAMPLED, slots // RANDOM, key.below(draws, data.shards.items.total)),
        ]
    )
