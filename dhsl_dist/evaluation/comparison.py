"""Whether the model beats the best baseline by more than noise."""

import math
from typing import Any

import numpy as np

LEAST_USERS = 30  # below this, the normal interval cannot be trusted
LEAST_DIFFERING = 10  # nor can it when so few users have any difference at all
Z_95 = 1.96
# A margin within this fraction of the metric makes "no difference" a finding, not a lack of data.
NARROW = 0.1


def standard_error(values: np.ndarray) -> float:
    """Of their mean. A single value in 0 to 1 says nothing, which the widest error stands for."""
    return float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else 0.5


def compare(model: np.ndarray, baselines: dict[str, np.ndarray]) -> dict[str, Any]:
    """From each user's value of one metric. Pairing them cancels how hard each user is."""
    name = max(baselines, key=lambda name: baselines[name].mean())
    differences, level = model - baselines[name], max(model.mean(), baselines[name].mean())
    difference, margin = float(differences.mean()), Z_95 * standard_error(differences)
    verdict = "unknown"
    if len(model) >= LEAST_USERS:
        if abs(difference) > margin and np.count_nonzero(differences) >= LEAST_DIFFERING:
            verdict = "better" if difference > 0 else "worse"
        elif margin < NARROW * level:
            verdict = "level"
    return {"baseline": name, "difference": difference, "margin": margin, "verdict": verdict}


def conclusion(report: dict[str, Any]) -> str:
    """One sentence for the end of a run."""
    if not (found := report.get("comparison")):
        return "No pairs were held out, so there is no way to tell whether the model is any good."
    split, metric, name = found["split"], found["metric"], found["baseline"]
    users = report[split][metric.rpartition("ndcg")[0] + "users"]
    sentence = (
        f"{_claim(found, 'the model', f'the best simple baseline ({name})')}: {split} {metric} is "
        f"{report[split][metric]:.4f} against {report['rules'][split][name][metric]:.4f}, a "
        f"difference of {found['difference']:+.4f} +/- {found['margin']:.4f} (95% interval, "
        f"{users:,} users)"
    )
    if repeats := found.get("with_repeats"):
        sentence += f"; with repeats, {_claim(repeats, 'it', repeats['baseline'])}"
    return f"{sentence[0].upper()}{sentence[1:]}."


def _claim(comparison: dict[str, Any], model: str, baseline: str) -> str:
    return {
        "better": f"{model} beats {baseline}",
        "worse": f"{model} is worse than {baseline}",
        "level": f"{model} is not measurably better than {baseline}",
        "unknown": f"there is too little data to tell whether {model} beats {baseline}",
    }[comparison["verdict"]]
