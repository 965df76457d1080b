"""Attributes reach the right nodes, standardised."""

import numpy as np
import pytest
from prepare_support import nodes, prepared, random_events, write_csv

from dhsl_dist.errors import UserError

EVENTS = random_events()
USERS = sorted({event[0] for event in EVENTS}, key=int)


@pytest.fixture
def log(tmp_path):
    return write_csv(tmp_path / "log.csv", EVENTS)


def attributes_by_id(dataset):
    users = nodes(dataset.path, "users")
    by_id = dict(zip(users["id"], users["attributes"], strict=True))
    return np.array([by_id[user] for user in USERS])


def test_joined_by_id_with_zeros_for_what_is_missing(log, tmp_path):
    values = np.random.default_rng(0).normal(1e6, [1, 50], (len(USERS), 2))
    values[:3], values[5, 1] = np.nan, np.nan
    rows = [(0.1, *row, user, "text") for user, row in zip(USERS, values, strict=True)][3:]
    rows += [rows[-1], (7, 7, 7, "not in the log", "text")]
    path = write_csv(tmp_path / "users.csv", rows[::-1], ("constant", "a", "b", "user_id", "name"))
    chosen = {"input": str(path), "columns": ["a", "b", 0]}
    dataset = prepared(log, tmp_path / "out", user_attributes=chosen, partition_rows=50)

    expected = np.nan_to_num((values - np.nanmean(values, 0)) / np.nanstd(values, 0))
    np.testing.assert_allclose(attributes_by_id(dataset)[:, :2], expected, atol=1e-5)
    assert not attributes_by_id(dataset)[:, 2].any()
    assert (dataset.manifest.user_attributes, dataset.manifest.item_attributes) == (3, 0)
    assert dataset.manifest.fingerprint != prepared(log, tmp_path / "bare").manifest.fingerprint


def test_rows_without_ids_are_numbered_from_first_id(log, tmp_path):
    path = write_csv(tmp_path / "users.csv", [(n + 0.5, -n) for n in range(-2, 40)], header=None)
    chosen = {"input": str(path), "first_id": -2}
    dataset = prepared(log, tmp_path / "out", user_attributes=chosen, block_bytes=200)
    numbers = np.array(USERS, float)
    expected = np.outer((numbers - numbers.mean()) / numbers.std(), [1, -1])
    np.testing.assert_allclose(attributes_by_id(dataset), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5,1.5\n2.5,3.5\n", "first_id"),
        ("id,age,name\n1,30,ann\n", "line 2: 'ann' is not a number.*user_attributes.columns"),
        ("user,age\n1,30\n1,31\n", "different rows for the id '1'"),
        ("user,age\nnobody,30\n", "no id in data.user_attributes"),
        ("user,age\n", "has no rows"),
    ],
)
def test_faulty_attributes_are_refused(text, message, log, tmp_path):
    (tmp_path / "users.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        prepared(log, tmp_path / "out", user_attributes={"input": str(tmp_path / "users.csv")})
