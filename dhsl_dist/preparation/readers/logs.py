"""A file of events, opened and understood."""

import shlex
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from dhsl_dist.data.config import MISSING, DataConfig
from dhsl_dist.errors import require
from dhsl_dist.preparation.ids import trimmed_text
from dhsl_dist.preparation.readers.columns import OPTIONAL, SIDES, Roles, find_roles, usual_columns
from dhsl_dist.preparation.readers.files import InputFile
from dhsl_dist.preparation.readers.opening import open_table
from dhsl_dist.preparation.readers.table import Block, TableFile

BY_FILE_ADVICE = (
    "If each behaviour has a file or a folder of its own, set data.columns.behavior=filename or "
    "data.columns.behavior=folder"
)


class Log(NamedTuple):
    table: TableFile
    roles: Roles  # of the columns that are read

    def column(self, role: str) -> str:
        return self.table.columns[self.roles[role]]


def open_logs(
    jobs: list[tuple[InputFile, Path]], config: DataConfig
) -> list[tuple[Log, list[Block]]]:
    """Understand some files and cut them into blocks. Empty files are left out."""
    tables = (open_table(file, config, scratch) for file, scratch in jobs)
    return [
        (_understand(table, config), [*table.blocks(config.block_bytes)])
        for table in tables
        if table.paths
    ]


def _understand(table: TableFile, config: DataConfig) -> Log:
    is_needed = {
        "behavior": config.keep or config.rename,
        str(config.clock): config.needs_clock,
        "rating": config.min_rating is not None,
    }
    required = [*SIDES, *(role for role, needed in is_needed.items() if needed)]
    read = {*required, "behavior", config.clock, *(() if config.keep_negative else OPTIONAL)}
    if "behavior" in required and config.columns.behavior is None and table.has_names:
        require(
            usual_columns(table, "behavior", {}) or len(table.columns) > 2,
            f"{table.name} has no behaviour column for data.rename or data.keep. {BY_FILE_ADVICE}",
        )
    settings = {r: s for r, s in vars(config.columns).items() if r in read or s is not None}
    roles = {r: p for r, p in find_roles(table, settings, required, config).items() if r in read}
    return Log(table, roles)


def require_same_roles(logs: list[Log], roles: Collection[str]) -> None:
    for log in logs[1:]:
        for role in roles:
            having, lacking = (log, logs[0]) if role in log.roles else (logs[0], log)
            require(
                (role in log.roles) == (role in logs[0].roles),
                f"{having.table.name} has a column for the {role}, and {lacking.table.name} has "
                "none: the files must agree",
            )


def require_fullest_user_column(log: Log, rows: int, anonymous: int) -> None:
    """Analytics exports have a login id that is mostly empty, beside a visitor id that is not."""
    for position in usual_columns(log.table, "user", log.roles) if 2 * anonymous > rows else []:
        [values] = log.table.sample([position])
        full, sparse = (shlex.quote(log.table.columns[p]) for p in (position, log.roles["user"]))
        require(
            trimmed_text(values, [*MISSING]).null_count >= 0.1 * len(values),
            f"{log.table.name}: column {sparse} is empty in {anonymous:,} of {rows:,} rows. Set "
            f"data.columns.user={full} to use them, or data.columns.user={sparse} to skip them",
        )
