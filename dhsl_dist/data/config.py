"""The `data.*` settings: which log to read, how to read it, and how to split it."""

import re
from dataclasses import dataclass, field
from typing import Any

from dhsl_dist.data.timeline import parse_duration
from dhsl_dist.errors import UserError, require
from dhsl_dist.storage.paths import local_path

SPLIT_KINDS = ("auto", "random", "time", "last", "rows")
VALID_SHARE, TEST_SHARE, MOST_VALID_PAIRS = 0.05, 0.1, 10_000
NO_COLUMN = "none"
MISSING = (
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "NULL",
    "null",
    "\\N",
    "NaN",
    "nan",
    "None",
    "(not set)",
    "undefined",
)


@dataclass
class ColumnsConfig:
    """Each is a name, a path such as items.id or a 0-based position. Usual names need none."""

    user: Any = None  # who acted
    item: Any = None  # on what
    behavior: Any = None  # how; also `filename` or `folder`, or `none` for one behaviour
    time: Any = None  # when; `none` ignores the log's times
    order: Any = None  # numbers that order each user's events, for a log with no clock
    rating: Any = None  # rows below data.min_rating are skipped, or without it those below 0
    quantity: Any = None  # rows below 0 are returns, and are skipped
    label: Any = None  # in a column of 0 and 1, rows with 0 are skipped

    def __post_init__(self) -> None:
        for role, column in vars(self).items():
            _require_column(column, f"data.columns.{role}")


@dataclass
class SplitConfig:
    # time (one cut for all), last (per user), random or rows (leaks). auto is last with
    # data.columns.order, else time if the log's times can carry it, else random.
    kind: str = "auto"
    # Shares to hold out; 0 for none. Unset, a period is data.horizon long, and a random split
    # takes `valid_share` and `test_share`.
    valid: float | None = None
    test: float | None = None
    valid_from: Any = None  # when validation starts
    test_from: Any = None  # when the test starts

    def __post_init__(self) -> None:
        require(
            self.kind in SPLIT_KINDS,
            f"data.split.kind must be one of {', '.join(SPLIT_KINDS)}, not {self.kind!r}",
        )
        for key, fraction in (("valid", self.valid_share(1)), ("test", self.test_share)):
            require(
                0 <= fraction < 1, f"data.split.{key} must be from 0 to below 1, not {fraction}"
            )
        require(
            self.valid_share(1) + self.test_share < 1,
            "data.split.valid and data.split.test leave nothing to train on",
        )
        require(
            self.kind in ("auto", "time") or not self.has_dates,
            "data.split.valid_from and data.split.test_from need data.split.kind=time",
        )

    def valid_share(self, pairs: int) -> float:
        """Unless it is set, no more than choosing a model needs: the rest is better trained on."""
        if self.valid is not None:
            return self.valid
        return VALID_SHARE if self.kind == "rows" else min(VALID_SHARE, MOST_VALID_PAIRS / pairs)

    @property
    def test_share(self) -> float:
        return TEST_SHARE if self.test is None else self.test

    @property
    def has_shares(self) -> bool:
        return bool(self.valid or self.test)

    @property
    def has_dates(self) -> bool:
        return self.valid_from is not None or self.test_from is not None


@dataclass
class AttributesConfig:
    """Numbers that describe users or items, one row each."""

    input: Any = None  # a file, folder, glob, URL or list of them
    id: Any = None  # the id column's name or position; usual names need no setting
    first_id: int | None = None  # for a file with no id column: row r has the id first_id + r
    columns: list[Any] = field(default_factory=list)  # those to use; empty means all the others


@dataclass
class DownloadConfig:
    """Published files. An input that is named in `files` is taken from `source`."""

    source: str | None = None  # a URL, or a local folder that holds the files
    files: dict[str, str] = field(default_factory=dict)  # path under the source to its SHA-256
    cache: str | None = None  # where downloads are kept; unset means the user's cache folder

    def __post_init__(self) -> None:
        require(self.source or not self.files, "data.download.files needs data.download.source")


