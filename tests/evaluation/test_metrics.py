"""Metrics against scikit-learn."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk
from support import local_pairs, random_behaviors

from dhsl_dist.evaluation.metrics import link_metrics, list_metrics
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.top_k import Lists


@given(st.lists(st.tuples(st.integers(-5, 5), st.booleans()), max_size=60))
def test_link_metrics_equal_scikit_learn_with_ties(rows):
    scores, labels = (np.array(column) for column in zip(*rows, (0, True), (1, False), strict=True))
    found = link_metrics(scores.astype(np.float32), labels)
    called = scores >= found["threshold"]
    assert found["auroc"] == pytest.approx(sk.roc_auc_score(labels, scores))
    assert found["auprc"] == pytest.approx(sk.average_precision_score(labels, scores))
    assert found["precision"] == pytest.approx(sk.precision_score(labels, called))
    assert found["recall"] == pytest.approx(sk.recall_score(labels, called))
    best = max(sk.f1_score(labels, scores >= cut) for cut in set(scores))
    assert sk.f1_score(labels, called) == pytest.approx(best)


def test_list_metrics_equal_scikit_learn():
    truth = random_behaviors(41, 30, behaviors=1, seed=0, density=0.3)[:-1]
    scores = torch.from_numpy(np.random.default_rng(0).random(truth.shape))
    lists, relevant = scores.topk(10).indices, local_pairs(World(), truth)[1]
    rows = Lists(np.arange(40).repeat(10), lists.flatten().numpy(), np.zeros(400))
    found, _ = list_metrics(World(), rows, relevant, 30, [2, 10])
    for k in (2, 10):
        listed = torch.zeros_like(truth).scatter_(1, lists[:, :k], 1)
        assert found[f"ndcg@{k}"] == pytest.approx(sk.ndcg_score(truth, scores, k=k))
        assert found[f"recall@{k}"] == pytest.approx(
            sk.recall_score(truth, listed, average="samples")
        )
        assert found[f"hit@{k}"] == pytest.approx(float((truth & listed).any(1).double().mean()))
        assert found[f"coverage@{k}"] == pytest.approx(float(listed.any(0).double().mean()))
