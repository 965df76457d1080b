"""Train on frozen benchmarks, and score each run on the benchmark's test file.

python -m tools.quality --data FOLDER            # the presets, 3 seeds
python -m tools.quality --data FOLDER --parts    # what each part of model=default adds, 1 seed

FOLDER holds KIND/NAME/train.* and test.*, for the kinds future, sequence, ranking and link.
Finished runs are reused, so the command can be interrupted. docs/results.md has the figures.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dhsl_dist import Recommender

TARGETS = {"taobao": "buy", "retailrocket": "buy", "tmall": "buy"}
SETTINGS = {
    "retail": ["data.horizon=28d"],
    "grocery": ["data.horizon=7d"],
    "tmall": ["data.horizon=28d"],
    "beauty": ["data.columns.order=position"],
}
METRICS = {
    "future": ("ndcg@10", "with_repeats/ndcg@10"),
    "sequence": ("recall@10", "ndcg@10"),
    "ranking": ("recall@10", "ndcg@10", "recall@20", "ndcg@20"),
    "link": ("auroc", "auprc"),
}
NO_HEAD, NO_TRAINING, NO_FINAL_FIT = "model.head=false", "train.steps=0", "model.final_fit=0"
PARTS = {
    "without training": (NO_TRAINING,),
    "without the head's fit": (NO_HEAD,),
    "without the final fit": (NO_FINAL_FIT,),
    "without contrast, target and bank": ("model.contrast.beta=0",),
    "without the curriculum": ("model.curriculum.pacing=none",),
    "model=default": (),
}
TIME_PARTS = {
    "without times": ("data.columns.time=none",),
    "without decays": ("model.history.decays=[1]",),
    "without the spectral similarity": ("model.history.spectral_width=1",),
}
NEW_USER_STRIDE = 10


def train(log: Path, target: str | None, run: Path, *overrides: str) -> None:
    if not (run / "seconds").exists():
        settings = [f"data.input={log}", "data.split.test=0", f"run.dir='{run}'", *overrides]
        started = time.perf_counter()
        _command("train", *settings, *([f"data.target={target}"] if target else []))
        (run / "seconds").write_text(str(time.perf_counter() - started))


def judge(run: Path, test: Path) -> dict[str, float]:
    report = run / "benchmark.json"
    if not report.exists():
        _command("evaluate", f"run.dir='{run}'", f"test={test}", f"output='{report}'")
    seconds = float((run / "seconds").read_text())
    return json.loads(report.read_text())["test"] | {"seconds": seconds}


def _command(module: str, *arguments: str) -> None:
    line = [sys.executable, "-m", f"dhsl_dist.{module}", *arguments]
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL)


def score(benchmark: Path, scratch: Path, seed: int, overrides: Sequence[str]) -> dict[str, float]:
    run = scratch / ",".join([benchmark.name, f"seed={seed}", *overrides])
    log, test = (next(benchmark.glob(f"{name}.*")) for name in ("train", "test"))
    whole = scratch / f"{benchmark.name},seed={seed}"
    if overrides == (NO_FINAL_FIT,) and (whole / "seconds").exists() and not run.exists():
        # The same run up to its last checkpoint, so it need only export again.
        shutil.copytree(whole, run, ignore=shutil.ignore_patterns("seconds", "benchmark.json"))
    settings = SETTINGS.get(benchmark.name, []) * ("data.columns.time=none" not in overrides)
    train(log, TARGETS.get(benchmark.name), run, f"seed={seed}", *settings, *overrides)
    return judge(run, test)


def print_row(name: str, runs: list[dict[str, float]], metrics: Sequence[str]) -> None:
    def cell(values: list[float]) -> str:
        deviation = f" ± {statistics.stdev(values):.4f}" if len(values) > 1 else ""
        return f"{statistics.mean(values):.4f}{deviation}"

    cells = [cell([run[metric] for run in runs]) for metric in metrics]
    slowest = max(run["seconds"] for run in runs)
    print(f"| {name} | {' | '.join(cells)} | {slowest:.0f} s |", flush=True)


def new_users(benchmark: Path, scratch: Path) -> None:
    """Recall@20 of users who are left out of training, beside theirs when they are trained on."""
    events, test = (pq.read_table(benchmark / f"{name}.parquet") for name in ("train", "test"))
    users = pc.unique(test["user"]).sort()[::NEW_USER_STRIDE]
    chosen, log = pc.field("user").isin(users), scratch / "without-new-users.parquet"
    if not log.exists():
        pq.write_table(events.filter(~chosen), log)
    train(log, None, scratch / "without-new-users")
    without = Recommender.load(scratch / "without-new-users")
    known = pc.field("item").cast(pa.string()).isin(without.items)
    as_new = without.recommend(users, 20, events=events.filter(chosen & known))
    trained = Recommender.load(scratch / f"{benchmark.name},seed=0").recommend(users, 20)
    ours, theirs = (recall(lists, test.filter(chosen)) for lists in (as_new, trained))
    print(f"New users on gowalla: Recall@20 {ours:.4f}, and {theirs:.4f} when trained on")


def only_new(benchmark: Path, scratch: Path) -> None:
    test = pq.read_table(benchmark / "test.parquet")
    model = Recommender.load(scratch / f"{benchmark.name},seed=0")
    lists = model.recommend(pc.unique(test["user"]), 10, only_new=True)
    print(f"only_new=True on {benchmark.name}: Recall@10 {recall(lists, test):.4f}")


def recall(lists: pa.Table, test: pa.Table) -> float:
    wanted = test.to_pandas().astype(str)
    hits = lists.to_pandas().merge(wanted, on=["user", "item"]).groupby("user").size()
    return float(np.nan_to_num(hits / wanted.groupby("user").size()).mean())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmarks", nargs="*", help="by name; none means all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--scratch", type=Path, default=Path("runs/quality"))
    parser.add_argument("--parts", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once; set OMP_NUM_THREADS too")
    arguments = parser.parse_args()
    data, scratch, seeds = arguments.data, arguments.scratch, range(arguments.seeds)

    future, sequence, ranking, link = (sorted(data.glob(f"{kind}/*")) for kind in METRICS)
    if arguments.parts:
        rows = [(b, *part, [0]) for b in future for part in (TIME_PARTS | PARTS).items()]
        rows += [(b, *part, [0]) for b in ranking for part in PARTS.items()]
    else:
        rows = [(b, "model=default", (), seeds) for b in future + sequence + ranking + link]
        rows += [(b, "without the final fit", (NO_FINAL_FIT,), seeds) for b in sequence]
        rows += [(b, "model=paper", ("model=paper",), seeds) for b in link]
    rows = [row for row in rows if row[0].name in (arguments.benchmarks or [row[0].name])]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        started = [
            [pool.submit(score, benchmark, scratch, seed, overrides) for seed in seeds]
            for benchmark, _, overrides, seeds in rows
        ]
        for (benchmark, name, *_), runs in zip(rows, started, strict=True):
            metrics = METRICS[benchmark.parent.name]
            print_row(f"{benchmark.name} | {name}", [run.result() for run in runs], metrics)
    for name, more in (("gowalla", new_users), ("retailrocket", only_new)):
        if arguments.parts and name in (arguments.benchmarks or [name]):
            more(data / "ranking" / name, scratch)


if __name__ == "__main__":
    main()
