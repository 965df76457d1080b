"""How ranks find each other through their launcher's store, and go when torchrun goes."""

import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any

import psutil
import torch.distributed as dist

POLL_SECONDS, PROBE_SECONDS = 0.02, 5
LAUNCHER = os.getppid()


def meet() -> tuple[int, int, Any]:
    """This rank, the number of ranks, and a store that holds no key of an earlier attempt."""
    if dist.is_torchelastic_launched():
        _exit_with_torchrun()
    store, rank, size = next(dist.rendezvous("env://"))
    name = _name_the_attempt(dist.PrefixStore("dhsl", store), rank, size)
    return rank, size, dist.PrefixStore(f"dhsl/{name}", store)


def _name_the_attempt(store: Any, rank: int, size: int) -> str:
    """torchrun's store outlives a restart, and its nodes do not count restarts alike."""
    if rank:
        name = store.get(f"name/{store.add('requests', 1)}").decode()
        store.add(f"{name}/present", 1)
        return name
    name, answered, deadline = uuid.uuid4().hex, 0, time.monotonic() + store.timeout.total_seconds()
    while store.add(f"{name}/present", 0) < size - 1:
        while answered < store.add("requests", 0):
            answered += 1
            store.set(f"name/{answered}", name)
        if time.monotonic() > deadline:
            raise dist.DistStoreError(f"not all {size} ranks started within {store.timeout}")
        time.sleep(POLL_SECONDS)
    return name


def _exit_with_torchrun() -> None:
    """torchrun's workers outlive its SIGKILL, and would go on holding the run folder."""

    def watch() -> None:
        while os.getppid() == LAUNCHER:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        # It may have died during our imports. torch would try its store for half an hour.
        fault = _probe(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        if isinstance(fault, ConnectionRefusedError):
            raise SystemExit("error: the torchrun that started this job is gone")


def stranded_torchrun() -> psutil.Process | None:
    """Our torchrun, if it is cut off from its rendezvous host.

    It then blocks in a read, deaf to SIGTERM, until TCP gives up a quarter of an hour later.
    """
    if int(os.environ.get("GROUP_WORLD_SIZE", "1")) == 1 or os.getppid() != LAUNCHER:
        return None
    with suppress(psutil.Error):
        torchrun = psutil.Process(LAUNCHER)
        links = torchrun.net_connections("tcp")
        served = {link.laddr.port for link in links if link.status == psutil.CONN_LISTEN}
        for host in {link.raddr for link in links if link.raddr and link.laddr.port not in served}:
            # A refusal is an answer, and torchrun notices that by itself.
            if (fault := _probe(*host)) and not isinstance(fault, ConnectionRefusedError):
                return torchrun
    return None


def _probe(host: str, port: int) -> OSError | None:
    try:
        socket.create_connection((host, port), PROBE_SECONDS).close()
    except OSError as error:
        return error
    return None
