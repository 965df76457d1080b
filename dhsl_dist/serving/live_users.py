"""Users as they are after events that the model has not seen."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.data.events import Events
from dhsl_dist.data.history import History, pairs_of
from dhsl_dist.data.pairs import Pairs
from dhsl_dist.ranking.head.features import profiles
from dhsl_dist.ranking.inputs import Users
from dhsl_dist.ranking.users import describe_users
from dhsl_dist.serving.events import NO_TIME
from dhsl_dist.serving.stored import StoredModel


def with_events(model: StoredModel, rows: Tensor, new: Events) -> Users:
    """The users at these rows of the model, as if `new` were in their stored histories."""
    before = model.users_at(rows)
    history = _extended(before.whole_history, new)
    if isinstance(model.embedder, Tensor):
        embeddings = _folded_in(model, model.embedder, before, history.pairs)
    else:
        attributes = model.user_attributes[rows] * (rows >= 0)[:, None]  # 0 is their mean
        embeddings = model.embedder(history, attributes)
    users = describe_users(history, embeddings, len(model.behaviors), model.head.roles.target_bits)
    known = users.nodes.has_edges
    return users if known.all() else replace(users, is_stranger=~known)


def _extended(history: History, new: Events) -> History:
    if history.events is None or history.clock is None:
        return History(history.users, Pairs.merge([history.pairs, pairs_of(new)]))
    stored, clock, has_time = history.events, history.clock, new.time != NO_TIME
    latest = stored.time.new_full((history.users,), clock.now)
    latest.scatter_reduce_(0, stored.user.long(), stored.time, "amax")
    time = new.time
    if clock.kind == "order":  # only their order counts, and it starts after the stored one
        time = latest[new.user] + 1 + _visit_numbers(new.user, time)
    # An event with no time is a visit of its own, after all others.
    latest.scatter_reduce_(0, new.user[has_time].long(), time[has_time], "amax")
    undated = _visit_numbers(new.user[~has_time], (~has_time).nonzero()[:, 0])
    time = time.masked_scatter(~has_time, latest[new.user[~has_time]] + 1 + undated)

    parts = (vars(events).values() for events in (stored, replace(new, time=time)))
    merged = Events(*map(torch.cat, zip(*parts, strict=True)))
    return History.of_events(history.users, merged[_distinct_in_order(merged)], clock)


def _visit_numbers(user: Tensor, time: Tensor) -> Tensor:
    """The dense rank of each time within its user's, from 0."""
    ranks = time.unique(return_inverse=True)[1]
    visits, numbers = (user.long() << 32 | ranks).unique(return_inverse=True)
    return numbers - torch.searchsorted(visits, user.long() << 32)


def _distinct_in_order(events: Events) -> Tensor:
    """Rows that sort the events as a dataset does, leaving out exact copies."""
    keys = torch.stack([events.behavior, events.item, events.time, events.user]).numpy()
    order = np.lexsort(keys)
    return torch.from_numpy(order[np.diff(keys[:, order], prepend=-1).any(0)])


def _folded_in(model: StoredModel, fold_in: Tensor, users: Users, pairs: Pairs) -> Tensor:
    """For a model with a user table. What training learned of a user fades as new events come."""
    nodes, count = users.nodes, len(users)
    before, after = (profiles(p, count, model.items) @ fold_in for p in (users.history, pairs))
    degrees = torch.bincount(pairs.user, minlength=count)[:, None]
    old_fraction = nodes.log_degrees[:, :1].expm1() / degrees.clamp(min=1)
    embeddings = nodes.embeddings * old_fraction + (after - before * old_fraction)
    # A regression shrinks its answers, which would tip the head towards popularity.
    typical = model.users.embeddings[:4096].norm(dim=1).mean()
    trained = nodes.embeddings.norm(dim=1, keepdim=True)
    return F.normalize(embeddings, dim=1) * torch.lerp(typical, trained, old_fraction)
