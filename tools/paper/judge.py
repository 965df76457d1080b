"""The one evaluator: any model's scores of a split's test pairs become metrics here."""

from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dhsl_dist.evaluation.metrics import Metrics, link_metrics

FITTING_SHARE = 0.1


class Scored(NamedTuple):
    scores: np.ndarray  # [pairs]
    features: np.ndarray  # [pairs, d]: the element-wise product of the two ends' vectors


def judge(
    protocol: str, test: Scored, labels: np.ndarray, valid: Metrics, seed: int
) -> dict[str, Metrics]:
    """`test` is by the protocol's scoring, and `own` by the model's."""
    own = link_metrics(test.scores, labels, valid["threshold"])
    by_protocol = _by_regression(test.features, labels, seed) if protocol == "rows" else own
    return {"valid": valid, "own": own, "test": by_protocol}


def _by_regression(features: np.ndarray, labels: np.ndarray, seed: int) -> Metrics:
    """The literature's scoring: fit on a tenth of the test pairs, and judge on the others."""
    fitting, judged = train_test_split(
        np.arange(len(labels)), train_size=FITTING_SHARE, stratify=labels, random_state=seed
    )
    # Standardised, or the penalty would depend on how long a model's vectors happen to be.
    regression = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    features = features.astype(np.float64)
    scores = regression.fit(features[fitting], labels[fitting]).decision_function(features)
    threshold = link_metrics(scores[fitting], labels[fitting])["threshold"]
    return link_metrics(scores[judged], labels[judged], threshold)
