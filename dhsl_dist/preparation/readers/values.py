"""Numbers and times, from whatever type or spelling a file has."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dhsl_dist.errors import UserError
from dhsl_dist.preparation.ids import trimmed_text
from dhsl_dist.preparation.readers.sql import select
from dhsl_dist.preparation.readers.table import BadValue

NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?$"

_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_PLAIN_DATES = [
    "%d.%m.%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%d-%b-%y",
    "%d-%b-%Y",
]


def _with_clocks(*dates: str) -> list[str]:
    return [date + clock for date in dates for clock in _CLOCKS]


PLAIN_FORMATS = [*_with_clocks(*_PLAIN_DATES), "%a, %d %b %Y %H:%M:%S %z"]
YEAR_FIRST_FORMATS = ["%Y-%m-%d %H", "%Y%m%dT%H%M%S", *_with_clocks("%Y-%m-%d", "%Y/%m/%d")]
DAY_FIRST_FORMATS = _with_clocks("%d/%m/%Y", "%d-%m-%Y")
MONTH_FIRST_FORMATS = _with_clocks("%m/%d/%Y", "%m-%d-%Y")


def as_numbers(values: pa.Array, missing: list[str]) -> np.ndarray:
    """float64, with NaN for a missing value."""
    if not (_is_number(values.type) or pa.types.is_boolean(values.type)):
        text = trimmed_text(values, missing)
        _refuse(text, pc.invert(pc.match_substring_regex(text, NUMBER)), "is not a number")
        values = text
    numbers = values.cast(pa.float64(), safe=False)
    _refuse(values, pc.is_inf(numbers), "is not a finite number")
    return numbers.to_numpy(zero_copy_only=False)


def as_times(values: pa.Array, missing: list[str], time_format: str | None) -> pa.Array:
    """Microseconds since 1970 (int64, or null). A time with no zone is taken as UTC."""
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return values.cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64())
    if _is_number(values.type) and time_format is None:
        return _from_epoch(as_numbers(values, missing))

    text = trimmed_text(values, missing)
    if time_format is not None:
        try:
            times = _parse(text, [time_format])
        except duckdb.Error as error:
            raise UserError(f"data.time_format={time_format} is not usable: {error}") from error
    else:
        is_number = pc.match_substring_regex(text, NUMBER)
        times = _from_epoch(as_numbers(pc.if_else(is_number, text, None), missing))
        if times.null_count > text.null_count:
            times = pc.coalesce(times, _from_spelling(pc.if_else(is_number, None, text)))
    unread = pc.and_(text.is_valid(), times.is_null())
    _refuse(text, unread, "does not read as a time; set data.time_format, as in '%d/%m/%Y %H:%M'")
    return times


def _from_epoch(numbers: np.ndarray) -> pa.Array:
    """Seconds, milli-, micro- or nanoseconds: from 1974 to 5138 only one unit fits a number."""
    unit = np.searchsorted([1e11, 1e14, 1e17], np.abs(numbers), side="right")
    microseconds = np.rint(numbers * np.array([1e6, 1e3, 1, 1e-3])[unit])
    return pa.array(microseconds, mask=~(np.abs(microseconds) < 1e17)).cast(pa.int64(), safe=False)


def _from_spelling(text: pa.Array) -> pa.Array:
    # DuckDB takes any number for a year, so 01/02/24 must not reach it: that would be the year 1.
    def matching(pattern: str) -> pa.Array:
        return pc.if_else(pc.match_substring_regex(text, pattern), text, None)

    year_first = matching(r"^\d{4}")
    times = select("epoch_us(TRY_CAST(value AS TIMESTAMPTZ))", year_first)
    if times.null_count == text.null_count:
        return times
    year_last = matching(r"^(\d\d?[-/.]){2}\d{4}|^(\d\d?[- ])?[A-Za-z]")
    day_first, month_first = (
        _parse(year_last, f) for f in (DAY_FIRST_FORMATS, MONTH_FIRST_FORMATS)
    )
    _refuse(
        text,
        pc.not_equal(day_first, month_first),
        "may have the day or the month first; set data.time_format, as in '%d/%m/%Y %H:%M'",
    )
    others = _parse(year_first, YEAR_FIRST_FORMATS), _parse(year_last, PLAIN_FORMATS)
    return pc.coalesce(times, day_first, month_first, *others)


def _parse(text: pa.Array, formats: list[str]) -> pa.Array:
    return select("epoch_us(try_strptime(value, $formats))", text, formats=formats)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _refuse(values: pa.Array, is_bad: pa.Array, problem: str) -> None:
    if (row := pc.index(is_bad, True).as_py()) >= 0:
        raise BadValue(row, f"{values[row].as_py()!r} {problem}")
