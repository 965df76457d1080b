"""Requests to save and exit: SIGTERM, Ctrl-C, SIGUSR1, or a file."""

import signal
import time
from pathlib import Path
from typing import ClassVar, Self

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
ECHO_SECONDS = 1.0  # a signal can come twice: from SLURM or the terminal, and from the launcher


class StopRequest:
    """True once this rank has been asked. Ranks act on it only after they have agreed."""

    # Of the process: a signal that comes as one trial of a sweep ends must stop the next.
    _signalled_at: ClassVar[float | None] = None

    def __init__(self, *files: Path | str | None) -> None:
        self._files = [Path(file).expanduser() for file in files if file]

    def __enter__(self) -> Self:
        self._handlers = [signal.signal(number, self._note) for number in SIGNALS]
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure or self._signalled_at is None:  # or the echo would kill a rank as it exits
            for number, handler in zip(SIGNALS, self._handlers, strict=True):
                signal.signal(number, handler)

    def __bool__(self) -> bool:
        return self._signalled_at is not None or any(file.exists() for file in self._files)

    def acknowledge(self) -> None:
        """A file's removal tells whoever made it that the job saved and has more to do."""
        for file in self._files:
            file.unlink(missing_ok=True)

    @classmethod
    def _note(cls, number: int, _: object) -> None:
        if cls._signalled_at is None:
            cls._signalled_at = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() > cls._signalled_at + ECHO_SECONDS:
            raise KeyboardInterrupt  # Ctrl-C again: the user will not wait for the save
