"""What the temporal head knows of recency, frequency, trend and repeats. Times are in horizons."""

from collections.abc import Callable

import torch
from torch import Tensor

from dhsl_dist.data.events import Events
from dhsl_dist.data.history import Clock, History

HALF_LIVES = (1 / 16, 1 / 4, 1, 4, 16)
SHORT, LONG = 1 / 4, 4
NODE_FEATURES = (
    *(f"{kind}@{half_life:g}" for half_life in HALF_LIVES for kind in ("events", "targets")),
    *(f"new_pairs@{half_life:g}" for half_life in (SHORT, LONG)),
    "repeat_rate",
    "since_first",
    "since_last",
)
# Added under logarithms: a fraction of an event, and of a horizon.
LEAST_COUNT, LEAST_TIME = 0.3, 0.03
NEVER = -1e9  # the maximum over no events

# Combines the [rows, columns] of all ranks by "sum" or "amax", and gives each rank its own nodes.
Combine = Callable[[Tensor, str], Tensor]


def node_features(
    history: History,
    pair_nodes: Tensor,
    size: int,
    target_bits: int,
    combine: Combine = lambda totals, _: totals,
) -> Tensor:
    """[nodes, NODE_FEATURES] of the users or the items. `pair_nodes` has each pair's node."""
    nodes, is_target = pair_nodes[history.pair_rows].long(), _is_target(history, target_bits)
    counts = {}
    for half_life in HALF_LIVES:
        weights = history.decayed(half_life)
        counts[f"events@{half_life:g}"] = _sum(nodes, weights, size)
        counts[f"targets@{half_life:g}"] = _sum(nodes, weights * is_target, size)
        if half_life in (SHORT, LONG):
            counts[f"new_pairs@{half_life:g}"] = _sum(nodes, weights * history.is_first, size)
    targets = _sum(history.pair_rows, is_target.float(), len(history.pairs))
    counts["pairs"] = _sum(pair_nodes, (targets > 0).float(), size)
    counts["repeated_pairs"] = _sum(pair_nodes, (targets > 1).float(), size)
    totals = combine(torch.stack(list(counts.values()), 1), "sum")
    counts = dict(zip(counts, totals.T, strict=True))
    extremes = torch.stack([_max(nodes, ages, size) for ages in (history.ages, -history.ages)], 1)
    oldest, minus_newest = combine(extremes, "amax").T

    features = {name: (count + LEAST_COUNT).log() for name, count in counts.items()}
    features["repeat_rate"] = ((counts["repeated_pairs"] + 0.1) / (counts["pairs"] + 2)).log()
    features["since_first"] = _log_time(oldest)
    features["since_last"] = _log_time(-minus_newest * (oldest >= 0))
    return torch.stack([features[name] for name in NODE_FEATURES], 1)


def trend(features: Tensor) -> Tensor:
    """Of nodes: the log of their recent events in the target behaviour."""
    return features[:, NODE_FEATURES.index(f"targets@{SHORT:g}")]


def pair_features(history: History, behaviors: int, target_bits: int) -> dict[str, Tensor]:
    """Each feature's value for each of the history's pairs."""
    rows, size, ages = history.pair_rows, len(history.pairs), history.ages
    is_target, ago = _is_target(history, target_bits), history.visits_ago.float()

    def log_count(weights: Tensor) -> Tensor:
        return (_sum(rows, weights, size) / LEAST_COUNT).log1p()

    features = {"has_target": (history.pairs.behaviors & target_bits != 0).float()}
    for half_life in HALF_LIVES:
        weights = history.decayed(half_life)
        features[f"events@{half_life:g}"] = log_count(weights)
        if behaviors > 1:
            features[f"targets@{half_life:g}"] = log_count(weights * is_target)
        if behaviors > 1 and half_life in (SHORT, LONG):
            for behavior in range(behaviors):
                name = f"behavior_{behavior}@{half_life:g}"
                features[name] = log_count(weights * (history.timed_events.behavior == behavior))

    count = _sum(rows, torch.ones_like(ages), size)
    first, last = _max(rows, ages, size), -_max(rows, -ages, size)
    last_visit = -_max(history.pairs.user.long(), -last, history.users)[history.pairs.user]
    return features | {
        "count": count.log(),
        "since_first": _log_time(first),
        "since_last": _log_time(last),
        "mean_gap": _log_time((first - last) / (count - 1).clamp(min=1)),
        "before_last_visit": _log_time(last - last_visit),
        "visits_ago": _max(rows, -ago, size).neg().log1p(),
        "per_visit": (count / (1 + _max(rows, ago, size))).log(),
        "in_recent_visits": log_count(0.8 ** ago.clamp(max=99)),
    }


def pair_feature_names(behaviors: int) -> list[str]:
    nothing = torch.zeros(0, dtype=torch.int32)
    events = Events(nothing, nothing, nothing, nothing.long(), nothing)
    return list(pair_features(History.of_events(0, events, Clock(0, 1)), behaviors, 1))


def recent_and_frequent(history: History, half_life: float = LONG) -> Tensor:
    """Of each pair: the log of its decayed count."""
    return _sum(history.pair_rows, history.decayed(half_life), len(history.pairs)).log()


def _is_target(history: History, target_bits: int) -> Tensor:
    return (1 << history.timed_events.behavior.int()) & target_bits != 0


def _sum(rows: Tensor, values: Tensor, size: int) -> Tensor:
    return values.new_zeros(size).index_add_(0, rows, values)


def _max(rows: Tensor, values: Tensor, size: int) -> Tensor:
    return values.new_full((size,), NEVER).scatter_reduce_(0, rows, values, "amax")


def _log_time(horizons: Tensor) -> Tensor:
    return (horizons.clamp(min=0) + LEAST_TIME).log()
