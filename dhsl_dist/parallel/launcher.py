"""How ranks find each other through their launcher's store, and go when torchrun goes."""

import os
import socket
import threading
import time
import uuid
from typing import Any

import torch.distributed as dist

POLL_SECONDS = 0.02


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
        name = store.get(f"name/{store.add('tickets', 1)}").decode()
        store.add(f"{name}/present", 1)
        return name
    name, answered, deadline = uuid.uuid4().hex, 0, time.monotonic() + store.timeout.total_seconds()
    while store.add(f"{name}/present", 0) < size - 1:
        while answered < store.add("tickets", 0):
            answered += 1
            store.set(f"name/{answered}", name)
        if time.monotonic() > deadline:
            raise dist.DistStoreError(f"not all {size} ranks started within {store.timeout}")
        time.sleep(POLL_SECONDS)
    return name


def _exit_with_torchrun() -> None:
    """torchrun's workers outlive its SIGKILL, and would go on holding the run folder."""
    launcher = os.getppid()

    def watch() -> None:
        while os.getppid() == launcher:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        # It may have died during our imports. torch would try its store for half an hour.
        address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        try:
            socket.create_connection(address, timeout=5).close()
        except ConnectionRefusedError:
            raise SystemExit("error: the torchrun that started this job is gone") from None
        except OSError:
            pass  # torch tries again, and says why if it fails
