"""The temporal head's examples: features as of a cut, and labels from the period after it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.model.config import BacktestConfig
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.ranking.baselines import Popularity
from dhsl_dist.ranking.catalogue import Catalogue
from dhsl_dist.ranking.head.temporal import TemporalHead, pair_inputs
from dhsl_dist.ranking.head.temporal_features import recent_and_frequent, trend
from dhsl_dist.ranking.inputs import Nodes, Users
from dhsl_dist.ranking.scorer import Scorer
from dhsl_dist.ranking.top_k import top_k

# Why a pair is a candidate. These bits stand in place of its behaviours.
OWN, BEST, RANDOM, LABELLED = 1, 2, 4, 8
TREND_WEIGHT = 16  # of a recent target event in the random draws, beside 1 for each user ever


@dataclass(frozen=True)
class Examples:
    """Candidate pairs of some users at one cut. Neither table of nodes has embeddings."""

    users: Nodes
    items: Nodes
    user: Tensor  # each candidate's row in `users`
    item: Tensor  # and in `items`
    similarities: Tensor
    label: Tensor  # 1 if a target event followed
    weight: Tensor
    is_new: Tensor  # 1 unless the user had the target on the item already
    touched: Tensor  # the rows of the candidates that are in their user's history
    pair_inputs: Tensor  # of those

    def scores(self, head: TemporalHead) -> Tensor:
        gates, user_bias = (
            terms.index_select(0, self.user) for terms in head.user_terms(self.users)
        )
        item_bias = head.item_bias(self.items).index_select(0, self.item)
        scores = (gates * self.similarities).sum(1) + user_bias + item_bias
        return scores.index_add(0, self.touched, head.pair_term(self.pair_inputs))


def draw_examples(
    prior: TemporalHead,
    users: Users,
    ids: Tensor,
    labels: Pairs,
    catalogue: Catalogue,
    batches: int,
    config: BacktestConfig,
    key: Key,
) -> list[Examples]:
    """The examples of one cut, in batches that are the same on any rank count.

    `ids` are the users' global ids. `labels` name them by their place among `users`.
    """
    assert users.timed is not None
    draw_weights = _draw_weights(catalogue)
    found = _candidates(Scorer.of(prior, catalogue), users, ids, labels, draw_weights, config, key)
    items, item = catalogue.fetch(catalogue.nodes, found.item)
    in_history, history_rows = users.history.find(found.user, found.item)
    history_row = torch.zeros_like(found.user, dtype=torch.long).masked_scatter_(
        in_history, history_rows
    )
    # Own items are chosen without a look at the labels, so their odds stay true.
    usable = items.has_edges[item] & (~in_history | (found.behaviors & OWN != 0))
    label = found.behaviors & LABELLED != 0
    # Past the best items, all labelled ones are candidates and a few stand for the others.
    missed = (1 - draw_weights[found.item].double() / draw_weights.sum()) ** config.random_items
    weight = torch.where(found.behaviors == RANDOM, 1 / (1 - missed), 1.0).float()
    is_new = users.history.behaviors_at(found.user, found.item) & prior.roles.target_bits == 0
    similarities = prior.similarities(users.nodes, items, found.user, item)
    own = prior.own_features(users.timed)
    user_nodes, item_nodes = users.nodes.without_embeddings(), items.without_embeddings()

    def examples(rows: Tensor) -> Examples:
        batch_users, user = found.user[rows].unique(return_inverse=True)
        batch_items, batch_item = item[rows].unique(return_inverse=True)
        touched = in_history[rows].nonzero()[:, 0]
        pairs = rows[touched]
        ends = item_nodes.take(item[pairs]), user_nodes.take(found.user[pairs])
        return Examples(
            users=user_nodes.take(batch_users),
            items=item_nodes.take(batch_items),
            user=user,
            item=batch_item,
            similarities=similarities[rows],
            label=label[rows].float(),
            weight=weight[rows],
            is_new=is_new[rows].float(),
            touched=touched,
            pair_inputs=pair_inputs(own[history_row[pairs]], similarities[pairs], *ends),
        )

    batch = (key / "batches").below(ids, batches)[found.user]
    return [examples((usable & (batch == n)).nonzero()[:, 0]) for n in range(batches)]


def _draw_weights(catalogue: Catalogue) -> Tensor:
    """Every item's weight in the random draws. Uniform draws would hardly ever meet the items that
    a list could hold. The weights are whole numbers, so that all rank counts draw alike."""
    items = catalogue.nodes
    counts = items.log_degrees[:, 0].exp().round() + (TREND_WEIGHT * trend(items.features).exp())
    own = counts.long()
    return own if catalogue.shard is None else catalogue.shard.world.all_gather(own)


def _candidates(
    prior: Scorer,
    users: Users,
    ids: Tensor,
    labels: Pairs,
    draw_weights: Tensor,
    config: BacktestConfig,
    key: Key,
) -> Pairs:
    """Each user's own items, the best and trending others, random ones, and the labelled ones."""
    assert users.timed is not None
    history, device = users.history, ids.device

    def marked(reason: int, *ends: Tensor | np.ndarray) -> Pairs:
        user, item = (torch.as_tensor(end, device=device).int() for end in ends)
        return Pairs(user, item, torch.full_like(item, reason))

    # Of a long history, the recent and frequent items are the likelier to be taken.
    interest = recent_and_frequent(users.timed).exp().add_(0.1)
    each_user = interest.new_zeros(len(users)).index_add_(0, history.user, interest)
    chance = config.own_items * interest / each_user[history.user]
    own = history[(key / "own").uniform(ids[history.user] << 32 | history.item) < chance]

    # The fit may come to trust popularity more than the prior does, so it must meet those items.
    scorers = prior, Scorer.of(Popularity(prior.head.roles, trending=True), prior.catalogue)
    counts = config.best_items, config.trending_items
    best = [
        top_k(scorer.head.queries(users), history, scorer.blocks, count)
        for scorer, count in zip(scorers, counts, strict=True)
    ]
    slots = torch.arange(len(users) * config.random_items, device=device)
    user = slots // config.random_items
    draws = ids[user] * config.random_items + slots % config.random_items
    ends = draw_weights.cumsum(0)
    random = torch.searchsorted(ends, (key / "random").below(draws, int(ends[-1])), right=True)
    return Pairs.merge(
        [
            marked(OWN, own.user, own.item),
            *(marked(BEST, lists.user, lists.item) for lists in best),
            marked(RANDOM, user, random),
            marked(LABELLED, labels.user, labels.item),
        ]
    )
