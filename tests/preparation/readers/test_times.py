"""Times in their many spellings."""

from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from dhsl_dist.preparation.readers.times import read_times


def as_times(*arguments):
    return read_times(*arguments).values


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
        "2024-03-25 09:00:00 -0500",
        "2024-03-25 09:00:00.000 -05:00",
        "Mon Mar 25 14:00:00 +0000 2024",
        20240325140000,
        "20240325140000",
        202403251400,
        2024032514,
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
    assert as_times(pa.array([19700102]), [], None).to_pylist() == [86_400 * 10**6]


@pytest.mark.parametrize("value", ["01/02/2024", "01/02/24", "24-02-01", "14:00", "yesterday"])
def test_an_unclear_time_is_not_read(value):
    times = read_times(pa.array(["2024-01-01", value]), [], None)
    assert [*times.unread, *times.ambiguous] == [1]
    assert times.values[1].as_py() is None


@pytest.mark.parametrize(("value", "spelling"), [("01/02/1970", "%d/%m/%Y"), (19700201, "%Y%m%d")])
def test_a_time_format_settles_it(value, spelling):
    assert as_times(pa.array([value]), [], spelling).to_pylist() == [31 * 86_400 * 10**6]


@pytest.mark.parametrize("stray", ["81", "45357.5"])
def test_a_stray_number_among_dates_is_no_time(stray):
    times = read_times(pa.array(["2024-03-01 07:01", stray, str(SECONDS)]), [], None)
    assert times.unread.tolist() == [1]
    assert times.values[2].as_py() == SECONDS * 10**6
