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
        stopping = False
        try:
            yield
            stopping = self.received()
        except SystemExit:
            stopping = self.received()
            raise
        finally:
            # The signal's echo must not kill a rank that has saved. But after a failure, the
            # launcher's SIGTERM must end the rank before it adds an error of its own.
            for number, handler in handlers.items() if not stopping else ():
                signal.signal(number, handler)

    def _note(self, number: int, _: object) -> None:
        if self._first_at is None:
            self._first_at = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() > self._first_at + ECHO_SECONDS:
            raise KeyboardInterrupt  # Ctrl-C again: the user will not wait for the save
