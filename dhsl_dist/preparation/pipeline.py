"""The steps from files to a dataset.

Each step maps a task over blocks or partitions. Rows travel through the scratch folder, and only
counts come back to this process.
"""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import astuple, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dhsl_dist.data.config import DataConfig
from dhsl_dist.data.manifest import Manifest
from dhsl_dist.data.normalize import behavior_name
from dhsl_dist.data.timeline import HOUR, YEAR, Timeline
from dhsl_dist.errors import require
from dhsl_dist.preparation import summary
from dhsl_dist.preparation.cluster import Cluster, open_cluster
from dhsl_dist.preparation.readers.behaviors import require_few, unknown_names
from dhsl_dist.preparation.readers.columns import SIDES, simplify
from dhsl_dist.preparation.readers.files import InputFile, Inputs
from dhsl_dist.preparation.readers.logs import (
    BY_FILE_ADVICE,
    Log,
    open_logs,
    require_fullest_user_column,
    require_same_roles,
)
from dhsl_dist.preparation.readers.times import read_times
from dhsl_dist.preparation.stages import attributes, edges, events, incidence, nodes, periods, split
from dhsl_dist.preparation.stages.guests import Guests, describe_outlier
from dhsl_dist.preparation.stages.periods import Span, UnusableTimes
from dhsl_dist.preparation.stages.spill import MAX_PARTITIONS

MOST_UNREAD = 0.05  # of the rows; with more unread times, the others may well be misread
FILES_PER_TASK = 64
MAX_NODES = 2**31 - 1  # dense ids are int32


def build_dataset(
    config: DataConfig,
    inputs: Inputs,
    seed: int,
    source: dict[str, Any],
    scratch: Path,
    report: Callable[[str], None],
) -> Manifest:
    """Write the whole dataset into `scratch / "dataset"`."""
    with open_cluster(config, scratch) as cluster:
        run = Preparation(config, cluster, scratch)
        run.read_attributes(inputs.attributes)
        run.read_events(inputs.events, report)
        run.build_graph()
        run.write_edges(seed)
        run.write_nodes()
    manifest = run.write_manifest(source)
    for line in summary.describe_dataset(manifest):
        report(line)
    return manifest


