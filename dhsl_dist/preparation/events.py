"""Step 1: read the log block by block, and spill its events for their users' partitions."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dhsl_dist.data.config import DataConfig
from dhsl_dist.data.manifest import MAX_BEHAVIORS
from dhsl_dist.errors import UserError, require
from dhsl_dist.preparation.columns import Roles, find_roles
from dhsl_dist.preparation.files import InputFile
from dhsl_dist.preparation.formats.opening import open_table
from dhsl_dist.preparation.formats.table import BadValue, Block, TableFile
from dhsl_dist.preparation.ids import distinct_text, keys_of
from dhsl_dist.preparation.spill import spill
from dhsl_dist.preparation.values import as_numbers, as_times

SIDES = ("user", "item")
ONLY_BEHAVIOR = "interaction"


class Log(NamedTuple):
    """A file, and what its columns mean."""

    table: TableFile
    roles: Roles


@dataclass
class Tally:
    """What reading found. Tallies of blocks add up to that of the log."""

    rows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    spellings: set[str] = field(default_factory=set)  # behaviours, before renaming and keeping
    behaviors: set[str] = field(default_factory=set)  # of the rows that are kept

    def add(self, other: "Tally") -> None:
        self.rows += other.rows
        self.skipped += other.skipped
        self.spellings |= other.spellings
        self.behaviors |= other.behaviors


def behavior_name(value: object) -> str:
    return str(value).strip().lower()


def open_log(job: tuple[InputFile, Path], config: DataConfig) -> tuple[Log, list[Block]] | None:
    """Understand one file and cut it into blocks. None if it is empty."""
    file, scratch = job
    table = open_table(file, config, scratch)
    if not table.stored_columns:
        return None
    required = [*SIDES]
    required += ["time"] if config.split.needs_time else []
    required += ["rating"] if config.min_rating is not None else []
    settings = {
        role: setting
        for role, setting in vars(config.columns).items()
        if role in (*required, "behavior") or setting is not None
    }
    roles = find_roles(table, settings, required)
    used = {role: position for role, position in roles.items() if role in (*required, "behavior")}
    return Log(table, used), list(table.blocks(config.block_bytes))


def spill_events(
    job: tuple[tuple[Log, Block], Path], config: DataConfig
) -> tuple[Tally, list[Path]]:
    """Write folders of `events` (keys in place of ids) and of each side's ids with their keys."""
    (log, block), scratch = job
    tally, folders = Tally(), []
    for number, events in enumerate(read_events(log, block, config, tally)):
        folders.append(folder := scratch / str(number))
        keys = {}
        for side in SIDES:
            ids = events[side].dictionary
            id_keys = keys_of(ids, config.hash_salt)
            keys[side] = id_keys.take(events[side].indices.to_numpy())
            spill(folder / side, id_keys, id=ids)
        others = {role: events[role] for role in ("behavior", "time") if role in events}
        spill(folder / "events", keys["user"], item=keys["item"], **others)
    return tally, folders


def read_events(
    log: Log, block: Block, config: DataConfig, tally: Tally
) -> Iterator[dict[str, pa.Array]]:
    """Batches of a block's usable rows, by role. Users, items and behaviours are dictionaries."""
    first_row = 0
    for arrays in log.table.read(block, list(log.roles.values())):
        try:
            yield _clean(dict(zip(log.roles, arrays, strict=True)), log, config, tally)
        except BadValue as error:
            raise UserError(f"{log.table.place(block, first_row + error.row)}: {error}") from error
        first_row += len(arrays[0])


