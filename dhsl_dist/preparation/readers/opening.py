"""Opening an input file, wherever it is and however it is packed, as the right `TableFile`."""

import codecs
import io
import lzma
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import compressions

from dhsl_dist.data.config import DataConfig
from dhsl_dist.errors import UserError, require
from dhsl_dist.preparation.readers.delimited import DelimitedFile
from dhsl_dist.preparation.readers.files import InputFile
from dhsl_dist.preparation.readers.json_lines import JsonLinesFile
from dhsl_dist.preparation.readers.parquet import ParquetFile
from dhsl_dist.preparation.readers.table import TableFile
from dhsl_dist.preparation.readers.text import ENCODING_ADVICE
from dhsl_dist.preparation.stages.spill import atomically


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
SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods")


def open_table(file: InputFile, config: DataConfig, scratch: Path) -> TableFile:
    """Blocks are read by position, so what is remote, packed or not UTF-8 is copied to scratch."""
    path, name = Path(file.url), Path(file.name.lower())
    require(name.suffix not in SPREADSHEET_SUFFIXES, f"{file.name}: save the sheet as CSV first")
    try:
        if not file.is_local:
            path = scratch / "downloaded"
            filesystem, remote_path = fsspec.core.url_to_fs(file.url)
            with atomically(path) as draft:
                filesystem.get_file(remote_path, str(draft))
        if name.suffix in PACKED_SUFFIXES and not _is_parquet(path):
            path = _copy(_unpacked(path, name.suffix), scratch / "unpacked")
            name = name.with_suffix("")
        if name.suffix == ".parquet" or _is_parquet(path):
            return ParquetFile(file.name, path)
        if codecs.lookup(config.encoding).name != "utf-8":
            path = _copy(path.open(encoding=config.encoding, newline=""), scratch / "decoded")
        if name.suffix in JSON_SUFFIXES:
            return JsonLinesFile(file.name, path)
        return DelimitedFile(file.name, path, config)
    except UnicodeError as error:
        problem = f"{file.name} is not {config.encoding} text ({error}); {ENCODING_ADVICE}"
        raise UserError(problem) from error
    except READ_ERRORS as error:
        raise UserError(f"cannot read {file.name}: {error}") from error


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(5) == b"PAR1\x15"


def _copy(stream: IO[Any], path: Path) -> Path:
    with stream, atomically(path) as draft:
        is_text = isinstance(stream, io.TextIOBase)
        with draft.open("w", encoding="utf-8", newline="") if is_text else draft.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
    return path
