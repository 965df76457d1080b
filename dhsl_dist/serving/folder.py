"""A model's folder as one whole: model.json has a checksum of itself and of every other file."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from dhsl_dist.errors import UserError, require
from dhsl_dist.storage.atomic import matches, retired
from dhsl_dist.storage.formats import Fields
from dhsl_dist.storage.formats.model import MODEL

T = TypeVar("T")
ATTEMPTS = 10


def sha256(content: bytes | pa.Buffer) -> str:
    return hashlib.sha256(content).hexdigest()


def write_index(folder: Path, fields: Fields) -> None:
    signed = json.loads(json.dumps(fields | {"format_version": MODEL.version}))
    MODEL.write(folder, fields | {"checksum": _checksum(signed)}, indent=None)


def _checksum(fields: Fields) -> str:
    return sha256(json.dumps(fields, sort_keys=True).encode())


def read_whole(path: Path, read: Callable[[Fields], T]) -> T:
    """`read` of the index of a run's or model's folder, anew if the model is replaced meanwhile."""
    for _ in range(ATTEMPTS):
        if (folder := _locate(path)) is None:
            continue
        try:
            index = (folder / MODEL.index).open("rb")
        except FileNotFoundError:
            continue
        with index:  # while it is open, no new file can pass for it
            try:
                found = read(_fields(index.read(), folder))
                if _is_still(index.fileno(), folder / MODEL.index):
                    return found
            except (OSError, pa.ArrowException, LookupError, TypeError, ValueError) as error:
                if _locate(path) == folder and _is_still(index.fileno(), folder / MODEL.index):
                    if isinstance(error, UserError | MemoryError):
                        raise
                    raise UserError(f"{folder} is damaged: {error!r}") from error
    require(folder, f"{path} holds no exported model: has its training finished?")
    raise UserError(f"{path} was replaced {ATTEMPTS} times while it was being read: try again")


def _locate(path: Path) -> Path | None:
    """With links followed. For a moment in each export, the model has its retired name."""
    places = [place for place in (path.resolve(), (path / "model").resolve()) if place.name]
    return next((p for p in (*places, *map(retired, places)) if (p / MODEL.index).is_file()), None)


def _is_still(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError:
        return False


def _fields(content: bytes, folder: Path) -> Fields:
    fields = MODEL.parse(content, folder)
    if "checksum" in fields or fields["format_version"] > 1:
        require(
            fields.pop("checksum", None) == _checksum(fields),
            f"{folder / MODEL.index} was edited or damaged: restore it, or export the model again",
        )
    return MODEL.migrate(fields | {"folder": folder, "fingerprint": sha256(content)})


def read_file(fields: Fields, name: str) -> bytes:
    """Version 1 lists no `files`, and has only Parquet's page checksums."""
    path, files = fields["folder"] / name, fields["files"]
    content = path.read_bytes()
    require(
        files is None or files.get(name) == sha256(content),
        f"{path} is damaged, or belongs to another model",
    )
    return content


def read_side(fields: Fields, side: str) -> pa.Table:
    """All parts of "users" or "items"."""
    folder, parts = fields["folder"], []
    for path in sorted((folder / side).glob("*.parquet")):
        if matches(name := path.relative_to(folder), MODEL.files):
            content = pa.BufferReader(read_file(fields, str(name)))
            parts.append(pq.ParquetFile(content, page_checksum_verification=True).read())
    found, rows = sum(map(len, parts)), fields[side]
    require(found == rows, f"{folder / side} is damaged: it has {found} of {rows} rows")
    return pa.concat_tables(parts)
