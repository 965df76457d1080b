"""Step 2: turn each partition's events into distinct edges, and drop rare users and items."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dhsl_dist.data.manifest import MAX_BEHAVIORS
from dhsl_dist.errors import require
from dhsl_dist.preparation.ids import rank, run_starts, stable_order
from dhsl_dist.preparation.stages.guests import Guests
from dhsl_dist.preparation.stages.spill import Partition, gather, load, save

BEHAVIOR_BITS = MAX_BEHAVIORS.bit_length()
NO_TIME = -(2**63)


@dataclass(frozen=True)
class Edges:
    """One partition's distinct (user, item, behaviour), sorted in that order."""

    user_keys: np.ndarray  # ascending
    item_keys: np.ndarray  # ascending; only those that this partition's users touch
    user: np.ndarray  # index in user_keys
    item: np.ndarray  # index in item_keys
    behavior: np.ndarray
    rows: np.ndarray  # how many rows of the log each has
    times: np.ndarray  # of those rows, edge after edge; empty where times are not read

    @property
    def starts_pair(self) -> np.ndarray:
        return run_starts(self.user, self.item)

    def is_target(self, target: int | None) -> np.ndarray:
        return np.ones(len(self.behavior), bool) if target is None else self.behavior == target

    def only(self, rows: np.ndarray) -> "Edges":
        users, user = rank(self.user[rows])
        items, item = rank(self.item[rows])
        keys = self.user_keys[users], self.item_keys[items]
        times = self.times[rows.repeat(self.rows)] if len(self.times) else self.times
        return Edges(*keys, user, item, self.behavior[rows], self.rows[rows], times)


@dataclass(frozen=True)
class Graph:
    """The files of the graph after some rounds of dropping."""

    scratch: Path
    partitions: int
    round: int = 0

    @property
    def parts(self) -> list[Partition]:
        return [Partition(number, self.partitions) for number in range(self.partitions)]

    def path(self, kind: str, part: Partition) -> Path:
        return self.folder / f"{kind}-{part.number}"

    def paths(self, kind: str) -> list[Path]:
        return [self.path(kind, part) for part in self.parts]

    @property
    def folder(self) -> Path:
        return self.scratch / f"round-{self.round}"

    @property
    def next(self) -> "Graph":
        return Graph(self.scratch, self.partitions, self.round + 1)

    def keys(self, side: str, part: Partition) -> np.ndarray:
        """The ascending keys of the users or items that a partition owns."""
        return load(self.path(side, part))["key"].to_numpy()

    def edges(self, part: Partition) -> Edges:
        columns = [*load(self.path("edges", part)).columns, load(self.path("times", part))["time"]]
        keys = self.keys("user", part), self.keys("touched", part)
        return Edges(*keys, *(column.to_numpy() for column in columns))

    def save(self, part: Partition, edges: Edges) -> "EdgeCount":
        users = np.bincount(edges.item[edges.starts_pair], minlength=len(edges.item_keys))
        save(self.path("user", part), key=edges.user_keys)
        save(self.path("touched", part), key=edges.item_keys, users=users.astype(np.int32))
        columns = {name: getattr(edges, name) for name in ("user", "item", "behavior", "rows")}
        save(self.path("times", part), time=edges.times)
        save(self.path("edges", part), **columns)
        by_behavior = np.bincount(edges.behavior, minlength=MAX_BEHAVIORS)
        return EdgeCount(len(edges.user_keys), int(users.sum()), int(edges.rows.sum()), by_behavior)

    def item_numbers(self, keys: np.ndarray) -> np.ndarray:
        """The dense id of each of some ascending item keys; -1 for an item that was dropped."""
        numbers, first = np.full(len(keys), -1, np.int32), 0
        for part in self.parts:
            owned, rows = self.keys("item", part), part.slice_of(keys)
            if len(owned):
                found = np.minimum(owned.searchsorted(keys[rows]), len(owned) - 1)
                numbers[rows] = np.where(owned[found] == keys[rows], first + found, -1)
            first += len(owned)
        return numbers


@dataclass(frozen=True)
class EdgeCount:
    users: int
    pairs: int
    rows: int
    by_behavior: np.ndarray


def build_edges(
    part: Partition, graph: Graph, spills: list[Path], behaviors: list[str], timed: bool
) -> EdgeCount:
    events = gather([folder / "events" for folder in spills], part)
    user_keys, user = rank(events["key"].to_numpy())
    item_keys, item = rank(events["item"].to_numpy())
    numbers = pc.index_in(events["behavior"].dictionary, pa.array(behaviors)).fill_null(0)
    behavior = numbers.to_numpy().astype(np.int8).take(events["behavior"].indices.to_numpy())

    # One integer for each event: sorting those is many times faster than sorting rows.
    item_bits = len(item_keys).bit_length()
    require(
        len(user_keys).bit_length() + item_bits + BEHAVIOR_BITS < 64,
        "a partition is too large: lower data.partition_rows",
    )
    packed = (user.astype(np.int64) << item_bits | item) << BEHAVIOR_BITS | behavior
    if timed:
        order = stable_order(packed)
        packed, times = packed.take(order), events["time"].to_numpy().take(order)
    else:
        packed.sort()
        times = np.zeros(0, np.int64)
    starts = np.flatnonzero(run_starts(packed))
    rows = np.diff(starts, append=len(packed)).astype(np.int32)
    packed = packed[starts]
    edges = Edges(
        user_keys,
        item_keys,
        user=(packed >> (BEHAVIOR_BITS + item_bits)).astype(np.int32),
        item=((packed >> BEHAVIOR_BITS) & (2**item_bits - 1)).astype(np.int32),
        behavior=(packed & (2**BEHAVIOR_BITS - 1)).astype(np.int8),
        rows=rows,
        times=times,
    )
    return graph.save(part, edges)


def collect_items(part: Partition, graph: Graph, least_users: int) -> int:
    """Settle which items this partition owns: those of its key range that have enough users."""
    touched = gather(graph.paths("touched"), part)
    keys, item = rank(touched["key"].to_numpy())
    keys = keys[np.bincount(item, touched["users"].to_numpy(), len(keys)) >= least_users]
    save(graph.path("item", part), key=keys)
    return len(keys)


def notable_users(part: Partition, graph: Graph, guests: Guests) -> dict[int, int]:
    edges = graph.edges(part)
    return guests.notable(edges.user_keys, np.bincount(edges.user, edges.rows))


def drop_users(part: Partition, graph: Graph, keys: list[int]) -> EdgeCount:
    edges = graph.edges(part)
    kept = ~np.isin(edges.user_keys, np.array(keys, np.uint64))
    return graph.next.save(part, edges.only(kept[edges.user]))


def drop_rare(part: Partition, graph: Graph, least_items: int) -> EdgeCount:
    """Carry into the next round the edges of items and users that still have enough of them."""
    edges = graph.edges(part)
    kept = (graph.item_numbers(edges.item_keys) >= 0)[edges.item]
    items = np.bincount(edges.user[kept & edges.starts_pair], minlength=len(edges.user_keys))
    return graph.next.save(part, edges.only(kept & (items >= least_items)[edges.user]))
