"""A log with times is split into periods, or says why it is not."""

from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from prepare_support import HEADER, prepared, random_events, stored_events, triples, write_csv

from dhsl_dist.data.manifest import TEST, TRAIN, VALID, Manifest
from dhsl_dist.data.timeline import DAY, SECOND
from dhsl_dist.errors import UserError

START = 1_704_067_200
# 100 days, with an event every 72 minutes.
EVENTS = [(*event[:3], START + 4320 * n) for n, event in enumerate(random_events(2000))]
END = EVENTS[-1][3] * SECOND + 1


@pytest.fixture
def prepare(tmp_path):
    return lambda events, **settings: prepared(
        write_csv(tmp_path / "log.csv", events), tmp_path / "out", **settings
    )


def spelled(spelling):
    return [(*e[:3], datetime.fromtimestamp(e[3], UTC).strftime(spelling)) for e in EVENTS]


def test_every_event_is_kept_with_the_split_of_its_period(prepare):
    dataset = prepare(EVENTS + EVENTS[:9], target="buy", horizon="10d", partition_rows=500)
    assert stored_events(dataset) == {
        (*e[:3], (time := e[3] * SECOND)): (time >= END - 20 * DAY) + (time >= END - 10 * DAY)
        for e in EVENTS
    }
    line, buys = dataset.manifest.timeline, [event for event in EVENTS if event[2] == "buy"]
    assert (line.first, line.last, line.horizon) == (START * SECOND, END - 1, 10 * DAY)
    assert (line.valid_from, line.test_from) == (END - 20 * DAY, END - 10 * DAY)
    assert line.repeat_fraction == pytest.approx(1 - len(triples(buys)) / len(buys))


def test_without_a_test_validation_is_the_last_period(prepare):
    dataset = prepare(EVENTS, split={"test": 0})
    line = dataset.manifest.timeline
    assert (line.horizon, line.valid_from, line.test_from) == (7 * DAY, END - 7 * DAY, END)
    assert set(stored_events(dataset).values()) == {TRAIN, VALID}
    assert "horizon     7d" in dataset.report


def test_what_follows_a_set_cut_moves_nothing_before_it(prepare):
    split = {"test_from": "2024-03-20"}
    whole, shorter = (
        {event: s for event, s in stored_events(prepare(log, split=split)).items() if s != TEST}
        for log in (EVENTS, EVENTS[:1700])
    )
    assert whole == shorter
    assert VALID in whole.values()


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y"])
def test_a_log_of_dates_has_periods_of_whole_days(spelling, prepare):
    dataset = prepare(spelled(spelling), horizon="36h", block_bytes=4000)
    days = {(e[3] - START * SECOND) / DAY: split for e, split in stored_events(dataset).items()}
    assert days == {day: (day >= 96) + (day >= 98) for day in range(100)}


def test_a_spreadsheets_day_numbers_are_dates(prepare):
    dataset = prepare([(*event[:3], 25_569 + event[3] / 86_400) for event in EVENTS])
    assert stored_events(dataset).keys() == {(*event[:3], event[3] * SECOND) for event in EVENTS}


def test_placeholders_and_strays_place_no_cut_and_lose_no_row(prepare):
    odd = ["", "0", "1900-01-01", "9999-12-31", "2099-12-31", "2037-04-09", "2004-01-01", "soon"]
    extra = [("odd", f"i{n}", "buy", time) for n, time in enumerate([*odd * 2, *odd[:5] * 30])]
    dataset = prepare([*spelled("%F %T"), *extra, ("late", "p1", "buy", "2024-07-01")])
    line = dataset.manifest.timeline
    assert (line.first, line.last, line.test_from) == (START * SECOND, END - 1, END - 7 * DAY)
    events = stored_events(dataset)
    assert [events["odd", item, "buy", line.first] for _, item, *_ in extra] == [TRAIN] * len(extra)
    assert events["late", "p1", "buy", line.last] == TEST
    assert f"{len(extra)} rows have no time" in dataset.report
    assert "'soon' does not read as a time" in dataset.report


def test_sparks_last_day_does_not_wrap_around(tmp_path):
    user, item, behavior, time = zip(*EVENTS, ("9", "p9", "buy", 253_402_214_400), strict=True)
    table = pa.table([user, item, behavior, pa.array(time, pa.timestamp("s"))], names=HEADER)
    pq.write_table(table, tmp_path / "log.parquet", use_deprecated_int96_timestamps=True)
    line = prepared(tmp_path / "log.parquet", tmp_path / "out").manifest.timeline
    assert (line.first, line.last) == (START * SECOND, END - 1)


UNUSABLE = {
    "all equal": lambda n: START,
    "less than an hour": lambda n: START + n % 600,
    "may be durations": lambda n: n % 300,
    "no real time": lambda n: "" if n % 3 else START + 4320 * n,
    "the day or the month first": lambda n: f"0{1 + n % 9}/0{1 + n % 7}/2024",
    "does not read as a time": lambda n: "14:00",
    "no period": lambda n: START + n % 2 * 86_400,
}


@pytest.mark.parametrize("reason", UNUSABLE)
def test_times_that_cannot_carry_a_split_are_as_good_as_absent(reason, prepare):
    events = [(*event[:3], UNUSABLE[reason](n)) for n, event in enumerate(EVENTS[:600])]
    dataset = prepare(events)
    assert reason in dataset.report.partition("the times are ignored")[2]
    assert dataset.manifest.timeline is None
    assert (
        dataset.manifest.fingerprint
        == prepare(events, columns={"time": "none"}).manifest.fingerprint
    )


@pytest.mark.parametrize("asked", [{"split": {"kind": "time"}}, {"columns": {"time": 3}}])
def test_a_time_column_that_was_asked_for_must_read(asked, prepare):
    with pytest.raises(UserError, match="line 2002: '81' does not read as a time"):
        prepare([*spelled("%F %T"), ("1", "p1", "buy", 81)], **asked)


def test_a_horizon_that_the_log_cannot_hold_is_refused(prepare):
    with pytest.raises(UserError, match=r"data\.horizon=8w leaves nothing to train on"):
        prepare(EVENTS, horizon="8w")


def test_a_column_of_dates_is_preferred_to_one_of_clock_times(tmp_path):
    rows = [(*event, "14:00") for event in spelled("%F")]
    log = write_csv(tmp_path / "log.csv", rows, (*HEADER[:3], "date", "time"))
    assert prepared(log, tmp_path / "out").manifest.timeline.first == START * SECOND


def test_a_random_split_is_the_first_releases(tmp_path):
    release = Path(__file__).parents[2] / "system/releases/0.1.0"
    dataset = prepared(release / "events.csv", tmp_path, target="buy", split={"kind": "random"})
    assert dataset.manifest.fingerprint == Manifest.read(release / "default/data").fingerprint
