"""DuckDB as a library of functions over one Arrow column."""

from typing import Any

import duckdb
import pyarrow as pa


def connect() -> duckdb.DuckDBPyConnection:
    # One thread, since Dask runs the tasks side by side; no extension is ever downloaded.
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def select(expression: str, values: pa.Array, **parameters: Any) -> pa.Array:
    """Evaluate our own `expression` of `value` for each value. Users' text goes in parameters."""
    with connect() as database:
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        database.register("input", pa.table({"value": values}))
        result = database.sql(f"SELECT {expression} FROM input", params=parameters)
        return result.to_arrow_table().column(0).combine_chunks()
