"""Put the finished experiments into a Markdown page, and leave its prose alone."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from dhsl_dist.storage.atomic import write_text
from tools.paper.baselines import BASELINES
from tools.paper.plan import ABLATION, PRESETS, Plan
from tools.paper.plots import plot_models, plot_sweeps
from tools.paper.tables import choices_table, finished, metrics_table, splits_table

START = "<!-- From here to the next comment, `python -m tools.paper` writes this page. -->"
END = "<!-- End of the generated part. -->"


def write_report(plan: Plan, page: Path) -> None:
    page.parent.mkdir(parents=True, exist_ok=True)
    before, _, rest = (page.read_text(encoding="utf-8") if page.exists() else "").partition(START)
    after = rest.partition(END)[2] or "\n"
    write_text(page, before + "\n\n".join([START, *_paragraphs(plan, page), END]) + after)


def _paragraphs(plan: Plan, page: Path) -> Iterator[str]:
    def image(name: str, draw: Callable[[Path], None]) -> str:
        page.with_suffix("").mkdir(exist_ok=True)
        draw(page.with_suffix("") / f"{name}.png")
        return f"![Test AUROC: {name}]({page.stem}/{name}.png)"

    yield from ("## The splits", splits_table(plan.splits))
    if plan.overrides:
        yield f"Every run of DHSL-Cu has `{' '.join(plan.overrides)}`."
    baselines = plan.baselines(BASELINES)
    for title, experiment in (
        ("Comparison", baselines | plan.presets(PRESETS)),
        ("Ablation", plan.presets(ABLATION)),
    ):
        if found := finished(experiment, plan.cache):
            yield from (f"## {title}", image(title.lower(), partial(plot_models, found)))
            yield from (metrics_table(split, rows, "Model") for split, rows in found.items())

    sweeps = {title: finished(sweep, plan.cache) for title, sweep in plan.sweeps().items()}
    # The comparison alone gives each sweep one value, which is not yet a sweep.
    sweeps = {t: found for t, found in sweeps.items() if any(len(r) > 1 for r in found.values())}
    if sweeps:
        yield from ("## Sweeps", image("sweeps", partial(plot_sweeps, sweeps)))
    for title, found in sweeps.items():
        yield f"### {title}"
        yield from (metrics_table(split, rows, title) for split, rows in found.items())

    if tuned := finished(baselines, plan.cache):
        yield from ("## What tuning chose for the baselines", choices_table(tuned))
