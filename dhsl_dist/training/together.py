"""A folder that all ranks write into, and that appears only when all have finished."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from dhsl_dist.errors import UserError
from dhsl_dist.parallel.world import World
from dhsl_dist.storage.atomic import draft_of, publish_folder, remove_drafts
from dhsl_dist.storage.formats import Format
from dhsl_dist.storage.formats.model import MODEL

SECONDS_TO_SEE = 65


@contextmanager
def failing_together(world: World) -> Iterator[None]:
    """Wait for all ranks, and raise on all if any could not write. Call no collective inside."""
    fault = ""
    try:
        yield
    except (OSError, SafetensorError, UserError) as error:
        fault = str(error) or type(error).__name__
    if fault := max(world.texts(fault)):
        raise OSError(fault)


@contextmanager
def writing_together(world: World, folder: Path, kind: Format = MODEL) -> Iterator[Path]:
    """Lend all ranks one draft of `folder`. Rank 0 must hold the run folder's lock."""
    draft = folder.with_name(world.texts(draft_of(folder).name)[0])
    try:
        with failing_together(world):
            if world.is_main:
                remove_drafts(folder)
                draft.mkdir(parents=True)
        with failing_together(world):
            if not world.is_main:
                _wait_to_see(draft, world.rank)
        with failing_together(world):
            yield draft
        with failing_together(world):
            if world.is_main:
                publish_folder(draft, folder, kind.files)
    except OSError as error:
        shutil.rmtree(draft, ignore_errors=True)
        raise UserError(
            f"could not write {folder}; what was saved before is intact: {error}"
        ) from error


def _wait_to_see(draft: Path, rank: int) -> None:
    """NFS may remember for a while that the folder was not there."""
    deadline = time.monotonic() + SECONDS_TO_SEE
    while not draft.is_dir():
        if time.monotonic() > deadline:
            raise OSError(f"rank {rank} cannot see it, so run.dir is not on a shared file system")
        time.sleep(0.1)
