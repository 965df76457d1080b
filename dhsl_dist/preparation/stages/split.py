"""Which edges are held out. Chance is a hash of the seed and the ids, so order never matters."""

from dataclasses import dataclass

import numpy as np

from dhsl_dist.data.manifest import LATER, TEST, TRAIN, VALID
from dhsl_dist.preparation.ids import mix, mix_number, run_starts
from dhsl_dist.preparation.stages.edges import Edges, Graph
from dhsl_dist.preparation.stages.spill import Partition

NEVER = np.iinfo(np.int64).max
TIME_SAMPLE = 2**20  # pairs from which a time cut is placed; a smaller log gives all of its own


@dataclass(frozen=True)
class Splitter:
    kind: str
    valid: float
    test: float
    seed: int
    target: int | None
    cuts: tuple[int, int] = (NEVER, NEVER)  # when validation and test start, for kind=time

    def split(self, edges: Edges) -> np.ndarray:
        """TRAIN, VALID or TEST for each edge."""
        if self.kind == "time":
            split = _period(self.times(edges), *self.cuts)
            return np.where(_period(edges.detail, *self.cuts) > split, np.int8(LATER), split)
        if self.kind == "last":
            return self._leave_last_out(edges)
        test, held_out = self.test, self.test + self.valid
        if self.kind == "rows":
            # Each row is drawn on its own, and an edge is held out only if all its rows are.
            chance = self.chance(edges, per_behavior=True) ** (1 / edges.detail)
        else:
            chance = self.chance(edges)
        split = (chance < held_out).astype(np.int8) + (chance < test)
        return np.where(self.is_target(edges), split, np.int8(TRAIN))

    def is_target(self, edges: Edges) -> np.ndarray:
        if self.target is None:
            return np.ones(len(edges.behavior), bool)
        return edges.behavior == self.target

    def candidates(self, edges: Edges) -> np.ndarray:
        """One edge for each pair that could be held out."""
        return np.flatnonzero(edges.starts_pair if self.target is None else self.is_target(edges))

    def chance(self, edges: Edges, per_behavior: bool = False) -> np.ndarray:
        """For each edge a uniform number in [0, 1), the same for all edges of a pair."""
        users = mix(edges.user_keys ^ mix_number(self.seed))
        bits = mix(users.take(edges.user) + edges.item_keys.take(edges.item))
        if per_behavior:
            bits = mix(bits + edges.behavior.astype(np.uint64))
        return (bits >> np.uint64(11)) * 2.0**-53

    def times(self, edges: Edges) -> np.ndarray:
        """When each edge was first seen; without a target, when its pair was."""
        if self.target is not None:
            return edges.detail
        starts = edges.starts_pair
        return np.minimum.reduceat(edges.detail, np.flatnonzero(starts))[np.cumsum(starts) - 1]

    def _leave_last_out(self, edges: Edges) -> np.ndarray:
        times, rows = self.times(edges), self.candidates(edges)
        rows = rows[np.lexsort((self.chance(edges)[rows], times[rows], edges.user[rows]))]
        split = np.full(len(times), TRAIN, np.int8)
        cuts = {held: np.full(len(edges.user_keys), NEVER) for held in (VALID, TEST)}
        for held, fraction in ((TEST, self.test), (VALID, self.valid)):
            if fraction > 0:
                is_first = run_starts(edges.user[rows])  # which always stays for training
                is_last = np.roll(is_first, -1) & ~is_first
                last, rows = rows[is_last], rows[~is_last]
                split[last] = held
                cuts[held][edges.user[last]] = times[last]

        # What the user did from the held-out moment on must not be seen either.
        later = _period(edges.detail, cuts[VALID][edges.user], cuts[TEST][edges.user])
        if self.target is None:  # the other edges of a pair follow its first
            split = split[self.candidates(edges)][np.cumsum(edges.starts_pair) - 1]
            return np.where((edges.detail > times) & (later > split), np.int8(LATER), split)
        return np.where(self.is_target(edges), split, later)


def sample_times(part: Partition, graph: Graph, splitter: Splitter, fraction: float) -> np.ndarray:
    edges = graph.edges(part)
    rows = splitter.candidates(edges)
    return splitter.times(edges)[rows[splitter.chance(edges)[rows] < fraction]]


def place_cuts(
    times: np.ndarray, splitter: Splitter, valid_from: int | None, test_from: int | None
) -> tuple[int, int]:
    """When validation and test start: as set, or so that they hold about their shares."""
    times = np.sort(times)

    def cut_before(end: int, fraction: float) -> int:
        stop, count = int(times.searchsorted(end)), round(fraction * len(times))
        return int(times[max(stop - count, 0)]) if count and stop else end

    if test_from is None:
        test_from = cut_before(NEVER, splitter.test)
    if valid_from is None:
        valid_from = cut_before(test_from, splitter.valid)
    return valid_from, test_from


def _period(
    times: np.ndarray, valid_from: int | np.ndarray, test_from: int | np.ndarray
) -> np.ndarray:
    return np.select([times >= test_from, times >= valid_from], [TEST, VALID], TRAIN).astype(
        np.int8
    )
