"""Both kinds of list on a log with times, against pandas."""

import numpy as np
import pandas as pd
import pytest
from support import metrics, prepared, train_saying

from dhsl_dist.data.manifest import Manifest
from dhsl_dist.evaluation.table import format_report


def repeat_buyers(folder, new_fraction):
    """Each user goes back to four items of their own, and sometimes tries another."""
    random, user = np.random.default_rng(0), np.arange(150).repeat(60)
    usual, other = (
        user + 7 * random.integers(4, size=len(user)),
        random.integers(80, size=len(user)),
    )
    seconds = pd.to_timedelta(random.integers(70 * 86400, size=len(user)), "s")
    columns = {
        "user": user,
        "item": np.where(random.random(len(user)) < new_fraction, other, usual % 80),
        "behavior": random.choice(["view", "buy"], len(user), p=[0.2, 0.8]),
        "time": pd.Timestamp("2024-01-01") + seconds,
    }
    (log := pd.DataFrame(columns)).to_csv(folder / "log.csv", index=False)
    return log, prepared(folder / "log.csv", folder / "data", target="buy", horizon="7d")


def test_the_report_counts_repeats_only_for_the_lists_that_may_hold_them(tmp_path):
    log, data = repeat_buyers(tmp_path, 0.2)
    settings = "train.steps=2", "evaluation.ks=[10,80]", "evaluation.metric=with_repeats/ndcg@10"
    said = train_saying(data, tmp_path / "run", *settings, ranks=2)
    report, cut = metrics(tmp_path / "run"), Manifest.read(data).timeline.test_from
    bought = log[log.behavior == "buy"]
    late = bought.time >= pd.Timestamp(cut, unit="us")
    before, period = (
        set(bought[rows][["user", "item"]].itertuples(index=False)) for rows in (~late, late)
    )
    test = report["test"]
    assert test["users"] == len({user for user, _ in period - before})
    assert test["with_repeats/users"] == len({user for user, _ in period})
    assert test["repeat_fraction"] == pytest.approx(len(period & before) / len(period))
    assert test["recall@80"] == test["with_repeats/recall@80"] == 1  # lists of the whole catalogue
    assert test["with_repeats/ndcg@10"] > 3 * test["ndcg@10"]
    assert 0 < test["ndcg@10_margin"] < 0.2
    assert "valid with_repeats/ndcg@10: model 0." in said

    lines = format_report(report).splitlines()
    assert said.endswith("\n".join(lines))
    assert len(lines) == 8  # a title, two rows of each kind, and the conclusion
    assert f"{test['repeat_fraction']:.0%} repeats" in lines[0]
    assert f"{test['ndcg@10']:.4f} +/- {test['ndcg@10_margin']:.4f}" in lines[1]
    assert "; with repeats, " in lines[-1]


def test_a_period_of_nothing_but_repeats_is_reported_on_those(tmp_path):
    log, _ = repeat_buyers(tmp_path, 0)
    start = log.assign(time=pd.Timestamp("2024-01-01"), behavior="buy")
    pd.concat([start, log]).to_csv(tmp_path / "log.csv", index=False)
    data = prepared(tmp_path / "log.csv", tmp_path / "data", target="buy", horizon="7d")
    said = train_saying(data, tmp_path / "run", "train.steps=1")
    assert metrics(tmp_path / "run")["test"]["repeat_fraction"] == 1
    assert "new items" not in said
    assert "test with_repeats/ndcg@10 is" in said.splitlines()[-1]
