"""CSV, TSV and their kin, RecBole's typed header included."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dhsl_dist.data.config import DataConfig
from dhsl_dist.errors import UserError, require
from dhsl_dist.preparation.readers.columns import sides_named
from dhsl_dist.preparation.readers.dialect import TOP_ROWS, Dialect
from dhsl_dist.preparation.readers.table import SAMPLE_BYTES, Block
from dhsl_dist.preparation.readers.text import MAX_ROW_BYTES, TextFile

BARE_QUOTES = "If quotes are ordinary text here, set data.quote=none"


class DelimitedFile(TextFile):
    may_nest = False

    def __init__(self, name: str, path: Path, config: DataConfig) -> None:
        super().__init__(name, path)
        self.form, self._doubts_quotes = "empty", config.quote is None
        self._set_paths([])
        head = self._head()
        if not head.strip():
            return
        self._dialect = Dialect.of(head, config)
        lines = head.splitlines(keepends=True)[:TOP_ROWS]
        rows = {n: row for n, line in enumerate(lines) if any(row := self._dialect.cells(line))}
        if not rows:
            return
        header = self._find_header(rows, config)
        first = min(rows) if header is None else header
        self.has_names = header is not None
        names = rows[first] if self.has_names else map(str, range(len(rows[first])))
        self._set_paths([(name,) for name in names])
        self._start += sum(map(len, lines[: first + self.has_names]))
        self.form = f"text separated by {self._dialect.separator!r}, " + (
            f"header on line {first + 1}" if self.has_names else "no header"
        )

        self._note_a_cut()

    def _note_a_cut(self) -> None:
        """Samples of a log often end in mid-row: no line end, and the last field gone."""
        self._size = self.path.stat().st_size
        tail = self._raw(Block(max(self._start, self._size - SAMPLE_BYTES), self._size))
        last_line = re.split(rb"[\r\n]", tail)[-1]
        if (
            b'"' not in last_line
            and 2 <= len(self._dialect.cells(last_line)) == len(self.stored_columns) - 1
        ):
            self.cut_at = f"{self.name}, line {self._line_at(self._size)}"
            self.form += ", the last row cut short of its last field"

    def _find_header(self, rows: dict[int, list[str]], config: DataConfig) -> int | None:
        """The number of the line that names the columns. What is above it is a title."""
        if config.header is False:
            return None
        for number, row in rows.items():
            if sides_named(row, config) == 2:
                return number
        first, *others = rows.values()
        names_an_id = sides_named(first, config)
        # Over columns of numbers or dates a header has words. Columns of text tell nothing.
        numeric = [
            n for n, cells in enumerate(zip(*others, strict=False)) if all(map(_is_numeric, cells))
        ]
        tops = [
            first[n] for n in numeric if n < len(first) and first[n] not in ("", *config.missing)
        ]
        typed_as_header = not all(map(_is_numeric, tops)) if tops else None
        if config.header or len(first) == 1 or (typed_as_header and names_an_id):
            return min(rows)
        if typed_as_header is False or any(_look_alike(first, row) for row in others):
            return None
        require(
            typed_as_header or names_an_id,
            f"{self.name}: cannot tell whether the first row ({', '.join(first)}) names the "
            "columns; set data.header=true or data.header=false",
        )
        return min(rows)

    def _skip_rows(self, file: BinaryIO, size: int) -> bool:
        data = self._read_lines(file, size)
        found_rows = bool(data)
        while (quote := self._dialect.open_quote(data)) is not None:
            data = data[quote:]
            more = self._read_lines(file, len(data)) if len(data) < MAX_ROW_BYTES else b""
            if not more:
                raise self._error_at(
                    file.tell() - len(data),
                    f"a quoted field is not closed where it should be. {BARE_QUOTES}; if they are "
                    'written \\", set data.backslash_escapes=true',
                )
            data += more
        return found_rows

    def _read_stored(self, block: Block, positions: list[int]) -> Iterator[list[pa.Array]]:
        dialect = self._dialect
        data = dialect.standardize(self._bytes(block))
        if self.cut_at and block.stop == self._size:
            data += dialect.delimiter.encode()
        names = [str(position) for position in range(len(self.stored_columns))]
        malformed: list[csv.InvalidRow] = []

        def skip_if_blank(row: csv.InvalidRow) -> str:
            if not row.text.replace(dialect.delimiter, "").strip():
                return "skip"
            malformed.append(row)
            return "error"

        try:
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=dialect.quote or False,
                    newlines_in_values=True,
                    invalid_row_handler=skip_if_blank,
                ),
                csv.ConvertOptions(
                    include_columns=[names[position] for position in positions],
                    column_types=dict.fromkeys(names, pa.string()),
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid as error:
            if malformed:
                raise self._malformed(block, data, malformed[0]) from error
            raise UserError(f"{self.place(block, 0)}: {error}") from error
        if self._doubts_quotes and b'"' in data and data.count(b"\n") > len(table):
            self._require_no_swallowed_rows(block, data)
        arrays = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
        if dialect.delimiter != dialect.separator:  # put back those that stood inside quotes
            arrays = [pc.replace_substring(a, dialect.delimiter, dialect.separator) for a in arrays]
        yield arrays

    def _require_no_swallowed_rows(self, block: Block, data: bytes) -> None:
        """Two stray quotes make one field of the rows between them, each of which looks whole."""
        delimiter = self._dialect.delimiter
        for start, stop in self._dialect.multiline_fields(data):
            start = data.rfind(b"\n", 0, start) + 1
            stop = len(data) if (end := data.find(b"\n", stop)) < 0 else end
            lines = filter(str.strip, data[start:stop].decode().split("\n"))
            first, *others = (line.split(delimiter) for line in lines)
            if all(len(row) == len(self.paths) for row in (first, *others)) and (
                delimiter == "\t" or all(_look_alike(first[:2], row) for row in others)
            ):
                line = self._line_at(block.start) + data.count(b"\n", 0, start)
                raise UserError(
                    f"{self.name}, line {line}: a quote joins this row to {len(others):,} more. "
                    f"{BARE_QUOTES}; if the field does span those lines, set data.quote='\"'"
                )

    def _malformed(self, block: Block, data: bytes, row: csv.InvalidRow) -> UserError:
        match = re.search(rb"(?<![^\r\n])%s(?![^\r\n])" % re.escape(row.text.encode()), data)
        line = self._line_at(block.start) + len(data[: match.start() if match else 0].splitlines())
        text = row.text.replace(self._dialect.delimiter, self._dialect.separator)
        return UserError(
            f"{self.name}, line {line}: {row.actual_columns} fields where the first row has "
            f"{row.expected_columns} (separated by {self._dialect.separator!r}): {text[:200]!r}"
            + (
                ""
                if self.has_names
                else ". If each line is a user and their items, set data.adjacency=true"
            )
        )


def _is_numeric(cell: str) -> bool:
    return bool(re.match(r"[-+.]?\d", cell))


def _look_alike(row: list[str], other: list[str]) -> bool:
    """Whether two rows share a value, or a pattern of ids such as u17 and u4, in some column."""

    def pattern(cell: str) -> str:
        return re.sub(r"[0-9a-f]*[0-9][0-9a-f]*", "0", cell.lower())

    return any(a and pattern(a) == pattern(b) for a, b in zip(row, other, strict=False))
