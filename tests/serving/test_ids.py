"""Serving reads ids and behaviours as training did."""

import copy
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support import prepared, train

from dhsl_dist import Recommender, UserError

HUGE = 2**70


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Moved out of its run, so that it can rely on nothing but itself."""
    folder, random = tmp_path_factory.mktemp("ids"), np.random.default_rng(0)
    users, items = (
        ["17850.0", "17.0", *(f"{n}.0" for n in range(20, 40))],
        [HUGE, *range(22400, 22430)],
    )
    rows = [
        f"{user},{items[item]},{behavior}"
        for user in users
        for item, behavior in zip(random.permutation(31), ["pv", "4", "spam"] * 4, strict=False)
    ]
    (folder / "log.csv").write_text("\n".join(["user,item,behavior", *rows]))
    rules = {"rename": {"pv": "view", 4: "buy"}, "keep": ["view", "buy"], "target": "buy"}
    run = train(
        prepared(folder / "log.csv", folder / "data", **rules), folder / "run", "train.steps=1"
    )
    return Recommender.load(shutil.move(run / "model", folder / "moved"))


def rows(table):
    return table.drop_columns("user").to_pydict()


@pytest.mark.parametrize(
    "user",
    [
        17850,
        17850.0,
        " 17850",
        "17850.0",
        pa.scalar(17850),
        np.float32(17850),
        np.array([17850.0]),
        np.array([[17850]]),
        pa.chunked_array([[17850.0]]),
        pd.DataFrame({"user": [17850]}),
        pa.table({"user": ["17850"]}),
    ],
    ids=lambda user: type(user).__name__,
)
def test_every_spelling_of_an_id_is_the_same_user(model, user):
    found = model.recommend(user)
    assert set(found["source"].to_pylist()) == {"model"}
    assert rows(found) == rows(model.recommend(["17850"]))
    assert model.score(user, [HUGE]) == model.score(["17850"], [str(HUGE)])


@pytest.mark.parametrize(
    ("users", "message"),
    [
        (pd.DataFrame({"user": [17], "item": [3]}), "one column"),
        ({"user": [17]}, "not a dict"),
        (pd.Series([2**24 + 4], dtype="float32"), "exact whole number"),
        (pa.array([2.0**24 + 4], pa.float32()), "exact whole number"),
        ([None], "NoneType"),
        (["\udcff"], "not valid Unicode"),
    ],
)
def test_what_could_be_another_user_is_refused(model, users, message):
    with pytest.raises(UserError, match=message):
        model.recommend(users)


@pytest.mark.parametrize("form", [dict, pd.DataFrame])
@pytest.mark.parametrize(
    ("asked", "actor"), [("n", " n"), (17, "17.0"), ("99.0", 99), (HUGE, HUGE)]
)
def test_events_are_read_as_the_log_was(model, form, asked, actor):
    raw = {"user": [actor] * 3, "item": [HUGE, " 22401", "gone"], "behavior": [4, "PV ", "spam"]}
    clean = {"user": [asked] * 2, "item": [str(HUGE), "22401"], "behavior": ["buy", "view"]}
    found = model.recommend(asked, k=100, events=form(raw))
    assert set(found["source"].to_pylist()) == {"events"}
    assert str(HUGE) not in found["item"].to_pylist()
    assert found == model.recommend(asked, k=100, events=clean)


def test_in_finds_any_spelling(model):
    assert all(item in model.items for item in ("22423", 22423, 22423.0, " 22423", model.items[0]))
    assert not any(item in model.items for item in ("022423", "x", None, 1.5))
    assert 17850 in model.users


def test_the_lists_of_ids_still_act_as_arrow_arrays(model):
    users = model.users.to_pylist()
    assert pa.concat_tables(model.recommend(user) for user in model.users) == model.recommend(users)
    assert model.recommend(list(model.users)) == model.recommend(model.users)
    assert [user.as_py() for user in model.users] == users
    assert np.array(model.users).tolist() == model.users.to_pandas().tolist() == users
    assert pa.table({"user": model.users})["user"].to_pylist() == users
    assert pa.array(model.users[1:3]).to_pylist() == users[1:3]
    assert pa.table({"u": users}).filter(pc.field("u").isin(model.users[:2])).num_rows == 2
    assert copy.deepcopy(model.users) == model.users != model.items
