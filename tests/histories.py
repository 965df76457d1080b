"""Small histories with times, as tensors and as plain tuples."""

import torch
from hypothesis import strategies as st

from dhsl_dist.data.events import Events
from dhsl_dist.data.history import Clock, History

USERS, ITEMS, BEHAVIORS = 4, 7, 3
CLOCK = Clock(now=12, horizon=4)
# (user, time, item, behaviour). Some events are later than the clock, and a user may have none.
EVENTS = st.sets(
    st.tuples(*(st.integers(0, n - 1) for n in (USERS, 15, ITEMS, BEHAVIORS))), max_size=60
).map(sorted)


def history_of(rows, clock=CLOCK):
    user, time, item, behavior = torch.tensor(rows, dtype=torch.int64).view(-1, 4).T.contiguous()
    behavior = behavior.to(torch.int8)
    return History.of_events(
        USERS, Events(user.int(), item.int(), behavior, time, 0 * behavior), clock
    )


def visit_times(rows, user):
    return sorted({time for owner, time, _, _ in rows if owner == user})


def age(rows, user, time):
    return (max(CLOCK.now, *visit_times(rows, user)) - time) / CLOCK.horizon


def as_dict(pairs):
    ends = zip(pairs.user.tolist(), pairs.item.tolist(), strict=True)
    return dict(zip(ends, pairs.behaviors.tolist(), strict=True))


def plain_pairs(rows):
    pairs = {}
    for user, _, item, behavior in rows:
        pairs[user, item] = pairs.get((user, item), 0) | 1 << behavior
    return pairs