class Preparation:
    """One pass through the steps, in the order of the methods. It holds what each has found."""

    def __init__(self, config: DataConfig, cluster: Cluster, scratch: Path) -> None:
        self.config, self.map, self.scratch = config, cluster.map, scratch
        self.dataset = scratch / "dataset"
        self.target = None if config.target is None else behavior_name(config.target)
        self.set_cuts = _time_setting(config, "valid_from"), _time_setting(config, "test_from")
        self.checksums: dict[str, int] = {}
        self.summary: dict[str, Any] = {
            "times": {},
            "attributes": {},
            "warnings": [],
        }

    def read_attributes(self, files: dict[str, list[InputFile]]) -> None:
        self.attributes = {}
        for side in (side for side in SIDES if files[side]):
            key = f"data.{side}_attributes"
            require(
                len(files[side]) == 1
                or getattr(self.config, f"{side}_attributes").first_id is None,
                f"{key}.first_id numbers the rows of one file, and {key}.input names several",
            )
            jobs = self._with_scratch(f"{side}-attributes", files[side])
            read = self.map("attributes", attributes.spill_attributes, jobs, side, self.config)
            require(
                all(file.columns == read[0].columns for file in read),
                f"the files of {key}.input have different columns: choose with {key}.columns",
            )
            spills = [path for file in read for path in file.spills]
            require(spills, f"{key}.input has no rows")
            self.attributes[side] = replace(read[0], spills=spills)

    def read_events(self, files: list[InputFile], report: Callable[[str], None]) -> None:
        config = self.config
        jobs = self._grouped(
            self._with_scratch("files", files), [file.size or config.block_bytes for file in files]
        )
        opened = [log for logs in self.map("opening", open_logs, jobs, config) for log in logs]
        logs = [log for log, _ in opened]
        require_same_roles(logs, ["behavior"])
        for line in summary.describe_logs(logs):
            report(line)

        blocks = [(log, block) for log, blocks in opened for block in blocks]
        self.timed = next((log for log in logs if self.config.clock in log.roles), None)
        self._read_blocks(blocks, reading := events.Reading())
        if order := self.tally.date_order:
            report(f"  dates have the {order} first, as those past the 12th show")
            reading = reading._replace(date_order=order)
        if self.tally.has_other_labels and self.tally.skipped[events.LABEL_ZERO]:
            report("  the label column holds more than 0 and 1, so it is not used")
            reading = reading._replace(labels="ignore")
        if reading != events.Reading():
            self._read_blocks(blocks, reading)
        if logs and config.columns.user is None and not config.ids_as_written:
            require_fullest_user_column(logs[0], self.tally.rows, self.tally.skipped["no user"])
        shutil.rmtree(self.scratch / "files", ignore_errors=True)

        name = files[0].name if len(files) == 1 else "data.input"
        require(self.tally.rows, f"{name} has no rows")
        self._judge_time_faults()
        self.summary["warnings"] += unknown_names(self.tally.found_behaviors, self.config)
        rows = summary.describe_rows(self.tally.rows, self.tally.skipped)
        require(self.tally.behaviors, f"{name} has no usable rows: {rows}")
        require_few(self.tally.behaviors, name)
        self.names = sorted(self.tally.behaviors)
        require(
            self.target in (None, *self.names),
            f"data.target={self.config.target} is not a behaviour here: {', '.join(self.names)}"
            + (
                ""
                if "behavior" in logs[0].roles
                else f". Name its column with data.columns.behavior=NAME. {BY_FILE_ADVICE}"
            ),
        )

    def build_graph(self) -> None:
        config = self.config
        needed = -(-(self.tally.rows - self.tally.skipped.total()) // config.partition_rows)
        graph = edges.Graph(self.scratch, min(2 ** (needed - 1).bit_length(), MAX_PARTITIONS))
        parts = graph.parts
        counts = self.map(
            "edges", edges.build_edges, parts, graph, self.spills, self.names, bool(self.timed)
        )
        for folder in self.spills:  # the largest files; only their ids are needed from here on
            (folder / "events").unlink()
        graph, counts = self._without_guests(graph, counts)
        all_pairs = self.pairs = sum(count.pairs for count in counts)

        # Dropping a user can leave an item too rare, and the reverse: repeat until nothing goes.
        settled = config.min_user_interactions == config.min_item_interactions == 1
        while True:
            items = self.map(
                "items", edges.collect_items, parts, graph, config.min_item_interactions
            )
            if settled:
                break
            counts = self.map(
                "filtering", edges.drop_rare, parts, graph, config.min_user_interactions
            )
            shutil.rmtree(graph.folder, ignore_errors=True)
            graph, pairs = graph.next, sum(count.pairs for count in counts)
            settled, self.pairs = pairs == self.pairs, pairs

        self.graph, self.rows = graph, sum(count.rows for count in counts)
        self.nodes = {"user": [count.users for count in counts], "item": items}
        for side, sizes in self.nodes.items():
            require(
                sum(sizes) <= MAX_NODES, f"there are more {side}s than the limit, {MAX_NODES:,}"
            )
        totals = np.sum([count.by_behavior for count in counts], axis=0)
        self.behaviors = {name: int(totals[n]) for n, name in enumerate(self.names) if totals[n]}
        require(
            self.pairs and self.target in (None, *self.behaviors),
            "data.min_user_interactions and data.min_item_interactions leave nothing to predict",
        )
        self.summary["rare_pairs"] = all_pairs - self.pairs
        self.summary["partition_edges"] = [int(count.by_behavior.sum()) for count in counts]

    def write_edges(self, seed: int) -> None:
        graph, splitter = self.graph, self._splitter(seed)
        self.summary["split"] = splitter.kind
        behaviors = [self.names.index(name) for name in self.behaviors]
        shared = graph, self._first_nodes("user"), behaviors, splitter, self.dataset
        written = self.map("splitting", incidence.write_edges, graph.parts, *shared)
        self.checksums["edges"] = sum(part.checksum for part in written)
        self.splits = {
            name: sum(part.splits[name] for part in written) for name in incidence.SPLITS
        }
        require(
            self.splits["train"],
            f"the split leaves nothing to train on ({self.splits}): hold out less with data.split",
        )
        warm = self.map("checking", incidence.count_warm_test_pairs, graph.parts, graph)
        self.summary["cold_test_pairs"] = self.splits["test"] - sum(warm)
        self.timeline = None
        if splitter.kind in ("time", "last"):
            repeats = 1 - sum(self.splits.values()) / sum(part.target_events for part in written)
            if splitter.kind == "time" and (span := splitter.span):
                times = span.first, span.last, span.end, self.horizon, *splitter.cuts
                self.timeline = Timeline("time", *times, repeats)
            else:
                last = max(part.last_time for part in written)
                self.timeline = Timeline("order", 0, last, last + 1, 1, None, None, repeats)

    def write_nodes(self) -> None:
        for side in SIDES:
            shared = self.graph, self.spills, self._first_nodes(side), self._measure(side)
            written = self.map(
                f"{side} ids",
                nodes.write_nodes,
                self.graph.parts,
                side,
                *shared,
                self.config.hash_salt,
                self.dataset,
            )
            self.checksums[side] = sum(part.checksum for part in written)
            self.summary["warnings"] += nodes.odd_spellings(side, written)

    def write_manifest(self, source: dict[str, Any]) -> Manifest:
        for draft in self.dataset.rglob("*.partial"):  # left by a worker that was killed
            draft.unlink()
        users, items = (sum(self.nodes[side]) for side in SIDES)
        widths = {side: len(found.columns) for side, found in self.attributes.items()}
        contents = [
            self.behaviors,
            self.target,
            [total % 2**64 for total in self.checksums.values()],
            *(astuple(self.timeline) if self.timeline else ()),
        ]
        figures = {
            "density": self.pairs / (users * items),
            "skipped": dict(sorted(self.tally.skipped.items())),
        }
        manifest = Manifest(
            rows_read=self.tally.rows,
            rows_skipped=self.tally.skipped.total(),
            users=users,
            items=items,
            behaviors=self.behaviors,
            pairs=self.pairs,
            target=self.target,
            splits=self.splits,
            user_attributes=widths.get("user", 0),
            item_attributes=widths.get("item", 0),
            timeline=self.timeline,
            fingerprint=hashlib.sha256(json.dumps(contents).encode()).hexdigest()[:32],
            source=source,
            summary=figures | self.summary,
        )
        manifest.write(self.dataset)
        return manifest

    def _read_blocks(self, blocks: list[tuple[Log, Any]], reading: events.Reading) -> None:
        self.tally, self.spills = events.Tally(), []
        sizes = [log.table.size_of(block) for log, block in blocks]
        jobs = self._with_scratch("blocks", self._grouped(blocks, sizes))
        shared = self.config, bool(self.timed), reading
        for tally, folders in self.map("reading", events.spill_events, jobs, *shared):
            self.tally.add(tally)
            self.spills += folders

    def _without_guests(
        self, graph: edges.Graph, counts: list[edges.EdgeCount]
    ) -> tuple[edges.Graph, list[edges.EdgeCount]]:
        guests, rows = Guests(self.config), sum(count.rows for count in counts)
        by_part = self.map("guests", edges.notable_users, graph.parts, graph, guests)
        notable = {key: count for part in by_part for key, count in part.items()}
        found = guests.among(notable)
        for key, id_ in found.items():
            self.tally.skipped[f"the user {id_!r}"] = count = notable.pop(key)
            if id_ not in guests.named:
                self.summary["warnings"].append(
                    f"user {id_!r}, with {count / rows:.0%} of the rows, is taken for all "
                    "guests and skipped; data.ids_as_written=true keeps it"
                )
        require(
            notable, f"all rows are those of guests or skipped users: {', '.join(found.values())}"
        )
        self.summary["warnings"] += describe_outlier(notable, rows, self.spills)
        if not found:
            return graph, counts
        counts = self.map("guests", edges.drop_users, graph.parts, graph, [*found])
        shutil.rmtree(graph.folder, ignore_errors=True)
        return graph.next, counts

    def _judge_time_faults(self) -> None:
        """A column that the user asked for must read. One that was only found may be left."""
        config, faults = self.config, self.tally.time_faults
        if not faults:
            return
        example = self.tally.first_faults["ambiguous" if faults["ambiguous"] else "unread"]
        require(
            not (config.needs_clock or config.columns.time is not None or config.time_format),
            example,
        )
        if faults["ambiguous"] or faults["unread"] > MOST_UNREAD * self.tally.rows:
            self._ignore_times(example)
        else:
            self.summary["warnings"].append(example)

    def _ignore_times(self, reason: str) -> None:
        require(not self.config.needs_clock, f"the times cannot carry a split: {reason}")
        self.summary["warnings"].append(f"the times are ignored, and the split is random: {reason}")
        self.timed = None

    def _splitter(self, seed: int) -> split.Splitter:
        target = None if self.target is None else self.names.index(self.target)
        config = self.config.split
        units = self.behaviors[self.target] if self.target else self.pairs
        kind = "rows" if config.kind == "rows" else "random"
        splitter = split.Splitter(kind, config.valid_share(units), config.test_share, seed, target)
        if self.config.clock == "order":
            return replace(splitter, kind="last")
        if self.timed:
            try:
                return self._by_time(splitter, self.timed, units)
            except UnusableTimes as reason:
                self._ignore_times(str(reason))
        return splitter

    def _by_time(self, splitter: split.Splitter, log: Log, units: int) -> split.Splitter:
        config, graph = self.config, self.graph
        fraction = min(periods.SAMPLE / self.rows, 1)
        samples = self.map(
            "times", periods.sample_times, graph.parts, graph, splitter.target, fraction
        )
        times, is_target = map(np.concatenate, zip(*samples, strict=True))
        span = self._span(periods.rough_span(times), log)
        if config.split.kind == "last":
            return replace(splitter, kind="last", span=span)

        splitter, first_times = replace(splitter, kind="time", span=span), None
        if config.split.has_shares:
            shared = graph, splitter, periods.SAMPLE / units
            firsts = self.map("shares", split.sample_first_times, graph.parts, *shared)
            first_times = np.sort(np.concatenate(firsts))
        targets = span.settle(times[is_target])
        self.horizon, valid_from, test_from = periods.place_cuts(
            config, span, targets, fraction, self.set_cuts, first_times
        )
        require(
            valid_from <= test_from, "data.split.valid_from is after the start of the test period"
        )
        if valid_from <= span.first and not config.needs_clock:
            raise UnusableTimes("too many events share the first time")
        cuts = {"valid_from": valid_from, "test_from": test_from}
        self.summary["times"] |= summary.describe_times(
            **{k: t for k, t in cuts.items() if t < span.end}
        )
        return replace(splitter, cuts=(valid_from, test_from))

    def _span(self, rough: Span, log: Log) -> Span:
        """The exact first and last time, if the times can carry a split."""
        config, column = self.config, log.column("time")
        found = self.map("times", periods.measure_span, self.graph.parts, self.graph, rough)
        firsts, lasts, undated, late = zip(*found, strict=True)
        span = replace(rough, first=min(firsts), last=max(lasts))
        self.summary["times"] = summary.describe_times(first=span.first, last=span.last)
        is_calendar = span.last > YEAR
        if span.first == span.last and config.split.kind != "last":
            raise UnusableTimes("they are all equal")
        if not config.needs_clock:
            if 2 * sum(undated) > self.rows:
                raise UnusableTimes("most rows have no real time")
            if is_calendar and span.last - span.first < HOUR:
                raise UnusableTimes("they cover less than an hour")
            if not is_calendar and config.columns.time is None and simplify(column) == "time":
                raise UnusableTimes(
                    f"column {column!r} holds small numbers, which may be durations. If they are "
                    f"moments, set data.columns.time={log.roles['time']}"
                )
        for count, warning in (
            (
                sum(undated),
                "rows have no time, a placeholder or an absurd one; they count as the oldest",
            ),
            (sum(late), "rows straggle after the end of the log; they count as the newest"),
        ):
            self.summary["warnings"] += [f"{count:,} {warning}"] if count else []
        if not is_calendar:
            self.summary["warnings"].append(
                "the times were read as seconds since 1970, which they hardly are. Their order "
                "holds, but data.horizon counts one of their units as 1s"
            )
        return span

    def _measure(self, side: str) -> tuple[attributes.Attributes, attributes.Moments] | None:
        if (found := self.attributes.get(side)) is None:
            return None
        first, *others = self.map(
            "scaling", attributes.measure, self.graph.parts, self.graph, found
        )
        moments = sum(others, first)
        require(moments.nodes, f"no id in data.{side}_attributes is that of a {side} in the log")
        self.summary["attributes"][side] = {"columns": found.columns, "nodes": moments.nodes}
        return found, moments

    def _first_nodes(self, side: str) -> list[int]:
        return [0, *accumulate(self.nodes[side])]

    def _grouped(self, work: list[Any], sizes: list[int]) -> list[list[Any]]:
        """Small files share a task, up to the size of a block."""
        groups: list[list[Any]] = []
        room = 0
        for each, size in zip(work, sizes, strict=True):
            if not groups or size > room or len(groups[-1]) == FILES_PER_TASK:
                groups.append([])
                room = self.config.block_bytes
            groups[-1].append(each)
            room -= size
        return groups

    def _with_scratch(self, step: str, work: list[Any]) -> list[tuple[Any, Path]]:
        return [(each, self.scratch / step / str(number)) for number, each in enumerate(work)]


def _time_setting(config: DataConfig, key: str) -> int | None:
    if (setting := getattr(config.split, key)) is None:
        return None
    [time] = read_times(pa.array([str(setting)]), missing=[], time_format=None).values.to_pylist()
    require(
        time is not None,
        f"data.split.{key}={setting} must be epoch seconds or a time such as 2024-03-31T12:00",
    )
    return time
