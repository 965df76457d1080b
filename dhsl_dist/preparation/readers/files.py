"""From what the user typed (files, folders, globs, URLs, published names) to a list of files."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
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
VERSION_KEYS = (
    "mtime",
    "ETag",
    "etag",
    "LastModified",
    "Last-Modified",
    "last_modified",
    "modify",
    "CRC",
)
DELTA_LOG, HUDI_MARKS = "_delta_log", {".hoodie", ".hoodie_partition_metadata"}


class InputFile(NamedTuple):
    name: str  # for messages and the manifest: without a URL's password or token
    path: str  # within its file system
    version: str | None = None  # None where the server cannot tell us that the file has changed
    size: int = 0
    url: str | None = None  # as typed, which alone has the host and login; None for a local file
    is_delta_table: bool = False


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
        found: list[InputFile] = []
        for pattern in map(str, setting if isinstance(setting, list | tuple) else [setting]):
            published = pattern in config.download.files
            found += find_files(fetch(pattern, config.download, report) if published else pattern)
        # A file counts once, however many links and patterns lead to it.
        once = {(f.url, f.name if f.url else os.path.realpath(f.path)): f for f in reversed(found)}
        return sorted(once.values(), key=lambda file: file.name)

    attributes = {
        "user": find(config.user_attributes.input),
        "item": find(config.item_attributes.input),
    }
    return Inputs(find(config.input), attributes)


def connect(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """A file system and the path in it. A cached one could hold old listings or a dead login."""
    return fsspec.core.url_to_fs(url, skip_instance_cache=True)


def find_files(pattern: str | Path) -> list[InputFile]:
    """The files that one path, glob or URL stands for. There is at least one."""
    try:
        files = _Listing(str(pattern)).files()
    except UserError:
        raise
    except Exception as error:  # each file system has errors of its own, which may hold the URL
        raise UserError(f"cannot list {pattern}: {error}") from None
    require(files, f"no file found at {pattern}")
    is_in = cache(Format.is_in)
    files = [f for f in files if f.url or not _is_our_output(Path(f.path).resolve(), is_in)]
    require(
        files, f"{pattern} is dhsl-dist's own output, not a log: a dataset is given as data.dir"
    )
    return files


class _Listing:
    def __init__(self, pattern: str) -> None:
        self.filesystem, self.path = connect(pattern)
        self.url = None if "local" in self.filesystem.protocol else pattern
        self._entries = cache(lambda folder: self.filesystem.ls(folder, detail=True))
        self._names, self._is_delta_table = cache(self._list_names), cache(self._judge_folder)
        self._seen: set[str] = set()

    def files(self) -> list[InputFile]:
        filesystem, path = self.filesystem, self.path
        if filesystem.isfile(path):
            return [self._describe(path, filesystem.info(path))]
        if filesystem.isdir(path):
            return [*self._walk(path.rstrip("/") or path)]
        # fsspec's glob would not follow a linked folder.
        found = filesystem.glob(path) if self.url else glob.glob(path, recursive=True)  # noqa: PTH207
        asked = [part for part in path.split("/") if _is_hidden(part)]
        files: list[InputFile] = []
        for match in sorted(match.rstrip("/") for match in found):
            hidden = filter(_is_hidden, match.split("/"))
            if not all(any(part == own or fnmatch(part, own) for own in asked) for part in hidden):
                continue
            folder = match.rpartition("/")[0]
            while "=" in folder.rpartition("/")[2]:  # up through Hive partitions
                folder = folder.rpartition("/")[0]
            require(
                not (folder and self._is_delta_table(folder)),
                f"{self._name(folder)} is a Delta table, whose files include deleted rows: "
                "give its folder as the input, without a glob",
            )
            files += self._visit(match, filesystem.info(match))
        return files

    def _visit(self, path: str, info: dict[str, Any]) -> Iterator[InputFile]:
        if info["type"] == "directory" or (info.get("islink") and self.filesystem.isdir(path)):
            yield from self._walk(path)
        else:  # a listing may tell less than the file does, or describe a link
            yield self._describe(
                path,
                info if _version(info) and not info.get("islink") else self.filesystem.info(path),
            )

    def _walk(self, folder: str) -> Iterator[InputFile]:
        if (place := folder if self.url else os.path.realpath(folder)) in self._seen:
            return
        self._seen.add(place)
        if self._is_delta_table(folder):
            commits = [e for e in self._entries(f"{folder}/{DELTA_LOG}") if e["type"] == "file"]
            last = max(commits, key=lambda e: (e["name"].endswith(".json"), e["name"]))
            yield self._describe(folder, last)._replace(is_delta_table=True, size=2**62)
            return
        for entry in self._entries(folder):
            path = entry["name"].rstrip("/")
            if path != folder and not _is_hidden(path.rpartition("/")[2]):
                yield from self._visit(path, entry)

    def _judge_folder(self, folder: str) -> bool:
        """Whether it is a Delta table. Other tables that keep deleted rows are refused."""
        names = self._names(folder)
        # Iceberg keeps its files in data/, beside metadata/.
        root = folder.removesuffix("/data") if "metadata" not in names else folder
        is_iceberg = self._has_iceberg_log(root) if root != folder or "metadata" in names else False
        require(
            not (is_iceberg or names & HUDI_MARKS),
            f"{self._name(root)} is an Apache {'Iceberg' if is_iceberg else 'Hudi'} table, whose "
            "files include deleted rows: export it to Parquet first",
        )
        return DELTA_LOG in names

    def _has_iceberg_log(self, folder: str) -> bool:
        log = f"{folder}/metadata"
        return self.filesystem.isdir(log) and any(".metadata.json" in n for n in self._names(log))

    def _list_names(self, folder: str) -> set[str]:
        return {entry["name"].rstrip("/").rpartition("/")[2] for entry in self._entries(folder)}

    def _describe(self, path: str, info: dict[str, Any]) -> InputFile:
        return InputFile(self._name(path), path, _version(info), info.get("size") or 0, self.url)

    def _name(self, path: str) -> str:
        if self.url is None:
            return os.path.normpath(path)
        # In a chain such as zip://*.csv::ftp://host/x.zip, the path is that of the first URL.
        url, *outer = [link for link in without_secrets(self.url).split("::") if "://" in link]
        scheme, _, rest = url.partition("://")
        host = rest.partition("/")[0] if path.startswith("/") else ""
        return "::".join(
            [without_secrets(path if "://" in path else f"{scheme}://{host}{path}"), *outer]
        )


def _version(info: dict[str, Any]) -> str | None:
    mark = next((info[key] for key in VERSION_KEYS if info.get(key)), None)
    return None if mark is None else f"{info['size']} bytes, {mark}"


def _is_hidden(name: str) -> bool:
    """Spark and Hive leave _SUCCESS, _temporary/ and .crc files among their data."""
    return bool(re.match(r"\.|_[^=]*$", name))


def _is_our_output(file: Path, is_in: Callable[[Format, Path], bool]) -> bool:
    """Whether a file belongs to a run, dataset, checkpoint or model, and so is no log."""
    return any(
        is_in(kind, folder) and matches(file.relative_to(folder), kind.files)
        for folder in file.parents[:3]
        for kind in (RUN, DATASET, CHECKPOINT, MODEL)
    )
