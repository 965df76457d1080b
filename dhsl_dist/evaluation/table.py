"""A report as text."""

from typing import Any

from dhsl_dist.evaluation.comparison import conclusion
from dhsl_dist.evaluation.metrics import NOT_METRICS


def format_report(report: dict[str, Any]) -> str:
    lines = []
    for split, rules in report["rules"].items():
        columns = {"model": report[split], **rules}
        title = f"{split} ({report[split]['users']:,} users)" if "users" in report[split] else split
        lines.append(f"{title:<24}" + "".join(f"{name:>12}" for name in columns))
        for metric in (name for name in report[split] if name not in NOT_METRICS):
            cells = (f"{column.get(metric, float('nan')):>12.4f}" for column in columns.values())
            lines.append(f"  {metric:<22}" + "".join(cells))
    return "\n".join([*lines, conclusion(report)])
