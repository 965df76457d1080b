"""Real ranks for tests, and small datasets."""

import json
import multiprocessing
import os
import queue
import runpy
import socket
import subprocess
import sys
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from dhsl_dist.cli.command import job_settings
from dhsl_dist.data.config import DataConfig
from dhsl_dist.data.pairs import Pairs
from dhsl_dist.data.sides import Sides
from dhsl_dist.parallel.shard import Shard
from dhsl_dist.parallel.world import World
from dhsl_dist.preparation import prepare

SMALL = ("model.encoder.width=16", "model.contrast.anchors=32", "model.contrast.bank=100")

# For the commands that tests start: spinning threads crawl when the cores are busy.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Ranks are forked from a server that has done the slow imports once.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        "dhsl_dist.training.job",
        "dhsl_dist.cli.command",
        "distributed",
        "hypothesis",
        "pytest",
        "torch._dynamo",
    ]
)


class RankDied(Exception):
    pass


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def on_ranks(size, function, *arguments):
    """Each rank's result of function(world, *arguments), from real processes that talk by gloo."""
    port, results = free_port(), _processes.Queue()
    ranks = [
        _processes.Process(target=_rank, args=(rank, size, port, results, function, arguments))
        for rank in range(size)
    ]
    for rank in ranks:
        rank.start()
    try:
        found = {}
        for _ in ranks:
            rank, failure, found[rank] = _next_result(results, ranks)
            if failure:
                raise found[rank] from RuntimeError(f"on rank {rank}:\n{failure}")
        return [found[rank] for rank in range(size)]
    finally:
        for rank in ranks:
            rank.kill()
            rank.join()


def _next_result(results, ranks):
    for _ in range(2400):
        try:
            return results.get(timeout=0.1)
        except queue.Empty:
            for rank, process in enumerate(ranks):
                if process.exitcode is not None:
                    raise RankDied(f"rank {rank} ended with status {process.exitcode}") from None
    raise TimeoutError("the ranks gave no answer")


def _rank(rank, size, port, results, function, arguments):
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "MASTER_PORT": port}
    os.environ.update({key: str(value) for key, value in place.items()}, MASTER_ADDR="127.0.0.1")
    os.environ["LOCAL_WORLD_SIZE"] = str(size)
    torch.set_num_threads(1)
    try:
        world = World.from_launcher()
        world.connect(120)
        result = function(world, *arguments)
        world.barrier()
        results.put((rank, None, result))
    except Exception as error:
        results.put((rank, traceback.format_exc(), error))
    multiprocessing.parent_process().join()  # stay connected until the test has its answer


def _train(world, overrides):
    from dhsl_dist.training import job

    said = []
    job.train(job_settings(*overrides), world, said.append)
    return said


def train_saying(dataset, run, *overrides, ranks=1, small=True):
    settings = (f"data.dir={dataset}", f"run.dir={run}", *(SMALL if small else ()), *overrides)
    return "\n".join(on_ranks(ranks, _train, settings)[0])


def train(dataset, run, *overrides, **options):
    train_saying(dataset, run, *overrides, **options)
    return run


def command_line(module, *arguments, ranks=0, launcher=()):
    torchrun = ["-m", "torch.distributed.run", f"--nproc_per_node={ranks}", *launcher]
    meet = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    start = [*torchrun, *meet] if ranks else []
    return [sys.executable, *start, "-m", f"dhsl_dist.{module}", *map(str, arguments)]


def command(module, *arguments, ranks=0, fresh=False, cwd=".", env=None):
    """Run a command in a process of its own. Only a `fresh` one or torchrun pays for imports."""
    line = command_line(module, *arguments, ranks=ranks)
    if ranks or fresh:
        return subprocess.run(line, capture_output=True, text=True, timeout=240, cwd=cwd, env=env)
    with TemporaryDirectory() as folder:
        streams = Path(folder, "stdout"), Path(folder, "stderr")
        place = Path(cwd).resolve(), dict(env or os.environ)
        process = _processes.Process(target=_command, args=(line[2:], *place, streams))
        process.start()
        try:
            process.join(240)
            assert process.exitcode is not None, f"{line} did not end"
        finally:
            process.kill()
        return subprocess.CompletedProcess(line, process.exitcode, *map(Path.read_text, streams))


def _command(line, cwd, env, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = line
    runpy.run_module(line[0], run_name="__main__", alter_sys=True)


def prepared(log, folder, **settings):
    prepare(DataConfig(input=str(log), **settings), folder, seed=0, report=lambda _: None)
    return folder


def losses(run):
    lines = [json.loads(line) for line in (run / "steps.jsonl").read_text().splitlines()]
    assert [line["step"] for line in lines] == list(range(1, len(lines) + 1))
    return np.array([line["loss"] for line in lines])


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def random_behaviors(users, items, behaviors, seed, density=0.15):
    """[users, items] of behaviour bits. The last user and the last item have no edges."""
    present = np.random.default_rng(seed).random((behaviors, users, items)) < density
    present[:, -1], present[:, :, -1] = False, False
    return torch.from_numpy(sum(layer.astype(np.int32) << bit for bit, layer in enumerate(present)))


def local_pairs(world, bits):
    shards = Sides(*(Shard(world, total) for total in bits.shape))
    own = bits[shards.users.start : shards.users.stop]
    user, item = own.nonzero().T
    return shards, Pairs(user.int(), item.int(), own[user, item])


def local_rows(shard, table):
    return table[shard.start : shard.stop]


def normal(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape))
