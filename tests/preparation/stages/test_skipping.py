"""Rows that tell of dislike, or of no one in particular, are skipped and counted."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from prepare_support import configure, prepared, random_events, triples, write_csv

from dhsl_dist.preparation import read_pairs

EVENTS = random_events()


@pytest.mark.parametrize(
    ("column", "values", "kept"),
    [
        ("Qty", ["2", "-1", "-0,5", "(3)", "4-", "0", "", "1-2 boxes"], "0567"),
        ("rating", ["-9.5", "0", "5", "good"], "123"),
        ("label", ["1", "0", "-1", "", "True", "false", "0.0"], "034"),
        ("label", ["1", "0", "2"], "012"),  # classes, not verdicts
    ],
)
def test_negative_rows_are_skipped(column, values, kept, tmp_path):
    rows = [("ann", number, value) for number, value in enumerate(values)]
    log = write_csv(tmp_path / "log.csv", rows, ("user", "item", column))
    dataset = prepared(log, tmp_path / "out", block_bytes=10, split={"valid": 0, "test": 0})
    assert {item for _, item, _ in dataset.edges} == {*kept}
    assert dataset.manifest.rows_skipped == len(values) - len(kept)


def test_a_return_in_a_test_file_is_no_purchase(tmp_path):
    path = write_csv(tmp_path / "test.csv", [(1, 2, 1), (1, 3, -1)], ("user", "item", "quantity"))
    assert read_pairs(configure(), str(path))["item"].to_pylist() == ["2"]


def test_a_negative_behaviour_is_an_input_beside_a_target_and_never_predicted(tmp_path):
    negative = ["remove_from_cart", "Product Removed", "dislike", "unfollow", "return"]
    extra = [("1", "p99", name, EVENTS[0][3]) for name in [*negative, "returning_visit"]]
    log = write_csv(tmp_path / "log.csv", EVENTS + extra)
    dataset = prepared(log, tmp_path / "out")
    assert [*dataset.manifest.behaviors] == ["buy", "cart", "returning_visit", "view"]
    assert "1 with the negative behaviour 'dislike'" in dataset.report
    assert len(prepared(log, tmp_path / "out", target="buy").manifest.behaviors) == 9
    assert "dislike" in prepared(log, tmp_path / "out", keep=["buy", "dislike"]).manifest.behaviors


def test_guests_go_and_an_ordinary_user_0_stays(tmp_path):
    crowd = [(user, f"g{n}", "buy", EVENTS[n][3]) for user in ("-1", "bot 7") for n in range(200)]
    log = write_csv(tmp_path / "log.csv", [*EVENTS, *crowd[:200], ("Guest", *EVENTS[0][1:])])
    dataset = prepared(log, tmp_path / "out", partition_rows=200)
    assert dataset.edges.keys() == triples(EVENTS)
    assert "0" in {user for user, *_ in dataset.edges}
    assert dataset.manifest.rows_skipped == 201

    write_csv(log, [*EVENTS, *crowd[200:]])
    assert "user 'bot 7' has 33% of the rows" in prepared(log, tmp_path / "out").report
    assert prepared(log, tmp_path / "out", skip_users="bot 7").edges.keys() == triples(EVENTS)


def test_decimal_ids_are_whole_numbers(tmp_path):
    ids = pa.array([Decimal(17), Decimal(0)], pa.decimal128(38, 10))
    pq.write_table(pa.table({"user": ids, "item": ids, "quantity": ids}), tmp_path / "log.parquet")
    dataset = prepared(tmp_path / "log.parquet", tmp_path / "out", split={"valid": 0, "test": 0})
    assert dataset.edges.keys() == {("17", "17", "interaction"), ("0", "0", "interaction")}
