"""From what the user typed (files, folders, globs, URLs, published names) to a list of files."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import fsspec

from dhsl_dist.data.config import DataConfig
from dhsl_dist.errors import UserError, require
from dhsl_dist.preparation.folder import DatasetFolder
from dhsl_dist.preparation.readers.download import fetch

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


def find_inputs(config: DataConfig, output: DatasetFolder, report: Callable[[str], None]) -> Inputs:
    def find(key: str, setting: Any) -> list[InputFile]:
        if setting is None:
            return []
        found: set[InputFile] = set()
        for pattern in map(str, setting if isinstance(setting, list | tuple) else [setting]):
            published = pattern in config.download.files
            found.update(
                find_files(fetch(pattern, config.download, report) if published else pattern)
            )
        files = sorted(file for file in found if not output.wrote(Path(file.url).resolve()))
        require(files, f"{key} names a prepared dataset, not a log: give that as data.dir")
        return files

    attributes = {
        "user": find("data.user_attributes.input", config.user_attributes.input),
        "item": find("data.item_attributes.input", config.item_attributes.input),
    }
    return Inputs(find("data.input", config.input), attributes)


def find_files(pattern: str | Path) -> list[InputFile]:
    """The files that one path, glob or URL stands for. There is at least one."""
    shown = _without_secrets(str(pattern))
    try:
        filesystem, path = fsspec.core.url_to_fs(str(pattern))
        files = [_describe(filesystem, match) for match in _expand(filesystem, path)]
    except (OSError, ImportError, ValueError) as error:
        raise UserError(f"cannot list {shown}: {error}") from error
    require(files, f"no file found at {shown}")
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
    return InputFile(url, _without_secrets(url), version)


def _without_secrets(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", url) if "://" in url else url
