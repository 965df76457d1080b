"""A query sees what came before its cut, and nothing of what it must predict."""

from collections import Counter

import pytest
import torch
from histories import EVENTS, USERS, as_dict, history_of, plain_pairs, visit_times
from hypothesis import given
from hypothesis import strategies as st

from dhsl_dist.graph.user_views import cut_histories, hide_pairs, whole_view
from dhsl_dist.parallel.keyed import Key

IDS = torch.arange(USERS)


def recent_of(view, query):
    own = view.recent.query == query
    return list(
        zip(view.recent.item[own].tolist(), view.recent.visits_ago[own].tolist(), strict=True)
    )


def plain_recent(rows):
    times = sorted({time for _, time, _, _ in rows}, reverse=True)
    return [(item, times.index(time)) for _, time, item, _ in rows]


@given(EVENTS, st.integers(1, 20))
def test_the_whole_view_remembers_the_last_events(rows, memory):
    view = whole_view(history_of(rows), memory)
    for user in range(USERS):
        assert recent_of(view, user) == plain_recent([r for r in rows if r[0] == user])[-memory:]


@given(EVENTS, st.sampled_from([0.01, 0.25, 0.6]), st.integers(0, 99))
def test_a_cut_parts_the_past_from_the_next_visit(rows, rate, seed):
    view, following = cut_histories(history_of(rows), IDS, rate, 0.5, 1000, Key(seed))
    assert set(view.owners.tolist()) == set(range(USERS))
    visible = []
    for user in range(USERS):
        own, times = [row for row in rows if row[0] == user], visit_times(rows, user)
        for n, query in enumerate((view.owners == user).nonzero()[:, 0].tolist()):
            wanted, recent = (
                following.item[following.user == query].tolist(),
                recent_of(view, query),
            )
            if len(times) > 1:
                cut = times[1 + recent[0][1]]
                before = [row for row in own if row[1] < cut]
                assert wanted == [item for _, time, item, _ in own if time == cut]
            else:
                before = [row for row in own if row[2] not in wanted]
                assert len(before) + len(wanted) == len(own)
            assert recent == plain_recent(before)
            visible += [] if n else before
    assert as_dict(view.pairs) == plain_pairs(visible)


@pytest.mark.parametrize("rate", [0.01, 0.4])
def test_every_visit_but_the_first_is_predicted_equally_often(rate):
    history, counts = history_of([(0, time, time, 0) for time in range(7)]), Counter()
    for seed in range(400):
        counts.update(cut_histories(history, IDS, rate, 0.3, 9, Key(0) / seed)[1].item.tolist())
    assert sorted(counts) == [1, 2, 3, 4, 5, 6]
    assert max(counts.values()) < 1.5 * min(counts.values())


@given(EVENTS, st.integers(0, 99))
def test_hidden_pairs_are_not_in_the_view(rows, seed):
    view, hidden = hide_pairs(history_of(rows), IDS, 0.3, Key(seed))
    assert not as_dict(view.pairs).keys() & as_dict(hidden).keys()
    assert as_dict(view.pairs) | as_dict(hidden) == plain_pairs(rows)
