"""Test AUROC as small PNG files: a mean and a standard deviation for each row of a table."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tools.paper.runs import Result
from tools.paper.tables import Finished, summary

DPI = 80


def plot_models(found: Finished, path: Path) -> None:
    """A panel for each split, with the models down its side."""
    labels = list(dict.fromkeys(label for rows in found.values() for label in rows))
    size = 2 + 2.4 * len(found), 1.2 + 0.25 * len(labels)
    figure = Figure(size, layout="constrained")
    panels = figure.subplots(1, len(found), sharey=True, squeeze=False)[0]
    for axes, (split, rows) in zip(panels, found.items(), strict=True):
        means, spreads = _aurocs(rows)
        axes.errorbar(means, [labels.index(label) for label in rows], xerr=spreads, fmt="o")
        axes.set_yticks(range(len(labels)), [label.replace("`", "") for label in labels])
        axes.set(xlabel="AUROC", ylim=(len(labels) - 0.5, -0.5))
        _dress(axes, f"{split.name} ({split.leak():.0%} leak)")
    figure.savefig(path, dpi=DPI)


def plot_sweeps(sweeps: dict[str, Finished], path: Path) -> None:
    """A row of panels for each split, and a column for each setting."""
    splits = list(dict.fromkeys(split for found in sweeps.values() for split in found))
    figure = Figure((0.6 + 2.2 * len(sweeps), 2.6 * len(splits)), layout="constrained")
    panels = figure.subplots(len(splits), len(sweeps), sharey="row", squeeze=False)
    for split, row in zip(splits, panels, strict=True):
        row[0].set_ylabel(f"AUROC on {split.name}")
        for axes, (title, found) in zip(row, sweeps.items(), strict=True):
            if rows := found.get(split):
                axes.errorbar(range(len(rows)), *_aurocs(rows), fmt="o")
                axes.set_xticks(range(len(rows)), rows, rotation=30)
            _dress(axes, title)
    figure.savefig(path, dpi=DPI)


def _aurocs(rows: dict[str, list[Result]]) -> tuple[list[float], list[float]]:
    summaries = [summary(results, "auroc") for results in rows.values()]
    return [middle for middle, _ in summaries], [spread for _, spread in summaries]


def _dress(axes: Axes, title: str) -> None:
    axes.set_title(title, fontsize=10)
    axes.margins(x=0.12)
    axes.grid(alpha=0.3)
