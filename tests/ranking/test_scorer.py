"""The scorer against a full matrix of scores and a full sort, on local and sharded items."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import local_pairs, local_rows, on_ranks, random_behaviors

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.catalogue import Catalogue
from dhsl_dist.ranking.head.features import pair_features
from dhsl_dist.ranking.head.linear import LinearHead
from dhsl_dist.ranking.inputs import BehaviorRoles, Nodes, Users
from dhsl_dist.ranking.scorer import Scorer

USERS = 5


def small_model(seed, items):
    """Whole numbers, so that ties are exact and many. Some items have no edge."""
    random = np.random.default_rng(seed)

    def numbers(low, *shape):
        return torch.from_numpy(random.integers(low, 3, shape)).float()

    users, catalogue = (
        Nodes(numbers(-2, n, 3), numbers(0, n, 3), torch.zeros(n, 0)) for n in (USERS, items)
    )
    head = LinearHead(BehaviorRoles(1, [0]), 3, numbers(-2, 4, 10))
    bits = random_behaviors(USERS, items, 2, seed)
    return head, Users(users, local_pairs(World(), bits)[1]), catalogue, bits


def all_scores(head, users, items, bits):
    """From the features alone, as the fit sees a pair."""
    user, item = torch.cartesian_prod(*map(torch.arange, bits.shape)).int().T
    features = pair_features(users, items, Pairs(user, item, bits.flatten()), head.roles)
    weights = head.weights[head.roles.patterns(bits.flatten())]
    return torch.linalg.vecdot(features, weights).view_as(bits)


def assert_sorted_lists(found, scores, candidates, k):
    expected = [
        (user, item, row[item])
        for user, row in enumerate(scores.tolist())
        for item in sorted(candidates[user].nonzero()[:, 0].tolist(), key=lambda i: -row[i])[:k]
    ]
    assert list(zip(*(column.tolist() for column in found), strict=True)) == expected


@given(
    st.integers(0, 99),
    st.integers(2, 300),
    st.integers(1, 40),
    st.integers(5, 300),
    st.sampled_from([0, 2, 3]),
    st.booleans(),
)
def test_top_k_is_a_stable_sort_of_all_scores(seed, items, k, block, exclude, restrict):
    head, users, nodes, bits = small_model(seed, items)
    scorer, scores = Scorer.of(head, Catalogue(nodes)), all_scores(head, users, nodes, bits)
    candidates = torch.where(bits == 0, nodes.log_degrees[:, 0] > 0, bits & exclude == 0)
    if restrict:
        scorer = scorer.restricted(torch.arange(0, items, 2)).restricted(torch.arange(0, items, 3))
        candidates &= torch.arange(items) % 6 == 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dhsl_dist.ranking.catalogue.BLOCK_ITEMS", block)
        patch.setattr("dhsl_dist.ops.shortlist.USE_INT8", seed % 2)
        assert_sorted_lists(scorer.top_k(users, k, exclude), scores, candidates, k)
        alone = scorer.top_k(users.take(torch.tensor([2])), k, exclude)
        assert_sorted_lists(alone, scores[2:3], candidates[2:3], k)


def check_sharded(world):
    head, users, nodes, bits = small_model(0, 70)
    shard = local_pairs(world, bits)[0].items
    catalogue = Catalogue(Nodes(*(local_rows(shard, table) for table in nodes)), shard)
    rows = torch.arange(USERS).split([3, 0, 2])[world.rank]
    scores, scorer = all_scores(head, users, nodes, bits)[rows], Scorer.of(head, catalogue)
    candidates = torch.where(bits == 0, nodes.log_degrees[:, 0] > 0, bits & 2 == 0)[rows]
    assert_sorted_lists(scorer.top_k(users.take(rows), 9, 2), scores, candidates, 9)
    user, item = torch.cartesian_prod(torch.arange(len(rows)), torch.arange(70)).int().T
    assert scorer.score(users.take(rows), user, item).tolist() == scores.flatten().tolist()


def test_sharded_items_give_the_same_scores_and_lists_even_with_an_idle_rank():
    on_ranks(3, check_sharded)


def test_a_history_pattern_is_the_rarest_behaviour_and_whether_it_is_alone():
    roles = BehaviorRoles(target=0, auxiliary=[2, 1])
    assert roles.patterns(torch.tensor([0, 4, 2, 6, 1, 7])).tolist() == [0, 1, 3, 4, 5, 5]
