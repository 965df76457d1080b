"""A generated shop log, for the demo, the tests and the benchmarks.

Users shop in sessions within the clusters of their taste, and about half change their main taste
along the way. Each also rebuys a few staples. A third of the items are launched, trend and die.
"""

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
IN_TASTE = 0.85  # share of the sessions that fall in one of the user's two clusters
GOES_ON = 0.6  # chance that a session has another view
SEQUEL = 0.3  # chance that such a view is of the item that follows the last one in its cluster
TRENDING = 0.3  # share of the other views that go to a seasonal item
LIFE = 0.3  # of a seasonal item, as a share of the log's span
STAPLE, STAPLES = 0.12, 3  # share of the views that go to one of the user's staples; their number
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
    times: bool = True,
) -> Path:
    """Write exactly `events` rows of user, item, behavior and time into one file; return its path.

    `users` and `items` are the population: the least active may never appear. With `hot_item`,
    every one of the users views item 0. Without `times`, the same rows lack that column.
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
    schema = SCHEMA if times else SCHEMA.remove(3)
    with _writer(path, format, schema) as writer:
        for first in range(0, hot_events, chunk_events):
            user = np.arange(first, min(first + chunk_events, users))
            zeros = np.zeros_like(user)
            table = shop.table(user, zeros, zeros, _seconds(random.random(len(user))))
            writer.write_table(table.select(schema.names))
        rest = events - hot_events
        for first in range(0, rest, chunk_events):
            stop = min(first + chunk_events, rest)
            table = shop.events(stop - first, first / rest, stop / rest)
            writer.write_table(table.select(schema.names))
    return path


SCHEMA = pa.schema(
    {"user": pa.int64(), "item": pa.int64(), "behavior": pa.string(), "time": pa.int64()}
)


def _writer(path: Path, format: str, schema: pa.Schema) -> pq.ParquetWriter | csv.CSVWriter:
    if format == "parquet":
        return pq.ParquetWriter(path, schema)
    options = csv.WriteOptions(quoting_style="none", quoting_header="none")
    return csv.CSVWriter(path, schema, write_options=options)


def _seconds(progress: np.ndarray) -> np.ndarray:
    """The time at each point of the log's span, which runs from 0 to 1."""
    return START + (progress * DAYS * 86_400).astype(np.int64)


@dataclass(frozen=True)
class _Shop:
    """Item i has the place i // clusters in cluster i % clusters.

    Every third place is seasonal, and those are launched in turn. The others are the more popular
    the earlier they are.
    """

    items: int
    clusters: int
    tastes: np.ndarray  # (users, 3): the second cluster, the main one, and the later main one
    changes_at: np.ndarray  # when each user's main taste changes; past 1 for never
    staples: np.ndarray  # (users, STAPLES)
    names: list[str]
    random: np.random.Generator

    @classmethod
    def open(cls, users: int, items: int, behaviors: int, random: np.random.Generator) -> "_Shop":
        clusters = max(1, round(items**0.5 / 2))
        names = ["view", "buy"] if behaviors == 2 else [*FUNNEL, *SIDE_BEHAVIORS][:behaviors]
        tastes = random.integers(clusters, size=(users, 3), dtype=np.int32)
        staples = np.empty((users, STAPLES), np.int32)
        shop = cls(items, clusters, tastes, 2 * random.random(users), staples, names, random)
        for column in staples.T:
            column[:] = tastes[:, 0] + clusters * shop._lasting(shop._places(tastes[:, 0]))
        return shop

    def views(self, count: int, start: float, stop: float) -> tuple[np.ndarray, ...]:
        """The user, item and time of views in sessions, and how keen the user is on each."""
        random, rows = self.random, np.arange(count)
        opens = (random.random(count) >= GOES_ON) | (rows == 0)
        session, sessions = np.cumsum(opens) - 1, int(opens.sum())
        user = self._heavy_tailed(np.full(sessions, len(self.tastes)), steepness=1.8)
        progress = random.uniform(start, stop, sessions)
        taste = (random.random(sessions) >= 0.25) * (1 + (progress > self.changes_at[user]))
        in_taste = random.random(sessions) < IN_TASTE
        stray = random.integers(self.clusters, size=sessions)
        cluster = np.where(in_taste, self.tastes[user, taste], stray)[session]
        user, progress = user[session], progress[session]

        places = self._places(cluster)
        seasonal = places // 3
        age = random.random(count) ** 2 * LIFE  # a new item draws the most views
        launch = (progress + LIFE - age) / (1 + LIFE)
        trends = (random.random(count) < TRENDING) & (seasonal > 0)
        place = np.where(
            trends, 3 * (launch * seasonal).astype(np.int64) + 2, self._lasting(places)
        )
        # A run of sequels walks on through the lasting items from where it began.
        began = np.maximum.accumulate(rows * (opens | (random.random(count) >= SEQUEL)))
        walked = (place[began] - place[began] // 3 + rows - began) % (places - seasonal)
        item = cluster + self.clusters * np.where(began == rows, place, walked + walked // 2)

        is_staple = random.random(count) < STAPLE
        item[is_staple] = self.staples[user[is_staple], rows[is_staple] % STAPLES]
        keenness = np.where(is_staple, 1.3, np.where(in_taste[session], 1.0, 0.3))
        time = _seconds(progress) + 300 * (rows - np.flatnonzero(opens)[session])
        return user, item, time, keenness

    def events(self, events: int, start: float, stop: float) -> pa.Table:
        """Views with what they led to, in a part of the log's span, in order of time."""
        random = self.random
        user, item, viewed, keenness = self.views(events, start, stop)
        happened = np.ones((events, len(self.names)), bool)
        for column, name in enumerate(self.names[1:], start=1):
            follows = happened[:, column - 1 if name in FUNNEL else 0]
            chance = FUNNEL.get(name, SIDE_CHANCE) * keenness
            happened[:, column] = follows & (random.random(events) < chance)
        if "buy" in self.names:
            buy = self.names.index("buy")
            happened[happened[:, buy] & (random.random(events) < AT_ONCE), :buy] = False
        visit, step = (index[:events] for index in np.nonzero(happened))
        time = viewed[visit] + 20 * step
        order = np.argsort(time, kind="stable")
        return self.table(user[visit[order]], item[visit[order]], step[order], time[order])

    def table(
        self, user: np.ndarray, item: np.ndarray, step: np.ndarray, time: np.ndarray
    ) -> pa.Table:
        return pa.table([user, item, pa.array(self.names).take(step), time], schema=SCHEMA)

    def _places(self, cluster: np.ndarray) -> np.ndarray:
        return (self.items - cluster - 1) // self.clusters + 1

    def _lasting(self, places: np.ndarray) -> np.ndarray:
        """Draw a place that is not seasonal, from among so many places."""
        number = self._heavy_tailed(places - places // 3, steepness=2.2)
        return number + number // 2

    def _heavy_tailed(self, sizes: np.ndarray, steepness: float) -> np.ndarray:
        """A number below each size; r is drawn in proportion to r ** (1 / steepness - 1)."""
        return (sizes * self.random.random(len(sizes)) ** steepness).astype(np.int64)
