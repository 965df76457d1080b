"""Numbers, from whatever type or spelling a file has."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dhsl_dist.preparation.ids import trimmed_text
from dhsl_dist.preparation.readers.table import BadValue

NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?$"


def as_numbers(values: pa.Array, missing: list[str]) -> np.ndarray:
    """float64, with NaN for a missing value."""
    if not (is_number(values.type) or pa.types.is_boolean(values.type)):
        text = trimmed_text(values, missing)
        _refuse(text, pc.invert(pc.match_substring_regex(text, NUMBER)), "is not a number")
        values = text
    numbers = values.cast(pa.float64(), safe=False)
    _refuse(values, pc.is_inf(numbers), "is not a finite number")
    return numbers.to_numpy(zero_copy_only=False)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _refuse(values: pa.Array, is_bad: pa.Array, problem: str) -> None:
    if (row := pc.index(is_bad, True).as_py()) >= 0:
        raise BadValue(row, f"{values[row].as_py()!r} {problem}")
