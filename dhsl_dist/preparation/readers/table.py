"""What every format offers: named columns, and blocks of rows that can be read independently."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from dhsl_dist.errors import UserError, require
from dhsl_dist.preparation.readers.nested import FieldPath, UnequalLists, unnest

SAMPLE_BYTES, SAMPLE_ROWS = 2**17, 2**13
PATH_COLUMNS = ("filename", "folder")  # for data.columns.behavior, where each has its own file
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Block(NamedTuple):
    """A range of bytes in a text file, or of row groups in a Parquet file."""

    start: int
    stop: int


class Rows(NamedTuple):
    columns: list[pa.Array]
    first: int  # the row of the block that they start in
    origins: np.ndarray | None  # where lists gave several rows: for each, its row after `first`


class BadValue(Exception):
    """A cell that cannot be read. Whoever knows the file turns it into a UserError."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


class TableFile(ABC):
    form: str  # the format, in words
    paths: list[FieldPath]  # of the stored columns; empty for a file with nothing in it
    has_names = True
    may_nest = True
    cut_at: str | None = None  # the place of a final row that breaks off before its last column

    def __init__(self, name: str, path: Path) -> None:
        self.name, self.path = name, path
        # A Hive-partitioned folder keeps some columns in its path: .../event=buy/part-0.parquet
        folders = dict(re.findall(r"(?<=/)([^/=]+)=([^/]*)(?=/)", name))
        self._folders = {
            key: unquote(value).replace(HIVE_NULL, "") for key, value in folders.items()
        }

    @property
    def columns(self) -> list[str]:
        stored = self.stored_columns
        return [*stored, *(key for key in self._folders if key not in stored)]

    def add_path_column(self, column: str) -> None:
        """For buy/part-0.csv.gz, the column `filename` holds part-0, and `folder` holds buy."""
        path = Path(self.name.partition("::")[0])
        self._folders[column] = (
            path.name.partition(".")[0] if column == "filename" else path.parent.name
        )

    def read(self, block: Block, positions: Sequence[int]) -> Iterator[Rows]:
        """The columns at these positions, in batches. A list gives a row for each entry."""
        stored, first = sorted({p for p in positions if p < len(self.paths)}) or [0], 0
        for batch in self._read_stored(block, stored):
            try:
                flat, origins = unnest(batch, [self.paths[p] for p in stored])
            except UnequalLists as lists:
                raise UserError(
                    f"{self.name}: {lists} are lists of different lengths, so their entries do "
                    "not pair up. Choose columns within one list, or set one of them to none"
                ) from None
            arrays = {p: _without_views(values) for p, values in zip(stored, flat, strict=True)}
            columns = [
                arrays[p]
                if p in arrays
                else pa.repeat(self._folders[self.columns[p]], len(flat[0]))
                for p in positions
            ]
            yield Rows(columns, first, origins)
            first += len(batch[0])

    def sample(self, positions: Sequence[int]) -> list[pa.Array]:
        """The first values of some columns, which need not be of one length."""
        if self.may_nest:
            return [self._first_rows([position])[0] for position in positions]
        return self._first_rows(positions)

    def locate(self, block: Block, rows: Rows, row: int) -> str:
        """Where a row that was read is, for a message."""
        within = row if rows.origins is None else int(rows.origins[row])
        return self.place(block, rows.first + within)

    def is_nested(self, values: pa.Array) -> pa.Array | None:
        """Which values are records or lists, if any may be."""
        return values.is_valid() if pa.types.is_nested(values.type) else None

    def _first_rows(self, positions: Sequence[int]) -> list[pa.Array]:
        for block in self.blocks(SAMPLE_BYTES):
            for rows in self.read(block, positions):
                return [values[:SAMPLE_ROWS] for values in rows.columns]
        return [pa.array([], pa.string()) for _ in positions]

    def _set_paths(self, paths: list[FieldPath]) -> None:
        self.paths, self.stored_columns = paths, [".".join(path) for path in paths]

    def require_uncut(self, positions: Collection[int]) -> None:
        """A log that was cut off in mid-row is usable only if these columns are all there."""
        require(
            self.cut_at is None or len(self.stored_columns) - 1 not in positions,
            f"{self.cut_at}: the file breaks off before the last field of this row",
        )

    @abstractmethod
    def blocks(self, size: int) -> Iterator[Block]:
        """Cover the rows with blocks of about `size` bytes."""

    def size_of(self, block: Block) -> int:
        """In bytes of text."""
        return block.stop - block.start

    @abstractmethod
    def place(self, block: Block, row: int) -> str:
        """Where a row of a block is, for a message."""

    @abstractmethod
    def _read_stored(self, block: Block, positions: list[int]) -> Iterator[list[pa.Array]]: ...


def _without_views(values: pa.Array) -> pa.Array:
    """Few of Arrow's functions take its newer layout of strings."""
    return values.cast(pa.string()) if pa.types.is_string_view(values.type) else values