def _clean(
    columns: dict[str, pa.Array], log: Log, config: DataConfig, tally: Tally
) -> dict[str, pa.Array]:
    kept = np.ones(len(columns["user"]), bool)
    tally.rows += len(kept)

    def skip(reason: str, rows: np.ndarray) -> None:
        if count := int(np.count_nonzero(kept & rows)):
            tally.skipped[reason] += count
            kept[rows] = False

    def where(flags: pa.Array, codes: np.ndarray) -> np.ndarray:
        """Flags of the distinct values, for each row."""
        if not flags.true_count:
            return np.zeros(len(codes), bool)
        return flags.fill_null(False).to_numpy(zero_copy_only=False)[codes]

    def of_kept_rows(role: str) -> pa.Array:
        return columns[role] if kept.all() else pc.if_else(kept, columns[role], None)

    text = {side: distinct_text(columns[side], config.missing) for side in SIDES}
    if log.table.has_names:  # files joined by `cat` repeat their header
        user_name, item_name = (
            where(pc.equal(ids, log.table.columns[log.roles[side]]), codes)
            for side, (ids, codes) in text.items()
        )
        skip("a repeated header", user_name & item_name)
    for side, (ids, codes) in text.items():
        skip(f"no {side}", where(ids.is_null(), codes))

    if "behavior" in columns:
        spellings, codes = distinct_text(of_kept_rows("behavior"), config.missing)
        skip("no behaviour", where(spellings.is_null(), codes))
        names = _rename_and_keep(spellings, log, config, tally)
        skip("a behaviour outside data.keep", where(names.is_null(), codes))
        text["behavior"] = names, codes
    else:
        text["behavior"] = pa.array([ONLY_BEHAVIOR]), np.zeros(len(kept), np.int32)

    events = {}
    if "rating" in columns:
        ratings = as_numbers(of_kept_rows("rating"), config.missing)
        skip("no rating", np.isnan(ratings))
        skip("a rating below data.min_rating", ratings < config.min_rating)
    if "time" in columns:
        events["time"] = as_times(of_kept_rows("time"), config.missing, config.time_format)
        skip("no time", events["time"].is_null().to_numpy(zero_copy_only=False))
    if "label" in columns:
        labels = as_numbers(of_kept_rows("label"), config.missing)
        if (wrong := kept & ~np.isin(labels, (0, 1))).any():
            raise BadValue(int(wrong.argmax()), "a label must be 0 or 1")
        events["label"] = pa.array(labels == 1).cast(pa.int8())

    for role, (values, codes) in text.items():
        events[role] = pa.DictionaryArray.from_arrays(codes, values.fill_null(""), safe=False)
    if not kept.all():
        events = {role: values.filter(kept) for role, values in events.items()}
    behavior = events["behavior"]
    used = np.flatnonzero(np.bincount(behavior.indices.to_numpy()))
    tally.behaviors.update(behavior.dictionary.take(used).to_pylist())
    return events


def _rename_and_keep(spellings: pa.Array, log: Log, config: DataConfig, tally: Tally) -> pa.Array:
    """The final name of each spelling of a behaviour; null for one that is not kept."""
    rename = {behavior_name(old): behavior_name(new) for old, new in config.rename.items()}
    keep = {behavior_name(name) for name in config.keep}
    found = [spelling and behavior_name(spelling) for spelling in spellings.to_pylist()]
    tally.spellings.update(filter(None, found))
    renamed = [rename.get(name, name) for name in found]
    names = [name if name in keep or not keep else None for name in renamed]
    column = log.table.columns[log.roles["behavior"]]
    require_few_behaviors(set(filter(None, names)), f"column {column!r} of {log.table.name}")
    return pa.array(names, pa.string())


def require_few_behaviors(names: set[str], where: str) -> None:
    require(
        len(names) <= MAX_BEHAVIORS,
        f"{where} holds more than the limit of {MAX_BEHAVIORS} behaviours "
        f"({', '.join(sorted(names)[:5])}, ...). Choose some with data.keep, merge them with "
        "data.rename, or set data.columns.behavior to another column or to none",
    )


def require_same_roles(logs: list[Log]) -> None:
    for log in logs[1:]:
        require(
            log.roles.keys() == logs[0].roles.keys(),
            f"{logs[0].table.name} has columns for {', '.join(logs[0].roles)}, but "
            f"{log.table.name} for {', '.join(log.roles)}: the files must agree",
        )


def unknown_behaviors(config: DataConfig, tally: Tally) -> list[str]:
    """Warnings for names in data.rename and data.keep that the log never uses: likely misspelt."""
    renamed = {behavior_name(new) for new in config.rename.values()}
    unknown = {
        "rename": set(map(behavior_name, config.rename)) - tally.spellings,
        "keep": set(map(behavior_name, config.keep)) - tally.spellings - renamed,
    }
    return [
        f"data.{key} names {name!r}, which is not a behaviour in the log"
        for key, names in unknown.items()
        for name in sorted(names)
    ]
