"""A user's own test file, read in this process by the rules of preparation."""

import shlex
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from dhsl_dist.data.config import NO_COLUMN, DataConfig, SplitConfig
from dhsl_dist.data.normalize import behavior_name
from dhsl_dist.errors import require
from dhsl_dist.preparation.readers.columns import (
    OPTIONAL,
    SIDES,
    column_error,
    find_roles,
    simplify,
)
from dhsl_dist.preparation.readers.files import InputFile
from dhsl_dist.preparation.readers.logs import Log, require_same_roles
from dhsl_dist.preparation.readers.opening import open_table
from dhsl_dist.preparation.readers.table import PATH_COLUMNS, TableFile
from dhsl_dist.preparation.stages.events import Reading, Tally, read_events
from dhsl_dist.preparation.summary import describe_rows


def read_pair_files(
    files: list[InputFile],
    config: DataConfig,
    scratch: Path,
    report: Callable[[str], None],
    behaviors: Collection[str],
) -> pa.Table:
    if config.columns.behavior in PATH_COLUMNS:  # unless it is named so, it is all of the target
        stems = {
            part.partition(".")[0].lower() for file in files for part in Path(file.name).parts[-2:]
        }
        if stems.isdisjoint([*behaviors, *map(behavior_name, config.rename)]):
            config = replace(config, columns=replace(config.columns, behavior=None))
    tables = [open_table(file, config, scratch / str(n)) for n, file in enumerate(files)]
    logs = [
        Log(table, find_roles(table, _settings(table, config), SIDES, config))
        for table in tables
        if table.stored_columns
    ]
    require_same_roles(logs, ("behavior", "label"))
    for log in logs:
        _require_no_unread_behaviors(log, config, behaviors)
    # A test file's times are optional, whatever the training log's were.
    columns = replace(config.columns, time=None, order=None)
    config = replace(config, columns=columns, split=SplitConfig(), horizon=None)
    pairs, tally = _read(logs, config, first := Reading(labels="keep"))
    if (reading := tally.better_reading()._replace(labels="keep")) != first:
        pairs, tally = _read(logs, config, reading)
    if tally.time_faults and pairs:
        report(f"Ignoring the times of the test file: {next(iter(tally.first_faults.values()))}")
        pairs = [batch.drop_columns("time") for batch in pairs]
    rows = f"{files[0].name}: {describe_rows(tally.rows, tally.skipped)}"
    require(tally.rows > tally.skipped.total(), f"there is no pair to use in {rows}")
    if tally.skipped:
        report(rows)
    return pa.concat_tables(pairs)


def _read(logs: list[Log], config: DataConfig, reading: Reading) -> tuple[list[pa.Table], Tally]:
    tally, batches = Tally(), []
    types = dict.fromkeys((*SIDES, "behavior"), pa.string()) | {"label": pa.int8()}
    types = {role: kind for role, kind in types.items() if logs and role in logs[0].roles}
    for log in logs:
        for block in log.table.blocks(config.block_bytes):
            for events in read_events(log, block, config, tally, reading):
                batch = {role: events[role].cast(kind) for role, kind in types.items()}
                if any("time" in log.roles for log in logs):
                    batch["time"] = events.get("time", pa.nulls(len(batch["user"]), pa.int64()))
                batches.append(pa.table(batch))
    return batches, tally


def _require_no_unread_behaviors(log: Log, config: DataConfig, behaviors: Collection[str]) -> None:
    """A file with no behaviour column is all of the target behaviour, so its views would be too."""
    if "behavior" in log.roles or config.columns.behavior == NO_COLUMN:
        return
    known = {*behaviors, *map(behavior_name, config.rename)}
    for position, values in enumerate(log.table.sample(range(len(log.table.columns)))):
        found = {behavior_name(str(value)) for value in values.drop_null().to_pylist()} - {""}
        # Small numbers are as likely to be quantities, unless they all are behaviours.
        words = {name for name in found & known if not name.isdecimal()}
        if position not in log.roles.values() and (words or (len(found) > 1 and found <= known)):
            name = log.table.columns[position]
            raise column_error(
                log.table,
                f"column {name!r} seems to hold behaviours",
                f"data.columns.behavior={shlex.quote(name)}, or else data.columns.behavior=none",
            )


def _settings(table: TableFile, config: DataConfig) -> dict[str, Any]:
    """`data.columns` describes the training log, so it holds only where it fits this file too."""
    names = [simplify(name) for name in table.columns]
    has_usual_names = table.has_names and any(name.startswith(SIDES) for name in names)

    def setting(role: str) -> Any:
        chosen = getattr(config.columns, role)
        if isinstance(chosen, int):  # a rating has no other way to be found, unlike the rest
            fits = chosen < len(names) and names[chosen] != "label"
            fits &= not has_usual_names or (role == "rating" and chosen > 1)
        else:
            fits = chosen == NO_COLUMN or simplify(str(chosen)) in set(names) - {"label", "none"}
        return chosen if fits else None

    roles = [*SIDES, "behavior", "time"]
    if "label" in names:  # which says for itself what is positive
        roles.append("label")
    elif not config.keep_negative:
        roles += OPTIONAL
    elif config.min_rating is not None:
        roles.append("rating")
    return {role: setting(role) for role in roles}
