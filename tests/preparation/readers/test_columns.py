"""Columns are recognised where that is safe, and asked for where it is not."""

import uuid

import pyarrow as pa
import pytest
from prepare_support import configure, prepared, random_events, triples, write_csv

from dhsl_dist.data.timeline import DAY
from dhsl_dist.errors import UserError
from dhsl_dist.preparation import read_pairs

EVENTS = random_events()
PAIRS = {(user, item, "interaction") for user, item, *_ in EVENTS}


def test_three_columns_without_a_header(tmp_path):
    log = write_csv(tmp_path / "log.csv", [event[:3] for event in EVENTS], header=None)
    dataset = prepared(log, tmp_path / "out")
    assert dataset.edges.keys() == triples(EVENTS)
    assert "no header" in dataset.report
    assert "behavior = column 2" in dataset.report


@pytest.mark.parametrize("spell", [str, "u{}".format, lambda n: str(uuid.UUID(int=n * 3**70))])
def test_a_first_row_of_data_is_never_lost_as_a_header(spell, tmp_path):
    rows = [(spell(n), spell(n + 100)) for n in range(1, 30)]
    dataset = prepared(write_csv(tmp_path / "log.csv", rows, header=None), tmp_path / "out")
    assert dataset.edges.keys() == {(*row, "interaction") for row in rows}


def test_a_first_row_that_could_be_either_is_asked_about(tmp_path):
    log = write_csv(tmp_path / "log.csv", [("ann", "pen"), ("tom", "ink")], header=None)
    with pytest.raises(UserError, match=r"data\.header"):
        prepared(log, tmp_path / "out")
    assert len(prepared(log, tmp_path / "out", header=False).edges) == 2


@pytest.mark.parametrize(
    "third", [lambda n: 1 + n % 5, lambda n: 3.5, lambda n: 1_700_000_000, lambda n: f"class{n}"]
)
def test_ratings_times_and_classes_are_not_taken_for_behaviours(third, tmp_path):
    rows = [(user, item, third(n)) for n, (user, item, *_) in enumerate(EVENTS)]
    log = write_csv(tmp_path / "log.csv", rows, header=None)
    with pytest.raises(UserError, match=rf"(?s)first rows.*{rows[0][1]}.*data\.columns\.user="):
        prepared(log, tmp_path / "out")
    assert prepared(log, tmp_path / "out", columns={"user": 0, "item": 1}).edges.keys() == PAIRS


def test_a_column_with_no_usual_name_is_left_and_said_to_be(tmp_path):
    log = write_csv(tmp_path / "log.csv", EVENTS, ("visitorid", "itemid", "category", "price"))
    dataset = prepared(log, tmp_path / "out")
    assert dataset.edges.keys() == PAIRS
    assert "not used: 'category', 'price'" in dataset.report


@pytest.mark.parametrize(
    ("header", "columns", "message"),
    [
        (("who", "what", "how", "when"), {}, "which column is the user or the item"),
        (("user_id", "item", "event", "visitor_id"), {}, "'user_id' and 'visitor_id' could each"),
        (("user", "item", "event", "time"), {"user": "usr"}, "data.columns.user=usr matches 0"),
        (("user", "item", "event", "time"), {"time": 9}, "data.columns.time=9 matches 0"),
        (("user", "item", "event", "time"), {"user": 1, "item": 1}, "two roles"),
    ],
)
def test_unclear_columns_are_refused(header, columns, message, tmp_path):
    with pytest.raises(UserError, match=message):
        prepared(write_csv(tmp_path / "log.csv", EVENTS, header), tmp_path / "out", columns=columns)


def test_columns_by_name_position_or_none(tmp_path):
    log = write_csv(tmp_path / "log.csv", EVENTS, ("Who's", "what", "event", "when"))
    columns = {"user": "who's", "item": 1, "behavior": "none"}
    assert prepared(log, tmp_path / "out", columns=columns).edges.keys() == PAIRS


def test_files_must_agree_on_having_behaviours(tmp_path):
    write_csv(tmp_path / "logs/a.csv", EVENTS)
    write_csv(tmp_path / "logs/b.csv", [("1", "p1")], ("user", "item"))
    with pytest.raises(UserError, match="must agree"):
        prepared(tmp_path / "logs", tmp_path / "out")


def test_a_test_file_keeps_its_order_and_its_labels(tmp_path):
    path = write_csv(tmp_path / "test.csv", [("007", 5, 1), (2, 3, 0)], ("user", "item", "Label"))
    training_columns = {"user": 1, "item": "sku", "behavior": 2}
    pairs = read_pairs(configure(columns=training_columns), str(path))
    assert pairs.to_pydict() == {"user": ["007", "2"], "item": ["5", "3"], "label": [1, 0]}
    assert pairs.schema.types == [pa.string(), pa.string(), pa.int8()]


def test_a_test_file_follows_the_rules_of_preparation(tmp_path):
    path = write_csv(tmp_path / "test.csv", [(9, 1, 2, " PV"), (9, "NA", 2, "buy")], header=None)
    config = configure(columns={"user": 1, "item": 2, "behavior": 3}, rename={"pv": "view"})
    lines = []
    pairs = read_pairs(config, str(path), lines.append)
    assert pairs.to_pylist() == [{"user": "1", "item": "2", "behavior": "view"}]
    assert "1 with no user" in lines[0]


def test_a_label_is_zero_or_one(tmp_path):
    path = write_csv(tmp_path / "test.csv", [(1, 2, 1), (1, 3, -1)], ("user", "item", "label"))
    with pytest.raises(UserError, match="line 3: a label must be 0 or 1"):
        read_pairs(configure(), str(path))


@pytest.mark.parametrize("column", ["score", 2])
def test_a_test_file_has_the_runs_minimum_rating(column, tmp_path):
    path = write_csv(tmp_path / "test.csv", [(1, 2, 5), (1, 3, 1)], ("user", "item", "score"))
    pairs = read_pairs(configure(min_rating=4, columns={"rating": column}), str(path))
    assert pairs["item"].to_pylist() == ["2"]


def test_views_in_a_column_of_another_name_never_count_as_purchases(tmp_path):
    path = write_csv(tmp_path / "test.csv", [(1, 2, "buy"), (1, 3, "pv")], ("user", "item", "how"))
    with pytest.raises(UserError, match=r"data\.columns\.behavior=how"):
        read_pairs(configure(), str(path), behaviors=["buy", "view"])
    config = configure(columns={"behavior": "how"}, rename={"pv": "view"})
    assert read_pairs(config, str(path))["behavior"].to_pylist() == ["buy", "view"]


def test_a_test_file_gives_its_times(tmp_path):
    rows = [(1, 2, "02/01/1980"), (1, 3, "13/01/1980"), (1, 4, "")]
    pairs = read_pairs(
        configure(), str(write_csv(tmp_path / "t.csv", rows, ("user", "item", "date")))
    )
    assert pairs["time"].to_pylist() == [3653 * DAY, 3664 * DAY, None]
