"""The user's own ids, and their rows in the model."""

from collections.abc import Iterable
from functools import cached_property
from numbers import Integral
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from dhsl_dist.errors import UserError, require

UNKNOWN = -1
Ids = Iterable[str | int] | str | int


def as_text(ids: Any) -> list[str]:
    """One id or many, from a list, NumPy, pandas or Arrow. An integer means its decimal text."""
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        ids = ids.to_pylist()
    elif hasattr(ids, "tolist"):
        ids = ids.tolist()
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        ids = [ids]
    return [id_ if isinstance(id_, str) else _decimal(id_) for id_ in ids]


def _decimal(id_: Any) -> str:
    if isinstance(id_, bool) or not isinstance(id_, Integral):
        raise UserError(f"an id is text or an integer, not {type(id_).__name__} {id_!r}")
    return str(id_)


class IdIndex:
    def __init__(self, kind: str, ids: pa.Array) -> None:
        self.kind, self.ids = kind, ids

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {id_: row for row, id_ in enumerate(self.ids.to_pylist())}

    def row(self, id_: str) -> int:
        return self._rows.get(id_, UNKNOWN)

    def find(self, ids: list[str]) -> Tensor:
        """The int32 row of each id, or UNKNOWN."""
        rows = self._rows
        return torch.tensor([rows.get(id_, UNKNOWN) for id_ in ids], dtype=torch.int32)

    def require(self, ids: Ids) -> Tensor:
        texts = as_text(ids)
        rows = self.find(texts)
        unknown = list(
            dict.fromkeys(texts[at] for at in (rows == UNKNOWN).nonzero()[:, 0].tolist())
        )
        more = f" and {len(unknown) - 5} more" if len(unknown) > 5 else ""
        require(not unknown, f"unknown {self.kind}: {', '.join(map(repr, unknown[:5]))}{more}")
        return rows
