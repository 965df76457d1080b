"""Opening an input file, wherever it is and however it is packed, as the right `TableFile`."""

import codecs
import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import compressions

from dhsl_dist.data.config import DataConfig
from dhsl_dist.errors import UserError
from dhsl_dist.preparation.readers.adjacency import AdjacencyFile
from dhsl_dist.preparation.readers.converting import (
    delta_to_parquet,
    json_to_lines,
    workbook_to_csv,
)
from dhsl_dist.preparation.readers.delimited import DelimitedFile
from dhsl_dist.preparation.readers.files import InputFile, connect
from dhsl_dist.preparation.readers.json_lines import JsonLinesFile
from dhsl_dist.preparation.readers.parquet import ParquetFile
from dhsl_dist.preparation.readers.table import PATH_COLUMNS, TableFile
from dhsl_dist.preparation.readers.text import ENCODING_ADVICE, MAX_ROW_BYTES
from dhsl_dist.preparation.stages.spill import atomically
from dhsl_dist.safe_text import without_secrets


def _unpacked(path: Path, suffix: str) -> IO[bytes]:
    if suffix == ".zst":  # fsspec would need another package for it
        return pa.input_stream(path, compression="zstd")
    if suffix == ".zip":  # fsspec would silently read the first of several files
        archive = zipfile.ZipFile(path)
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX/" not in n]
        if len(names) != 1:
            raise zipfile.BadZipFile(
                f"it holds {len(names)} files; unpack it and name those to read"
            )
        return archive.open(names[0])
    return LocalFileSystem().open(str(path), compression=compressions[suffix[1:]])


PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip", ".zst")
READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_START = b"PAR1\x15"


def open_table(file: InputFile, config: DataConfig, scratch: Path) -> TableFile:
    """Blocks are read by position, so what cannot be read so is first copied to `scratch`."""
    try:
        table = _open(file, config, scratch)
    except UnicodeError as error:
        problem = f"{file.name} is not {config.encoding} text ({error}); {ENCODING_ADVICE}"
        raise UserError(problem) from error
    except READ_ERRORS as error:
        raise UserError(f"cannot read {file.name}: {error}") from error
    if config.columns.behavior in PATH_COLUMNS:
        table.add_path_column(config.columns.behavior)
    return table


def _open(file: InputFile, config: DataConfig, scratch: Path) -> TableFile:
    def copy(name: str, write: Callable[[Path], object]) -> Path:
        with atomically(scratch / name) as draft:
            write(draft)
        return scratch / name

    if file.is_delta_table:
        table = ParquetFile(file.name, copy("delta", partial(delta_to_parquet, file)))
        table.form = "Delta table"
        return table
    path = copy("downloaded", partial(_download, file)) if file.url else Path(file.path)
    name = Path(without_secrets(file.path).lower())
    if name.suffix in PACKED_SUFFIXES and not _start(path).startswith(PARQUET_START):
        path = copy("unpacked", partial(_unpack, _unpacked(path, name.suffix)))
        name = name.with_suffix("")
    if name.suffix == ".parquet" or _start(path).startswith(PARQUET_START):
        return ParquetFile(file.name, path)
    if name.suffix in WORKBOOK_SUFFIXES:
        path = copy("sheet", partial(workbook_to_csv, file.name, path, sheet=config.sheet))
        sheet = DelimitedFile(
            file.name, path, replace(config, separator=",", quote='"', backslash_escapes=False)
        )
        sheet.form = sheet.form.replace("text separated by ','", "workbook")
        return sheet

    if codecs.lookup(config.encoding).name != "utf-8":
        path = copy("decoded", partial(_decode, path, config.encoding))
    start = _start(path).removeprefix(codecs.BOM_UTF8).lstrip()
    if name.suffix in JSON_SUFFIXES or re.match(rb'\[?\s*\{\s*"[^"]*"\s*:', start):
        if re.match(rb"\[|\{\s*\n", start):
            if _start(path).startswith(codecs.BOM_UTF8):
                path = copy("bare", partial(_decode, path, "utf-8-sig"))
            layout = "array" if start.startswith(b"[") else "unstructured"
            path = copy("lines", partial(json_to_lines, file.name, path, layout=layout))
        return JsonLinesFile(file.name, path)
    if config.adjacency:
        return AdjacencyFile(file.name, path, config.separator)
    return DelimitedFile(file.name, path, config)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)


def _download(file: InputFile, copy: Path) -> None:
    try:
        connect(str(file.url))[0].get_file(file.path, str(copy))
    except Exception as error:  # each file system has errors of its own, which may hold the URL
        raise UserError(f"cannot read {file.name}: {error}") from None


def _unpack(stream: IO[bytes], copy: Path) -> None:
    """A small file may unpack to terabytes, so text is refused at its first overlong line."""
    with stream, copy.open("wb") as file:
        chunk, line = stream.read(2**20), 0
        has_lines = (
            not chunk.removeprefix(codecs.BOM_UTF8).lstrip().startswith((PARQUET_START, b"["))
        )
        while chunk:
            line = len(chunk) - chunk.rfind(b"\n") if b"\n" in chunk else line + len(chunk)
            if has_lines and line > MAX_ROW_BYTES:
                raise OSError(f"a line is longer than the limit of {MAX_ROW_BYTES:,} bytes")
            file.write(chunk)
            chunk = stream.read(2**20)


def _decode(path: Path, encoding: str, copy: Path) -> None:
    with (
        path.open(encoding=encoding, newline="") as text,
        copy.open("w", encoding="utf-8", newline="") as file,
    ):
        shutil.copyfileobj(text, file)
