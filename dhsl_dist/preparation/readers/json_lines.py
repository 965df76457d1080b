"""One JSON object a line. Values are read as text, so 7 and "7" are the same id."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from dhsl_dist.errors import UserError
from dhsl_dist.preparation.readers.nested import field_paths
from dhsl_dist.preparation.readers.sql import select
from dhsl_dist.preparation.readers.table import Block
from dhsl_dist.preparation.readers.text import TextFile

IS_OBJECT = "json_valid(value) AND starts_with(value, '{')"
STRUCTURE_BYTES = 2**21  # from which the keys are learned


class JsonLinesFile(TextFile):
    form = "JSON"

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, path)
        objects = self._objects(self._head(STRUCTURE_BYTES), self._start)
        [structure] = self._select("json_group_structure(value::JSON)", objects).to_pylist()
        self._structure = json.loads(structure or "{}")
        keys = self._structure if isinstance(self._structure, dict) else {}  # all objects are {}
        self._set_paths(field_paths(pa.schema({key: _type(keys[key]) for key in keys})))

    def _read_stored(self, block: Block, positions: list[int]) -> Iterator[list[pa.Array]]:
        paths = [self.paths[position] for position in positions]
        objects = self._objects(self._bytes(block), block.start)
        wanted = json.dumps(_only(self._structure, paths))
        records = self._select("json_transform(value, $wanted)", objects, wanted=wanted)
        yield [pc.struct_field(records, [path[0]]) for path in paths]

    def is_nested(self, values: pa.Array) -> pa.Array | None:
        """A record or list where other rows have plain values comes as its JSON text."""
        if values.type != pa.string():
            return super().is_nested(values)
        opens = pc.or_(pc.starts_with(values, "{"), pc.starts_with(values, "["))
        return (
            select("json_valid(value)", pc.if_else(opens, values, None))
            if opens.true_count
            else None
        )

    def _select(self, expression: str, objects: pa.Array, **parameters: str) -> pa.Array:
        try:
            return select(expression, objects, **parameters)
        except (duckdb.BinderException, duckdb.InvalidInputException) as error:
            raise UserError(f"cannot read the records of {self.name}: {error}") from error

    def _objects(self, data: bytes, offset: int) -> pa.Array:
        lines = pc.ascii_trim_whitespace(pc.split_pattern([data.decode()], "\n").flatten())
        bad = pc.index(select(f"value = '' OR {IS_OBJECT}", lines), False).as_py()
        if bad >= 0:
            raise UserError(
                f"{self.name}, line {self._line_at(offset) + bad}: JSON Lines needs one whole "
                f"object on each line, not {lines[bad].as_py()[:200]!r}"
            )
        return lines.filter(pc.not_equal(lines, ""))


def _type(structure: Any) -> pa.DataType:
    if isinstance(structure, list):
        return pa.list_(_type(structure[0]))
    if isinstance(structure, dict):
        return pa.struct({key: _type(value) for key, value in structure.items()})
    return pa.string()


def _only(structure: Any, paths: list[tuple[str, ...]]) -> Any:
    """The part of a DuckDB structure that lies on the paths, with text at each end."""
    if isinstance(structure, list):
        return [_only(structure[0], paths)]
    if not isinstance(structure, dict) or not any(paths):
        return "VARCHAR"
    keys = dict.fromkeys(path[0] for path in paths if path)
    return {k: _only(structure[k], [p[1:] for p in paths if p[:1] == (k,)]) for k in keys}
