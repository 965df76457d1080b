"""The temporal head's features against plain Python, and one score on every path."""

import math

import pytest
import torch
from histories import BEHAVIORS, EVENTS, ITEMS, USERS, age, as_dict, history_of, visit_times
from hypothesis import given, settings
from support import normal
from torch.testing import assert_close

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.model.config import BacktestConfig
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.ranking.catalogue import Catalogue
from dhsl_dist.ranking.head.examples import draw_examples
from dhsl_dist.ranking.head.temporal import TemporalHead, TemporalShape
from dhsl_dist.ranking.head.temporal_features import (
    LEAST_COUNT,
    LEAST_TIME,
    NODE_FEATURES,
    node_features,
    pair_features,
)
from dhsl_dist.ranking.inputs import BehaviorRoles, Nodes
from dhsl_dist.ranking.scorer import Scorer
from dhsl_dist.ranking.users import describe_users

TARGET = 2
ROLES = BehaviorRoles(TARGET, [0, 1])


def decayed(rows, chosen, half_life):
    return sum(0.5 ** (age(rows, user, time) / half_life) for user, time, *_ in chosen)


@given(EVENTS)
def test_item_features_are_decayed_counts_ages_and_the_repeat_rate(rows):
    history = history_of(rows)
    found = node_features(history, history.pairs.item, ITEMS, ROLES.target_bits)
    assert found.isfinite().all()
    for item in {row[2] for row in rows}:
        own = [row for row in rows if row[2] == item]
        bought, ages = [row for row in own if row[3] == TARGET], [age(rows, *r[:2]) for r in own]
        buyers, firsts = [row[0] for row in bought], {row[0]: row for row in reversed(own)}.values()
        repeaters = {user for user in buyers if buyers.count(user) > 1}
        expected = {
            "events@1": decayed(rows, own, 1) + LEAST_COUNT,
            "targets@0.25": decayed(rows, bought, 0.25) + LEAST_COUNT,
            "new_pairs@4": decayed(rows, firsts, 4) + LEAST_COUNT,
            "repeat_rate": (len(repeaters) + 0.1) / (len(set(buyers)) + 2),
            "since_first": max(ages) + LEAST_TIME,
            "since_last": min(ages) + LEAST_TIME,
        }
        values = {name: found[item, NODE_FEATURES.index(name)].exp().item() for name in expected}
        assert values == pytest.approx(expected, rel=1e-4)


@given(EVENTS)
def test_pair_features_are_recency_and_frequency(rows):
    history = history_of(rows)
    found = pair_features(history, BEHAVIORS, ROLES.target_bits)
    for n, (user, item) in enumerate(as_dict(history.pairs)):
        own = [row for row in rows if (row[0], row[2]) == (user, item)]
        ages, times = [age(rows, *row[:2]) for row in own], visit_times(rows, user)
        expected = {
            "has_target": math.exp(any(row[3] == TARGET for row in own)),
            "count": len(own),
            "behavior_1@4": 1 + decayed(rows, [r for r in own if r[3] == 1], 4) / LEAST_COUNT,
            "mean_gap": (ages[0] - ages[-1]) / max(1, len(own) - 1) + LEAST_TIME,
            "before_last_visit": ages[-1] - age(rows, user, times[-1]) + LEAST_TIME,
            "visits_ago": len(times) - times.index(own[-1][1]),
        }
        assert {k: found[k][n].exp().item() for k in expected} == pytest.approx(expected, rel=1e-4)


@settings(max_examples=15)
@given(EVENTS)
def test_lists_pair_scores_index_vectors_and_the_fit_agree(rows):
    head = TemporalHead(ROLES, TemporalShape(BEHAVIORS, [3, 2], [5.0, 2.0], 0.7, hidden=4))
    for seed, weight in enumerate(head.parameters()):
        weight.copy_(normal(seed, *weight.shape) / 10)
    history = history_of(rows)
    users = describe_users(history, normal(0, USERS, 5).float(), BEHAVIORS, ROLES.target_bits)
    features = node_features(history, history.pairs.item, ITEMS, ROLES.target_bits)
    items = Nodes(normal(1, ITEMS, 5).float(), torch.ones(ITEMS, 1 + BEHAVIORS), features)
    scorer = Scorer.of(head, Catalogue(items))
    user, item = torch.cartesian_prod(torch.arange(USERS), torch.arange(ITEMS)).int().T
    scores = scorer.score(users, user, item).view(USERS, ITEMS)

    listed = scorer.top_k(users, 3, exclude=0)
    assert_close(torch.tensor(listed.score), scores.topk(3).values.flatten())
    untouched = (history.pairs.behaviors_at(user, item) == 0).view_as(scores)
    by_index = head.index_queries(users.nodes) @ head.index_vectors(items).T
    assert_close((by_index + head.queries(users).bias[:, None])[untouched], scores[untouched])
    labels, config = Pairs(user, item, 1 + 0 * item)[:2], BacktestConfig(own_items=10**4)
    ids, catalogue = torch.arange(USERS), scorer.catalogue
    (examples,) = draw_examples(head, users, ids, labels, catalogue, 1, config, Key(0))
    assert_close(examples.scores(head), scores.flatten(), atol=1e-4, rtol=1e-4)
    assert examples.label.nonzero()[:, 0].tolist() == [0, 1]
