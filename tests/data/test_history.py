"""Histories against plain Python."""

import pytest
import torch
from histories import EVENTS, USERS, age, as_dict, history_of, plain_pairs, visit_times
from hypothesis import given
from hypothesis import strategies as st


@given(EVENTS)
def test_each_event_knows_its_visit_age_and_pair(rows):
    history = history_of(rows)
    assert as_dict(history.pairs) == plain_pairs(rows)
    assert history.visits_ago.tolist() == [visit_times(rows, u)[::-1].index(t) for u, t, *_ in rows]
    assert history.ages.tolist() == pytest.approx([age(rows, u, t) for u, t, *_ in rows])
    pairs = [(user, item) for user, _, item, _ in rows]
    assert history.is_first.tolist() == [pair not in pairs[:n] for n, pair in enumerate(pairs)]
    assert history.pairs.item[history.pair_rows].tolist() == [item for _, item in pairs]


@given(EVENTS, st.lists(st.integers(-1, USERS - 1), min_size=1, max_size=USERS))
def test_some_users_are_renumbered_by_their_place(rows, chosen):
    found = history_of(rows).of_users(torch.tensor(chosen))
    expected = [(n, *row[1:]) for n, user in enumerate(chosen) for row in rows if row[0] == user]
    events = found.events
    columns = (events.user, events.time, events.item, events.behavior)
    assert list(zip(*(column.tolist() for column in columns), strict=True)) == expected
    assert as_dict(found.pairs) == plain_pairs(expected)
