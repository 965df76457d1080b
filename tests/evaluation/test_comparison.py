"""The model against the best baseline, allowing for noise."""

import numpy as np
import pytest
from scipy import stats
from support import metrics, prepared, train_saying

from dhsl_dist.evaluation.comparison import compare, conclusion
from dhsl_dist.evaluation.report import Result
from dhsl_dist.evaluation.table import format_report


def test_training_scores_above_both_baselines(finished_run):
    report = metrics(finished_run)
    assert set(report["rules"]["test"]) == {"popularity", "history"}
    for baseline in report["rules"]["test"].values():
        for metric in ("auroc", "ndcg@10", "recall@20"):
            assert report["test"][metric] > baseline[metric]
    assert report["test"]["ndcg@10"] > 3 * report["rules"]["test"]["popularity"]["ndcg@10"]
    last_line = format_report(report).splitlines()[-1]
    assert "the best simple baseline (history): test ndcg@10" in last_line


def test_training_beats_the_best_baseline_where_tastes_differ(tmp_path):
    user = np.arange(200).repeat(12)
    item = user % 4 * 25 + np.random.default_rng(0).integers(25, size=len(user))
    log = tmp_path / "log.csv"
    np.savetxt(log, np.stack([user, item], 1), "%d", ",", header="user,item", comments="")
    said = train_saying(prepared(log, tmp_path / "data"), tmp_path / "run", "train.steps=3")
    assert "The model beats the best simple baseline (popularity): test ndcg@10" in said
    assert "The split is random, so these figures are no forecast" in said
    assert "with repeats" not in said


@pytest.mark.parametrize(
    ("users", "gain", "noise", "words"),
    [
        (2000, 0.005, 0.02, "The model beats"),  # only the pairing shows so small a gain
        (2000, -0.05, 0.2, "The model is worse than"),
        (2000, 0, 0.2, "The model is not measurably better than"),
        (2000, 0, 0, "The model is not measurably better than"),
        (40, 0.01, 0.4, "too little data"),
        (5, 0.3, 0.01, "too little data"),
        (1, 0.3, 0, "too little data"),
    ],
)
def test_the_sentence_allows_for_noise(users, gain, noise, words):
    random = np.random.default_rng(0)
    best = random.random(users)
    model = best + gain + noise * random.standard_normal(users)
    found = compare(model, {"popularity": best / 2, "history": best})
    report = {
        "test": {"ndcg@10": model.mean(), "users": users},
        "rules": {"test": {"history": {"ndcg@10": best.mean()}}},
        "comparison": {"split": "test", "metric": "ndcg@10", **found},
    }
    assert words in conclusion(report)
    if noise and users > 1000:
        low, high = stats.ttest_rel(model, best).confidence_interval()
        assert found["margin"] == pytest.approx((high - low) / 2, rel=0.01)


def test_a_few_lucky_users_and_no_hits_at_all_prove_nothing():
    nothing = np.zeros(500)
    for model in (nothing, (np.arange(500) < 5) * 1.0):
        assert compare(model, {"popularity": nothing})["verdict"] == "unknown"
    assert "no way to tell" in format_report({"valid": {}, "test": {}, "rules": {}})


def test_one_result_is_clearly_above_another_only_beyond_noise():
    values = np.random.default_rng(0).random(50)
    low = Result({"auroc": 0.8}, {"ndcg@20": values}, positives=100)
    near = Result({"auroc": 0.85}, {"ndcg@20": values[::-1] + 0.02}, positives=100)
    high = Result({"auroc": 0.9}, {"ndcg@20": values + 0.02}, positives=100)
    for metric in ("auroc", "ndcg@20"):
        assert high.clearly_above(low, metric)
        assert not near.clearly_above(low, metric)
        assert not low.clearly_above(high, metric)
