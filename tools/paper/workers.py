"""Perform the runs that the cache lacks, each on one thread."""

import multiprocessing
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from tools.paper.runs import Cache, Run


def complete(runs: Iterable[Run], cache: Cache, workers: int) -> None:
    missing = list({run.name: run for run in runs if not cache.holds(run)}.values())
    with _performing(missing, cache, workers) as lines:
        for done, line in enumerate(lines, 1):
            print(f"[{done}/{len(missing)}] {line}", flush=True)


@contextmanager
def _performing(runs: list[Run], cache: Cache, workers: int) -> Iterator[Iterator[str]]:
    if workers == 1:
        _set_up()
        yield map(cache.perform, runs)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _set_up)
    try:
        yield pool.map(cache.perform, runs)
    finally:
        pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for the whole queue


def _set_up() -> None:
    torch.set_num_threads(1)
    threadpool_limits(1)
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
