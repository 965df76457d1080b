"""The generated shop has the structure that a recommender should find."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from prepare_support import prepared
from pyarrow import csv

from dhsl_dist.preparation.generate import generate_shop


def test_the_demo_says_that_it_is_generated_and_is_a_funnel(tmp_path):
    dataset = prepared(None, tmp_path / "out")
    assert "generated" in dataset.report
    assert dataset.manifest.rows_read == 40_000
    pairs = {b: {e[:2] for e in dataset.edges if e[2] == b} for b in dataset.manifest.behaviors}
    assert pairs["cart"] < pairs["view"]
    assert 0.55 < len(pairs["buy"] & pairs["cart"]) / len(pairs["buy"]) < 0.75
    assert "Reusing" in prepared(None, tmp_path / "out").report


def test_tastes_predict_more_than_popularity_does(tmp_path):
    log = pq.read_table(generate_shop(tmp_path, users=400, items=200, events=12_000))
    touched = np.zeros((400, 200), bool)
    touched[log["user"].to_numpy(), log["item"].to_numpy()] = True
    hidden = touched & (np.random.default_rng(0).random(touched.shape) < 0.2)
    known = (touched & ~hidden).astype(float)

    def hits(scores):
        best = np.argsort(np.where(known, np.inf, -scores), axis=1)[:, :10]
        return np.take_along_axis(hidden, best, axis=1).sum()

    popularity = known.sum(0)
    similar = known.T @ known / np.sqrt(np.outer(popularity, popularity) + 1)
    assert hits(known @ similar) > 1.5 * hits(popularity[None])
    assert popularity.max() > 4 * np.median(popularity)


def test_a_seed_fixes_the_log_in_either_format(tmp_path):
    shop = {"users": 50, "items": 20, "events": 2500, "chunk_events": 1000}
    text = csv.read_csv(generate_shop(tmp_path, format="csv", **shop))
    assert len(text) == 2500
    assert text == pq.read_table(generate_shop(tmp_path, **shop))
    assert text != pq.read_table(generate_shop(tmp_path, seed=1, **shop))
    assert text.drop_columns("time") == pq.read_table(generate_shop(tmp_path, times=False, **shop))


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    log = generate_shop(tmp_path_factory.mktemp("shop"), 300, 400, 60_000, chunk_events=25_000)
    events = pq.read_table(log).to_pandas()
    return events.assign(day=(events.time - events.time.min()) // 86_400, cluster=events.item % 10)


def test_popular_items_are_launched_and_die(events):
    days = events.groupby("item").day.agg(["min", "max", "size"]).query("size > 50")
    assert (days["min"] > 30).sum() > 20
    assert (days["max"] < 60).sum() > 20


def test_many_users_change_their_main_taste_and_many_do_not(events):
    early, late = (
        part.groupby("user").cluster.agg(lambda clusters: clusters.mode()[0])
        for part in (events[events.day < 30], events[events.day >= 60])
    )
    assert 0.3 < early.eq(late).mean() < 0.7


def test_the_last_view_predicts_the_next(events):
    views = events[events.behavior == "view"].sort_values(["user", "time"])
    steps = views.groupby("user").item.diff().dropna()
    assert steps.isin([10, 20]).mean() > 3 * steps.isin([-10, -20]).mean()


def test_purchases_are_repeated(events):
    assert 0.2 < events[events.behavior == "buy"].duplicated(["user", "item"]).mean() < 0.6
