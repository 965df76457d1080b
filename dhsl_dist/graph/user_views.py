"""What the user encoder sees of some histories: all of them, or the part before a cut."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from dhsl_dist.data.history import History
from dhsl_dist.data.pairs import Pairs, joined_ranges
from dhsl_dist.parallel.keyed import Key, threshold


class Recent(NamedTuple):
    """The last events before each query's cut, sorted by query."""

    query: Tensor
    item: Tensor
    visits_ago: Tensor  # 0 for the visit just before the cut


@dataclass(frozen=True)
class UserView:
    """The encoder makes a vector for each query. A user has one query for each of their cuts."""

    users: int
    pairs: Pairs  # those before the user's first cut
    owners: Tensor | None = None  # each query's user, ascending; None means one query each
    recent: Recent | None = None  # where the log has times

    def with_item_rows(self, rows_of: Callable[[Tensor], Tensor]) -> "UserView":
        """The same view, with rows of a table in place of item ids."""
        recent = self.recent and self.recent._replace(item=rows_of(self.recent.item))
        return replace(
            self, pairs=replace(self.pairs, item=rows_of(self.pairs.item)), recent=recent
        )


def whole_view(history: History, memory: int) -> UserView:
    """One query for each user, after their last event. It remembers `memory` events."""
    if history.events is None:
        return UserView(history.users, history.pairs)
    owners = torch.arange(history.users, device=history.pairs.user.device)
    recent = _recent(history, owners, history.first_visits[1:], memory)
    return UserView(history.users, history.pairs, None, recent)


def without_some_edges(view: UserView, ids: Tensor, rate: float, key: Key) -> UserView:
    """`ids` are the users' global ids."""
    return replace(view, pairs=view.pairs[_draws(view.pairs, ids, key) >= threshold(rate)])


def hide_pairs(history: History, ids: Tensor, fraction: float, key: Key) -> tuple[UserView, Pairs]:
    """For a log with no times: a view without a fraction of the pairs, and those pairs."""
    hidden = _draws(history.pairs, ids, key) <= threshold(fraction)
    return UserView(history.users, history.pairs[~hidden]), history.pairs[hidden]


def cut_histories(
    history: History, ids: Tensor, cut_rate: float, hidden_fraction: float, memory: int, key: Key
) -> tuple[UserView, Pairs]:
    """Cut each history before a random visit. Returns the view, and each query's next visit.

    A long history is cut before several visits in a row: about `cut_rate` of its visits. A history
    of one visit cannot be cut, so a fraction of its pairs is hidden and predicted instead.
    """
    events, firsts, counts = (
        history.timed_events,
        history.first_visits[:-1],
        history.first_visits.diff(),
    )
    # The window may reach past either end, so that every visit is as likely to be predicted.
    lengths = (counts * cut_rate).long().clamp_(min=1)
    starts = (
        (key / "cuts").words(ids).remainder_((counts + lengths - 2).clamp_(min=1)) + 2 - lengths
    )
    starts, stops = starts.clamp(min=1), torch.minimum(starts + lengths, counts)
    is_single = counts < 2
    starts, stops = (
        torch.where(is_single, counts, starts),
        torch.where(is_single, counts + 1, stops),
    )
    owners, cuts = joined_ranges(firsts + starts, firsts + stops)

    is_hidden = _draws(history.pairs, ids, key / "pairs") <= threshold(hidden_fraction)
    is_hidden = (is_hidden & is_single[history.pairs.user])[history.pair_rows]
    is_visible = (history.visits < (firsts + starts)[events.user]) & ~is_hidden
    recent = _recent(history, owners, cuts, memory, is_hidden)
    view = UserView(history.users, _pairs_of(history, is_visible), owners, recent)

    # The rows of the visit after each cut, or of the only visit.
    visits = torch.where(is_single[owners], firsts[owners], cuts)
    after = torch.minimum(visits + 1, history.first_visits[1:][owners])
    query, rows = joined_ranges(history.visit_starts[visits], history.visit_starts[after])
    following = Pairs(query.int(), events.item[rows], 1 << events.behavior[rows].int())
    return view, following[is_hidden[rows] | ~is_single[owners][query]]


def _draws(pairs: Pairs, ids: Tensor, key: Key) -> Tensor:
    """A uniform int32 for each pair."""
    return key.hash32((ids << 32).index_select(0, pairs.user).bitwise_or_(pairs.item))


def _recent(
    history: History, owners: Tensor, cuts: Tensor, memory: int, is_hidden: Tensor | None = None
) -> Recent:
    """`cuts` has the number of the visit after each query's cut."""
    stops = history.visit_starts[cuts]
    starts = torch.maximum(history.visit_starts[history.first_visits[owners]], stops - memory)
    query, rows = joined_ranges(starts, stops)
    if is_hidden is not None:
        query, rows = (column[~is_hidden[rows]] for column in (query, rows))
    return Recent(query, history.timed_events.item[rows], cuts[query] - 1 - history.visits[rows])


def _pairs_of(history: History, chosen: Tensor) -> Pairs:
    """The pairs of the chosen events."""
    behaviors = torch.zeros_like(history.pairs.behaviors)
    rows, behavior = history.pair_rows[chosen], history.timed_events.behavior[chosen]
    for bit in behavior.unique().tolist():
        behaviors |= torch.zeros_like(behaviors).index_fill_(0, rows[behavior == bit], 1 << bit)
    return replace(history.pairs, behaviors=behaviors)[behaviors != 0]
