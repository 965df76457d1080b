"""Parquet, in blocks of whole row groups."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from dhsl_dist.errors import UserError
from dhsl_dist.preparation.readers.nested import field_paths
from dhsl_dist.preparation.readers.table import Block, TableFile

BYTES_PER_ROW = 32  # as in a narrow text log, so that a block holds as many rows in either
BATCH_ROWS = 2**20  # bounds memory where a row group is huge


class ParquetFile(TableFile):
    form = "Parquet"

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, path)
        with self._open() as file:
            self._set_paths(field_paths(file.schema_arrow))
            groups = range(file.num_row_groups)
            self._group_rows = [file.metadata.row_group(group).num_rows for group in groups]

    def blocks(self, size: int) -> Iterator[Block]:
        start = rows = 0
        for stop, group_rows in enumerate(self._group_rows, start=1):
            rows += group_rows
            if rows * BYTES_PER_ROW >= size or stop == len(self._group_rows):
                yield Block(start, stop)
                start, rows = stop, 0

    def size_of(self, block: Block) -> int:
        return BYTES_PER_ROW * sum(self._group_rows[block.start : block.stop])

    def place(self, block: Block, row: int) -> str:
        return f"{self.name}, row {sum(self._group_rows[: block.start]) + row + 1}"

    def _read_stored(self, block: Block, positions: list[int]) -> Iterator[list[pa.Array]]:
        names = [self.paths[position][0] for position in positions]
        with self._open() as file:
            for batch in file.iter_batches(
                BATCH_ROWS, range(*block), [*dict.fromkeys(names)], use_threads=False
            ):
                yield [batch[name] for name in names]

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            # In nanoseconds, the default, Spark's 9999-12-31 would wrap around to 1816.
            with pq.ParquetFile(self.path, coerce_int96_timestamp_unit="us") as file:
                yield file
        except (OSError, pa.ArrowException) as error:
            raise UserError(f"{self.name} is not readable Parquet: {error}") from error
