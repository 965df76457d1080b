"""What some users have done: their distinct pairs and, where the log has times, their events."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.data.events import Events
from dhsl_dist.data.pairs import Pairs, joined_ranges
from dhsl_dist.data.timeline import Timeline

VISITS_IN_A_HORIZON = 4  # where a log has an order but no clock


class Clock(NamedTuple):
    """The moment that a list is made for, and how far ahead it looks, in the log's unit of time."""

    now: int
    horizon: int
    kind: str = "time"  # or "order"

    @classmethod
    def at(cls, timeline: Timeline, moment: int | None) -> "Clock":
        """In an ordered log, "now" is each user's own last visit."""
        if timeline.kind == "order" or moment is None:
            return cls(0, VISITS_IN_A_HORIZON, "order")
        return cls(moment, timeline.horizon)


def pairs_of(events: Events) -> Pairs:
    return Pairs.merge([Pairs(events.user, events.item, 1 << events.behavior.int())])


@dataclass(frozen=True)
class History:
    """Users are numbered from 0. A visit is all events of one user that share a time."""

    users: int
    pairs: Pairs
    events: Events | None = None
    clock: Clock | None = None

    @classmethod
    def of_events(cls, users: int, events: Events, clock: Clock | None) -> "History":
        return cls(users, pairs_of(events), events, clock)

    def of_users(self, rows: Tensor) -> "History":
        """The listed users, renumbered by their place in the list. An unknown row has nothing."""
        events, rows = self.events, rows.int()
        if events is not None:
            ends = (torch.searchsorted(events.user, rows, right=right) for right in (False, True))
            place, found = joined_ranges(*ends)
            events = replace(events[found], user=place.int())
        return History(len(rows), self.pairs.of_users(rows), events, self.clock)

    @property
    def timed_events(self) -> Events:
        assert self.events is not None, "this history has no times"
        return self.events

    @cached_property
    def pair_rows(self) -> Tensor:
        """Each event's row in `pairs`."""
        return self.pairs.find(self.timed_events.user, self.timed_events.item)[1]

    @cached_property
    def visit_starts(self) -> Tensor:
        """[visits + 1]: the row of each visit's first event, and then the number of events."""
        user, time = self.timed_events.user, self.timed_events.time
        starts = torch.ones(len(user) + 1, dtype=torch.bool, device=user.device)
        starts[1:-1] = (user[1:] != user[:-1]) | (time[1:] != time[:-1])
        return starts.nonzero()[:, 0]

    @cached_property
    def visits(self) -> Tensor:
        """Each event's visit. Visits are numbered through all users."""
        return torch.repeat_interleave(self.visit_starts.diff())

    @cached_property
    def first_visits(self) -> Tensor:
        """[users + 1]: the number of each user's first visit, and then the number of visits."""
        owners = self.timed_events.user[self.visit_starts[:-1]]
        return F.pad(torch.bincount(owners, minlength=self.users).cumsum(0), (1, 0))

    @cached_property
    def visits_ago(self) -> Tensor:
        """For each event; 0 in its user's last visit."""
        return self.first_visits[1:][self.timed_events.user] - 1 - self.visits

    @cached_property
    def ages(self) -> Tensor:
        """Of each event, in horizons. A user's clock moves on to their last event."""
        assert self.clock is not None, "this history has no clock"
        time, stops = self.timed_events.time, self.visit_starts[self.first_visits[1:]]
        now = time[stops[self.timed_events.user] - 1].clamp_(min=self.clock.now)
        return now.sub_(time).float().div_(self.clock.horizon)

    @cached_property
    def is_first(self) -> Tensor:
        """Whether each event is the first on its pair."""
        rows = torch.arange(len(self.pair_rows), device=self.pair_rows.device)
        firsts = rows.new_empty(len(self.pairs))
        firsts.scatter_reduce_(0, self.pair_rows, rows, "amin", include_self=False)
        return torch.zeros_like(rows, dtype=torch.bool).index_fill_(0, firsts, True)

    def decayed(self, half_life: float) -> Tensor:
        """Each event's weight, which halves every `half_life` horizons."""
        # The clamp keeps the weights out of the denormal range, where arithmetic is slow.
        return (self.ages / -half_life).clamp_(min=-60).exp2_()
