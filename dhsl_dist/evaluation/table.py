"""A report as a few lines of text. metrics.json has the rest."""

from typing import Any

from dhsl_dist.evaluation.comparison import conclusion
from dhsl_dist.evaluation.metrics import WITH_REPEATS

NO_FORECAST = (
    "The split is random, so these figures are no forecast: lists for the future will score lower."
)


def format_report(report: dict[str, Any]) -> str:
    if "comparison" not in report:
        return conclusion(report)
    split, ks = report["comparison"]["split"], report["ks"]
    model, baselines = report[split], report["rules"][split]
    title = f"{split}: {model.get(f'{WITH_REPEATS}users') or model['users']:,} users"
    if "repeat_fraction" in model:
        title += f", {model['repeat_fraction']:.0%} repeats"
    lines = [f"{title:<36}{'model':<18}" + "".join(f"{name:>12}" for name in baselines)]
    lists = f"ndcg@{min(ks)}", f"recall@{max(ks)}"
    for label, prefix, names in (
        ("new items", "", lists),
        ("with repeats", WITH_REPEATS, lists),
        ("links", "", ("auroc", "auprc")),
    ):
        for name in names:
            if (key := prefix + name) in model:
                margin = model.get(f"{key}_margin")
                own = f"{model[key]:.4f}" + ("" if margin is None else f" +/- {margin:.4f}")
                others = "".join(f"{baseline[key]:>12.4f}" for baseline in baselines.values())
                lines.append(f"  {label:<16}{name:<18}{own:<18}{others}")
    if report.get("random_split"):
        lines.append(NO_FORECAST)
    return "\n".join([*lines, conclusion(report)])
