"""The hash that orders ids, and the sort of rows."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dhsl_dist.data.config import DataConfig
from dhsl_dist.preparation.ids import encode_ids, keys_of, rank, stable_order


def plain_key(text: str) -> int:
    def splitmix(x: int) -> int:
        x = (x + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    data = text.encode()
    key = splitmix(len(data) + splitmix(0))
    for start in range(0, len(data) or 1, 8):
        key = splitmix(key ^ int.from_bytes(data[start : start + 8], "little"))
    return key


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text(max_size=30)))
def test_keys_are_the_documented_hash(ids):
    sliced = pa.array(["other", *ids])[1:]
    assert keys_of(sliced, salt=0).tolist() == [plain_key(text) for text in ids]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.none() | st.text("ab ", max_size=10)))
def test_encoded_ids_decode_to_the_trimmed_ids(ids):
    text, codes = encode_ids(pa.array(ids, pa.string()), DataConfig(missing=[]))
    assert text.take(codes).to_pylist() == [(value or "").strip() or None for value in ids]


def test_consecutive_ids_spread_evenly_over_the_keys():
    keys = keys_of(pa.array(map(str, range(64_000))), salt=0)
    assert np.bincount((keys >> np.uint64(58)).astype(int)) == pytest.approx(1000, rel=0.15)


NUMBERS = st.integers(-2, 2) | st.integers(-(2**63), 2**63 - 1) | st.sampled_from([0, 64, 4096])


@given(st.lists(st.tuples(NUMBERS, NUMBERS, NUMBERS)))
def test_rows_sort_as_python_sorts_them(rows):
    columns = np.array(rows, np.int64).reshape(-1, 3).T
    assert stable_order(*columns).tolist() == sorted(range(len(rows)), key=rows.__getitem__)


@given(st.lists(st.integers(0, 9) | st.integers(0, 2**64 - 1)))
def test_ranks_are_exact_also_for_keys_that_differ_in_their_low_bits_alone(keys):
    distinct, numbers = rank(np.array(keys, np.uint64))
    assert distinct.tolist() == sorted(set(keys))
    assert distinct[numbers].tolist() == keys
