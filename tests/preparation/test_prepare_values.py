"""Times in their many spellings, and the hash that orders ids."""

from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dhsl_dist.data.config import DataConfig
from dhsl_dist.preparation.ids import encode_ids, keys_of
from dhsl_dist.preparation.readers.table import BadValue
from dhsl_dist.preparation.readers.values import as_times

MOMENT = datetime(2024, 3, 25, 14, tzinfo=UTC)
SECONDS = int(MOMENT.timestamp())


@pytest.mark.parametrize(
    "value",
    [
        *(SECONDS * 1000**power for power in range(4)),
        float(SECONDS),
        str(SECONDS),
        f"{SECONDS}000",
        MOMENT,
        MOMENT.replace(tzinfo=None),
        "2024-03-25 14:00:00",
        "2024-03-25T14:00:00.000Z",
        "2024-03-25T16:00:00+02:00",
        "2024-03-25 14:00:00 UTC",
        "2024-03-25 14",
        "2024/03/25 14:00",
        "25.03.2024 14:00",
        "25/03/2024 14:00:00",
        "3/25/2024 2:00 PM",
        "25 Mar 2024 14:00",
        "March 25, 2024 14:00",
        "Mon, 25 Mar 2024 15:00:00 +0100",
    ],
)
def test_spellings_of_one_moment(value):
    assert as_times(pa.array([value, None]), [], None).to_pylist() == [SECONDS * 10**6, None]


def test_a_date_is_its_midnight():
    assert as_times(pa.array([date(1970, 1, 2)]), [], None).to_pylist() == [86_400 * 10**6]


@pytest.mark.parametrize("value", ["01/02/2024", "01/02/24", "24-02-01", "14:00", "yesterday"])
def test_an_unclear_time_names_the_setting(value):
    with pytest.raises(BadValue, match=r"data\.time_format") as error:
        as_times(pa.array(["2024-01-01", value]), [], None)
    assert error.value.row == 1


@pytest.mark.parametrize(("value", "spelling"), [("01/02/1970", "%d/%m/%Y"), (19700201, "%Y%m%d")])
def test_a_time_format_settles_it(value, spelling):
    assert as_times(pa.array([value]), [], spelling).to_pylist() == [31 * 86_400 * 10**6]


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
