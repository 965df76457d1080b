"""Whole training jobs on generated logs: more ranks, more events and awkward shapes."""

import os
import re
import shutil
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dhsl_dist.cli.command import job_settings
from dhsl_dist.data.manifest import Manifest
from dhsl_dist.preparation.generate import generate_shop
from dhsl_dist.training.sizing import estimate
from tools.bench.timing import Process, run_process

LOGS: dict[str, dict] = {
    "tiny": {"users": 100, "items": 50, "events": 1000},
    "1M": {"users": 100_000, "items": 10_000, "events": 1_000_000},
    "3M": {"users": 300_000, "items": 30_000, "events": 3_000_000},
    "3M untimed": {"users": 300_000, "items": 30_000, "events": 3_000_000, "times": False},
    "10M": {"users": 1_000_000, "items": 100_000, "events": 10_000_000},
    "50M": {"users": 2_000_000, "items": 200_000, "events": 50_000_000},
    "more items": {"users": 10_000, "items": 100_000, "events": 1_000_000},
    "12 behaviours": {"users": 100_000, "items": 10_000, "events": 1_000_000, "behaviors": 12},
    "hot item": {"users": 100_000, "items": 10_000, "events": 1_000_000, "hot_item": True},
}
GIB = 2**30


class Job(NamedTuple):
    step_seconds: float
    process: Process


def command(module: str, *arguments: str, ranks: int = 0, threads: int = 0) -> Process:
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc_per_node={ranks}"]
    line = [sys.executable, *(launcher if ranks else []), "-m", f"dhsl_dist.{module}", *arguments]
    return run_process(line, os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {}))


def prepare(log: str, scratch: Path) -> Process:
    folder = scratch / log.replace(" ", "-")
    events = folder / "events.parquet"
    if not (folder / "data").exists():
        generate_shop(folder, **LOGS[log])
    return command("prepare", f"data.input={events}", f"data.dir={folder}/data", "data.target=buy")


def train(log: str, scratch: Path, *overrides: str, ranks: int = 0, threads: int = 0) -> Job:
    folder = scratch / log.replace(" ", "-")
    if not (folder / "data").exists():
        prepare(log, scratch)
    shutil.rmtree(folder / "run", ignore_errors=True)
    settings = f"data.dir={folder}/data", f"run.dir={folder}/run", *overrides
    process = command("train", *settings, ranks=ranks, threads=threads)
    events = EventAccumulator(str(folder / "run/tensorboard")).Reload()
    parts = (events.Scalars(f"time/{part}") for part in ("compute", "communication", "waiting"))
    steps = [sum(point.value for point in step) for step in zip(*parts, strict=True)]
    return Job(statistics.median(steps[1:]), process)  # the first step also warms up


def measure(log: str, scratch: Path, steps: int, ranks: int, threads: int = 1) -> tuple[float, int]:
    """The step's seconds, and the fullest rank's peak bytes above an idle rank's."""
    idle, job = (
        train(name, scratch, f"train.steps={steps}", ranks=ranks, threads=threads)
        for name in ("tiny", log)
    )
    memory = job.process.fullest_bytes - idle.process.fullest_bytes
    manifest = Manifest.read(scratch / log.replace(" ", "-") / "data")
    expected = estimate(job_settings(), manifest, ranks).memory
    print(
        f"  {log:14} {ranks} rank(s) x {threads} thread(s): {job.step_seconds:.2f} s a step, "
        f"{job.process.seconds:.0f} s in all, {memory / GIB:.2f} GiB a rank above an idle "
        f"{idle.process.fullest_bytes / GIB:.2f} (estimate {expected / GIB:.2f})",
        flush=True,
    )
    return job.step_seconds, memory


def ranks(_: Path, scratch: Path, turns: int) -> None:
    print("Scaling with ranks and events")
    small, one, two = (
        measure(log, scratch, 1 + turns, n) for log, n in (("1M", 1), ("10M", 1), ("10M", 2))
    )
    eight = measure("10M", scratch, 2, 8)
    print(f"  2 ranks are {one[0] / two[0]:.2f} times as fast as 1")
    print(f"  memory a rank: {two[1] / one[1]:.2f} at 2 ranks, {eight[1] / one[1]:.2f} at 8")
    print(f"  10x the events: {one[0] / small[0]:.1f}x time, {one[1] / small[1]:.1f}x memory")


def shapes(_: Path, scratch: Path, turns: int) -> None:
    print("Logs of 1M events")
    for log in ("1M", "more items", "12 behaviours", "hot item"):
        measure(log, scratch, 1 + turns, ranks=2)


def large(_: Path, scratch: Path, turns: int) -> None:
    print("A large log")
    measure("50M", scratch, 2, ranks=2)


def whole(_: Path, scratch: Path, turns: int) -> None:
    """One turn, from the file to the exported model, with default settings and two threads."""
    idle = train("tiny", scratch, "train.steps=2").process.fullest_bytes
    for log in ("3M", "3M untimed"):
        folder = scratch / log.replace(" ", "-")
        shutil.rmtree(folder, ignore_errors=True)
        preparing, job = prepare(log, scratch), train(log, scratch)
        expected = estimate(job_settings(), Manifest.read(folder / "data"), 1).memory
        print(
            f"  {log}: {preparing.seconds + job.process.seconds:.0f} s, {job.step_seconds:.2f} s a "
            f"step, {(job.process.fullest_bytes - idle) / GIB:.2f} GiB above an idle rank "
            f"(estimate {expected / GIB:.2f})"
        )
        for line in re.findall(r"^(?:Seconds|Finished|Validation).*", job.process.output, re.M):
            print(f"    {line}", flush=True)


def commands(_: Path, scratch: Path, turns: int) -> None:
    """One turn, with default settings and no launcher."""
    for log in ("tiny", "1M"):
        shutil.rmtree(scratch / log, ignore_errors=True)
        run = f"run.dir={scratch / log}/run"
        done = {"prepare": prepare(log, scratch), "train": train(log, scratch).process}
        done["evaluate"] = command("evaluate", run)
        done["recommend"] = command("recommend", run, f"output={scratch / log}/top.parquet")
        print(f"Whole commands on the {log} log")
        print("  " + ", ".join(f"{name} {p.seconds:.1f} s" for name, p in done.items()))
        for line in re.findall(r"^(?:Seconds|Finished|Validation).*", done["train"].output, re.M):
            print(f"  {line}", flush=True)
