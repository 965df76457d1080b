"""One JSON object a line. Values are read as text, so 7 and "7" are the same id."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from dhsl_dist.errors import UserError
from dhsl_dist.preparation.readers.sql import select
from dhsl_dist.preparation.readers.table import Block
from dhsl_dist.preparation.readers.text import TextFile

IS_OBJECT = "json_valid(value) AND starts_with(value, '{')"


class JsonLinesFile(TextFile):
    form = "JSON Lines"

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, path)
        keys = select("json_keys(value)", self._objects(self._head(), self._start))
        self.stored_columns = pc.unique(keys.flatten()).to_pylist()

    def _read_stored(self, block: Block, positions: list[int]) -> Iterator[list[pa.Array]]:
        keys = [self.stored_columns[position] for position in positions]
        pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys]
        objects = self._objects(self._bytes(block), block.start)
        values = select("json_extract_string(value, $pointers)", objects, pointers=pointers)
        yield [pc.list_element(values, index) for index in range(len(keys))]

    def _objects(self, data: bytes, offset: int) -> pa.Array:
        lines = pc.ascii_trim_whitespace(pc.split_pattern([data.decode()], "\n").flatten())
        bad = pc.index(select(f"value = '' OR {IS_OBJECT}", lines), False).as_py()
        if bad >= 0:
            raise UserError(
                f"{self.name}, line {self._line_at(offset) + bad}: JSON Lines needs one whole "
                f"object on each line, not {lines[bad].as_py()[:200]!r}"
            )
        return lines.filter(pc.not_equal(lines, ""))
