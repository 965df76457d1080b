from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dhsl_dist.data.normalize import (
    UNKNOWN,
    BehaviorRules,
    IdRows,
    find_rows,
    id_text,
    id_texts,
    plain_id,
    plain_ids,
)
from dhsl_dist.errors import UserError

SPELLINGS = [17850, "17850", " 17850 ", "17850.0", 17850.0, np.float32(17850), np.int16(17850)]
SPELLINGS += [Decimal("17850.0000000000"), pa.scalar(17850), pa.scalar("17850"), pa.scalar(17850.0)]
IDS = st.lists(st.text("01.- \t\xa0\x1fa", max_size=5), max_size=12)


@pytest.mark.parametrize("stored", ["17850", "17850.0", "17850.0000000000"])
def test_every_spelling_of_a_whole_number_finds_it(stored):
    rows = IdRows(["a", stored])
    assert [rows.row(value) for value in SPELLINGS] == [1] * len(SPELLINGS)
    assert rows.row("017850") == rows.row("17850.01") == UNKNOWN


def test_a_model_that_holds_both_spellings_keeps_them_apart():
    assert [IdRows(["7.0", "7"]).row(value) for value in ("7.0", "7", 7.0)] == [0, 1, 1]


def test_integers_of_any_size_and_decimals_are_their_digits():
    assert id_text(2**70) == "1180591620717411303424"
    decimals = pa.array([Decimal(17), Decimal(0), Decimal(10**20), None], pa.decimal128(38, 10))
    assert id_texts(decimals).to_pylist() == ["17", "0", "1" + "0" * 20, None]


@pytest.mark.parametrize("value", [1.5, 2.0**60, np.float32(2**25), [1], {"id": 1}])
def test_what_is_no_exact_id_is_refused(value):
    with pytest.raises(UserError):
        id_text(value)
    with pytest.raises(UserError):
        id_texts(pa.array([value]))


@given(IDS, IDS)
def test_columns_and_single_values_follow_the_same_rules(wanted, stored):
    column = pa.array(wanted, pa.string())
    assert plain_ids(id_texts(column)).to_pylist() == [plain_id(id_text(x)) for x in wanted]
    stored = list(dict.fromkeys(map(id_text, stored)))
    found = find_rows(column, pa.array(stored, pa.large_string()))
    assert found.tolist() == [IdRows(stored).row(value) for value in wanted]


def test_behaviours_are_renamed_and_then_chosen():
    rules = BehaviorRules.from_settings(
        {"rename": {"PV": "View", 4: "buy"}, "keep": ["view", "BUY"]}
    )
    found = [rules.apply(value) for value in (" pv", "view", 4, 4.0, "4.0", "cart")]
    assert found == ["view", "view", "buy", "buy", "buy", None]
