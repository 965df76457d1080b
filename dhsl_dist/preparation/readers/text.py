"""What delimited text and JSON Lines share: blocks of whole lines, and line numbers."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from dhsl_dist.errors import UserError
from dhsl_dist.preparation.readers.table import SAMPLE_BYTES, Block, TableFile

MAX_ROW_BYTES = 2**24
ENCODING_ADVICE = "set data.encoding to the file's encoding, such as cp1252, gbk or utf-16"


class TextFile(TableFile):
    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, path)
        with path.open("rb") as file:
            self._start = 3 if file.read(3) == codecs.BOM_UTF8 else 0  # of the first row

    def blocks(self, size: int) -> Iterator[Block]:
        with self.path.open("rb") as file:
            start = file.seek(self._start)
            while self._skip_rows(file, min(size, SAMPLE_BYTES)):  # small reads stay in cache
                if file.tell() - start >= size:
                    yield Block(start, file.tell())
                    start = file.tell()
            if file.tell() > start:
                yield Block(start, file.tell())

    def place(self, block: Block, row: int) -> str:
        # Empty lines and quoted newlines earlier in the block make this a lower bound.
        return f"{self.name}, near line {self._line_at(block.start) + row}"

    def _skip_rows(self, file: BinaryIO, size: int) -> bool:
        """Move past about `size` bytes of whole rows. False at the end of the file."""
        return bool(self._read_lines(file, size))

    def _read_lines(self, file: BinaryIO, size: int) -> bytes:
        most, rest = file.read(size), file.readline(MAX_ROW_BYTES)
        if len(rest) == MAX_ROW_BYTES:
            problem = f"the line is longer than the limit of {MAX_ROW_BYTES:,} bytes"
            raise self._error_at(file.tell() - 1, problem)
        return most + rest

    def _head(self, size: int = SAMPLE_BYTES) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self._start)
            return self._checked(self._read_lines(file, size), self._start)

    def _bytes(self, block: Block) -> bytes:
        return self._checked(self._raw(block), block.start)

    def _raw(self, block: Block) -> bytes:
        with self.path.open("rb") as file:
            file.seek(block.start)
            return file.read(block.stop - block.start)

    def _checked(self, data: bytes, offset: int) -> bytes:
        try:
            if not data.isascii():
                data.decode()
        except UnicodeDecodeError as error:
            problem = f"this is not UTF-8 text; {ENCODING_ADVICE}"
            raise self._error_at(offset + error.start, problem) from error
        if (zero := data.find(b"\0")) >= 0:
            raise self._error_at(offset + zero, f"a zero byte; if this is text, {ENCODING_ADVICE}")
        return data

    def _error_at(self, offset: int, problem: str) -> UserError:
        return UserError(f"{self.name}, line {self._line_at(offset)}: {problem}")

    def _line_at(self, offset: int) -> int:
        with self.path.open("rb") as file:
            sizes = (min(SAMPLE_BYTES, offset - at) for at in range(0, offset, SAMPLE_BYTES))
            return 1 + sum(file.read(size).count(b"\n") for size in sizes)
