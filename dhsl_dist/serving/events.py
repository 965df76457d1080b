"""Read events that came after training."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from dhsl_dist.data.events import Events
from dhsl_dist.data.normalize import UNKNOWN, IdRows, plain_id
from dhsl_dist.data.pairs import joined_ranges
from dhsl_dist.errors import UserError, require
from dhsl_dist.serving.ids import as_text, as_values
from dhsl_dist.serving.stored import StoredModel

NO_TIME = np.iinfo(np.int64).min
LEFT_OUT = -1  # the behaviour of a row that training would skip too


def read_events(events: Any, users: list[str], model: StoredModel) -> Events:
    """The events of `users`, by each one's place in that list, and then in the order given."""
    columns = _columns(events, model)
    behavior = _behaviors(columns, model)
    if "rating" in columns:
        behavior[~(_ratings(columns["rating"]) >= model.data_settings["min_rating"])] = LEFT_OUT
    kept = np.flatnonzero(behavior != LEFT_OUT)
    actors = as_text([columns["user"][row] for row in kept])

    def identities(names: list[str]) -> list[int | str]:
        rows = model.user_ids.rows(names).tolist()
        return [plain_id(n) if row == UNKNOWN else row for n, row in zip(names, rows, strict=True)]

    numbers: dict[int | str, int] = {}
    user = [numbers.setdefault(actor, len(numbers)) for actor in identities(actors)]
    asked = [numbers.get(name, UNKNOWN) for name in identities(users)]
    item = model.item_ids.require([columns["item"][row] for row in kept])
    time = _times(columns["time"], model) if "time" in columns else np.full(len(behavior), NO_TIME)

    actor, order = torch.tensor(user, dtype=torch.int64).sort(stable=True)
    wanted = torch.tensor(asked, dtype=torch.int64)
    ends = (torch.searchsorted(actor, wanted, right=right) for right in (False, True))
    place, rows = joined_ranges(*ends)
    behaviors, times = torch.from_numpy(behavior[kept]), torch.from_numpy(time[kept])
    found = Events(actor, item, behaviors, times, split=torch.zeros_like(behaviors))
    return replace(found[order[rows]], user=place.int())


def _columns(events: Any, model: StoredModel) -> dict[str, Any]:
    # Arrow would refuse a column with an id past 64 bits, or with both text and numbers.
    if not isinstance(events, Mapping) and not hasattr(events, "columns"):
        try:
            events = pa.table(events)
        except (TypeError, ValueError) as error:
            raise UserError(f"events must be a table, DataFrame or dict: {error}") from error
    present = set(getattr(events, "column_names", getattr(events, "columns", events)))
    needed = ["user", "item"]
    if len(model.behaviors) > 1 or "behavior" in present:
        needed.append("behavior")
    require(set(needed) <= present, f"events need the columns {', '.join(needed)}")
    columns = {name: as_values(events[name]) for name in needed}
    own = model.data_settings.get("columns", {})
    optional = {
        "time": (own.get("order"), own.get("time"), "time", "timestamp", "order"),
        "rating": (own.get("rating"), "rating", "stars"),
    }
    is_read = {"time": model.history.clock, "rating": model.data_settings.get("min_rating")}
    for role, names in optional.items():
        if is_read[role] is not None and (name := next(filter(present.__contains__, names), None)):
            columns[role] = events[name]
    require(len(set(map(len, columns.values()))) == 1, "the columns of events differ in length")
    return columns


def _behaviors(columns: dict[str, list[Any]], model: StoredModel) -> np.ndarray:
    if "behavior" not in columns:
        return np.zeros(len(columns["item"]), np.int8)
    known, numbers = IdRows(model.behaviors), {}
    for raw in dict.fromkeys(columns["behavior"]):
        name = model.behavior_rules.apply(raw)
        if name is not None and len(model.behaviors) == 1:
            name = model.behaviors[0]  # the log may have had no such column
        if name is not None and known.row(name) == UNKNOWN:
            raise UserError(
                f"unknown behaviour (the model has {', '.join(model.behaviors)}): {name!r}"
            )
        numbers[raw] = LEFT_OUT if name is None else known.row(name)
    return np.array([numbers[raw] for raw in columns["behavior"]], np.int8)


def _ratings(values: Any) -> np.ndarray:
    try:
        return np.array(as_values(values), float)
    except (TypeError, ValueError) as error:
        raise UserError(f"the ratings of events must be numbers: {error}") from error


def _times(values: Any, model: StoredModel) -> np.ndarray:
    """Read as the log's were. The reader needs DuckDB, so it is imported only for this."""
    from dhsl_dist.preparation.readers.times import read_times

    try:
        column = (
            values if isinstance(values, pa.ChunkedArray) else pa.array(values, from_pandas=True)
        )
    except pa.ArrowException as error:
        raise UserError(f"the times of events must all be of one kind: {error}") from error
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    settings = model.data_settings
    times = read_times(column, settings.get("missing", []), settings.get("time_format"))
    if len(rows := np.concatenate([times.unread, times.ambiguous])):
        raise UserError(
            f"the time {column[rows.min()].as_py()!r} in events is unreadable or ambiguous: give "
            "datetimes, epoch seconds, or text such as 2024-03-31T12:00"
        )
    return times.values.fill_null(NO_TIME).to_numpy()
