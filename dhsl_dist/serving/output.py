"""Write lists as they come: to the terminal, Parquet or CSV."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from dhsl_dist.errors import require
from dhsl_dist.storage.atomic import replacing
from dhsl_dist.storage.paths import local_path, output_file

COLUMNS = ["user", "item", "rank", "score", "source"]
FORMULA = r"^\s*[=+\-@]|^[\t\r]"
NUMBER = r"^-\d+$"


def lists_file(output: str, inputs: Iterable[str | None]) -> Path:
    """Where lists may be written. The only file that they replace is one of earlier lists."""
    path = local_path("output", output)
    if not path.is_dir():
        require(
            path.suffix.lower() in (".parquet", ".csv"),
            f"output must end in .parquet or .csv, not {path.name}",
        )
        path.parent.mkdir(parents=True, exist_ok=True)
    path = output_file("output", output, inputs)
    require(
        not path.exists() or not path.stat().st_size or _columns_of(path)[:5] == COLUMNS,
        f"output={output} exists and holds no earlier lists: remove it, or choose another file",
    )
    return path


def _columns_of(path: Path) -> list[str]:
    try:
        return pq.read_schema(path).names
    except pa.ArrowException:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.readline(1000).strip().replace('"', "").split(",")


@contextmanager
def open_output(path: Path | None, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    """Gives the function that writes a batch. A file appears only once it is complete."""
    if path is None:
        print("\t".join(schema.names))
        yield _print_rows
        return
    with replacing(path) as draft:
        if path.suffix.lower() == ".parquet":
            with pq.ParquetWriter(draft, schema) as writer:
                yield writer.write_table
        else:
            with csv.CSVWriter(draft, schema) as writer:
                yield lambda table: writer.write_table(_defused(table))


def _defused(table: pa.Table) -> pa.Table:
    """An apostrophe before each id that a spreadsheet would run as a formula."""
    for name in ("user", "item"):
        ids = table[name]
        risky = pc.and_not(
            pc.match_substring_regex(ids, FORMULA), pc.match_substring_regex(ids, NUMBER)
        )
        safe = pc.if_else(risky, pc.binary_join_element_wise("'", ids, ""), ids)
        table = table.set_column(table.schema.get_field_index(name), name, safe)
    return table


def _print_rows(table: pa.Table) -> None:
    encoding = sys.stdout.encoding or "utf-8"

    def shown(id_: str) -> str:
        """JSON's escapes for tabs, terminal controls, and what the terminal's encoding lacks."""
        encodable = id_.encode(encoding, "replace").decode(encoding) == id_
        return id_ if encodable and id_.isprintable() else json.dumps(id_)

    sys.stdout.writelines(
        f"{shown(user)}\t{shown(item)}\t{rank}\t{score:.4f}\t{source}\n"
        for user, item, rank, score, source in zip(*table.to_pydict().values(), strict=True)
    )
