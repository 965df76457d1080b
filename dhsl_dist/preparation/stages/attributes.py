"""Numeric attributes of users or items: joined to the nodes by id, and standardised."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from dhsl_dist.data.config import AttributesConfig, DataConfig
from dhsl_dist.errors import UserError, require
from dhsl_dist.preparation.ids import keys_of, run_starts, stored_ids
from dhsl_dist.preparation.readers.columns import column_error, find_column, find_usual, simplify
from dhsl_dist.preparation.readers.files import InputFile
from dhsl_dist.preparation.readers.opening import open_table
from dhsl_dist.preparation.readers.table import BadValue, TableFile
from dhsl_dist.preparation.readers.values import as_numbers
from dhsl_dist.preparation.stages.edges import Graph
from dhsl_dist.preparation.stages.spill import Partition, gather, spill


@dataclass(frozen=True)
class Moments:
    """Of each column's known values over some nodes."""

    nodes: int  # that have a row
    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # summed squared distance from the mean

    def __add__(self, other: "Moments") -> "Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        weight = other.count / np.maximum(count, 1)
        squares = self.squares + other.squares + gap**2 * self.count * weight
        return Moments(self.nodes + other.nodes, count, self.mean + gap * weight, squares)

    def standardize(self, values: np.ndarray) -> np.ndarray:
        """float32, with 0 for what is missing and in a constant column."""
        deviation = np.sqrt(self.squares / np.maximum(self.count, 1))
        varies = deviation > 1e-12 * np.abs(self.mean)  # beyond the rounding of the mean
        scaled = (values - self.mean) / np.where(varies, deviation, 1)
        return np.where(varies & ~np.isnan(values), scaled, 0).astype(np.float32)


@dataclass(frozen=True)
class Attributes:
    side: str
    columns: list[str]
    spills: list[Path]

    def join(self, part: Partition, keys: np.ndarray) -> np.ndarray:
        """(nodes, columns) for some ascending keys; NaN where there is no value."""
        rows = gather(self.spills, part)
        rows = rows.take(np.argsort(rows["key"].to_numpy()))
        row_keys = rows["key"].to_numpy()
        values = rows["values"].flatten().to_numpy().reshape(-1, len(self.columns))
        repeats = np.flatnonzero(~run_starts(row_keys))
        agree = np.isclose(values[repeats], values[repeats - 1], 0, 0, equal_nan=True).all(axis=1)
        if not agree.all():
            culprit = rows["id"][repeats[agree.argmin()]].as_py()
            raise UserError(
                f"data.{self.side}_attributes has different rows for the id {culprit!r}"
            )
        joined = np.full((len(keys), len(self.columns)), np.nan)
        known = np.isin(row_keys, keys)
        joined[keys.searchsorted(row_keys[known])] = values[known]
        return joined


def measure(part: Partition, graph: Graph, attributes: Attributes) -> Moments:
    values = attributes.join(part, graph.keys(attributes.side, part))
    known = ~np.isnan(values)
    mean = np.nansum(values, axis=0) / np.maximum(known.sum(axis=0), 1)
    squares = np.nansum((values - mean) ** 2, axis=0)
    return Moments(int(known.any(axis=1).sum()), known.sum(axis=0), mean, squares)


def spill_attributes(job: tuple[InputFile, Path], side: str, config: DataConfig) -> Attributes:
    """Read one file, and spill its rows for the partitions that own their ids."""
    file, scratch = job
    key, settings = f"data.{side}_attributes", getattr(config, f"{side}_attributes")
    table = open_table(
        file,
        replace(config, adjacency=False, columns=replace(config.columns, behavior=None)),
        scratch,
    )
    require(table.stored_columns, f"{file.name} is empty")
    id_column = [] if settings.first_id is not None else [_find_id(table, side, settings, key)]
    positions = [find_column(table, column, f"{key}.columns") for column in settings.columns]
    positions = positions or [
        p for p, path in enumerate(table.paths) if p not in id_column and not path[1:]
    ]
    require(positions, f"{file.name} has no column besides the id: check data.separator")
    table.require_uncut(positions + id_column)

    advice = f"Attributes are numbers; name the columns to use in '{key}.columns=[...]'"
    spills: list[Path] = []
    next_id = settings.first_id
    for block in table.blocks(config.block_bytes):
        for read in table.read(block, positions + id_column):
            arrays = read.columns
            require(
                read.origins is None,
                f"{file.name} has lists. {advice}",
            )
            count = len(arrays[0])
            if not id_column:
                arrays.append(pa.array(np.arange(next_id, next_id + count)))
                next_id += count
            try:
                ids = stored_ids(arrays.pop(), config)
                values = np.column_stack([as_numbers(array, config.missing) for array in arrays])
            except BadValue as error:
                raise UserError(
                    f"{table.locate(block, read, error.row)}: {error}. {advice}"
                ) from error
            rows = pa.FixedSizeListArray.from_arrays(values.ravel(), len(positions))
            ids, rows = ids.drop_null(), rows.filter(ids.is_valid())
            path = scratch / str(len(spills))
            keyed = {"key": keys_of(ids, config.hash_salt), "id": ids, "values": rows}
            spills.append(spill(path, pa.record_batch(keyed)))
    return Attributes(side, [table.columns[p] for p in positions], spills)


def _find_id(table: TableFile, side: str, settings: AttributesConfig, key: str) -> int:
    if settings.id is not None:
        return find_column(table, settings.id, f"{key}.id")
    if (usual := find_usual(table, side, f"{key}.id", {})) is not None:
        return usual
    if "id" in map(simplify, table.columns):
        return find_column(table, "id", f"{key}.id")
    advice = (
        f"{key}.first_id=N if the rows are for the ids N, N + 1 and so on, or else {key}.id=..."
    )
    raise column_error(table, f"cannot tell which column is the {side}'s id", advice)