@dataclass
class DataConfig:
    input: Any = None  # a file, folder, glob, URL or list of them
    dir: str | None = None  # the prepared dataset
    target: Any = None  # the behaviour to predict; unset means any interaction
    horizon: str | None = None  # how far ahead a list is meant, such as 7d; unset is chosen
    columns: ColumnsConfig = field(default_factory=ColumnsConfig)
    split: SplitConfig = field(default_factory=SplitConfig)

    encoding: str = "utf-8"  # of text files
    separator: str | None = None  # between fields; unset means detected
    quote: str | None = None  # around fields; unset means ", and `none` that quotes are plain text
    backslash_escapes: bool | None = None  # whether \" stands for a quote; unset means detected
    header: bool | None = None  # whether the first row names the columns; unset means detected
    adjacency: bool = False  # whether each line of text is a user and then their items
    sheet: str | None = None  # of a workbook; unset reads all, if they have the same columns
    time_format: str | None = None  # such as %d/%m/%Y %H:%M; unset reads unambiguous spellings
    missing: list[str] = field(default_factory=lambda: [*MISSING])  # these mean an empty field
    ids_as_written: bool = False  # true keeps 17.0 and 17 apart, and takes no id for a guest's

    rename: Any = None  # behaviours in the log to their new names, as in {pv: view, 4: buy}
    keep: Any = None  # the behaviours to keep, by their new names; unset means all
    keep_negative: bool = False  # true reads returns, dislikes and labels of 0 as interest
    skip_users: Any = None  # ids whose rows are skipped, such as a bot's
    min_rating: float | None = None  # skip rows that are rated lower
    min_user_interactions: int = 1  # drop users with fewer distinct items
    min_item_interactions: int = 1  # drop items with fewer distinct users

    user_attributes: AttributesConfig = field(default_factory=AttributesConfig)
    item_attributes: AttributesConfig = field(default_factory=AttributesConfig)
    download: DownloadConfig = field(default_factory=DownloadConfig)

    scheduler: str | None = None  # tcp://... of a running Dask cluster; unset starts a local one
    workers: int | None = None  # threads of the local cluster; unset fits the cores and memory
    block_bytes: int = 24 * 2**20  # of input in one task
    partition_rows: int = 2**21  # about the most events in one partition
    hash_salt: int = 0  # change it only when a message asks for that

    def __post_init__(self) -> None:
        _require_paths(self.input, "data.input")
        for key, folder in (("dir", self.dir), ("download.cache", self.download.cache)):
            if folder is not None:
                local_path(f"data.{key}", folder)
        for side in ("user", "item"):
            key, attributes = f"data.{side}_attributes", getattr(self, f"{side}_attributes")
            _require_paths(attributes.input, f"{key}.input")
            for column in (attributes.id, *attributes.columns):
                _require_column(column, f"{key}.id and each of {key}.columns")
            require(
                attributes.id is None or attributes.first_id is None,
                f"set {key}.id or {key}.first_id, not both",
            )
        require(
            isinstance(self.target, str | int | None),
            f"data.target must name one behaviour, not {self.target!r}",
        )
        require(
            isinstance(self.rename, dict | None),
            f"data.rename must map names to names, as in {{pv:view,4:buy}}, not {self.rename!r}",
        )
        self.rename = self.rename or {}
        self.keep, self.skip_users = _as_list(self.keep), _as_list(self.skip_users)
        counts = ("min_user_interactions", "min_item_interactions", "block_bytes", "partition_rows")
        for key in (*counts, "workers"):
            value = getattr(self, key)
            require(value is None or value >= 1, f"data.{key} must be at least 1, not {value}")
        require(
            self.scheduler is None or re.fullmatch(r"\w+://.+:\d+", self.scheduler),
            f"data.scheduler must be an address such as tcp://node1:8786, not {self.scheduler!r}",
        )
        require(self.separator != "", "data.separator must not be empty")
        require(
            self.quote in (None, NO_COLUMN) or len(str(self.quote).encode()) <= 1,
            "data.quote must be one ASCII character, or none",
        )
        try:
            "text".encode(self.encoding)
        except LookupError:
            raise UserError(f"data.encoding={self.encoding} is not a known encoding") from None
        if self.horizon is not None:
            parse_duration(self.horizon, "data.horizon")
        wants_periods = self.split.kind == "time" or self.split.has_dates
        wants_periods |= (
            self.horizon is not None
            and self.split.kind == "auto"
            and self.columns.time != NO_COLUMN
        )
        require(
            not (wants_periods and self.clock == "order"),
            "data.columns.order holds out each user's last events, so it does not go with "
            "data.split.kind=time, data.horizon or dates in data.split",
        )
        require(
            self.clock or not (wants_periods or self.split.kind == "last"),
            "data.split asks for times, which data.columns.time=none ignores",
        )

    @property
    def clock(self) -> str | None:
        """The column that places events, if the log has it: "time", "order" or neither."""
        if self.split.kind in ("random", "rows"):
            return None
        if self.columns.order not in (None, NO_COLUMN):
            return "order"
        return None if self.columns.time == NO_COLUMN else "time"

    @property
    def needs_clock(self) -> bool:
        """Whether the settings rule out falling back to a random split."""
        asked = self.split.kind != "auto" or self.split.has_dates or self.horizon is not None
        return self.clock == "order" or (self.clock == "time" and asked)


def _as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | int) else list(values or [])


def _require_column(column: Any, key: str) -> None:
    require(
        isinstance(column, str | None) or (type(column) is int and column >= 0),
        f"{key} must be a column's name or 0-based position, not {column!r}",
    )


def _require_paths(paths: Any, key: str) -> None:
    require(
        not isinstance(paths, dict | bool) and paths not in ("", []),
        f"{key} must be a file, folder, glob, URL or a list of them, not {paths!r}",
    )
