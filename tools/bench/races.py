"""Us beside the peers, on the same data and cores."""

import json
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from dhsl_dist import Recommender
from dhsl_dist.cli.command import job_settings
from dhsl_dist.data.sides import Sides
from dhsl_dist.training import job
from tools.bench.contestant import Ours, ranking_dataset, this_world
from tools.bench.lightgcn import lightgcn_epochs
from tools.bench.paper_peers import PygConvolution, SparseConvolution, peer_step
from tools.bench.timing import race, seconds

# The best of a grid on validation data. More iterations gain nothing.
ALS = {"factors": 128, "alpha": 40, "regularization": 50, "iterations": 5, "random_state": 0}
LIGHTGCN_GOAL = 0.16
SINGLE_USERS = 300
RUN = "gowalla-run"


def paper_step(data: Path, scratch: Path, turns: int) -> None:
    ours = Ours(ranking_dataset(data, "taobao", scratch), "model=paper")
    ours.start()
    peers = {"torch.sparse": SparseConvolution, "PyG HypergraphConv": PygConvolution}
    steps = {"ours": ours.step}
    steps |= {name: peer_step(kind, ours.config.model, ours.shard) for name, kind in peers.items()}
    for _ in range(ours.config.model.contrast.bank // ours.config.model.contrast.anchors):
        ours.step()  # fills the bank

    def in_a_run(step: Callable[[], None]) -> float:
        step()  # the one before left the caches and the heap to another contestant
        return seconds(step)

    race("A model=paper step on taobao", {n: partial(in_a_run, s) for n, s in steps.items()}, turns)


def fitted_als(matrix: Any) -> Any:
    from implicit.cpu.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):  # as implicit advises: it has its own threads
        model = AlternatingLeastSquares(**ALS)
        model.fit(matrix, show_progress=False)
    return model


def als(data: Path, scratch: Path, turns: int) -> None:
    ours = Ours(ranking_dataset(data, "gowalla", scratch))
    matrix = ours.matrix()
    peer = fitted_als(matrix)
    goal = ours.recall_of_factors(Sides(peer.user_factors, peer.item_factors).map(torch.tensor))

    def recall_after(steps: int) -> tuple[float, float]:
        started = time.perf_counter()
        ours.start()
        for _ in range(steps):
            ours.step()
        model = ours.model()
        return time.perf_counter() - started, ours.recall(model)

    steps = 0
    while (recall := recall_after(steps)[1]) < goal:
        steps += max(1, steps // 4)
    contestants = {
        f"ours ({recall:.4f} at step {steps})": lambda: recall_after(steps)[0],
        f"implicit ALS ({goal:.4f})": partial(seconds, partial(fitted_als, matrix)),
    }
    race("gowalla, from data in memory to ALS's validation Recall@20", contestants, turns)


def _gowalla_run(data: Path, scratch: Path) -> Path:
    folders = f"data.dir={ranking_dataset(data, 'gowalla', scratch)}", f"run.dir={scratch / RUN}"
    job.train(job_settings(*folders), this_world(), lambda _: None)
    return scratch / RUN


def lightgcn(data: Path, scratch: Path, turns: int) -> None:
    """One turn. The peer gets our time, and only its training is on the clock."""
    ours = Ours(ranking_dataset(data, "gowalla", scratch))
    shutil.rmtree(scratch / RUN, ignore_errors=True)
    ours_took = seconds(partial(_gowalla_run, data, scratch))
    final = json.loads((scratch / RUN / "metrics.json").read_text())["valid"]["recall@20"]
    print(f"gowalla, validation Recall@20\n  ours: {final:.4f}, exported after {ours_took:.0f} s")
    for spent, factors in lightgcn_epochs(ours.matrix()):
        recall = ours.recall_of_factors(factors)
        print(f"  PyG LightGCN: {recall:.4f} after {spent:.0f} s", flush=True)
        if spent > ours_took and (recall >= LIGHTGCN_GOAL or spent > 2 * ours_took):
            break


def serving(data: Path, scratch: Path, turns: int) -> None:
    model = Recommender.load(_gowalla_run(data, scratch))
    matrix = Ours(scratch / "gowalla").matrix()
    peer, rows = fitted_als(matrix), np.arange(matrix.shape[0])
    names, histories = model.users.to_pylist(), [matrix[row] for row in range(SINGLE_USERS)]

    def typical(call: Any) -> float:
        return float(np.median([seconds(partial(call, row)) for row in range(SINGLE_USERS)]))

    model.recommend(names[0])
    everyone = {
        "ours": partial(seconds, lambda: model.recommend(names, 20)),
        "implicit": partial(seconds, lambda: peer.recommend(rows, matrix, 20)),
    }
    with threadpool_limits(1, "blas"):  # for one user it has no threads of its own, so not below
        race("Top 20 for all gowalla users", everyone, turns)
    one = {
        "ours": partial(typical, lambda row: model.recommend(names[row], 20)),
        "implicit": partial(typical, lambda row: peer.recommend(row, histories[row], 20)),
    }
    race("Top 20 for one user", one, turns)
