"""The dataset of a run. It lies in the run folder, since a shared one may be replaced any time."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from dhsl_dist.data.config import DataConfig
from dhsl_dist.data.manifest import Manifest
from dhsl_dist.errors import UserError
from dhsl_dist.parallel.world import World
from dhsl_dist.preparation import open_prepared, prepare
from dhsl_dist.storage.atomic import draft_of, publish_folder, sync
from dhsl_dist.storage.formats.dataset import DATASET
from dhsl_dist.storage.paths import local_path
from dhsl_dist.training.config import JobConfig
from dhsl_dist.training.run_folder import RunFolder
from dhsl_dist.training.settings import build, storable
from dhsl_dist.training.sizing import check_size

ATTEMPTS = 20


def obtain_dataset(
    config: JobConfig, world: World, run: RunFolder, log: Callable[[str], None]
) -> Path:
    """Prepare or open the dataset, check that the job can use it, and give its place in the run."""
    data, resuming = config.data, run.holds_work()
    shared = None if data.dir is None else local_path("data.dir", data.dir)
    source = shared or run.own_data
    if resuming and data.input is None:
        started_here = shared is None or (run.started_from(shared) and DATASET.is_in(run.dataset()))
        source = run.dataset() if started_here else source
        data = _changed_data_settings(config, run)
        if started_here and shared and not _holds(shared, Manifest.read(source)):
            log(
                f"{shared} has changed since this run began, and the run keeps its own copy: "
                "to train on the new data, choose another run.dir."
            )
    for _ in range(ATTEMPTS):
        if data.input is None and (shared or resuming):
            manifest = open_prepared(data, source)
        else:
            manifest = prepare(data, source, config.seed, log, run.approve)
        run.approve(manifest)
        check_size(config, manifest, world, log)
        if source == run.own_data and shared is None:
            return source
        if _pin(source, manifest, run.pinned_data):
            return run.pinned_data
    raise UserError(f"other jobs keep replacing {source}: give this one a data.dir of its own")


def _changed_data_settings(config: JobConfig, run: RunFolder) -> DataConfig:
    """A run on a prepared dataset has recorded defaults that the dataset need not follow."""
    recorded, asked = run.read_settings()[0], storable(config)
    changed = [key for key in asked if key.startswith("data.") and asked[key] != recorded[key]]
    return build(DataConfig, {key.removeprefix("data."): asked[key] for key in changed})


def _pin(shared: Path, expected: Manifest, copy: Path) -> bool:
    """Hard-link or copy the dataset. Returns False if `shared` was replaced meanwhile.

    It takes no lock, because a shared dataset may lie where this user cannot write.
    """
    if _holds(copy, expected):
        return True
    index, draft = shared / DATASET.index, draft_of(copy)
    try:
        with index.open("rb") as first:  # while it is open, no other file can get its inode
            for file in [file for pattern in DATASET.files for file in shared.glob(pattern)]:
                _link_or_copy(file, draft / file.relative_to(shared))
            unchanged = os.path.samestat(os.fstat(first.fileno()), index.stat())
        if whole := unchanged and _holds(draft, expected):
            publish_folder(draft, copy, DATASET.files)
        return whole
    except FileNotFoundError:
        return False
    except OSError as error:
        raise UserError(f"could not copy the dataset {shared} to {copy}: {error}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _holds(folder: Path, manifest: Manifest) -> bool:
    return DATASET.is_in(folder) and Manifest.read(folder).fingerprint == manifest.fingerprint


def _link_or_copy(file: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    try:
        place.hardlink_to(file.resolve())
    except OSError:  # another file system, or another user's file
        shutil.copyfile(file, place)
        sync(place)
