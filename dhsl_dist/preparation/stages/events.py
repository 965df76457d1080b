"""Step 1: read the log block by block, and spill its usable rows for their users' partitions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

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
from dhsl_dist.preparation.readers.times import (
    FORMAT_ADVICE,
    are_serial_days,
    from_serial_days,
    read_times,
)
from dhsl_dist.preparation.readers.values import as_numbers
from dhsl_dist.preparation.stages.edges import NO_TIME
from dhsl_dist.preparation.stages.spill import spill

SPILL_ROWS = 2**19  # batches are joined up to this size, since each spill costs three files
NEGATIVE = r"^\s*[-\x{2212}(].*[1-9]|[1-9].*-\s*$"  # also as accountants write it: (2) and 2-
YES, NO = ("1", "1.0", "true", "yes"), ("0", "0.0", "-1", "-1.0", "false", "no")
EMPTY, OTHER = -1, 2  # labels that are neither
LABEL_ZERO = "a label of 0"


class Reading(NamedTuple):
    """What only the whole log can tell. A first pass that finds otherwise is repeated."""

    date_order: str | None = None
    labels: str = "skip zeros"  # or "ignore"; or "keep", for a test file
    serial_days: bool = False

    def __str__(self) -> str:
        findings = {
            f"dates have the {self.date_order} first, as those past the 12th show": self.date_order,
            "the label column holds more than 0 and 1, so it is not used": self.labels == "ignore",
            "the times are a spreadsheet's day numbers": self.serial_days,
        }
        return "; ".join(text for text, holds in findings.items() if holds)


@dataclass
class Tally:
    """What reading found. Tallies of blocks add up to that of the log."""

    rows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    found_behaviors: set[str] = field(default_factory=set)  # before data.rename and data.keep
    behaviors: set[str] = field(default_factory=set)  # of the rows that are kept
    time_faults: Counter[str] = field(default_factory=Counter)  # rows "unread" and "ambiguous"
    first_faults: dict[str, str] = field(default_factory=dict)  # a message for each kind
    has_other_labels: bool = False  # than 0 and 1, so that the column is no verdict on the row
    date_orders: set[str] = field(default_factory=set)  # see `Times.orders`
    time_range: list[int] = field(default_factory=list)  # the least and greatest

    def better_reading(self) -> Reading:
        is_settled = self.time_faults["ambiguous"] and len(self.date_orders) == 1
        has_classes = self.has_other_labels and self.skipped[LABEL_ZERO]
        return Reading(
            date_order=min(self.date_orders) if is_settled else None,
            labels="ignore" if has_classes else "skip zeros",
            serial_days=bool(self.time_range) and are_serial_days(*self.time_range),
        )

    def cover(self, times: list[int]) -> None:
        if times := [time for time in self.time_range + times if time is not None]:
            self.time_range = [min(times), max(times)]

    def add(self, other: "Tally") -> None:
        self.rows += other.rows
        self.skipped += other.skipped
        self.found_behaviors |= other.found_behaviors
        self.behaviors |= other.behaviors
        self.time_faults += other.time_faults
        self.first_faults = other.first_faults | self.first_faults
        self.date_orders |= other.date_orders
        self.cover(other.time_range)
        self.has_other_labels |= other.has_other_labels


def spill_events(
    job: tuple[list[tuple[Log, Block]], Path], config: DataConfig, timed: bool, reading: Reading
) -> tuple[Tally, list[Path]]:
    """Write folders of `events` (keys in place of ids) and of each side's ids with their keys."""
    blocks, scratch = job
    tally, folders = Tally(), list[Path]()
    waiting: list[dict[str, pa.RecordBatch]] = []

    def write() -> None:
        folders.append(folder := scratch / str(len(folders)))
        for name in waiting[0]:
            batches = [batch[name] for batch in waiting]
            spill(folder / name, batches[0] if len(batches) == 1 else pa.concat_batches(batches))
        waiting.clear()

    for log, block in blocks:
        for events in read_events(log, block, config, tally, reading):
            waiting.append(_with_keys(events, config.hash_salt, timed))
            if sum(len(batch["events"]) for batch in waiting) >= SPILL_ROWS:
                write()
    if waiting:
        write()
    return tally, folders


def _with_keys(events: dict[str, pa.Array], salt: int, timed: bool) -> dict[str, pa.RecordBatch]:
    batches, keys = {}, {}
    for side in SIDES:
        ids = events[side].dictionary
        id_keys = keys_of(ids, salt)
        keys[side] = id_keys.take(events[side].indices.to_numpy())
        batches[side] = pa.record_batch({"key": id_keys, "id": ids})
    columns = {"key": keys["user"], "item": keys["item"], "behavior": events["behavior"]}
    if timed:
        columns["time"] = events.get("time", pa.nulls(len(keys["user"]), pa.int64())).fill_null(
            NO_TIME
        )
    return batches | {"events": pa.record_batch(columns)}


def read_events(
    log: Log, block: Block, config: DataConfig, tally: Tally, reading: Reading
) -> Iterator[dict[str, pa.Array]]:
    """Batches of a block's usable rows, by role. Users, items and behaviours are dictionaries."""
    for rows in log.table.read(block, list(log.roles.values())):
        batch = _Batch(dict(zip(log.roles, rows.columns, strict=True)), log, config, tally)
        try:
            yield batch.clean(reading)
        except BadValue as error:
            raise UserError(f"{log.table.locate(block, rows, error.row)}: {error}") from error
        for kind, fault in batch.time_faults.items():
            if kind not in tally.first_faults:
                tally.first_faults[kind] = f"{log.table.locate(block, rows, fault.row)}: {fault}"


