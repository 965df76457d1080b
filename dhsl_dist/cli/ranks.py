"""A command on all the ranks of a job: it fails on all of them, with one message and no hang."""

import json
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypeVar

from dhsl_dist.cli.command import run_command
from dhsl_dist.parallel.launcher import stranded_torchrun
from dhsl_dist.parallel.world import World, lost_a_rank
from dhsl_dist.safe_text import for_terminal
from dhsl_dist.storage.atomic import write_text
from dhsl_dist.training.settings import Settings

T = TypeVar("T")
SECONDS_FOR_THE_CAUSE = 1.0
SECONDS_TO_REPORT = 10.0


def run_on_ranks(
    name: str,
    schema: type[T],
    work: Callable[[T, World], None],
    resolve: Callable[[Settings, Settings, World], T] | None = None,
) -> None:
    """As `run_command`, whose functions here get the world as well."""
    # The deepspeed launcher adds this beside LOCAL_RANK, and Hydra would refuse it.
    sys.argv[1:] = [word for word in sys.argv[1:] if not word.startswith("--local_rank=")]
    world = World.from_launcher()

    def fail(message: str, status: int = 2) -> NoReturn:
        # Asking who reports needs the network, which may be what failed.
        deadline = threading.Timer(SECONDS_TO_REPORT, _report_and_exit, (message, status))
        deadline.start()
        try:
            world.report_failure_once(lambda: _report(message))
        except RuntimeError:
            _report_and_exit(message, status)
        _exit(status)

    def guarded(settings: T) -> None:
        try:
            work(settings, world)
        except RuntimeError as error:
            if not lost_a_rank(error):
                raise
            # The rank that failed first has the cause, and its exit makes the launcher end this.
            time.sleep(SECONDS_FOR_THE_CAUSE)
            detail = re.sub(r"^\[.*?\] *", "", str(error).splitlines()[0]).split(". ")[0]
            _report(
                f"rank {world.rank} lost contact with another rank, which died, hung for longer "
                f"than run.timeout or cannot be reached: {detail}"
            )
            if torchrun := stranded_torchrun():
                _report("the rendezvous host cannot be reached either: ending this node's torchrun")
                torchrun.kill()
            _exit(1)

    try:
        on_ranks = (lambda composed, given: resolve(composed, given, world)) if resolve else None
        run_command(name, schema, guarded, fail, on_ranks)
    except SystemExit as end:
        if end.code:
            raise
    except Exception:
        fail(f"rank {world.rank} crashed.\n{traceback.format_exc().rstrip()}", 1)
    world.disconnect()
    if world.size > 1:
        _exit(0)  # DeepSpeed keeps gloo's threads alive, and they can abort Python's shutdown


def _report(message: str) -> None:
    message = for_terminal(message)
    sys.stderr.write(f"error: {message}\n")
    sys.stderr.flush()
    if file := os.environ.get("TORCHELASTIC_ERROR_FILE"):
        # torchrun ends its own long report with the earliest of these, as the root cause.
        cause = {"message": message.splitlines()[-1], "extraInfo": {"timestamp": time.time() - 1}}
        with suppress(OSError):
            write_text(Path(file), json.dumps({"message": cause}))


def _report_and_exit(message: str, status: int) -> NoReturn:
    _report(message)
    _exit(status)


def _exit(status: int) -> NoReturn:
    """At once: an orderly teardown can wait for ever on a rank that is gone."""
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)
