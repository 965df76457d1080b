"""Write lists as they come: to the terminal, Parquet or CSV."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from dhsl_dist.errors import require
from dhsl_dist.storage.atomic import replacing

FORMULA = r"^\s*[=+\-@]|^[\t\r]"
NUMBER = r"^-\d+$"


@contextmanager
def open_output(output: str | None, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    """Gives the function that writes a batch. A file appears only once it is complete."""
    if output is None:
        print("\t".join(schema.names))
        yield _print_rows
        return
    path = Path(output).expanduser()
    kind = path.suffix.lower()
    require(kind in (".parquet", ".csv"), f"output must end in .parquet or .csv, not {path.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        if kind == ".parquet":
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
    def shown(id_: str) -> str:
        return id_ if id_.isprintable() else json.dumps(id_)  # no tabs or terminal escapes

    sys.stdout.writelines(
        f"{shown(user)}\t{shown(item)}\t{rank}\t{score:.4f}\t{source}\n"
        for user, item, rank, score, source in zip(*table.to_pydict().values(), strict=True)
    )
