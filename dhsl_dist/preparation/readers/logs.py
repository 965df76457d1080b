"""A file of events, opened and understood."""

from pathlib import Path
from typing import NamedTuple

from dhsl_dist.data.config import DataConfig
from dhsl_dist.errors import require
from dhsl_dist.preparation.readers.columns import SIDES, Roles, find_roles
from dhsl_dist.preparation.readers.files import InputFile
from dhsl_dist.preparation.readers.opening import open_table
from dhsl_dist.preparation.readers.table import Block, TableFile


class Log(NamedTuple):
    table: TableFile
    roles: Roles  # of the columns that are read

    def column(self, role: str) -> str:
        return self.table.columns[self.roles[role]]


def open_log(job: tuple[InputFile, Path], config: DataConfig) -> tuple[Log, list[Block]] | None:
    """Understand one file and cut it into blocks. None if it is empty."""
    file, scratch = job
    table = open_table(file, config, scratch)
    if not table.stored_columns:
        return None
    is_needed = {
        "behavior": config.keep or config.rename,
        str(config.clock): config.needs_clock,
        "rating": config.min_rating is not None,
    }
    required = [*SIDES, *(role for role, needed in is_needed.items() if needed)]
    read = {*required, "behavior", config.clock}
    settings = {r: s for r, s in vars(config.columns).items() if r in read or s is not None}
    roles = {r: p for r, p in find_roles(table, settings, required, config).items() if r in read}
    return Log(table, roles), list(table.blocks(config.block_bytes))


def require_same_roles(logs: list[Log]) -> None:
    """A file may lack the times that others have: its rows then have none."""
    for log in logs[1:]:
        require(
            log.roles.keys() - {"time"} == logs[0].roles.keys() - {"time"},
            f"{logs[0].table.name} has columns for {', '.join(logs[0].roles)}, but "
            f"{log.table.name} for {', '.join(log.roles)}: the files must agree",
        )
