"""A command on all the ranks of a job: it fails on all of them, with one message and no hang."""

import os
import sys
import time
from collections.abc import Callable
from typing import NoReturn, TypeVar

from dhsl_dist.command import run_command
from dhsl_dist.parallel.world import World, lost_a_rank

T = TypeVar("T")
SECONDS_FOR_THE_CAUSE = 1.0


def run_on_ranks(name: str, schema: type[T], work: Callable[[T, World], None]) -> None:
    world = World.from_launcher()

    def fail(message: str) -> NoReturn:
        world.report_failure_once(lambda: _print_error(message))
        _exit(2)

    def guarded(settings: T) -> None:
        try:
            work(settings, world)
        except RuntimeError as error:
            if not lost_a_rank(error):
                raise
            # The rank that failed first has the cause, and its exit makes the launcher end this.
            time.sleep(SECONDS_FOR_THE_CAUSE)
            _print_error(
                f"rank {world.rank} lost contact with another rank, which died, hung for longer "
                f"than run.timeout or cannot be reached: {str(error).splitlines()[0]}"
            )
            _exit(1)

    run_command(name, schema, guarded, fail)
    world.disconnect()


def _print_error(message: str) -> None:
    print(f"error: {message}", file=sys.stderr, flush=True)


def _exit(status: int) -> NoReturn:
    """At once: an orderly teardown can wait for ever on a rank that is gone."""
    sys.stdout.flush()
    os._exit(status)
