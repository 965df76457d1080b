"""Results as Markdown tables."""

from collections.abc import Sequence
from statistics import mean, stdev

from tools.paper.harness import BUDGET
from tools.paper.plan import Experiment
from tools.paper.runs import Cache, Result
from tools.paper.splits import Split

METRICS = {"auroc": "AUROC", "auprc": "AUPRC", "precision": "Precision", "recall": "Recall"}

# For each split, the rows that have all their seeds.
Finished = dict[Split, dict[str, list[Result]]]


def finished(experiment: Experiment, cache: Cache) -> Finished:
    found: Finished = {}
    for label, row in experiment.items():
        for split, runs in row.items():
            if results := cache.read(runs):
                found.setdefault(split, {})[label] = results
    return found


def summary(results: list[Result], metric: str, scoring: str = "test") -> tuple[float, float]:
    """The mean over the seeds, and the standard deviation."""
    values = [result[scoring][metric] for result in results]
    return mean(values), stdev(values) if len(values) > 1 else 0.0


def caption(split: Split) -> str:
    scoring = "logistic regression" if split.protocol == "rows" else "each model's own score"
    return f"split by {split.protocol}, {split.leak():.0%} of test positives leak; {scoring}"


def splits_table(splits: list[Split]) -> str:
    rows = []
    for split in splits:
        train, labels = split.read("train"), split.read("test").label
        counts = len(train), train.user.nunique(), train.item.nunique()
        cells = (f"{count:,}" for count in (*counts, labels.sum(), (labels == 0).sum()))
        rows.append([split.name, *cells, f"{split.leak():.1%}"])
    header = ["Split", "Training rows", "Users", "Items", "Test positives", "Negatives", "Leak"]
    return _markdown(header, rows)


def metrics_table(split: Split, rows: dict[str, list[Result]], heading: str) -> str:
    columns = {title: (metric, "test") for metric, title in METRICS.items()}
    if split.protocol == "rows":
        columns["AUROC by own score"] = "auroc", "own"
    cells = [
        [label, *(_cell(results, *column) for column in columns.values())]
        for label, results in rows.items()
    ]
    seeds = len(next(iter(rows.values())))
    title = f"**{split.name}** ({caption(split)}; seeds: {seeds})"
    return f"{title}\n\n{_markdown([heading, *columns], cells)}"


def choices_table(baselines: Finished) -> str:
    """What tuning chose, and the steps at which the seeds had their best models."""

    def choice(results: list[Result]) -> str:
        settings = results[0]["settings"]
        words = [f"{key} {value}" for key, value in settings.items() if key not in BUDGET]
        if steps := [result["valid"]["step"] for result in results if "step" in result["valid"]]:
            words.append("step " + " to ".join(map(str, sorted({min(steps), max(steps)}))))
        return ", ".join(words)

    names = dict.fromkeys(name for rows in baselines.values() for name in rows)
    rows = [
        [name, *(choice(found[name]) if name in found else "" for found in baselines.values())]
        for name in names
    ]
    header = ["Model", *(split.name for split in baselines)]
    return _markdown(header, [row for row in rows if any(row[1:])])


def _cell(results: list[Result], metric: str, scoring: str) -> str:
    middle, spread = summary(results, metric, scoring)
    return f"{middle:.3f}" + f" ± {spread:.3f}" * (len(results) > 1)


def _markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
