"""Which column is the user, the item, the behaviour, the time and the rating."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dhsl_dist.data.config import NO_COLUMN, DataConfig
from dhsl_dist.data.manifest import MAX_BEHAVIORS
from dhsl_dist.data.timeline import YEAR
from dhsl_dist.errors import UserError, require
from dhsl_dist.preparation.readers.table import TableFile
from dhsl_dist.preparation.readers.times import read_times
from dhsl_dist.safe_text import printable

MOST_SHOWN = 40  # columns in a message
SIDES = ("user", "item")
OPTIONAL = ("rating", "quantity", "label")  # a log reads well without them, so they refuse nothing
Roles = dict[str, int]  # a role to its column's position

_USERS = ["user", "customer", "cust", "visitor", "client", "member", "shopper", "buyer", "reviewer"]
_ITEMS = ["item", "product", "prod", "sku", "article", "movie", "book", "song", "track", "video"]

# For each role, groups of names from the surest down. Two matches in one group are ambiguous.
USUAL_NAMES: dict[str, list[list[str]]] = {
    "user": [
        [*(f"{noun}id" for noun in _USERS), "uid"],
        [*_USERS, "userpseudoid", "fullvisitorid", "customerno", "customernumber"],
        ["username", "anonymousid"],
    ],
    "item": [
        [*(f"{noun}id" for noun in _ITEMS), "iid"],
        ["stockcode", "productcode", "itemcode", "sku", "asin", "isbn", "lineitemsku"],
        [*_ITEMS, "parentasin"],
    ],
    "behavior": [
        [f"{noun}{end}" for noun in ("behavior", "behaviour") for end in ("", "type")],
        ["eventtype", "actiontype", "interactiontype", "activitytype", "btag"],
        ["event", "eventname", "action", "interaction", "activity"],
    ],
    "time": [
        ["timestamp", "eventtime", "eventtimestamp", "datetime", "ts", "unixreviewtime"],
        ["time", "createdat", "occurredat"],
        ["date", "eventdate", "invoicedate", "orderdate", "transactiondate", "tdat"],
    ],
    "order": [],
    "rating": [["rating", "ratings", "stars", "overall", "bookrating"]],
    "quantity": [["quantity", "qty", "lineitemquantity", "itemquantity", "orderquantity"]],
    "label": [["label"], ["clicked", "isclick", "isclicked"]],
}


def simplify(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def sides_named(row: Sequence[str], config: DataConfig) -> int:
    """For how many of user and item a row holds a column name: a usual one, or one that is set."""
    cells = {simplify(cell) for cell in row if not cell.isdecimal()} - {""}

    def names(side: str) -> set[str]:
        settings = getattr(config.columns, side), getattr(config, f"{side}_attributes").id
        chosen = {simplify(setting) for setting in settings if isinstance(setting, str)}
        return chosen.union(*USUAL_NAMES[side])

    return sum(not cells.isdisjoint(names(side)) for side in SIDES)


def find_roles(
    table: TableFile, settings: dict[str, Any], required: Collection[str], config: DataConfig
) -> Roles:
    """Place each role of `settings` by its setting, else by its usual name, else by position."""
    require(
        len(table.columns) > 1,
        f"{table.name} has one column ({table.columns[0][:80]!r}). If it has more, an unusual "
        "separator or a stray quote hides them: set data.separator, as in data.separator='~'. "
        "A title is allowed only above a header",
    )
    roles = {
        role: find_column(table, setting, f"data.columns.{role}")
        for role, setting in settings.items()
        if setting not in (None, NO_COLUMN)
    }
    unset = [role for role, setting in settings.items() if setting is None]
    if not table.has_names:
        roles |= _by_position(table, roles, unset)
    for role in unset:
        if role not in roles:
            if role == "time":
                found = _find_time(table, config, roles)
            elif role in OPTIONAL and role not in required:
                found = next(iter(usual_columns(table, role, roles)), None)
            else:
                found = find_usual(table, role, f"data.columns.{role}", roles)
            roles |= {} if found is None else {role: found}

    if missing := [role for role in required if role not in roles]:
        advice = " ".join(f"data.columns.{role}=..." for role in missing)
        raise column_error(
            table, f"cannot tell which column is the {' or the '.join(missing)}", advice
        )
    require(
        len(set(roles.values())) == len(roles),
        f"data.columns gives one column of {table.name} two roles: {roles}",
    )
    table.require_uncut(
        [p for role, p in roles.items() if role in (*required, "behavior") and role != "time"]
    )
    return {role: roles[role] for role in settings if role in roles}


def find_column(table: TableFile, setting: int | str, key: str) -> int:
    """The position of the column that a setting names."""
    if isinstance(setting, int) or (setting.isdecimal() and setting not in table.columns):
        matches = [int(setting)] if int(setting) < len(table.columns) else []
    else:
        names = list(enumerate(table.columns))
        matches = [p for p, name in names if name == setting]
        matches = matches or [p for p, name in names if simplify(name) == simplify(setting)]
    if len(matches) != 1:
        raise column_error(table, f"{key}={setting} matches {len(matches)} columns", f"{key}=...")
    record = table.columns[matches[0]]
    if fields := [".".join(path) for path in table.paths if path[0] == record and path[1:]]:
        raise UserError(
            f"{table.name}: {key}={setting} holds records. Name one of their fields "
            f"({', '.join(fields[:12])}), as in {key}={shlex.quote(fields[0])}"
        )
    return matches[0]


def find_usual(table: TableFile, role: str, key: str, roles: Roles) -> int | None:
    """The position of the column that has a usual name for the role, if any has."""
    for matches in _usual_groups(table, role, roles):
        if len(matches) > 1:
            candidates = " and ".join(repr(table.columns[p]) for p in matches)
            raise column_error(table, f"{candidates} could each be the {role}", f"{key}=...")
        if matches:
            return matches[0]
    return None


def usual_columns(table: TableFile, role: str, roles: Roles) -> list[int]:
    """Those with a usual name for the role and no role yet, from the surest down."""
    return [*dict.fromkeys(p for group in _usual_groups(table, role, roles) for p in group)]


def _usual_groups(table: TableFile, role: str, roles: Roles) -> Iterator[list[int]]:
    """A field of a record counts by its own name if it is an id, or lies beside the item."""
    names = {p: simplify(name) for p, name in enumerate(table.columns) if p not in roles.values()}
    inner = {p: path for p, path in enumerate(table.paths) if len(path) > 1 and p in names}
    if role not in SIDES:
        beside = (
            table.paths[roles["item"]][:-1]
            if roles.get("item", len(table.paths)) < len(table.paths)
            else None
        )
        inner = {p: path for p, path in inner.items() if path[:-1] == beside}
    records = {path[0] for path in table.paths if len(path) > 1}
    plain = {p: name for p, name in names.items() if table.columns[p] not in records}
    ends = [{p: simplify("".join(path[-n:])) for p, path in inner.items()} for n in (1, 2)]
    for candidates in (plain, *ends):
        for group in USUAL_NAMES[role]:
            yield [p for p, name in candidates.items() if name in group]


def _find_time(table: TableFile, config: DataConfig, roles: Roles) -> int | None:
    """Of the columns with a usual name, the first that holds dates: `time` may hold only 14:00."""
    matches = usual_columns(table, "time", roles)

    def holds_dates(position: int) -> bool:
        times = read_times(table.sample([position])[0], config.missing, config.time_format)
        dates = pc.greater(times.values, YEAR).true_count + len(times.ambiguous)
        return 2 * dates > len(times.values)

    return next(
        filter(holds_dates, matches if matches[1:] else []), matches[0] if matches else None
    )


def column_error(table: TableFile, problem: str, advice: str) -> UserError:
    """Show the first rows, and the setting that would settle the matter."""
    shown = range(min(len(table.columns), MOST_SHOWN))
    columns = [
        [f"{p}: {table.columns[p]}" if table.has_names else table.columns[p]]
        + [printable(str(value)) for value in values[:3].to_pylist()]
        for p, values in zip(shown, table.sample(shown), strict=True)
    ]
    widths = [max(len(column[0]), min(max(map(len, column)), 28)) for column in columns]
    lines = [
        "  " + "  ".join(cell[:width].ljust(width) for cell, width in zip(row, widths, strict=True))
        for row in zip_longest(*columns, fillvalue="")
    ]
    rows = "\n".join(line.rstrip() for line in lines)
    return UserError(
        f"{table.name}: {problem}. Its first rows:\n{rows}\n"
        f"Add {advice} (a column's name, path or 0-based position)"
    )


def _by_position(table: TableFile, chosen: Roles, unset: list[str]) -> Roles:
    """With no header, the columns are user, item and perhaps behaviour, if nothing else is left."""
    sample = table.sample(range(len(table.stored_columns)))
    filled = {p for p, values in enumerate(sample) if any(values.to_pylist())}
    spare = filled - {0, 1, *chosen.values()}
    roles = {}
    if spare == {2} == filled - {0, 1} and "behavior" in unset and _could_be_behaviors(sample[2]):
        roles["behavior"] = spare.pop()
    ends = {role: position for position, role in enumerate(SIDES) if role in unset}
    if ends and (spare or set(ends.values()) & set(chosen.values())):
        raise column_error(
            table,
            "there is no header, so it is not clear what each column holds",
            "data.columns.user=... data.columns.item=... and, if the log has behaviours, "
            "data.columns.behavior=...",
        )
    return ends | roles


def _could_be_behaviors(values: pa.Array) -> bool:
    """A few words, or the codes 0 to 4. Other numbers may well be ratings, classes or times."""
    distinct = {value.strip() for value in values.unique().to_pylist()}
    numeric = {value for value in distinct if re.match(r"[-+.]?\d", value)}
    return len(distinct) <= MAX_BEHAVIORS and numeric <= set("01234")
