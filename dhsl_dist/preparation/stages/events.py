"""Step 1: read the log block by block, and spill its usable rows for their users' partitions."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dhsl_dist.data.config import DataConfig
from dhsl_dist.data.normalize import ONLY_BEHAVIOR, behavior_name
from dhsl_dist.errors import UserError
from dhsl_dist.preparation.ids import as_text, encode_ids, keys_of, trimmed_text
from dhsl_dist.preparation.readers import behaviors
from dhsl_dist.preparation.readers.columns import SIDES
from dhsl_dist.preparation.readers.logs import Log
from dhsl_dist.preparation.readers.table import BadValue, Block
from dhsl_dist.preparation.readers.values import as_numbers, as_times
from dhsl_dist.preparation.stages.spill import spill


@dataclass
class Tally:
    """What reading found. Tallies of blocks add up to that of the log."""

    rows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    found_behaviors: set[str] = field(default_factory=set)  # before data.rename and data.keep
    behaviors: set[str] = field(default_factory=set)  # of the rows that are kept
    time_span: list[int] = field(default_factory=list)  # first and last, where times are read

    def cover(self, times: list[int]) -> None:
        if times := self.time_span + times:
            self.time_span = [min(times), max(times)]

    def add(self, other: "Tally") -> None:
        self.rows += other.rows
        self.skipped += other.skipped
        self.found_behaviors |= other.found_behaviors
        self.behaviors |= other.behaviors
        self.cover(other.time_span)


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
            yield _Batch(dict(zip(log.roles, arrays, strict=True)), log, config, tally).clean()
        except BadValue as error:
            raise UserError(f"{log.table.place(block, first_row + error.row)}: {error}") from error
        first_row += len(arrays[0])


class _Batch:
    """Rows on their way through the checks. A skipped row counts under its first fault."""

    def __init__(
        self, columns: dict[str, pa.Array], log: Log, config: DataConfig, tally: Tally
    ) -> None:
        self.columns, self.log, self.config, self.tally = columns, log, config, tally
        self.kept = np.ones(len(columns["user"]), bool)

    def clean(self) -> dict[str, pa.Array]:
        self.tally.rows += len(self.kept)
        events = {**self._ids(), "behavior": self._behaviors()}
        if "rating" in self.columns:
            self._skip_low_ratings()
        if "time" in self.columns:
            events["time"] = self._times()
        if "label" in self.columns:
            events["label"] = self._labels()
        if not self.kept.all():
            events = {role: values.filter(self.kept) for role, values in events.items()}
        used = np.flatnonzero(np.bincount(events["behavior"].indices.to_numpy()))
        self.tally.behaviors.update(events["behavior"].dictionary.take(used).to_pylist())
        return events

    def _ids(self) -> dict[str, pa.Array]:
        encoded = {side: encode_ids(self.columns[side], self.config) for side in SIDES}
        if self.log.table.has_names:  # files joined by `cat` repeat their header
            is_user_name, is_item_name = (
                _by_row(pc.equal(ids, self.log.column(side)), codes)
                for side, (ids, codes) in encoded.items()
            )
            self._skip("a repeated header", is_user_name & is_item_name)
        return {side: self._present(*encoded[side], f"no {side}") for side in SIDES}

    def _behaviors(self) -> pa.Array:
        if "behavior" not in self.columns:
            codes = np.zeros(len(self.kept), np.int32)
            return pa.DictionaryArray.from_arrays(codes, [ONLY_BEHAVIOR])
        encoded = as_text(self._column("behavior")).dictionary_encode(null_encoding="encode")
        codes = encoded.indices.to_numpy()
        spellings = trimmed_text(encoded.dictionary, self.config.missing)
        self._skip("no behaviour", _by_row(spellings.is_null(), codes))

        found = [text and behavior_name(text) for text in spellings.to_pylist()]
        names = behaviors.final_names(found, self.config)
        where = f"column {self.log.column('behavior')!r} of {self.log.table.name}"
        behaviors.require_few(set(filter(None, names)), where)
        self.tally.found_behaviors.update(filter(None, found))
        return self._present(pa.array(names, pa.string()), codes, "a behaviour outside data.keep")

    def _skip_low_ratings(self) -> None:
        ratings = as_numbers(self._column("rating"), self.config.missing)
        self._skip("no rating", np.isnan(ratings))
        self._skip("a rating below data.min_rating", np.less(ratings, self.config.min_rating or 0))

    def _times(self) -> pa.Array:
        times = as_times(self._column("time"), self.config.missing, self.config.time_format)
        self._skip("no time", times.is_null().to_numpy(zero_copy_only=False))
        if self.kept.any():
            self.tally.cover([*pc.min_max(times).as_py().values()])
        return times

    def _labels(self) -> pa.Array:
        labels = as_numbers(self._column("label"), self.config.missing)
        if (wrong := self.kept & ~np.isin(labels, (0, 1))).any():
            raise BadValue(int(wrong.argmax()), "a label must be 0 or 1")
        return pa.array((labels == 1).astype(np.int8))

    def _column(self, role: str) -> pa.Array:
        """With nulls in the rows already skipped, whose other values need not make sense."""
        values = self.columns[role]
        return values if self.kept.all() else pc.if_else(self.kept, values, None)

    def _present(self, text: pa.Array, codes: np.ndarray, reason: str) -> pa.Array:
        self._skip(reason, _by_row(text.is_null(), codes))
        return pa.DictionaryArray.from_arrays(codes, text.fill_null(""), safe=False)

    def _skip(self, reason: str, rows: np.ndarray) -> None:
        if count := int(np.count_nonzero(self.kept & rows)):
            self.tally.skipped[reason] += count
            self.kept &= ~rows


def _by_row(flags: pa.Array, codes: np.ndarray) -> np.ndarray:
    """From a flag for each distinct value to one for each row."""
    if not flags.true_count:
        return np.zeros(len(codes), bool)
    return flags.fill_null(False).to_numpy(zero_copy_only=False)[codes]
