"""From what the user typed (files, folders, globs, URLs, published names) to a list of files."""

import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import fsspec

from dhsl_dist.data.config import DataConfig
from dhsl_dist.errors import UserError, require
from dhsl_dist.preparation.readers.download import fetch
from dhsl_dist.safe_text import without_secrets
from dhsl_dist.storage.atomic import matches
from dhsl_dist.storage.formats import Format
from dhsl_dist.storage.formats.checkpoint import CHECKPOINT
from dhsl_dist.storage.formats.dataset import DATASET
from dhsl_dist.storage.formats.model import MODEL
from dhsl_dist.storage.formats.run import RUN

# What the file systems of fsspec call the mark that changes when a file does.
VERSION_KEYS = ("mtime", "ETag", "etag", "LastModified", "Last-Modified", "last_modified")


class InputFile(NamedTuple):
    url: str
    name: str  # for messages and the manifest: without a URL's password or token
    version: str | None  # None where the server cannot tell us that the file has changed

    @property
    def is_local(self) -> bool:
        return "://" not in self.url


class Inputs(NamedTuple):
    events: list[InputFile]
    attributes: dict[str, list[InputFile]]  # by side: "user" and "item"

    @property
    def all(self) -> list[InputFile]:
        return [*self.events, *self.attributes["user"], *self.attributes["item"]]


def find_inputs(config: DataConfig, report: Callable[[str], None]) -> Inputs:
    def find(setting: Any) -> list[InputFile]:
        if setting is None:
            return []
        found: set[InputFile] = set()
        for pattern in map(str, setting if isinstance(setting, list | tuple) else [setting]):
            published = pattern in config.download.files
            found.update(
                find_files(fetch(pattern, config.download, report) if published else pattern)
            )
        return sorted(found)

    attributes = {
        "user": find(config.user_attributes.input),
        "item": find(config.item_attributes.input),
    }
    return Inputs(find(config.input), attributes)


def find_files(pattern: str | Path) -> list[InputFile]:
    """The files that one path, glob or URL stands for. There is at least one."""
    shown = without_secrets(str(pattern))
    try:
        filesystem, path = fsspec.core.url_to_fs(str(pattern))
        files = [_describe(filesystem, match) for match in _expand(filesystem, path)]
    except (OSError, ImportError, ValueError) as error:
        raise UserError(f"cannot list {shown}: {error}") from None
    require(files, f"no file found at {shown}")
    is_in = cache(Format.is_in)
    files = [f for f in files if not (f.is_local and _is_our_output(Path(f.url).resolve(), is_in))]
    require(files, f"{shown} is dhsl-dist's own output, not a log: a dataset is given as data.dir")
    return files


def _expand(filesystem: fsspec.AbstractFileSystem, path: str) -> list[str]:
    if filesystem.isfile(path):
        return [path]
    is_folder = filesystem.isdir(path)
    files = []
    for match in [path] if is_folder else filesystem.glob(path):
        named = path if is_folder else match.rpartition("/")[0]
        # Spark and Hive leave _SUCCESS, _temporary/ and .crc files among their data.
        files += [f for f in filesystem.find(match) if not re.search("/[._]", f[len(named) :])]
    return files


def _describe(filesystem: fsspec.AbstractFileSystem, path: str) -> InputFile:
    info = filesystem.info(path)
    mark = next((info[key] for key in VERSION_KEYS if info.get(key)), None)
    version = None if mark is None else f"{info['size']} bytes, {mark}"
    url = (
        os.path.normpath(path)
        if "local" in filesystem.protocol
        else filesystem.unstrip_protocol(path)
    )
    return InputFile(url, without_secrets(url), version)


def _is_our_output(file: Path, is_in: Callable[[Format, Path], bool]) -> bool:
    """Whether a file belongs to a run, dataset, checkpoint or model, and so is no log."""
    return any(
        is_in(kind, folder) and matches(file.relative_to(folder), kind.files)
        for folder in file.parents[:3]
        for kind in (RUN, DATASET, CHECKPOINT, MODEL)
    )
