"""The ranks of a job and the collectives between them."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from dhsl_dist.errors import require
from dhsl_dist.ops.recycling import recycled
from dhsl_dist.parallel.environment import environment_defaults
from dhsl_dist.parallel.launcher import POLL_SECONDS, meet

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def lost_a_rank(error: BaseException) -> bool:
    """Whether another rank died, hung or cannot be reached. gloo raises plain RuntimeErrors."""
    transport = isinstance(error, RuntimeError) and "gloo/transport" in str(error)
    return transport or isinstance(error, dist.DistError)


class World:
    """This process's place in the job. `World()` is a job of one, with no process group."""

    def __init__(self, rank: int = 0, size: int = 1, store: Any = None) -> None:
        self.rank, self.size = rank, size
        self.device = torch.device("cpu")
        self.seconds_in_collectives = 0.0
        self._store = store or dist.HashStore()
        self._announcements = self._connections = 0
        self.until_disconnected: ExitStack | None = None  # what ends with the process group

    @classmethod
    def from_launcher(cls) -> "World":
        """Meet the ranks that torchrun or deepspeed started. Collectives need `connect` first."""
        return cls(*meet()) if "RANK" in os.environ else cls()

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def local_size(self) -> int:
        """The ranks on this machine."""
        return int(os.environ.get("LOCAL_WORLD_SIZE", os.environ.get("LOCAL_SIZE", "1")))

    def choose_device(self) -> None:
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        require(
            not gpus or self.local_size <= gpus,
            f"{self.local_size} ranks were started on a machine with {gpus} GPU(s): use "
            f"--nproc_per_node={gpus}, or set CUDA_VISIBLE_DEVICES= to run on the CPU",
        )
        if gpus:
            index = os.environ.get("LOCAL_RANK") or torch.cuda.current_device()
            self.device = torch.device("cuda", int(index))
            torch.cuda.set_device(self.device)

    def connect(self, timeout_seconds: float) -> None:
        """Start the process group, unless it is there already: a sweep's trials share one."""
        if self.until_disconnected:
            return
        require(not dist.is_initialized(), "this process has a process group of its own already")
        variables = {"LOCAL_RANK": str(self.device.index or 0)}  # or DeepSpeed looks for MPI
        if self.local_size == self.size:  # then no port need be open to the network
            variables |= {"GLOO_SOCKET_IFNAME": LOOPBACK, "NCCL_SOCKET_IFNAME": LOOPBACK}
        on_gpu, self._connections = self.device.type == "cuda", self._connections + 1
        with ExitStack() as stack:
            stack.enter_context(environment_defaults(**variables))
            stack.callback(setattr, sys, "excepthook", sys.excepthook)  # torch wraps it
            dist.init_process_group(
                "nccl" if on_gpu else "gloo",
                store=dist.PrefixStore(f"group/{self._connections}", self._store),
                rank=self.rank,
                world_size=self.size,
                timeout=timedelta(seconds=timeout_seconds),
                device_id=self.device if on_gpu else None,
            )
            stack.callback(dist.destroy_process_group)
            self.until_disconnected = stack.pop_all()

    def disconnect(self) -> None:
        if stack := self.until_disconnected:
            self.barrier()
            self.until_disconnected = None
            stack.close()

    def main_decides(self, work: Callable[[], Any]) -> Any:
        """Run `work` on rank 0 and give every rank its JSON result, however long it takes."""
        self._announcements += 1
        key = f"announcement/{self._announcements}"
        if self.is_main:
            self._store.set(key, json.dumps(work()))
        while not self._store.check([key]):
            require(not self._store.check(["failure/reported"]), "another rank failed")
            time.sleep(POLL_SECONDS)
        return json.loads(self._store.get(key))

    def report_failure_once(self, report: Callable[[], None]) -> None:
        """The first rank to fail reports. The others wait, since an exit gets it killed."""
        if self._store.add("failure/count", 1) == 1:
            report()
            self._store.set("failure/reported", "")
        self._store.wait(["failure/reported"], timedelta(seconds=10))

    def exchange(self, rows: Tensor, sent: Sequence[int], received: Sequence[int]) -> Tensor:
        """Send `sent[r]` of the rows to rank r, and give those that arrive. Gradients go back."""
        return rows if self.size == 1 else _Exchange.apply(rows, self, sent, received)

    def _all_to_all(self, rows: Tensor, sent: Sequence[int], received: Sequence[int]) -> Tensor:
        arrived = recycled(rows, (sum(received), *rows.shape[1:]))
        with self._collective():
            dist.all_to_all_single(arrived, rows.contiguous(), list(received), list(sent))
        return arrived

    def all_gather(self, rows: Tensor, counts: Sequence[int] | None = None) -> Tensor:
        """Every rank's rows, in rank order. gloo's all-gather is slower and needs equal counts."""
        if counts is None:
            counts = self.stack(torch.tensor(len(rows), device=self.device)).tolist()
        return self.exchange(torch.cat([rows] * self.size), [len(rows)] * self.size, counts)

    def stack(self, value: Tensor) -> Tensor:
        """[ranks, ...]: a small tensor from every rank, in one message each."""
        return self.all_gather(value[None], [1] * self.size)

    def sum(self, value: Tensor) -> Tensor:
        return self.stack(value).sum(0)

    def count(self, number: int) -> int:
        return int(self.sum(torch.tensor(number, device=self.device)))

    def collect_bytes(self, payload: bytes, everywhere: bool = False) -> list[bytes]:
        """Every rank's payload in rank order: on rank 0 alone, or on all the ranks."""
        receivers = self.size if everywhere else 1
        rows = torch.from_numpy(np.frombuffer(bytearray(payload * receivers), np.uint8))
        sizes = self.stack(torch.tensor(len(payload), device=self.device)).tolist()
        sent = [len(payload) * (rank < receivers) for rank in range(self.size)]
        received = [size * (self.rank < receivers) for size in sizes]
        arrived = self.exchange(rows.to(self.device), sent, received) if any(sizes) else rows
        parts = arrived.cpu().split(received) if self.rank < receivers else ()
        return [part.numpy().tobytes() for part in parts]

    def texts(self, own: str) -> list[str]:
        """Every rank's short text, on every rank."""
        payloads = self.collect_bytes(own.encode(errors="backslashreplace"), everywhere=True)
        return [payload.decode() for payload in payloads]

    def mean_in_place(self, bucket: Tensor) -> None:
        if self.size > 1:
            with self._collective():
                dist.all_reduce(bucket)
            bucket /= self.size

    def broadcast(self, tensor: Tensor, source: int) -> Tensor:
        if self.size > 1:
            with self._collective():
                dist.broadcast(tensor, source)
        return tensor

    def barrier(self) -> None:
        self.count(0)

    @contextmanager
    def _collective(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds_in_collectives += time.perf_counter() - started


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, world: World, sent: Sequence[int], received: Sequence[int]
    ) -> Tensor:
        ctx.way_back = world, received, sent
        return world._all_to_all(rows, sent, received)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        world, sent, received = ctx.way_back
        return world._all_to_all(gradient, sent, received), None, None, None
