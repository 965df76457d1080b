"""The folder of a dataset: replaced whole or not at all, and only if it is ours."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

from filelock import FileLock

from dhsl_dist.data.manifest import MANIFEST, Manifest
from dhsl_dist.errors import require

OWN_ENTRIES = {MANIFEST, "users", "items", "edges", ".DS_Store"}


class DatasetFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        # Beside the dataset, since a rename is atomic only within one file system.
        self._lock = self.path.parent / f".{self.path.name}.lock"
        self._work = self.path.parent / f".{self.path.name}.preparing"
        self._earlier = self._work / "earlier"

    def manifest(self) -> Manifest | None:
        return Manifest.read(self.path) if (self.path / MANIFEST).is_file() else None

    def wrote(self, file: Path) -> bool:
        """Whether a file is preparation's own output, which must never be read as a log."""
        inside = file.is_relative_to(self.path) and (self.path / MANIFEST).is_file()
        return inside and file.relative_to(self.path).parts[0] in OWN_ENTRIES

    @contextmanager
    def locked(self) -> Iterator[Path]:
        """Wait for any other writer, and lend an empty scratch folder."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._lock):
            self._clean_up()
            self._require_ours()
            self._work.mkdir(exist_ok=True)
            try:
                # A new name each time: a cluster may still run tasks of an interrupted attempt.
                scratch = Path(mkdtemp(dir=self._work))
                scratch.chmod(self._work.stat().st_mode)
                yield scratch
            finally:
                self._clean_up()

    def replace_with(self, dataset: Path) -> None:
        self._require_ours()
        if self.path.exists():
            self.path.rename(self._earlier)
        dataset.rename(self.path)

    def _clean_up(self) -> None:
        if self._earlier.exists() and not self.path.exists():  # stopped between the two renames
            self._earlier.rename(self.path)
        shutil.rmtree(self._work, ignore_errors=True)

    def _require_ours(self) -> None:
        if not self.path.exists():
            return
        require(self.path.is_dir(), f"{self.path} is a file: set data.dir to a folder")
        entries = {entry.name for entry in self.path.iterdir()}
        foreign = sorted(entries - OWN_ENTRIES if self.manifest() else entries)
        require(
            not foreign,
            f"{self.path} holds files that are not a prepared dataset's ({', '.join(foreign[:3])})"
            " and will not be replaced: set data.dir to a new or empty folder",
        )
