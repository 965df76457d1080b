"""Ids are text. Each stands in the pipeline for a 64-bit key, and dense ids follow key order.

The hash is written out here because a dataset must not change with a library's version.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dhsl_dist.data.config import DataConfig
from dhsl_dist.data.normalize import id_texts, plain_ids
from dhsl_dist.errors import UserError
from dhsl_dist.preparation.readers.table import BadValue

MAX_ID_BYTES = 4096
_FIRST_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)  # masks


def as_text(values: pa.Array) -> pa.Array:
    """A column of any type as strings without outer spaces."""
    try:
        return id_texts(values).cast(pa.string())
    except UserError as error:
        raise BadValue(0, str(error)) from error


def trimmed_text(values: pa.Array, missing: list[str]) -> pa.Array:
    """`as_text`, with null where the value is missing."""
    text = as_text(values)
    return pc.if_else(pc.is_in(text, pa.array(["", *missing])), None, text)


def stored_ids(values: pa.Array, config: DataConfig) -> pa.Array:
    """Ids as the dataset spells them, or null."""
    text = trimmed_text(values, config.missing)
    return text if config.ids_as_written else plain_ids(text)


def encode_ids(values: pa.Array, config: DataConfig) -> tuple[pa.Array, np.ndarray]:
    """A column's `stored_ids`, with few repeats left, and each row's index among them.

    Equal ids meet by sorting their hashes: a hash table of millions of ids is twice as slow.
    """
    text = (values if values.type == pa.string() else as_text(values)).fill_null("")
    if (row := pc.index(pc.greater(pc.binary_length(text), MAX_ID_BYTES), True).as_py()) >= 0:
        raise BadValue(row, f"an id is longer than the limit of {MAX_ID_BYTES:,} bytes")
    order = _rough_order(keys_of(text, salt=0))
    text = text.take(order)
    starts = np.ones(len(text), bool)
    starts[1:] = pc.not_equal(text[1:], text[:-1]).to_numpy(zero_copy_only=False)
    return stored_ids(text.filter(starts), config), _run_numbers(starts, order)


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
    """The distinct keys in ascending order, and each row's index among them (int32)."""
    order = _rough_order(keys) if keys.dtype == np.uint64 else np.argsort(keys)
    keys = keys.take(order)
    if (keys[1:] < keys[:-1]).any():  # a few keys share their high bits
        exact = np.argsort(keys, kind="stable")  # which is quick on what is nearly sorted
        order, keys = order.take(exact), keys.take(exact)
    starts = run_starts(keys)
    return keys[starts], _run_numbers(starts, order)


def stable_order(*columns: np.ndarray) -> np.ndarray:
    """The order that sorts rows by these integer columns, the first deciding first.

    A radix sort with wide digits. Each pass sorts digits with row numbers packed below them, which
    NumPy does with vector instructions, many times faster than `lexsort`.
    """
    count = len(columns[0])
    row_bits = count.bit_length()
    digits, used = [np.zeros(count, np.uint64)], row_bits
    for column in reversed(columns if count else ()):
        values = column.astype(np.uint64)
        values -= np.uint64(int(column.min()) % 2**64)
        common = np.uint64(np.bitwise_or.reduce(values))
        spare = max((int(common) & -int(common)).bit_length() - 1, 0)  # low bits that are all zero
        left = int(common).bit_length() - spare
        values >>= np.uint64(spare)
        while left:
            if used == 64:
                digits.append(np.zeros(count, np.uint64))
                used = row_bits
            digits[-1] |= values << np.uint64(used)
            taken = min(left, 64 - used)
            used, left = used + taken, left - taken
            if left:
                values >>= np.uint64(taken)
    order = None
    for digit in digits:
        packed = digit if order is None else digit.take(order)
        packed |= np.arange(count, dtype=np.uint64)
        packed.sort()
        packed &= np.uint64(2**row_bits - 1)
        order = packed.view(np.int64) if order is None else order.take(packed.view(np.int64))
    assert order is not None
    return order


def run_starts(*columns: np.ndarray) -> np.ndarray:
    """In sorted rows, whether each is the first with its values."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def _rough_order(keys: np.ndarray) -> np.ndarray:
    """Sorts by the high bits alone, with row numbers in the rest: twice as fast as `argsort`."""
    row_bits = np.uint64(2 ** len(keys).bit_length() - 1)
    packed = (keys & ~row_bits) | np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    return (packed & row_bits).view(np.int64)


def _run_numbers(starts: np.ndarray, order: np.ndarray) -> np.ndarray:
    """For each row in its first place, the number of the run that `order` sorted it into."""
    numbers = np.empty(len(order), np.int32)
    numbers[order] = np.cumsum(starts, dtype=np.int32) - 1
    return numbers
