"""Times, from whatever type or spelling a file has."""

from contextlib import suppress
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dhsl_dist.data.timeline import DAY, SECOND
from dhsl_dist.errors import UserError
from dhsl_dist.preparation.ids import trimmed_text
from dhsl_dist.preparation.readers.sql import select
from dhsl_dist.preparation.readers.values import NUMBER, is_number

FORMAT_ADVICE = "set data.time_format, as in data.time_format='%d/%m/%Y %H:%M'"
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S%z"]


def _with_clocks(*dates: str) -> list[str]:
    return [date + clock for date in dates for clock in _CLOCKS]


PLAIN_FORMATS = [
    *_with_clocks("%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
    *_with_clocks("%d-%b-%y", "%d-%b-%Y"),
    "%a, %d %b %Y %H:%M:%S%z",
    "%a %b %d %H:%M:%S%z %Y",
]
YEAR_FIRST_FORMATS = ["%Y-%m-%d %H", "%Y%m%dT%H%M%S", *_with_clocks("%Y-%m-%d", "%Y/%m/%d")]
ORDER_FORMATS = {
    "day": _with_clocks("%d/%m/%Y", "%d-%m-%Y"),
    "month": _with_clocks("%m/%d/%Y", "%m-%d-%Y"),
}
COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by digits
LEAST_EPOCH = 1e8  # 1973: among written dates, a smaller number is a stray
SERIAL_1970 = 25_569  # 1 January 1970 in a spreadsheet
TRIAL_ROWS = 64  # a cast that fails is slow, so it is tried on these first


class Times(NamedTuple):
    values: pa.Array  # int64 microseconds; null for what is missing, unread or ambiguous
    unread: np.ndarray  # rows
    ambiguous: np.ndarray  # rows such as 01/02/2024
    orders: set[str]  # "day" if some date can only have its day first, and likewise "month"


def read_times(
    values: pa.Array, missing: list[str], time_format: str | None, order: str | None = None
) -> Times:
    """A time with no zone is taken as UTC. `order` says what comes first in 01/02/2024."""
    no_rows = np.zeros(0, np.intp)
    if time_format is None and values.type == pa.string():
        values = _typed(values)
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        times = values.cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64())
        return Times(times, no_rows, no_rows, set())
    if is_number(values.type) and time_format is None:
        unread = _rows(pc.invert(values.is_null(nan_is_null=True)), times := _from_numbers(values))
        return Times(times, unread, no_rows, set())

    text, orders = trimmed_text(values, missing), set[str]()
    ambiguous = no_rows
    if time_format is None:
        distinct = text.dictionary_encode()
        times, is_ambiguous, orders = _from_text(distinct.dictionary, order)
        times = times.take(distinct.indices)
        ambiguous = _rows(is_ambiguous.take(distinct.indices), times)
    else:
        try:
            times = _parse(text, [time_format])
        except duckdb.Error as error:
            raise UserError(f"data.time_format={time_format} is not usable: {error}") from error
    return Times(times, np.setdiff1d(_rows(text.is_valid(), times), ambiguous), ambiguous, orders)


def are_serial_days(first: int, last: int) -> bool:
    """Whether times that were read as seconds are a spreadsheet's days, from 1995 to 2049."""
    return 34_700 * SECOND <= first <= last < 54_789 * SECOND


def from_serial_days(times: pa.Array) -> pa.Array:
    days = pc.subtract(pc.divide(times.cast(pa.float64()), SECOND), SERIAL_1970)
    return pc.multiply(pc.round(pc.multiply(days, DAY // SECOND)).cast(pa.int64()), SECOND)


def _rows(flags: pa.Array, times: pa.Array) -> np.ndarray:
    """The flagged rows that have no time."""
    return pc.indices_nonzero(pc.and_(flags, times.is_null())).to_numpy().astype(np.intp)


def _typed(text: pa.Array) -> pa.Array:
    """Whole numbers and ISO 8601, which Arrow reads many times faster than DuckDB does."""
    if len(text) and (text[0].as_py() or "").endswith(" UTC"):
        text = pc.replace_substring(text, " UTC", "")
    for kind in (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            text[:TRIAL_ROWS].cast(kind)
            return text.cast(kind)
    return text


def _from_numbers(values: pa.Array) -> pa.Array:
    """Digits such as 20240131120000 if most read so, and otherwise time since 1970."""
    numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    positive = numbers[numbers > 0]
    typical = np.median(positive[:: len(positive) // 99 + 1]) if len(positive) else 0
    for digits, spelling in COMPACT_FORMATS.items():
        scale = 10 ** (digits - 4)
        if 1950 * scale <= typical < 2100 * scale:
            fits = (numbers >= 1000 * scale) & (numbers < 10_000 * scale)
            text = pa.array(np.where(fits, numbers, 0).astype(np.int64), mask=~fits)
            times = _parse(text.cast(pa.string()), [spelling])
            if len(times) - times.null_count >= 0.75 * len(positive):
                return pc.if_else(numbers == 0, 0, times)
    # From 1974 to 5138, only one of seconds, milli-, micro- and nanoseconds fits a number.
    size = np.abs(numbers)
    unit = (size >= 1e11).astype(np.int8) + (size >= 1e14) + (size >= 1e17)
    micros = np.rint(numbers * np.array([1e6, 1e3, 1, 1e-3]).take(unit))
    return pa.array(micros, mask=~(np.abs(micros) < 1e18)).cast(pa.int64(), safe=False)


def _from_text(text: pa.Array, order: str | None) -> tuple[pa.Array, pa.Array, set[str]]:
    """The times, whether each is ambiguous, and the orders of day and month that some need."""

    def matching(pattern: str) -> pa.Array:
        return pc.if_else(pc.match_substring_regex(text, pattern), text, None)

    numbers = matching(NUMBER).cast(pa.float64())
    text = pc.replace_substring_regex(text, r"(:\d\d(?:\.\d+)?) ([-+]\d\d:?\d\d)", r"\1\2")
    text = pc.if_else(numbers.is_null(), text, None)
    # DuckDB takes any number for a year, so 01/02/24 must not reach it: that would be the year 1.
    year_first = matching(r"^\d{4}")
    year_last = matching(r"^(\d\d?[-/.]){2}\d{4}|^(\d\d?[- ])?[A-Za-z]")
    iso = select("epoch_us(TRY_CAST(value AS TIMESTAMPTZ))", year_first)
    either = {name: _parse(year_last, formats) for name, formats in ORDER_FORMATS.items()}
    day, month = either.values()
    needs = {
        "day": pc.and_(day.is_valid(), month.is_null()),
        "month": pc.and_(month.is_valid(), day.is_null()),
    }
    orders = {name for name, rows in needs.items() if rows.true_count}
    ambiguous = pc.not_equal(day, month).fill_null(False)
    slashed = either[order] if order else pc.if_else(ambiguous, None, pc.coalesce(day, month))
    other = _parse(pc.if_else(iso.is_null(), year_first, None), YEAR_FIRST_FORMATS)
    times = pc.coalesce(iso, slashed, other, _parse(year_last, PLAIN_FORMATS))
    if times.null_count < len(times):
        is_plausible = pc.or_(pc.greater(numbers, LEAST_EPOCH), pc.equal(numbers, 0))
        numbers = pc.if_else(is_plausible, numbers, None)
    return pc.coalesce(times, _from_numbers(numbers)), ambiguous, orders


def _parse(text: pa.Array, formats: list[str]) -> pa.Array:
    if text.null_count == len(text):
        return pa.nulls(len(text), pa.int64())
    return select("epoch_us(try_strptime(value, $formats))", text, formats=formats)
