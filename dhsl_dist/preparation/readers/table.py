"""What every format offers: named columns, and blocks of rows that can be read independently."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from dhsl_dist.errors import require

SAMPLE_BYTES = 2**17
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Block(NamedTuple):
    """A range of bytes in a text file, or of row groups in a Parquet file."""

    start: int
    stop: int


class BadValue(Exception):
    """A cell that cannot be read. Whoever knows the file turns it into a UserError."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


class TableFile(ABC):
    form: str  # the format, in words
    stored_columns: list[str]  # empty for a file with nothing in it
    has_names = True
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

    def read(self, block: Block, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        """The columns at these positions, in one or more batches of rows."""
        stored = sorted({p for p in positions if p < len(self.stored_columns)}) or [0]
        for batch in self._read_stored(block, stored):
            arrays = dict(zip(stored, batch, strict=True))
            yield [
                arrays[p]
                if p in arrays
                else pa.repeat(self._folders[self.columns[p]], len(batch[0]))
                for p in positions
            ]

    def sample(self) -> list[pa.Array]:
        """The first rows of every column."""
        for block in self.blocks(SAMPLE_BYTES):
            for batch in self.read(block, range(len(self.columns))):
                return batch
        return [pa.array([], pa.string()) for _ in self.columns]

    def require_uncut(self, positions: Collection[int]) -> None:
        """A log that was cut off in mid-row is usable only if these columns are all there."""
        require(
            self.cut_at is None or len(self.stored_columns) - 1 not in positions,
            f"{self.cut_at}: the file breaks off before the last field of this row",
        )

    @abstractmethod
    def blocks(self, size: int) -> Iterator[Block]:
        """Cover the rows with blocks of about `size` bytes."""

    @abstractmethod
    def place(self, block: Block, row: int) -> str:
        """Where a row of a block is, for a message."""

    @abstractmethod
    def _read_stored(self, block: Block, positions: list[int]) -> Iterator[list[pa.Array]]: ...
