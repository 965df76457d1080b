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

from dhsl_dist.data.config import DataConfig
from dhsl_dist.data.manifest import Manifest
from dhsl_dist.data.normalize import behavior_name
from dhsl_dist.errors import require
from dhsl_dist.preparation import summary
from dhsl_dist.preparation.cluster import Cluster, open_cluster
from dhsl_dist.preparation.readers.behaviors import require_few, unknown_names
from dhsl_dist.preparation.readers.columns import SIDES
from dhsl_dist.preparation.readers.files import InputFile, Inputs
from dhsl_dist.preparation.readers.logs import (
    BY_FILE_ADVICE,
    Log,
    open_logs,
    require_fullest_user_column,
    require_same_roles,
)
from dhsl_dist.preparation.split_choice import SplitChoice
from dhsl_dist.preparation.stages import attributes, edges, events, incidence, nodes
from dhsl_dist.preparation.stages.guests import Guests, describe_outlier
from dhsl_dist.preparation.stages.spill import MAX_PARTITIONS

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
        self.checksums: dict[str, int] = {}
        self.summary: dict[str, Any] = {"attributes": {}, "warnings": []}
        self.choice = SplitChoice(config, cluster, self.summary["warnings"])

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
        self.choice.timed = next((log for log in logs if self.config.clock in log.roles), None)
        self._read_blocks(blocks, events.Reading())
        if (reading := self.tally.better_reading()) != events.Reading():
            report(f"  {reading}")
            self._read_blocks(blocks, reading)
        if logs and config.columns.user is None and not config.ids_as_written:
            require_fullest_user_column(logs[0], self.tally.rows, self.tally.skipped["no user"])
        shutil.rmtree(self.scratch / "files", ignore_errors=True)

        name = files[0].name if len(files) == 1 else "data.input"
        require(self.tally.rows, f"{name} has no rows")
        self.choice.judge_reading(self.tally)
        self.summary["warnings"] += unknown_names(self.tally.found_behaviors, self.config)
        rows = summary.describe_rows(self.tally.rows, self.tally.skipped)
        require(self.tally.behaviors, f"{name} has no usable rows: {rows}")
        require_few(self.tally.behaviors, name)
        self.names = sorted(self.tally.behaviors)
        problem = f"data.target={config.target} is not a behaviour here: {', '.join(self.names)}"
        if "behavior" not in logs[0].roles:
            problem += f". Name its column with data.columns.behavior=NAME. {BY_FILE_ADVICE}"
        require(self.target in (None, *self.names), problem)

    def build_graph(self) -> None:
        config = self.config
        needed = -(-(self.tally.rows - self.tally.skipped.total()) // config.partition_rows)
        graph = edges.Graph(self.scratch, min(2 ** (needed - 1).bit_length(), MAX_PARTITIONS))
        parts = graph.parts
        counts = self.map(
            "edges",
            edges.build_edges,
            parts,
            graph,
            self.spills,
            self.names,
            bool(self.choice.timed),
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
        target = None if self.target is None else self.names.index(self.target)
        graph, pairs = self.graph, self.behaviors[self.target] if self.target else self.pairs
        splitter = self.choice.splitter(graph, target, self.rows, pairs, seed)
        self.summary |= {"split": splitter.kind, "times": self.choice.times}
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
            last_time = max(part.last_time for part in written)
            self.timeline = self.choice.timeline(splitter, last_time, repeats)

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
        shared = self.config, bool(self.choice.timed), reading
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
