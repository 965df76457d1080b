"""A folder that all ranks write into, and that appears only when all have finished."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from dhsl_dist.atomic import draft_of, publish_folder, start_folder
from dhsl_dist.errors import UserError, require
from dhsl_dist.parallel.world import World


@contextmanager
def writing_together(world: World, folder: Path) -> Iterator[Path]:
    draft = draft_of(folder)
    try:
        if world.leads:
            start_folder(folder)
        world.barrier()
        require(draft.is_dir(), f"rank {world.rank} cannot see {draft}: use a shared file system")
        yield draft
        world.barrier()
        if world.leads:
            publish_folder(folder)
    except (OSError, SafetensorError) as error:
        shutil.rmtree(draft, ignore_errors=True)
        raise UserError(
            f"could not write {folder}; what was saved before is intact: {error}"
        ) from error
