"""Train on frozen benchmarks, and score each run on the benchmark's test file.

python -m tools.quality --data FOLDER            # the presets, 3 seeds
python -m tools.quality --data FOLDER --parts    # what each part of model=default adds, 1 seed

FOLDER holds link/NAME/{train,test}.csv and ranking/NAME/{train,test}.parquet. Finished runs are
reused, so the command can be interrupted. docs/results.md has the figures.
"""

import argparse
import json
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

TARGETS = {"taobao": "buy", "retailrocket": "buy"}
RANKING = ("recall@10", "ndcg@10", "recall@20", "ndcg@20")
NO_HEAD, NO_TRAINING = "model.head=false", "train.steps=0"
PARTS = {
    "spectral start alone": (NO_TRAINING, NO_HEAD),
    "spectral start and head": (NO_TRAINING,),
    "trained, without the head": (NO_HEAD,),
    "without contrast, target and bank": ("model.contrast.beta=0",),
    "without the curriculum": ("model.curriculum.pacing=none",),
    "model=default": (),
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
    train(log, TARGETS.get(benchmark.name), run, f"seed={seed}", *overrides)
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
    test = test.filter(chosen).to_pandas().astype(str)

    def recall(lists: pa.Table) -> float:
        hits = lists.to_pandas().merge(test, on=["user", "item"]).groupby("user").size()
        return float(np.nan_to_num(hits / test.groupby("user").size()).mean())

    print(f"New users: Recall@20 {recall(as_new):.4f}, and {recall(trained):.4f} when trained on")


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

    if arguments.parts:
        rows = [(b, *part, [0]) for b in sorted(data.glob("ranking/*")) for part in PARTS.items()]
    else:
        links, rankings = (sorted(data.glob(f"{kind}/*")) for kind in ("link", "ranking"))
        rows = [(b, "model=default", (), seeds) for b in links + rankings]
        rows += [(b, "model=paper", ("model=paper",), seeds) for b in links]
    rows = [row for row in rows if row[0].name in (arguments.benchmarks or [row[0].name])]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        started = [
            [pool.submit(score, benchmark, scratch, seed, overrides) for seed in seeds]
            for benchmark, _, overrides, seeds in rows
        ]
        for (benchmark, name, *_), runs in zip(rows, started, strict=True):
            metrics = RANKING if benchmark.parent.name == "ranking" else ("auroc", "auprc")
            print_row(f"{benchmark.name} | {name}", [run.result() for run in runs], metrics)
    if arguments.parts and "gowalla" in (arguments.benchmarks or ["gowalla"]):
        new_users(data / "ranking/gowalla", scratch)


if __name__ == "__main__":
    main()
