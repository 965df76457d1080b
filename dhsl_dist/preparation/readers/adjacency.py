"""Adjacency lists, as LightGCN's data has them: each line is a user, then that user's items."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from dhsl_dist.preparation.readers.table import Block
from dhsl_dist.preparation.readers.text import TextFile

BETWEEN_IDS = " \t\r,;"


class AdjacencyFile(TextFile):
    form = "adjacency lists"

    def __init__(self, name: str, path: Path, separator: str | None) -> None:
        super().__init__(name, path)
        self._set_paths([("user",), ("item",)] if self._head().strip() else [])
        self._between = (separator.replace("\\t", "\t") + "\r") if separator else BETWEEN_IDS

    def _read_stored(self, block: Block, positions: list[int]) -> Iterator[list[pa.Array]]:
        text = self._bytes(block).decode().translate(dict.fromkeys(map(ord, self._between), "\r"))
        lines = pc.utf8_trim(pc.split_pattern([text], "\n").flatten(), "\r")
        ids = pc.split_pattern_regex(lines.filter(pc.not_equal(lines, "")), "\r+")
        columns = pc.list_element(ids, 0), pc.list_slice(ids, 1)
        yield [columns[position] for position in positions]
