"""When a log starts and ends, and where its periods are cut."""

import re
from dataclasses import dataclass

from dhsl_dist.errors import UserError

SECOND = 10**6  # times are microseconds since 1970, in UTC
HOUR, DAY = 3600 * SECOND, 86_400 * SECOND
YEAR = 365 * DAY
UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": 60 * SECOND, "s": SECOND}


@dataclass(frozen=True)
class Timeline:
    """With the kind "order", an event's time is its dense rank within its user, from 0.

    Each user then has cuts of their own, so the two here are None and the horizon is 1.
    """

    kind: str  # "time" or "order"
    first: int  # no event's time is outside first to last
    last: int
    end: int  # the moment just after the log: last + 1, or last + DAY where times are dates
    horizon: int
    valid_from: int | None  # equal to test_from if there is no validation period
    test_from: int | None  # equal to end if there is no test period
    repeat_fraction: float  # of the target events, those on a pair that had an earlier one


def parse_duration(text: str, key: str) -> int:
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([wdhms])", str(text).strip())
    if not match or not (length := round(float(match[1]) * UNITS[match[2]])):
        raise UserError(f"{key} must be a length of time such as 2w, 7d, 12h or 30m, not {text!r}")
    return length


def format_duration(length: int) -> str:
    for name in "dhms":
        if length % UNITS[name] == 0:
            return f"{length // UNITS[name]}{name}"
    name = next((name for name in "dhm" if length >= UNITS[name]), "s")
    return f"{length / UNITS[name]:.4g}{name}"
