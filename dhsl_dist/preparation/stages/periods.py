"""Whether a log's times can carry a split, and where its periods are cut."""

from dataclasses import dataclass

import numpy as np

from dhsl_dist.data.config import VALID_SHARE, DataConfig
from dhsl_dist.data.timeline import DAY, HOUR, SECOND, YEAR, format_duration, parse_duration
from dhsl_dist.errors import require
from dhsl_dist.preparation.ids import mix, run_starts
from dhsl_dist.preparation.stages.edges import NO_TIME, Graph
from dhsl_dist.preparation.stages.spill import Partition

SAMPLE = 2**20  # events from which cuts are placed; a smaller log gives all of its own
# Stand-ins for "unknown" lie outside: 0001, 1900 and 1970-01-01; 2099, 2999 and 9999.
EARLIEST, LATEST = 2 * DAY, 129 * YEAR
STRAYS = 0.01  # at most this fraction of the events can be ignored at either end
SPARSE = 0.02  # the log has ended where events come at less than this fraction of the usual rate
HORIZONS = [
    *(n * SECOND for n in (1, 3, 10, 30, 60, 180, 600, 1800)),
    *(n * HOUR for n in (1, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 3, 7, 14, 28, 56, 91, 182, 364)),
]
USUAL_HORIZON, ENOUGH_EVENTS = 7 * DAY, 2000  # a period grows past the first to hold the second


class UnusableTimes(Exception):
    """Says why the times cannot carry a split."""


@dataclass(frozen=True)
class Span:
    """A time outside `earliest` to `latest` is no real one. `first` and `last` bound the log."""

    earliest: int
    latest: int
    first: int
    last: int
    step: int = 1  # DAY where times are dates

    @property
    def end(self) -> int:
        return self.last + self.step

    def is_real(self, times: np.ndarray) -> np.ndarray:
        return (times >= self.earliest) & (times <= self.latest)

    def settle(self, times: np.ndarray) -> np.ndarray:
        """An event with no real time counts as the oldest, and a late stray as the newest."""
        return np.where(self.is_real(times), np.minimum(times, self.last), self.first)


