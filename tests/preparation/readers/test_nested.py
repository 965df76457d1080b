"""Paths into records and lists give the same rows in JSON and in Parquet."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prepare_support import prepared

from dhsl_dist.errors import UserError
from dhsl_dist.preparation.readers.nested import unnest


@pytest.fixture(params=["jsonl", "parquet"])
def prepare(request, tmp_path):
    def prepare(records, **columns):
        log = tmp_path / f"log.{request.param}"
        if request.param == "parquet":
            pq.write_table(pa.Table.from_pylist(records), log)
        else:
            log.write_text("\n".join(map(json.dumps, records)))
        return prepared(log, tmp_path / "out", columns=columns, split={"valid": 0, "test": 0})

    return prepare


def test_a_segment_export(prepare):
    def order(user, *products):
        entries = [{"product_id": id_, "quantity": count} for id_, count in products]
        return {"userId": user, "event": "buy", "properties": {"products": entries}}

    dataset = prepare([order("a", (1, 2), (2, -1)), order("b"), order("c", (2, 1), (3, 1))])
    assert dataset.edges.keys() == {("a", "1", "buy"), ("c", "2", "buy"), ("c", "3", "buy")}
    assert dataset.manifest.summary["skipped"] == {"a negative quantity": 1, "no item": 1}


def test_plain_lists_of_equal_length_pair_up(prepare):
    records = [{"user": 1, "item": [5, 6], "event": ["view", "buy"], "tags": ["x"]}]
    assert prepare(records).edges.keys() == {("1", "5", "view"), ("1", "6", "buy")}
    with pytest.raises(UserError, match="item and tags are lists of different lengths"):
        prepare(records, behavior="tags")


def test_a_record_is_never_an_id(prepare):
    with pytest.raises(UserError, match=r"item\.name"):
        prepare([{"user": 1, "item": {"name": "pen", "price": 2}}])


ORDERS = st.lists(
    st.none() | st.lists(st.none() | st.lists(st.integers(0, 9), max_size=3), max_size=3)
)


@given(ORDERS)
def test_lists_in_lists_give_the_rows_of_nested_loops(users):
    records = [
        None if orders is None else [ids if ids is None else {"ids": ids} for ids in orders]
        for orders in users
    ]
    kind = pa.list_(pa.struct({"ids": pa.list_(pa.int64())}))
    columns = [pa.array(range(len(users)), pa.int64()), pa.array([[], *records], kind)[1:]]
    (user, item), origins = unnest(columns, [("user",), ("orders", "ids")])
    expected = [
        (number, id_)
        for number, orders in enumerate(users)
        for ids in orders or [None]
        for id_ in ids or [None]
    ]
    assert list(zip(user.to_pylist(), item.to_pylist(), strict=True)) == expected
    assert origins.tolist() == user.to_pylist()
