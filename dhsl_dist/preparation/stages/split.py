"""What is held out. Chance is a hash of the seed and the ids, so row order never matters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dhsl_dist.data.manifest import LATER, TEST, TRAIN, VALID
from dhsl_dist.preparation.ids import mix, mix_number, run_starts, stable_order
from dhsl_dist.preparation.stages.edges import Edges, Graph
from dhsl_dist.preparation.stages.periods import Span
from dhsl_dist.preparation.stages.spill import Partition


class SplitEvents(NamedTuple):
    """A partition's distinct events, sorted by user, time, item and behaviour."""

    edge: np.ndarray  # the index of each one's edge
    time: np.ndarray
    split: np.ndarray


@dataclass(frozen=True)
class Splitter:
    kind: str  # any but auto
    valid: float
    test: float
    seed: int
    target: int | None
    span: Span | None = None  # where times were read
    cuts: tuple[int, int] = (0, 0)  # when validation and test start, for kind=time

    def split(self, edges: Edges) -> tuple[np.ndarray, SplitEvents | None]:
        """The split of each edge, and the events if they have times or an order."""
        if self.kind in ("random", "rows"):
            return self._by_chance(edges), None
        events = self._split_events(edges)
        split = np.full(len(edges.user), TEST, np.int8)
        for period in (VALID, TRAIN):  # an edge belongs to the period of its first event
            split[events.edge[events.split == period]] = period
        if self.target is None and len(split):
            starts = np.flatnonzero(edges.starts_pair)
            of_pair = np.minimum.reduceat(split, starts).repeat(np.diff(starts, append=len(split)))
            split[split > of_pair] = LATER
        return split, events

    def chance(self, edges: Edges, per_behavior: bool = False) -> np.ndarray:
        """For each edge a uniform number in [0, 1), the same for all edges of a pair."""
        users = mix(edges.user_keys ^ mix_number(self.seed))
        bits = mix(users.take(edges.user) + edges.item_keys.take(edges.item))
        if per_behavior:
            bits = mix(bits + edges.behavior.astype(np.uint64))
        return (bits >> np.uint64(11)) * 2.0**-53

    def times(self, edges: Edges) -> np.ndarray:
        return edges.times if self.span is None else self.span.settle(edges.times)

    def _by_chance(self, edges: Edges) -> np.ndarray:
        if self.kind == "rows":
            # Each row is drawn on its own, and an edge is held out only if all its rows are.
            chance = self.chance(edges, per_behavior=True) ** (1 / edges.rows)
        else:
            chance = self.chance(edges)
        split = (chance < self.test + self.valid).astype(np.int8) + (chance < self.test)
        return np.where(edges.is_target(self.target), split, np.int8(TRAIN))

    def _split_events(self, edges: Edges) -> SplitEvents:
        edge, time = (
            np.arange(len(edges.user), dtype=np.int32).repeat(edges.rows),
            self.times(edges),
        )
        user = edges.user.repeat(edges.rows)  # ascending, so the sort leaves it as it is
        order = stable_order(user, time)
        edge, time = edge.take(order), time.take(order)
        if not (is_new := run_starts(edge, time)).all():
            edge, time, user = edge[is_new], time[is_new], user[is_new]
        if self.kind == "time":
            return SplitEvents(edge, time, _period(time, *self.cuts))

        visit = np.cumsum(run_starts(user, time)) - 1
        time = visit - visit[run_starts(user)].take(user)
        rows = np.flatnonzero(edges.is_target(self.target).take(edge))
        rows = rows[run_starts(visit[rows])]  # one for each visit that has a target event
        cuts = {held: np.full(len(edges.user_keys), len(time)) for held in (VALID, TEST)}
        for held, fraction in ((TEST, self.test), (VALID, self.valid)):
            if fraction > 0:
                is_first = run_starts(user[rows])  # which always stays for training
                is_last = np.roll(is_first, -1) & ~is_first
                last, rows = rows[is_last], rows[~is_last]
                cuts[held][user[last]] = time[last]
        test_from = cuts[TEST].take(user)
        valid_from = np.minimum(cuts[VALID].take(user), test_from)
        return SplitEvents(edge, time, _period(time, valid_from, test_from))


def sample_first_times(
    part: Partition, graph: Graph, splitter: Splitter, fraction: float
) -> np.ndarray:
    """When each of some target pairs began."""
    edges = graph.edges(part)
    starts = edges.starts_pair if splitter.target is None else np.ones(len(edges.user), bool)
    first = np.minimum.reduceat(splitter.times(edges), (edges.rows.cumsum() - edges.rows)[starts])
    return first[(edges.is_target(splitter.target) & (splitter.chance(edges) < fraction))[starts]]


def _period(
    times: np.ndarray, valid_from: int | np.ndarray, test_from: int | np.ndarray
) -> np.ndarray:
    return (times >= valid_from).astype(np.int8) + (times >= test_from)
