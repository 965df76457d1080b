"""A generated shop log, for the demo, the tests and the benchmarks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from dhsl_dist.errors import require

# Each step of the funnel with the chance that the step before it leads there.
FUNNEL = {"view": 1.0, "cart": 0.3, "buy": 0.55}
SIDE_BEHAVIORS = ["like", "share", "review", "search", "compare", "ask", "coupon", "follow", "gift"]
SIDE_CHANCE = 0.08  # that a view leads to any one of them
AT_ONCE = 0.4  # share of the purchases that come with no view or cart before them
IN_TASTE = 0.85  # share of views that fall in one of the user's two clusters
START, DAYS = 1_704_067_200, 90  # from 1 January 2024


def generate_shop(
    directory: Path,
    users: int,
    items: int,
    events: int,
    behaviors: int = 3,
    seed: int = 0,
    format: str = "parquet",
    hot_item: bool = False,
    chunk_events: int = 2_000_000,
) -> Path:
    """Write exactly `events` rows of user, item, behavior and time into one file; return its path.

    `users` and `items` are the population: the least active may never appear. With `hot_item`,
    every one of the users views item 0.
    """
    most = len(FUNNEL) + len(SIDE_BEHAVIORS)
    require(1 <= behaviors <= most, f"a shop has 1 to {most} behaviours, not {behaviors}")
    require(min(users, items, events) >= 1, "a shop needs at least one user, item and event")
    require(format in ("parquet", "csv"), f"the format is parquet or csv, not {format!r}")
    require(not hot_item or events >= users, "a hot item needs at least one event for each user")

    random = np.random.default_rng(seed)
    shop = _Shop.open(users, items, behaviors, random)
    path = Path(directory) / f"events.{format}"
    path.parent.mkdir(parents=True, exist_ok=True)
    hot_events = users if hot_item else 0
    with _writer(path, format) as writer:
        for first in range(0, hot_events, chunk_events):
            user = np.arange(first, min(first + chunk_events, users))
            zeros = np.zeros_like(user)
            writer.write_table(shop.table(user, zeros, zeros, shop.moments(len(user))))
        for first in range(hot_events, events, chunk_events):
            writer.write_table(shop.visits(min(chunk_events, events - first)))
    return path


SCHEMA = pa.schema(
    {"user": pa.int64(), "item": pa.int64(), "behavior": pa.string(), "time": pa.int64()}
)


def _writer(path: Path, format: str) -> pq.ParquetWriter | csv.CSVWriter:
    if format == "parquet":
        return pq.ParquetWriter(path, SCHEMA)
    options = csv.WriteOptions(quoting_style="none", quoting_header="none")
    return csv.CSVWriter(path, SCHEMA, write_options=options)


@dataclass(frozen=True)
class _Shop:
    """Item i belongs to cluster i % clusters, and is the more popular the smaller i is."""

    items: int
    clusters: int
    tastes: np.ndarray  # (users, 2): each user's main and second cluster
    names: list[str]
    random: np.random.Generator

    @classmethod
    def open(cls, users: int, items: int, behaviors: int, random: np.random.Generator) -> "_Shop":
        clusters = max(1, round(items**0.5 / 2))
        names = ["view", "buy"] if behaviors == 2 else [*FUNNEL, *SIDE_BEHAVIORS][:behaviors]
        return cls(items, clusters, random.integers(clusters, size=(users, 2)), names, random)

    def visits(self, events: int) -> pa.Table:
        """Views with what they led to, in order of time, cut to `events` rows."""
        random = self.random
        user = self._heavy_tailed(np.full(events, len(self.tastes)), steepness=1.8)
        in_taste = random.random(events) < IN_TASTE
        liked = self.tastes[user, (random.random(events) < 0.25).astype(np.intp)]
        cluster = np.where(in_taste, liked, random.integers(self.clusters, size=events))
        cluster_sizes = (self.items - cluster - 1) // self.clusters + 1
        item = cluster + self.clusters * self._heavy_tailed(cluster_sizes, steepness=2.2)

        happened = np.ones((events, len(self.names)), bool)
        keenness = np.where(in_taste, 1.0, 0.3)  # a stray view seldom leads anywhere
        for column, name in enumerate(self.names[1:], start=1):
            follows = happened[:, column - 1 if name in FUNNEL else 0]
            chance = FUNNEL.get(name, SIDE_CHANCE) * keenness
            happened[:, column] = follows & (random.random(events) < chance)
        if "buy" in self.names:
            buy = self.names.index("buy")
            happened[happened[:, buy] & (random.random(events) < AT_ONCE), :buy] = False
        visit, step = (index[:events] for index in np.nonzero(happened))
        time = self.moments(events)[visit] + 60 * step
        order = np.argsort(time, kind="stable")
        return self.table(user[visit[order]], item[visit[order]], step[order], time[order])

    def moments(self, count: int) -> np.ndarray:
        return START + self.random.integers(DAYS * 86_400, size=count)

    def table(
        self, user: np.ndarray, item: np.ndarray, step: np.ndarray, time: np.ndarray
    ) -> pa.Table:
        return pa.table([user, item, pa.array(self.names).take(step), time], schema=SCHEMA)

    def _heavy_tailed(self, sizes: np.ndarray, steepness: float) -> np.ndarray:
        """A number below each size; r is drawn in proportion to r ** (1 / steepness - 1)."""
        return (sizes * self.random.random(len(sizes)) ** steepness).astype(np.int64)
