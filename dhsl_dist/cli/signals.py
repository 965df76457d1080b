"""SIGTERM, Ctrl-C and SIGUSR1, as requests to save and exit."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
ECHO_SECONDS = 1.0  # a signal can come twice: from SLURM or the terminal, and from the launcher


class StopSignals:
    def __init__(self) -> None:
        self._first_at: float | None = None

    def received(self) -> bool:
        return self._first_at is not None

    @contextmanager
    def caught(self) -> Iterator[None]:
        handlers = {number: signal.signal(number, self._note) for number in SIGNALS}
        yield  # after a failure the process ends
        if not self.received():  # or the echo would kill a rank as it exits
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _note(self, number: int, _: object) -> None:
        if self._first_at is None:
            self._first_at = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() > self._first_at + ECHO_SECONDS:
            raise KeyboardInterrupt  # Ctrl-C again: the user will not wait for the save
