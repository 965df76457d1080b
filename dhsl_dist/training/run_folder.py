"""The run folder: one job at a time, and never another model's work overwritten."""

import os
from pathlib import Path
from typing import Any, cast

from filelock import FileLock, Timeout
from omegaconf import OmegaConf

from dhsl_dist.data.manifest import Manifest
from dhsl_dist.errors import UserError, require
from dhsl_dist.nested import flatten
from dhsl_dist.storage.atomic import restore_retired, write_text
from dhsl_dist.storage.formats.run import RUN
from dhsl_dist.training.checkpoint.store import list_checkpoints, recover_checkpoints
from dhsl_dist.training.config import JobConfig

# The settings that decide what is learned and which model is the best. The others may change.
DEFINING = ("model.", "seed", "evaluation.metric", "evaluation.users")
LOCK_WAIT_SECONDS = 3  # for the ranks of a job that was just killed to go


def plain_settings(config: JobConfig) -> dict[str, Any]:
    return flatten(OmegaConf.to_container(OmegaConf.structured(config), enum_to_str=True))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record, self.config = path / "run.json", path / "config.yaml"
        self.steps, self.metrics = path / "steps.jsonl", path / "metrics.json"
        self.tensorboard, self.checkpoints = path / "tensorboard", path / "checkpoints"
        self.model = path / "model"
        # The kernel drops the lock when its holder dies, however that happens.
        self._lock = FileLock(path / ".lock")

    def claim(self, config: JobConfig) -> None:
        """Lock the folder for this job, or say why it cannot have it."""
        require(not self.path.is_file(), f"{self.path} is a file: set run.dir to a folder")
        outputs = (
            self.config,
            self.steps,
            self.metrics,
            self.tensorboard,
            self.checkpoints,
            self.model,
        )
        foreign = [path.name for path in outputs if path.exists() and not self.record.exists()]
        require(
            not foreign,
            f"{self.path} is not a run folder, and training would overwrite its "
            f"{', '.join(foreign)}: choose another run.dir",
        )
        try:
            self._lock.acquire(LOCK_WAIT_SECONDS)
        except Timeout:
            raise UserError(
                f"another job is running in {self.path}: choose another run.dir"
            ) from None
        recover_checkpoints(self.checkpoints)
        restore_retired(self.model)
        if self._holds_work():
            self._refuse("another model's settings", self._read()["settings"], _defining(config))

    def release(self) -> None:
        self._lock.release()

    def approve(self, manifest: Manifest) -> None:
        """Refuse a dataset other than the one that the run was trained on."""
        if self._holds_work() and (record := self._read())["fingerprint"] != manifest.fingerprint:
            self._refuse("other data", record["data"], _describe(manifest))
            raise UserError(f"{self.path} holds a run on other data: choose another run.dir")

    def begin(self, config: JobConfig, manifest: Manifest, dataset: Path) -> None:
        inside = dataset.resolve().is_relative_to(self.path.resolve())
        record = {
            "dataset": os.path.relpath(dataset, self.path) if inside else str(dataset.resolve()),
            "fingerprint": manifest.fingerprint,
            "data": _describe(manifest),
            "settings": _defining(config),
        }
        RUN.write(self.path, record)
        write_text(self.config, OmegaConf.to_yaml(config))

    def read_config(self) -> JobConfig:
        self._read()
        merged = OmegaConf.merge(OmegaConf.structured(JobConfig), OmegaConf.load(self.config))
        return cast(JobConfig, OmegaConf.to_object(merged))

    def dataset(self) -> Path:
        return self.path / self._read()["dataset"]

    def input_files(self) -> list[str]:
        """The logs and attribute files that the run learned from, as far as they are known."""
        try:
            return [file["name"] for file in Manifest.read(self.dataset()).source["files"]]
        except UserError:  # an exported model by itself, or a run whose dataset is gone
            return []

    def _read(self) -> dict[str, Any]:
        return RUN.read_unmigrated(self.path)

    def _holds_work(self) -> bool:
        return self.model.exists() or bool(list_checkpoints(self.checkpoints))

    def _refuse(self, what: str, stored: dict[str, Any], asked: dict[str, Any]) -> None:
        changes = [
            f"{key} is {stored[key]} there and {value} here"
            for key, value in asked.items()
            if stored.get(key, value) != value
        ]
        more = f"; and {len(changes) - 4} more" if len(changes) > 4 else ""
        require(
            not changes,
            f"{self.path} holds a run with {what} ({'; '.join(changes[:4])}{more}): "
            "choose another run.dir",
        )


def _defining(config: JobConfig) -> dict[str, Any]:
    return {key: value for key, value in plain_settings(config).items() if key.startswith(DEFINING)}


def _describe(manifest: Manifest) -> dict[str, Any]:
    counts = {name: getattr(manifest, name) for name in ("rows_read", "users", "items", "pairs")}
    files = [file["name"] for file in manifest.source["files"][:3]] or "the demo shop"
    settings = flatten(manifest.source["settings"], "data")
    return {"the input": files, **settings, "the split's seed": manifest.source["seed"], **counts}
