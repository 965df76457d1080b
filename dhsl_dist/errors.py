"""The one exception that commands report without a traceback."""

import math
import operator

from dhsl_dist.safe_text import for_terminal


class UserError(ValueError):
    """Input, settings or files that the user can put right. The message names the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(for_terminal(message))


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_range(
    key: str,
    value: float | None,
    least: float | None = None,
    most: float | None = None,
    *,
    above: float | None = None,
    below: float | None = None,
) -> None:
    """Refuse a number that is not finite or out of bounds. None means unset, and passes."""
    if value is None:
        return
    require(math.isfinite(value), f"{key} must be a finite number, not {value}")
    for words, bound, holds in (
        ("at least", least, operator.ge),
        ("at most", most, operator.le),
        ("above", above, operator.gt),
        ("below", below, operator.lt),
    ):
        require(bound is None or holds(value, bound), f"{key} must be {words} {bound}, not {value}")
