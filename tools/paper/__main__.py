"""Run the paper's experiments, and write their tables and plots. The same command again resumes."""

import argparse
from pathlib import Path

from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from dhsl_dist.cli.command import fail
from dhsl_dist.errors import UserError, require_range
from tools.paper.baselines import BASELINES
from tools.paper.dhsl import resolved
from tools.paper.plan import ABLATION, PRESETS, Plan, runs_of
from tools.paper.report import write_report
from tools.paper.runs import Cache
from tools.paper.splits import PROTOCOLS, Split, frozen_splits, make_split, published_log
from tools.paper.workers import complete

DATASETS = ("amazon", "alibaba")
PARTS = ("baselines", "dhsl", "ablation", "sweeps")


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tools.paper", description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="*", choices=PARTS, default=PARTS, help="to run; none only reports")
    add("--baselines", nargs="+", choices=BASELINES, default=BASELINES, help="to run")
    add("--seeds", type=int, default=5, help="for each model (default 5); sweeps take at most 3")
    add("--workers", type=int, default=1, help="processes of one thread each (default 1)")
    add("--cache", type=Path, default=Path("runs/paper"), help="default runs/paper")
    add("--page", type=Path, help="default docs/paper.md; with --frozen, docs/paper-frozen.md")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for every run of DHSL-Cu")
    data = parser.add_mutually_exclusive_group().add_argument
    data("--source", help="a folder that holds the published files, in place of the download")
    data("--frozen", type=Path, help="a folder of NAME/train.csv and NAME/test.csv to use instead")
    return parser.parse_args(arguments)


def find_splits(options: argparse.Namespace) -> list[Split]:
    if options.frozen:
        return frozen_splits(options.frozen)
    logs = {name: published_log(name, options.source) for name in DATASETS}
    return [
        make_split(log, name, protocol, options.cache / "splits")
        for protocol in PROTOCOLS
        for name, log in logs.items()
    ]


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    require_range("--seeds", options.seeds, 1)
    require_range("--workers", options.workers, 1)
    resolved(*options.set)  # refuse a bad setting now, not after the baselines
    plan = Plan(find_splits(options), options.seeds, tuple(options.set), Cache(options.cache))

    if "baselines" in options.parts:
        complete(plan.tuning(options.baselines), plan.cache, options.workers)
    experiments = {
        "baselines": [plan.baselines(options.baselines)],
        "dhsl": [plan.presets(PRESETS)],
        "ablation": [plan.presets(ABLATION)],
        "sweeps": list(plan.sweeps().values()),
    }
    runs = (run for part in options.parts for table in experiments[part] for run in runs_of(table))
    complete(runs, plan.cache, options.workers)

    page = options.page or Path("docs", "paper-frozen.md" if options.frozen else "paper.md")
    write_report(plan, page)
    print(f"The tables are in {page}.")


if __name__ == "__main__":
    try:
        main()
    except (UserError, OSError, HydraException, OmegaConfBaseException) as error:
        fail(str(error))
    except KeyboardInterrupt:
        fail("interrupted; the same command resumes")
