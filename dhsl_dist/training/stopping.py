"""Requests to save and exit: SIGTERM, Ctrl-C, SIGUSR1, or a file."""

import signal
from pathlib import Path
from typing import Self

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)


class StopRequest:
    """True once this rank has been asked. Ranks act on it only after they have agreed."""

    def __init__(self, file: Path) -> None:
        self.file, self._signalled = file, False

    def __enter__(self) -> Self:
        self._handlers = [signal.signal(number, self._note) for number in SIGNALS]
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in zip(SIGNALS, self._handlers, strict=True):
            signal.signal(number, handler)

    def __bool__(self) -> bool:
        return self._signalled or self.file.exists()

    def acknowledge(self) -> None:
        """The file's removal tells whoever made it that the job saved and has more to do."""
        self.file.unlink(missing_ok=True)

    def _note(self, *_: object) -> None:
        self._signalled = True  # and no more: under SLURM each signal comes twice
