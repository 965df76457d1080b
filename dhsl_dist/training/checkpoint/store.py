"""Checkpoints that each rank writes for its own rows, and that any number of ranks can read."""

import json
import shutil
from collections.abc import Callable
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from dhsl_dist.errors import require
from dhsl_dist.parallel.shard import boundaries
from dhsl_dist.parallel.world import World
from dhsl_dist.storage.atomic import draft_of, restore_retired, sync
from dhsl_dist.storage.formats import NotThisFormat, checksum
from dhsl_dist.storage.formats.checkpoint import CHECKPOINT
from dhsl_dist.training.checkpoint.state import Progress, Tensors
from dhsl_dist.training.together import failing_together, writing_together


def _part(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank:05d}.safetensors"


def list_checkpoints(directory: Path) -> list[Path]:
    """Newest first."""
    return sorted(directory.glob("step-" + "[0-9]" * 9), reverse=True)


def recover_checkpoints(directory: Path) -> None:
    """Put back one that a killed job was replacing. Only the run folder's holder may call it."""
    for folder in directory.glob(".step-*.retired"):
        restore_retired(directory / folder.stem[1:])


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        with safe_open(_part(folder, 0), "pt") as first:
            progress, names = json.loads(first.metadata()["progress"]), first.keys()
        fields = CHECKPOINT.read(folder, progress=progress, tensors={name: name for name in names})
        self.folder, self.progress = folder, Progress(**fields["progress"])
        self._parts, self._stored_names = len(fields["sha256"]), fields["tensors"]

    @torch.no_grad()
    def fill(self, tensors: Tensors) -> None:
        """Overwrite the tensors, reading only the rows that this rank owns now."""
        with safe_open(_part(self.folder, 0), "pt") as first:
            for name, tensor in tensors.whole.items():
                if stored := self._stored_names[name]:
                    tensor.copy_(first.get_tensor(stored))
        for name, (shard, tensor) in tensors.rows.items():
            stored = self._stored_names[name]
            for rank, (begin, end) in enumerate(pairwise(boundaries(shard.total, self._parts))):
                start, stop = max(begin, shard.start), min(end, shard.stop)
                if stored and start < stop:
                    with safe_open(_part(self.folder, rank), "pt") as part:
                        rows = part.get_slice(stored)[start - begin : stop - begin]
                        tensor[start - shard.start : stop - shard.start] = rows


class Checkpoints:
    def __init__(self, world: World, directory: Path) -> None:
        self.world, self.directory = world, directory

    def save(self, progress: Progress, tensors: Tensors, keep: int) -> None:
        world, folder = self.world, self.directory / f"step-{progress.step:09d}"
        own = {name: rows for name, (_, rows) in tensors.rows.items()}
        # Copies, because safetensors refuses views that share one buffer.
        own |= {name: whole.clone() for name, whole in tensors.whole.items() if world.is_main}
        with writing_together(world, folder, CHECKPOINT) as draft:
            with failing_together(world):
                if world.is_main:
                    self._remove_leftovers(but=draft)  # their space may be needed
                part = _part(draft, world.rank)
                save_file(own, part, {"progress": json.dumps(asdict(progress))})
                part.chmod(draft.stat().st_mode & 0o666)
                sync(part)
                digest = checksum(part)
            digests = world.texts(digest)
            if world.is_main:
                CHECKPOINT.write(draft, {"sha256": digests})
        if world.is_main:
            for old in list_checkpoints(self.directory)[keep:]:
                # Renamed first, so that a kill cannot leave half of one to be called damaged.
                old.rename(draft_of(old))
            self._remove_leftovers()

    def newest(self, report: Callable[[str], None], set_aside: bool) -> Checkpoint | None:
        """The newest that is whole. With `set_aside`, newer damaged ones are renamed."""
        world = self.world
        damaged: list[Path] = []
        names = world.main_decides(lambda: [f.name for f in list_checkpoints(self.directory)])
        for folder in (self.directory / name for name in names):
            if not (fault := max(world.texts(self._verify(folder)))):
                for other in damaged if set_aside and world.is_main else ():
                    shutil.rmtree(other.with_suffix(".damaged"), ignore_errors=True)
                    other.rename(other.with_suffix(".damaged"))
                return Checkpoint(folder)
            report(f"Skipping the checkpoint {folder}: it is damaged ({fault}).")
            damaged.append(folder)
        require(
            not damaged,
            f"no checkpoint in {self.directory} is whole: restore one, or use another run.dir",
        )
        return None

    def _verify(self, folder: Path) -> str:
        """What is wrong with the parts that this rank checks, or nothing.

        A file that cannot be read just now, or is from a later release, is no damage: it raises.
        """
        try:
            digests = CHECKPOINT.read_unmigrated(folder).get("sha256")
            if not digests or not isinstance(digests, list):
                return f"{CHECKPOINT.index} lists no checksums"
            for rank in range(self.world.rank, len(digests), self.world.size):
                if checksum(part := _part(folder, rank)) != digests[rank]:
                    return f"{part.name} fails its checksum"
        except NotThisFormat:
            return f"{CHECKPOINT.index} is missing or cannot be understood"
        except FileNotFoundError as error:
            return f"{Path(error.filename).name} is missing"
        return ""

    def _remove_leftovers(self, but: Path | None = None) -> None:
        for leftover in set(self.directory.glob(".step-*")) - {but}:
            shutil.rmtree(leftover, ignore_errors=True)  # NFS keeps files that are still open
