"""Formats that cannot be read in blocks. Their libraries turn them into one that can."""

import csv
import glob
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from dhsl_dist.errors import UserError, require
from dhsl_dist.preparation.readers.files import InputFile
from dhsl_dist.preparation.readers.sql import connect
from dhsl_dist.preparation.readers.text import MAX_ROW_BYTES


def delta_to_parquet(table: InputFile, copy: Path) -> None:
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        advice = "pip install 'dhsl-dist[delta]'"
        raise UserError(f"{table.name} is a Delta table, and reading it needs: {advice}") from None
    try:
        batches = pa.RecordBatchReader.from_stream(DeltaTable(table.name).scan())
        with pq.ParquetWriter(copy, batches.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
    except (DeltaError, pa.ArrowException) as error:
        raise UserError(f"cannot read the Delta table {table.name}: {error}") from error


def json_to_lines(name: str, path: Path, copy: Path, layout: str) -> None:
    """`layout` is DuckDB's "array", or "unstructured" for objects that span lines."""
    query = (
        "SELECT json(json) FROM read_json_objects($path, format=$layout, "
        "maximum_object_size=$most, compression='uncompressed', hive_partitioning=false)"
    )
    try:
        with connect() as database, copy.open("w", encoding="utf-8") as lines:
            database.execute(
                query, {"path": glob.escape(str(path)), "layout": layout, "most": MAX_ROW_BYTES}
            )
            while rows := database.fetchmany(2**14):
                lines.writelines(f"{text}\n" for (text,) in rows)
    except duckdb.InvalidInputException as error:
        problem = str(error).partition("\n")[0].replace(str(path), name)
        raise UserError(f"{name} is not readable JSON: {problem}") from error


def workbook_to_csv(name: str, path: Path, copy: Path, sheet: str | None) -> None:
    """The sheet that is named, or else all that have the same first row."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            titles = [sheet] if sheet in workbook.sheet_names else workbook.sheet_names
            sheets = {
                title: workbook.get_sheet_by_name(title, load_merged_cells=False).to_python()
                for title in titles
            }
    except CalamineError as error:
        raise UserError(f"{name} is not a readable workbook: {error}") from error
    sheets = {title: rows for title, rows in sheets.items() if rows}
    require(
        len({tuple(rows[0]) for rows in sheets.values()}) <= 1
        and (sheet is None or len(sheets) <= 1),
        f"{name} has the sheets {', '.join(map(repr, sheets))}: choose one with data.sheet='NAME'",
    )
    with copy.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text).writerows(map(_cell, row) for rows in sheets.values() for row in rows)


def _cell(value: Any) -> Any:
    """A workbook holds every number as a float, of which it keeps 15 digits."""
    if isinstance(value, float) and value.is_integer():
        return int(value) if abs(value) < 1e15 else f"{value:.14e}"
    return value
