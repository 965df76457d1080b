"""The user's own ids, and their rows in the model."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from dhsl_dist.data.normalize import UNKNOWN, IdRows, id_text, id_texts
from dhsl_dist.errors import UserError, require

Ids = Iterable[Any] | str | int


def as_values(column: Any) -> list[Any]:
    """One value or many, from a list, an array of any library, or a table with one column."""
    if isinstance(column, str | bytes | pa.Scalar):
        return [column]
    if isinstance(column, list):
        return column
    require(not isinstance(column, Mapping), "ids must be a list or a column, not a dict")
    if len(shape := getattr(column, "shape", ())) > 1:
        require(shape[1:] == (1,), f"ids must be one column, not a table of shape {tuple(shape)}")
    if isinstance(column, IdIndex):
        column = column.ids
    elif isinstance(column, pa.Table | pa.RecordBatch):
        column = column.column(0)
    elif hasattr(column, "__array__") and not isinstance(column, pa.Array | pa.ChunkedArray):
        values = np.asarray(column).ravel()
        # A float32 keeps its type, which tells up to where it is exact.
        return list(values) if values.dtype.kind == "f" else values.tolist()
    if isinstance(column, pa.Array | pa.ChunkedArray):
        floats = pa.types.is_floating(column.type)
        return (id_texts(column) if floats else column).to_pylist()
    return list(column) if isinstance(column, Iterable) else [column]


def as_text(ids: Any) -> list[str]:
    return list(map(id_text, as_values(ids)))


class IdIndex:
    """The ids of a model's users or items. It acts as their Arrow array, and `in` takes any id."""

    def __init__(self, kind: str, ids: pa.Array) -> None:
        self.kind, self.ids = kind, ids

    @cached_property
    def _rows(self) -> IdRows:
        return IdRows(self.ids.to_pylist())

    def rows(self, ids: Iterable[Any]) -> Tensor:
        """The int32 row of each id, or UNKNOWN."""
        return torch.from_numpy(np.fromiter(map(self._rows.row, ids), np.int32))

    def require(self, ids: Ids) -> Tensor:
        values = as_values(ids)
        rows = self.rows(values)
        if len(places := np.flatnonzero(rows.numpy() == UNKNOWN)):
            unknown = list(dict.fromkeys(id_text(values[place]) for place in places))
            more = f" and {len(unknown) - 5} more" if len(unknown) > 5 else ""
            raise UserError(f"unknown {self.kind}: {', '.join(map(repr, unknown[:5]))}{more}")
        return rows

    def __contains__(self, value: Any) -> bool:
        try:
            return self._rows.row(value) != UNKNOWN
        except UserError:  # such as None or 1.5, which no id is
            return False

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[pa.Scalar]:
        return iter(self.ids)

    def __getitem__(self, key: Any) -> Any:
        found = self.ids[key]
        return IdIndex(self.kind, found) if isinstance(found, pa.Array) else found

    def __eq__(self, other: object) -> bool:
        return bool(self.ids == (other.ids if isinstance(other, IdIndex) else other))

    def __repr__(self) -> str:
        return repr(self.ids)

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        return self.ids if type is None else self.ids.cast(type)

    def __getattr__(self, name: str) -> Any:
        """`to_pylist`, `take`, `__array__` and the rest. `copy` asks before there are any ids."""
        return getattr(object.__getattribute__(self, "ids"), name)
