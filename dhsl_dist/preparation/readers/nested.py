"""Paths into records and lists, for JSON and Parquet alike."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

FieldPath = tuple[str, ...]  # a column, then a field of each record on the way


class UnequalLists(Exception):
    """Two columns lie in lists whose entries do not pair up."""


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def field_paths(schema: pa.Schema) -> list[FieldPath]:
    """The columns in their places, and after them every plain value inside a record."""

    def inside(path: FieldPath, kind: pa.DataType) -> Iterator[FieldPath]:
        while is_list(kind):
            kind = kind.value_type
        if pa.types.is_struct(kind):
            for field in kind:
                yield from inside((*path, field.name), field.type)
        elif len(path) > 1:
            yield path

    inner = [path for field in schema for path in inside((field.name,), field.type)]
    return [*((name,) for name in schema.names), *inner]


def unnest(
    columns: list[pa.Array], paths: list[FieldPath]
) -> tuple[list[pa.Array], np.ndarray | None]:
    """The values at the paths, with a row for each entry of a list, and the row that each was in.

    An empty list keeps one row, with nulls, so that it is counted.
    """
    columns, left, origin = [*columns], [[*path[1:]] for path in paths], None
    while True:
        for n, fields in enumerate(left):
            while fields and pa.types.is_struct(columns[n].type):
                columns[n] = pc.struct_field(columns[n], [fields.pop(0)])
        lists = [n for n, column in enumerate(columns) if is_list(column.type)]
        if not lists:
            return columns, origin
        lengths = [pc.list_value_length(columns[n]).fill_null(0).to_numpy() for n in lists]
        if any((other != lengths[0]).any() for other in lengths[1:]):
            raise UnequalLists(" and ".join(".".join(paths[n]) for n in lists))
        rows = np.arange(len(lengths[0])).repeat(np.maximum(lengths[0], 1))
        is_entry = (lengths[0] > 0)[rows]
        entries = pa.array(is_entry.cumsum() - 1, mask=~is_entry)
        columns = [
            column.flatten().take(entries) if n in lists else column.take(rows)
            for n, column in enumerate(columns)
        ]
        origin = rows if origin is None else origin[rows]
