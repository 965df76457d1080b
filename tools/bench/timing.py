"""Contestants take turns, so that a change in the machine's load hits them alike."""

import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def race(title: str, contestants: dict[str, Callable[[], float]], turns: int) -> None:
    """Each contestant returns its seconds. Ratios are to the first one's in the same turn."""
    times = [[contestant() for contestant in contestants.values()] for _ in range(turns)]
    print(title)
    for place, name in enumerate(contestants):
        line = f"  {name:34} {spread([turn[place] for turn in times])} s"
        if place:
            line += f", {spread([turn[place] / turn[0] for turn in times])} times ours"
        print(line, flush=True)


class Process(NamedTuple):
    seconds: float
    peak_bytes: int  # of the resident sizes, summed over the process tree
    fullest_bytes: int  # of any one process
    output: str


def run_process(line: Sequence[str], environment: dict[str, str] | None = None) -> Process:
    started, peak, fullest = time.perf_counter(), 0, 0
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with psutil.Popen(line, env=environment, text=True, **pipes) as process:
        while True:
            with suppress(psutil.NoSuchProcess):
                tree = [process, *process.children(recursive=True)]
                sizes = [member.memory_info().rss for member in tree]
                peak, fullest = max(peak, sum(sizes)), max(fullest, *sizes)
            with suppress(subprocess.TimeoutExpired):
                output = process.communicate(timeout=0.1)[0]
                break
    if process.returncode:
        raise SystemExit(f"{' '.join(line)} failed:\n{output}")
    return Process(time.perf_counter() - started, peak, fullest, output)
