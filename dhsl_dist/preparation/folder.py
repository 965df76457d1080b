"""The folder of a dataset: replaced whole or not at all, and only if it is ours."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from dhsl_dist.data.manifest import Manifest
from dhsl_dist.errors import require
from dhsl_dist.storage import atomic
from dhsl_dist.storage.formats.dataset import DATASET
from dhsl_dist.storage.paths import local_path


class DatasetFolder:
    def __init__(self, path: Path) -> None:
        self.path = local_path("data.dir", path).resolve()

    def manifest(self) -> Manifest | None:
        return Manifest.read(self.path) if DATASET.is_in(self.path) else None

    @contextmanager
    def locked(self) -> Iterator[Path]:
        """Wait for any other writer, and lend an empty scratch folder."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name(f".{self.path.name}.lock")):
            atomic.restore_retired(self.path)
            atomic.remove_drafts(self.path)
            atomic.require_replaceable(self.path, self._own_files())
            scratch = atomic.draft_of(self.path)
            scratch.mkdir()
            try:
                yield scratch
            finally:
                atomic.restore_retired(self.path)
                shutil.rmtree(scratch, ignore_errors=True)

    def replace_with(self, dataset: Path) -> None:
        atomic.publish_folder(dataset, self.path, self._own_files())

    def _own_files(self) -> list[str]:
        require(not self.path.is_file(), f"{self.path} is a file: set data.dir to a folder")
        return [*DATASET.files] if DATASET.is_in(self.path) else []
