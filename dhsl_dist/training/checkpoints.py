"""Checkpoints that each rank writes for its own rows, and that any number of ranks can read."""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from dhsl_dist.atomic import sync, write_text
from dhsl_dist.data.manifest import read_versioned
from dhsl_dist.errors import UserError, require
from dhsl_dist.parallel.shard import boundaries
from dhsl_dist.parallel.world import World
from dhsl_dist.training.state import Progress, Tensors
from dhsl_dist.training.together import writing_together

FORMAT, FORMAT_VERSION = "dhsl-dist checkpoint", 1
INDEX = "checkpoint.json"


def _part(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank:05d}.safetensors"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_checkpoints(directory: Path) -> list[Path]:
    """Newest first."""
    return sorted(directory.glob("step-" + "[0-9]" * 9), reverse=True)


class Checkpoint:
    def __init__(self, folder: Path, parts: int) -> None:
        self.folder, self._parts = folder, parts
        with safe_open(_part(folder, 0), "pt") as first:
            self.progress = Progress(**json.loads(first.metadata()["progress"]))

    @torch.no_grad()
    def fill(self, tensors: Tensors) -> None:
        """Overwrite the tensors, reading only the rows that this rank owns now."""
        with safe_open(_part(self.folder, 0), "pt") as first:
            for name, tensor in tensors.whole.items():
                tensor.copy_(first.get_tensor(name))
        for name, (shard, tensor) in tensors.rows.items():
            for rank, (begin, end) in enumerate(pairwise(boundaries(shard.total, self._parts))):
                start, stop = max(begin, shard.start), min(end, shard.stop)
                if start < stop:
                    with safe_open(_part(self.folder, rank), "pt") as part:
                        rows = part.get_slice(name)[start - begin : stop - begin]
                        tensor[start - shard.start : stop - shard.start] = rows


class Checkpoints:
    def __init__(self, world: World, directory: Path) -> None:
        self.world, self.directory = world, directory

    def save(self, progress: Progress, tensors: Tensors, keep: int) -> None:
        world, folder = self.world, self.directory / f"step-{progress.step:09d}"
        own = {name: rows for name, (_, rows) in tensors.rows.items()}
        # Copies, because safetensors refuses views that share one buffer.
        own |= {name: whole.clone() for name, whole in tensors.whole.items() if world.leads}
        with writing_together(world, folder) as draft:
            part = _part(draft, world.rank)
            save_file(own, part, {"progress": json.dumps(asdict(progress))})
            part.chmod(draft.stat().st_mode & 0o666)
            sync(part)
            digests = [digest.decode() for digest in world.collect_bytes(_digest(part).encode())]
            if world.leads:
                index = {"format": FORMAT, "format_version": FORMAT_VERSION, "sha256": digests}
                write_text(draft / INDEX, json.dumps(index, indent=2))
        if world.leads:
            for old in list_checkpoints(self.directory)[keep:]:
                # Renamed first, so that a kill cannot leave half of one to be called damaged.
                old.rename(old.with_name(f".{old.name}.partial"))
            for leftover in self.directory.glob(".step-*"):
                shutil.rmtree(leftover)

    def newest(self, report: Callable[[str], None], set_aside: bool) -> Checkpoint | None:
        """The newest that is whole. With `set_aside`, newer damaged ones are renamed."""
        world = self.world
        damaged: list[Path] = []
        names = world.leader_decides(lambda: [f.name for f in list_checkpoints(self.directory)])
        for folder in (self.directory / name for name in names):
            parts, fault = self._verify(folder)
            faults = world.collect_bytes(fault.encode())
            if not world.count(len(fault)):
                for other in damaged if set_aside and world.leads else ():
                    shutil.rmtree(other.with_suffix(".damaged"), ignore_errors=True)
                    other.rename(other.with_suffix(".damaged"))
                return Checkpoint(folder, parts)
            report(f"Skipping the checkpoint {folder}: {max(faults, default=b'').decode()}")
            damaged.append(folder)
        require(
            not damaged,
            f"no checkpoint in {self.directory} is whole: restore one, or use another run.dir",
        )
        return None

    def _verify(self, folder: Path) -> tuple[int, str]:
        """The number of parts, and what is wrong with this rank's share of them."""
        try:
            digests = read_versioned(folder / INDEX, FORMAT, FORMAT_VERSION)["sha256"]
            for rank in range(self.world.rank, len(digests), self.world.size):
                part = _part(folder, rank)
                require(_digest(part) == digests[rank], f"{part.name} fails its checksum")
        except (UserError, OSError, KeyError) as error:
            return 0, f"it is damaged ({error})"
        return len(digests), ""
