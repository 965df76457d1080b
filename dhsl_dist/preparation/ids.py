"""Ids are text. Each stands in the pipeline for a 64-bit key, and dense ids follow key order.

The hash is written out here because a dataset must not change with a library's version.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dhsl_dist.preparation.formats.table import BadValue

MAX_ID_BYTES = 4096
_FIRST_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)  # masks


def as_text(values: pa.Array) -> pa.Array:
    """A column of any type as strings: 17, "17" and the float 17.0 all give "17"."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if isinstance(values.type, pa.UuidType):
        return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
    try:
        if pa.types.is_floating(values.type):  # as pandas saves whole numbers with gaps
            values = pc.if_else(pc.is_nan(values), None, values)
            # The way back fails where the float has too few digits to be sure of the id.
            values.cast(pa.int64()).cast(values.type)
            values = values.cast(pa.int64())
        return values.cast(pa.string())
    except pa.ArrowException as error:
        problem = f"a column of {values.type} does not hold exact text or whole numbers: {error}"
        raise BadValue(0, problem) from error


def trimmed_text(values: pa.Array, missing: list[str]) -> pa.Array:
    """A column as strings without outer spaces, null where the value is missing."""
    text = pc.utf8_trim_whitespace(as_text(values))
    return pc.if_else(pc.is_in(text, pa.array(["", *missing])), None, text)


def distinct_text(values: pa.Array, missing: list[str]) -> tuple[pa.Array, np.ndarray]:
    """A column's different values as `trimmed_text`, and each row's index in them."""
    if not pa.types.is_integer(values.type):
        values = as_text(values)
    encoded = pc.dictionary_encode(values, null_encoding="encode")
    text = trimmed_text(encoded.dictionary, missing)
    codes = encoded.indices.to_numpy()
    too_long = pc.greater(pc.binary_length(text), MAX_ID_BYTES)
    if (first := pc.index(too_long, True).as_py()) >= 0:
        problem = f"a value is longer than the limit of {MAX_ID_BYTES:,} bytes"
        raise BadValue(int(np.argmax(codes == first)), problem)
    return text, codes


def keys_of(ids: pa.Array, salt: int) -> np.ndarray:
    """The key of each string: its length, then its bytes in eights, stirred in one by one."""
    _, offset_buffer, data_buffer = ids.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[ids.offset : ids.offset + len(ids) + 1]
    data = np.concatenate([np.frombuffer(data_buffer or b"", np.uint8), np.zeros(8, np.uint8)])
    word_at = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))

    start, left = offsets[:-1], np.diff(offsets)
    keys = mix(left.astype(np.uint64) + mix_number(salt))
    rows: slice | np.ndarray = slice(None)
    while len(start):
        keys[rows] = mix(keys[rows] ^ (word_at[start] & _FIRST_BYTES[np.minimum(left, 8)]))
        longer = np.flatnonzero(left > 8)
        rows = longer if isinstance(rows, slice) else rows[longer]
        start, left = start[longer] + 8, left[longer] - 8
    return keys


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64: a one-to-one scramble of uint64 values."""
    mixed = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def mix_number(number: int) -> np.uint64:
    return mix(np.array([number % 2**64], np.uint64))[0]


def checksum(first: np.ndarray, second: np.ndarray) -> int:
    """Of a set of pairs. Checksums of its parts add up, modulo 2^64, to that of the whole."""
    return int(mix(mix(first) + second).sum())


def rank(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As np.unique with return_inverse, but sorting only the distinct keys."""
    encoded = pc.dictionary_encode(pa.array(keys))
    distinct = encoded.dictionary.to_numpy()
    order = np.argsort(distinct)
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return distinct[order], ranks.take(encoded.indices.to_numpy())


def run_starts(*columns: np.ndarray) -> np.ndarray:
    """In sorted rows, whether each is the first with its values."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts
