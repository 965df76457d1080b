"""DuckDB as a library of functions over one Arrow column."""

from functools import cache
from typing import Any

import duckdb
import pyarrow as pa


def connect() -> duckdb.DuckDBPyConnection:
    """A connection of the caller's own. Starting a database for each would take 15 ms."""
    return _database().cursor()


@cache
def _database() -> duckdb.DuckDBPyConnection:
    # One thread, since Dask runs the tasks side by side; no extension is ever downloaded.
    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    return database.execute("SET GLOBAL TimeZone = 'UTC'")


def select(expression: str, values: pa.Array, **parameters: Any) -> pa.Array:
    """Evaluate our own `expression` of `value` for each value. Users' text goes in parameters."""
    with connect() as database:
        database.execute("SET enable_progress_bar = false")
        database.register("input", pa.table({"value": values}))
        result = database.sql(f"SELECT {expression} FROM input", params=parameters)
        return result.to_arrow_table().column(0).combine_chunks()
