"""The run folder: one job at a time, and never another model's work overwritten."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import OmegaConf

from dhsl_dist.data.manifest import Manifest
from dhsl_dist.errors import UserError, require
from dhsl_dist.nested import flatten
from dhsl_dist.safe_text import printable, without_secrets
from dhsl_dist.storage.atomic import (
    remove_drafts,
    require_replaceable,
    restore_retired,
    retired,
    write_text,
)
from dhsl_dist.storage.formats.model import MODEL
from dhsl_dist.storage.formats.run import RUN
from dhsl_dist.storage.paths import local_path
from dhsl_dist.training.checkpoint.store import list_checkpoints, recover_checkpoints
from dhsl_dist.training.config import JobConfig
from dhsl_dist.training.presets import compose, presets_of
from dhsl_dist.training.settings import Settings, build, dotted, map_text, nested, storable, updated

# The settings that decide what is learned and which model is the best. The others may change.
DEFINING = ("model.", "seed", "evaluation.metric", "evaluation.users")
LOCK_WAIT_SECONDS = 3  # for the ranks of a job that was just killed to go


def _defines_a_run(key: str) -> bool:
    return key.startswith(DEFINING) and key != "model.final_fit"  # no checkpoint holds that fit


def default_run_dir(settings: Settings) -> Path:
    source = settings["data.input"] or settings["data.dir"] or "demo"
    text = printable(without_secrets(str(source[0] if isinstance(source, list) else source)))
    names = [part.split(".")[0] for part in Path(text).parts if not set(part) & set("*?[")]
    return Path("runs", next((name for name in reversed(names) if name.strip("/")), "run"))


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = path = local_path("run.dir", path)
        self.record, self.config = path / RUN.index, path / "config.yaml"
        self.steps, self.metrics = path / "steps.jsonl", path / "metrics.json"
        self.tensorboard, self.checkpoints = path / "tensorboard", path / "checkpoints"
        self.model = path / "model"
        self.own_data, self.pinned_data = path / "data", path / "pinned_data"

    @contextmanager
    def claimed(self, config: JobConfig) -> Iterator[None]:
        """Lock the folder for this job, or say why it cannot have it."""
        require(not self.path.is_file(), f"{self.path} is a file: set run.dir to a folder")
        files = (self.record, self.config, self.steps, self.metrics)
        folders = (self.tensorboard, self.checkpoints, self.model)
        taken = [path.name for path in (*files, *folders) if path.exists()]
        require(
            not taken or RUN.is_in(self.path),
            f"{self.path} is not a run folder, and training would overwrite its "
            f"{', '.join(taken)}: choose another run.dir",
        )
        new = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        # The kernel drops the lock when its holder dies, however that happens.
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(LOCK_WAIT_SECONDS)
        except Timeout:
            raise UserError(
                f"another job is running in {self.path}: choose another run.dir"
            ) from None
        try:
            recover_checkpoints(self.checkpoints)
            for path in (*files, self.model, self.pinned_data, *self.tensorboard.glob("*")):
                restore_retired(path)
                remove_drafts(path)
            require_replaceable(self.model, MODEL.files)
            if self.holds_work():
                asked = {k: v for k, v in storable(config).items() if _defines_a_run(k)}
                self._refuse("another model's settings", self.read_settings()[0], asked)
            yield
        finally:
            self._remove_if_unused(new)
            lock.release()

    def holds_work(self) -> bool:
        saved = list_checkpoints(self.checkpoints) or any(self.checkpoints.glob(".step-*.retired"))
        exported = self.model.exists() or retired(self.model).exists()
        return bool(saved or exported) and RUN.is_in(self.path)

    def approve(self, manifest: Manifest) -> None:
        """Refuse a dataset other than the one that the run was trained on."""
        if self.holds_work() and (record := self._read())["fingerprint"] != manifest.fingerprint:
            self._refuse("other data", record["data"], _describe(manifest))
            raise UserError(f"{self.path} holds a run on other data: choose another run.dir")

    def begin(self, config: JobConfig, manifest: Manifest, dataset: Path) -> None:
        settings, shared = storable(config), config.data.dir
        shared = shared and str(local_path("data.dir", shared).resolve())
        if self.holds_work() and config.data.input is None and config.data.dir is None:
            earlier = self._read()
            settings |= {key: earlier["settings"].get(key) for key in ("data.input", "data.dir")}
            shared = earlier["shared_dataset"]
        record = {
            "dataset": os.path.relpath(dataset, self.path),
            "shared_dataset": shared,
            "fingerprint": manifest.fingerprint,
            "data": _describe(manifest),
            "preset": config.preset,
            "settings": settings,
        }
        RUN.write(self.path, record)
        write_text(self.config, OmegaConf.to_yaml(nested(settings)))  # for people

    def read_settings(self) -> tuple[Settings, str]:
        """All the settings that the run was last trained under, and its model preset."""
        record = self._read()
        preset = record["preset"] if record["preset"] in presets_of("model") else "default"
        return dotted(updated(compose({"model": preset}), record["settings"])), preset

    def read_config(self) -> JobConfig:
        return build(JobConfig, self.read_settings()[0])

    def dataset(self) -> Path:
        """The dataset that the run was trained on."""
        return self.path / self._read()["dataset"]

    def started_from(self, shared: Path) -> bool:
        return self._read()["shared_dataset"] == str(shared.resolve())

    def input_files(self) -> list[str]:
        """The logs and attribute files that the run learned from, as far as they are known."""
        try:
            return [file["name"] for file in Manifest.read(self.dataset()).source["files"]]
        except UserError:  # an exported model by itself, or a run whose dataset is gone
            return []

    def _read(self) -> dict[str, Any]:
        return RUN.read(self.path, config_file=self.config)

    def _remove_if_unused(self, new_folders: list[Path]) -> None:
        """A refused job leaves no folder of its own making that holds only locks."""
        if new_folders and all(entry.match(".*lock") for entry in self.path.glob("*")):
            shutil.rmtree(self.path, ignore_errors=True)
            for parent in new_folders[1:]:
                with suppress(OSError):  # another job has begun to use it
                    parent.rmdir()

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


def _describe(manifest: Manifest) -> dict[str, Any]:
    counts = {name: getattr(manifest, name) for name in ("rows_read", "users", "items", "pairs")}
    files = [file["name"] for file in manifest.source["files"][:3]] or "the demo shop"
    settings = flatten(manifest.source["settings"], "data")
    seed = manifest.source["seed"]
    return map_text(
        without_secrets, {"the input": files, **settings, "the split's seed": seed, **counts}
    )
