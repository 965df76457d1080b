"""The Dask cluster: the user's own, or a local one that lives as long as the work."""

import logging
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import dask
import duckdb
from dask.system import CPU_COUNT
from distributed import Client, KilledWorker, Scheduler, SpecCluster, Worker, as_completed
from distributed.comm import get_address_host_port, inproc
from distributed.system import MEMORY_LIMIT
from tqdm import tqdm

from dhsl_dist.data.config import DataConfig
from dhsl_dist.errors import UserError, require

Result = TypeVar("Result")

MEMORY_PER_THREAD = 2**30
WAIT_SECONDS = 30  # for a cluster's scheduler, and then for its first worker
USE_LESS_MEMORY = "lower data.workers, data.block_bytes and data.partition_rows"
OUT_OF_MEMORY = f"preparation ran out of memory: {USE_LESS_MEMORY}"
LOCAL_SETTINGS = {
    # Dask always opens an HTTP port on the scheduler and the worker. These serve nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}


class Cluster:
    def __init__(self, client: Client) -> None:
        self._client = client

    def map(
        self, title: str, task: Callable[..., Result], work: Iterable[Any], *shared: Any
    ) -> list[Result]:
        """Run `task(each, *shared)` for each of `work`. The results are small and in order."""
        futures = [
            self._client.submit(_attempt, _Call(task, each, *shared), pure=False) for each in work
        ]
        results = {}
        hidden = not sys.stderr.isatty()
        try:
            done = as_completed(futures, with_results=True, loop=self._client.loop)
            for future, result in tqdm(done, title, len(futures), leave=False, disable=hidden):
                if isinstance(result, UserError | OSError | CancelledError):
                    self._client.cancel(futures)
                    raise result
                results[future.key] = result
        except KilledWorker as error:
            raise UserError(
                f"workers keep dying at the step '{title}', most likely for lack of memory: "
                + USE_LESS_MEMORY
            ) from error
        except CancelledError as error:
            raise UserError(f"the Dask scheduler was lost at the step '{title}'") from error
        return [results[future.key] for future in futures]


class _Call:
    """A task with its arguments, which Dask need not search for futures."""

    def __init__(self, task: Callable[..., Any], *arguments: Any) -> None:
        self.task, self.arguments = task, arguments


def _attempt(call: _Call) -> Any:
    try:
        return call.task(*call.arguments)
    except (MemoryError, duckdb.OutOfMemoryException):
        return UserError(OUT_OF_MEMORY)
    except (UserError, OSError) as error:
        return error  # raised, it would be logged with a traceback by the worker


@contextmanager
def open_cluster(config: DataConfig, scratch: Path) -> Iterator[Cluster]:
    with ExitStack() as stack:
        logger = logging.getLogger("distributed")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        if config.scheduler is None:
            stack.enter_context(dask.config.set(LOCAL_SETTINGS))
            local = stack.enter_context(_local_cluster(config.workers, scratch))
            client = stack.enter_context(Client(local, set_as_default=False))
        else:
            client = stack.enter_context(_connect(config.scheduler, scratch))
        yield Cluster(client)


def _local_cluster(threads: int | None, scratch: Path) -> SpecCluster:
    """Threads, not processes: Arrow and NumPy release the GIL, and threads start at once.

    Not LocalCluster, whose worker listens on all addresses unless it is given a dashboard.
    """
    inproc.global_manager._ip = "127.0.0.1"  # or Dask looks for a route to the internet, and warns
    private = {"protocol": "inproc://", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    worker = {
        "nthreads": threads or max(1, min(CPU_COUNT, MEMORY_LIMIT // MEMORY_PER_THREAD)),
        "memory_limit": 0,  # a paused worker would wait for ever: Dask holds nothing it could spill
        "local_directory": str(scratch),
    }
    return SpecCluster(
        scheduler={"cls": Scheduler, "options": private | {"port": 0}},
        workers={"local": {"cls": Worker, "options": private | worker}},
        silence_logs=logging.CRITICAL,
    )


@contextmanager
def _connect(address: str, scratch: Path) -> Iterator[Client]:
    with ExitStack() as stack:
        try:
            # Asked first, since Dask is slow and noisy to give up on a misspelt host.
            socket.getaddrinfo(*get_address_host_port(address))
            client = Client(address, timeout=WAIT_SECONDS, set_as_default=False)
            stack.enter_context(client)
            client.wait_for_workers(1, timeout=WAIT_SECONDS)
        except (OSError, ValueError) as error:
            raise UserError(f"data.scheduler={address} has no worker to offer: {error}") from error
        ready = client.run(_is_ready, scratch, on_error="return")
        require(
            all(answer is True for answer in ready.values()),
            f"every worker of data.scheduler must have dhsl-dist installed and see {scratch}",
        )
        yield client


def _is_ready(scratch: Path) -> bool:
    return scratch.is_dir()