class _Batch:
    """Rows on their way through the checks. A skipped row counts under its first fault."""

    def __init__(
        self, columns: dict[str, pa.Array], log: Log, config: DataConfig, tally: Tally
    ) -> None:
        self.columns, self.log, self.config, self.tally = columns, log, config, tally
        self.kept = np.ones(len(columns["user"]), bool)
        self.time_faults: dict[str, BadValue] = {}

    def clean(self, reading: Reading) -> dict[str, pa.Array]:
        self.tally.rows += len(self.kept)
        events = {**self._ids(), "behavior": self._behaviors()}
        if "rating" in self.columns and self.config.min_rating is not None:
            self._skip_low_ratings()
        elif "rating" in self.columns:
            self._skip("a negative rating", self._is_negative("rating"))
        if "quantity" in self.columns:
            self._skip("a negative quantity", self._is_negative("quantity"))
        if "label" in self.columns and reading.labels == "skip zeros":
            labels = self._labels()
            self.tally.has_other_labels |= bool((labels == OTHER).any())
            self._skip(LABEL_ZERO, labels == 0)
        if "time" in self.columns:
            events["time"] = self._times(reading)
        if "order" in self.columns:
            events["time"] = self._positions()
        if "label" in self.columns and reading.labels == "keep":
            labels = self._labels(no=[name for name in NO if not name.startswith("-")])
            if (wrong := self.kept & (labels != 0) & (labels != 1)).any():
                raise BadValue(int(wrong.argmax()), "a label must be 0 or 1")
            events["label"] = pa.array(labels)
        if not self.kept.all():
            events = {role: values.filter(self.kept) for role, values in events.items()}
        used = np.flatnonzero(np.bincount(events["behavior"].indices.to_numpy()))
        self.tally.behaviors.update(events["behavior"].dictionary.take(used).to_pylist())
        return events

    def _ids(self) -> dict[str, pa.Array]:
        for role in (*SIDES, "behavior"):
            nested = self.log.table.is_nested(self.columns[role]) if role in self.columns else None
            if nested is not None and (row := pc.index(nested, True).as_py()) >= 0:
                raise BadValue(
                    row,
                    f"{self.log.column(role)!r} holds a record or a list here, which is no {role}: "
                    f"set data.columns.{role} to a path that leads to a plain value in every row",
                )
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
        left_out = sorted({old for old, new in zip(found, names, strict=True) if old and not new})
        if not self.config.keep:
            for name in left_out:
                self._skip(
                    f"the negative behaviour {name!r}",
                    _by_row(pa.array([each == name for each in found]), codes),
                )
        return self._present(pa.array(names, pa.string()), codes, "a behaviour outside data.keep")

    def _skip_low_ratings(self) -> None:
        ratings = as_numbers(self._column("rating"), self.config.missing)
        self._skip("no rating", np.isnan(ratings))
        self._skip("a rating below data.min_rating", np.less(ratings, self.config.min_rating or 0))

    def _times(self, reading: Reading) -> pa.Array:
        """What does not read is noted: the whole log decides whether that is an error."""
        values, config = self._column("time"), self.config
        times = read_times(values, config.missing, config.time_format, reading.date_order)
        self.tally.cover([*pc.min_max(times.values).as_py().values()])
        self.tally.date_orders |= times.orders
        for kind, rows, problem in (
            ("unread", times.unread, "does not read as a time"),
            ("ambiguous", times.ambiguous, "may have the day or the month first"),
        ):
            if len(rows):
                self.tally.time_faults[kind] += len(rows)
                message = f"{values[rows[0]].as_py()!r} {problem}; {FORMAT_ADVICE}"
                self.time_faults[kind] = BadValue(int(rows[0]), message)
        if config.split.kind != "auto":
            self._skip("no time", times.values.is_null().to_numpy(zero_copy_only=False))
        return from_serial_days(times.values) if reading.serial_days else times.values

    def _positions(self) -> pa.Array:
        """Integers in the order of the column's numbers, or of its times."""
        values, config = self._column("order"), self.config
        try:
            numbers = as_numbers(values, config.missing)
        except BadValue:
            times = read_times(values, config.missing, config.time_format)
            if len(times.unread) or len(times.ambiguous):
                raise
            numbers = times.values.to_numpy(zero_copy_only=False).astype(np.float64)
        self._skip("no order", np.isnan(numbers))
        size = np.abs(numbers).view(np.int64)  # the bits of positive floats sort as the floats do
        return pa.array(np.where(numbers < 0, -size, size))

    def _labels(self, no: Sequence[str] = NO) -> np.ndarray:
        """1, 0, EMPTY or OTHER for each row."""
        text, codes = self._spellings("label")
        values = dict.fromkeys(YES, 1) | dict.fromkeys(no, 0) | {None: EMPTY}
        found = [values.get(label, OTHER) for label in pc.utf8_lower(text).to_pylist()]
        return np.array(found, np.int8)[codes]

    def _is_negative(self, role: str) -> np.ndarray:
        """What is no number is not negative: a column that was only found refuses nothing."""
        text, codes = self._spellings(role)
        return _by_row(pc.match_substring_regex(text, NEGATIVE), codes)

    def _spellings(self, role: str) -> tuple[pa.Array, np.ndarray]:
        """A column's distinct values as text, and each row's index among them."""
        values = self._column(role)
        values = pa.nulls(len(values), pa.string()) if pa.types.is_nested(values.type) else values
        values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        encoded = values.dictionary_encode(null_encoding="encode")
        return trimmed_text(
            encoded.dictionary.cast(pa.string()), self.config.missing
        ), encoded.indices.to_numpy()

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
