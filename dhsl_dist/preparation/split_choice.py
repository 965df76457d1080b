"""Which split a log gets: by order, by time if its times can carry that, or else at random."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from dhsl_dist.data.config import DataConfig
from dhsl_dist.data.timeline import HOUR, YEAR, Timeline
from dhsl_dist.errors import require
from dhsl_dist.preparation.cluster import Cluster
from dhsl_dist.preparation.readers.columns import simplify
from dhsl_dist.preparation.readers.logs import Log
from dhsl_dist.preparation.readers.times import read_times
from dhsl_dist.preparation.stages import periods
from dhsl_dist.preparation.stages.edges import Graph
from dhsl_dist.preparation.stages.events import Tally
from dhsl_dist.preparation.stages.periods import Span, UnusableTimes
from dhsl_dist.preparation.stages.split import Splitter, sample_first_times
from dhsl_dist.preparation.summary import describe_times

MOST_UNREAD = 0.05  # of the rows; with more unread times, the others may well be misread


class SplitChoice:
    def __init__(self, config: DataConfig, cluster: Cluster, warnings: list[str]) -> None:
        self.config, self.map, self.warnings = config, cluster.map, warnings
        self.dates = _time_setting(config, "valid_from"), _time_setting(config, "test_from")
        self.timed: Log | None = None  # a file with times or an order, for as long as they count
        self.times: dict[str, str] = {}  # for the summary

    def judge_reading(self, tally: Tally) -> None:
        """A column that the user asked for must read. One that was only found may be left."""
        config, faults = self.config, tally.time_faults
        if not faults:
            return
        example = tally.first_faults["ambiguous" if faults["ambiguous"] else "unread"]
        is_asked = config.needs_clock or config.columns.time is not None or config.time_format
        require(not is_asked, example)
        if faults["ambiguous"] or faults["unread"] > MOST_UNREAD * tally.rows:
            self._ignore_times(example)
        else:
            self.warnings.append(example)

    def splitter(
        self, graph: Graph, target: int | None, rows: int, pairs: int, seed: int
    ) -> Splitter:
        """`pairs` counts those of the target behaviour."""
        config = self.config.split
        kind = "rows" if config.kind == "rows" else "random"
        splitter = Splitter(kind, config.valid_share(pairs), config.test_share, seed, target)
        if self.config.clock == "order":
            return replace(splitter, kind="last")
        if self.timed:
            try:
                return self._by_time(splitter, graph, self.timed, rows, pairs)
            except UnusableTimes as reason:
                self._ignore_times(str(reason))
        return splitter

    def timeline(self, splitter: Splitter, last_time: int, repeats: float) -> Timeline:
        if splitter.kind == "time" and (span := splitter.span):
            return Timeline(
                "time", span.first, span.last, span.end, self._horizon, *splitter.cuts, repeats
            )
        return Timeline("order", 0, last_time, last_time + 1, 1, None, None, repeats)

    def _ignore_times(self, reason: str) -> None:
        require(not self.config.needs_clock, f"the times cannot carry a split: {reason}")
        self.warnings.append(f"the times are ignored, and the split is random: {reason}")
        self.timed = None

    def _by_time(
        self, splitter: Splitter, graph: Graph, log: Log, rows: int, pairs: int
    ) -> Splitter:
        config, fraction = self.config, min(periods.SAMPLE / rows, 1)
        shared = graph, splitter.target, fraction
        samples = self.map("times", periods.sample_times, graph.parts, *shared)
        times, is_target = map(np.concatenate, zip(*samples, strict=True))
        span = periods.rough_span(times)
        if config.split.kind == "last":  # with no common cut, a late event is no straggler
            span = self._measure(replace(span, last=span.latest), graph, log, rows)
            return replace(splitter, kind="last", span=span)

        span, first_times = self._measure(span, graph, log, rows), None
        splitter = replace(splitter, kind="time", span=span)
        if config.split.has_shares:
            firsts = self.map(
                "shares", sample_first_times, graph.parts, graph, splitter, periods.SAMPLE / pairs
            )
            first_times = np.sort(np.concatenate(firsts))
        targets = span.settle(times[is_target])
        self._horizon, valid, test = periods.place_cuts(
            config, span, targets, fraction, self.dates, first_times
        )
        require(valid <= test, "data.split.valid_from is after the start of the test period")
        if valid <= span.first and not config.needs_clock:
            raise UnusableTimes("too many events share the first time")
        cuts = {"valid_from": valid, "test_from": test}
        self.times |= describe_times(**{name: cut for name, cut in cuts.items() if cut < span.end})
        return replace(splitter, cuts=(valid, test))

    def _measure(self, rough: Span, graph: Graph, log: Log, rows: int) -> Span:
        """The exact first and last time, if the times can carry a split."""
        config, column = self.config, log.column("time")
        found = np.array(self.map("times", periods.measure_span, graph.parts, graph, rough))
        span = replace(rough, first=int(found[:, 0].min()), last=int(found[:, 1].max()))
        undated, late = found[:, 2:].sum(axis=0)
        self.times = describe_times(first=span.first, last=span.last)
        is_calendar = span.last > YEAR
        if span.first == span.last:
            raise UnusableTimes("they are all equal")
        if not config.needs_clock:
            if 2 * undated > rows:
                raise UnusableTimes("most rows have no real time")
            if is_calendar and span.last - span.first < HOUR:
                raise UnusableTimes("they cover less than an hour")
            if not is_calendar and config.columns.time is None and simplify(column) == "time":
                raise UnusableTimes(
                    f"column {column!r} holds small numbers, which may be durations. If they are "
                    f"moments, set data.columns.time={log.roles['time']}"
                )
        if undated:
            self.warnings.append(
                f"{undated:,} rows have no time, a placeholder or an absurd one; they count as the "
                "oldest"
            )
        if late:
            self.warnings.append(
                f"{late:,} rows straggle after the log's end; they count as the newest"
            )
        if not is_calendar:
            self.warnings.append(
                "the times were read as seconds since 1970, which they hardly are. Their order "
                "holds, but data.horizon counts one of their units as 1s"
            )
        return span


def _time_setting(config: DataConfig, key: str) -> int | None:
    if (setting := getattr(config.split, key)) is None:
        return None
    [time] = read_times(pa.array([str(setting)]), missing=[], time_format=None).values.to_pylist()
    require(
        time is not None,
        f"data.split.{key}={setting} must be epoch seconds or a time such as 2024-03-31T12:00",
    )
    return time