def sample_times(
    part: Partition, graph: Graph, target: int | None, fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """The times of some events, and which are target events. Hashes of the events choose them."""
    edges = graph.edges(part)
    pairs = mix(edges.user_keys).take(edges.user) + edges.item_keys.take(edges.item)
    chance = mix(pairs.repeat(edges.rows) + edges.times.view(np.uint64)) >> np.uint64(11)
    chosen = np.flatnonzero(chance < fraction * 2.0**53)
    is_target = edges.is_target(target).repeat(edges.rows)
    return edges.times.take(chosen), is_target.take(chosen)


def rough_span(sample: np.ndarray) -> Span:
    """From a sample, so `first` and `last` are only bounds for `measure_span`."""
    times = np.sort(sample[sample != NO_TIME])
    earliest, latest = NO_TIME + 1, 2**62
    if not len(times):
        raise UnusableTimes("no row has a time")
    distinct = times[run_starts(times)]
    if YEAR < distinct[len(distinct) // 2] < LATEST:  # on the calendar, not day or step numbers
        earliest, latest = EARLIEST, LATEST
        times = times[(times >= earliest) & (times <= latest)]

    # A few times beyond a gap that dwarfs the rest of the log are absurd.
    few = min(max(int(STRAYS * len(times)), 2), (len(times) - 1) // 4)
    low, high = int(times[few]), int(times[-1 - few])
    gap = max(2 * (high - low), YEAR)
    wide = np.flatnonzero(np.diff(times) > gap)
    start, stop = wide[wide < few].max(initial=-1) + 1, len(times) - 1 - few
    times = times[start : wide[wide >= stop].min(initial=len(times)) + 1]
    earliest, latest = max(earliest, int(times[0]) - gap), min(latest, int(times[-1]) + gap)

    # The log goes on for as long as its later events make up for the time that they add.
    tail = times[times >= high] - high
    rate = len(times) / max(high - low, 1)
    last = high + int(tail[np.argmax(np.arange(len(tail)) - SPARSE * rate * tail)])
    is_daily = bool((np.diff(times[run_starts(times)]) >= DAY - HOUR).all())
    slack = max((high - low) // 50, min(high - low, DAY + HOUR))
    return Span(earliest, latest, earliest, min(last + slack, latest), DAY if is_daily else 1)


def measure_span(part: Partition, graph: Graph, span: Span) -> tuple[int, int, int, int]:
    """The first and last time within the span, the rows with no real time, and the late ones."""
    times = graph.edges(part).times
    real = times[span.is_real(times)]
    within = real[real <= span.last]
    first, last = within.min(initial=span.latest), within.max(initial=span.earliest)
    return int(first), int(last), len(times) - len(real), len(real) - len(within)


def place_cuts(
    config: DataConfig,
    span: Span,
    targets: np.ndarray,
    fraction: float,
    dates: tuple[int | None, int | None],
    first_times: np.ndarray | None,
) -> tuple[int, int, int]:
    """The horizon, and when validation and test start.

    Each cut is its date in `dates`, else leaves its share of `first_times` (when target pairs
    began), else is one horizon long. `targets` are the times of `fraction` of the target events.
    """
    split, (valid_from, test_from) = config.split, dates
    targets = np.sort(targets)
    end = span.end if test_from is None else min(test_from, span.end)

    def cut_before(stop: int, share: float | None, horizon: int) -> int:
        if share is None:
            return stop - horizon
        if not share or first_times is None:
            return stop
        place, count = int(first_times.searchsorted(stop)), round(share * len(first_times))
        return int(first_times[max(place - count, 0)]) if count and place else stop

    def cuts(horizon: int, end: int) -> tuple[int, int]:
        test = end if test_from is not None else cut_before(end, test_share, horizon)
        return cut_before(test, valid_share, horizon) if valid_from is None else valid_from, test

    def counts(horizon: int, end: int) -> list[int]:
        """Sampled target events in training, and in each period that is one horizon long."""
        train, valid, test = np.diff(targets.searchsorted([*cuts(horizon, end), end]), prepend=0)
        periods = (valid, valid_share, valid_from), (test, test_share, test_from)
        return [train, *(count for count, *placed in periods if placed == [None, None])]

    test_share, valid_share = split.test, split.valid
    if split.has_shares and config.horizon is None:
        test_share, valid_share = (
            split.test_share,
            VALID_SHARE if split.valid is None else split.valid,
        )
        valid, test = cuts(0, end)
        return max(span.end - test or test - valid, span.step), valid, test
    if valid_from is not None and config.horizon is None and (test_from or split.test == 0):
        return max(end - valid_from, span.step), valid_from, end

    # Where the target behaviour stops before the log does, the periods end with it.
    ends = [end]
    if test_from is None and len(targets):
        ends.append(int(targets[-1]) + span.step)
    if config.horizon is not None:
        horizon = -(-parse_duration(config.horizon, "data.horizon") // span.step) * span.step
        end = next((end for end in ends if all(counts(horizon, end)[1:])), end)
        require(
            any(dates) or cuts(horizon, end)[0] > span.first,
            f"data.horizon={config.horizon} leaves nothing to train on, since the log covers "
            f"{format_duration(span.end - span.first)}: set a shorter one",
        )
        return horizon, *cuts(horizon, end)

    # A period is at most an eighth of the span and leaves 70% to train on, if any such will do.
    for parts, least_train in ((8, 0.7), (3, 0.25)):
        for end in ends:
            known = targets.searchsorted(end)
            usable = {
                horizon: min(found[1:], default=np.inf) / fraction
                for horizon in HORIZONS
                if span.step <= horizon <= (end - span.first) / parts
                and all(found := counts(horizon, end))
                and found[0] >= least_train * known
            }
            if usable:
                ample = (h for h in usable if h >= USUAL_HORIZON and usable[h] >= ENOUGH_EVENTS)
                horizon = next(ample, max(usable))
                return horizon, *cuts(horizon, end)
    if any(dates):
        return span.step, *cuts(0, ends[0])
    raise UnusableTimes("no period that is a small part of the log holds target events")
