"""The one spelling of ids and behaviours, shared by preparation, test files and serving.

An id is text. `id_text` and `id_texts` give it as written, without outer spaces. `plain_id` and
`plain_ids` also drop the `.0` that pandas and databases add to whole numbers. A stored id is
looked up as written first and then by its plain form, so a model may hold either.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dhsl_dist.errors import UserError

UNKNOWN = -1  # the row of an id that is not stored
ONLY_BEHAVIOR = "interaction"  # of a log with no behaviour column
# Behaviours that tell of the opposite of interest.
_NEGATIVE = re.compile(
    r"remov|delet|dislik|refund|cancel|downvot|thumbs?.?down|not.?interested"
    r"|(?<![a-z])(un(lik|fav|follow|sub|sav|wish|cart)|(return(s|ed)?|skip(s|ped)?|hide|hate)(?![a-z]))"
)
_WHOLE_NUMBER = re.compile(r"^(0|-?[1-9][0-9]*)\.0+$")


def id_text(value: Any) -> str:
    """One id from Python, NumPy or Arrow: 17, 17.0, Decimal(17) and " 17" all give "17"."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, pa.Scalar):
        return id_text(id_texts(pa.repeat(value, 1))[0].as_py())
    if isinstance(value, Integral) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, float | np.floating) and _is_exact(np.asarray(value)):
        return str(int(value))
    if isinstance(value, Decimal) and value.is_finite():
        return plain_id(f"{value:f}")
    if isinstance(value, UUID):
        return str(value)
    raise UserError(f"an id is text or an exact whole number, not {type(value).__name__} {value!r}")


def id_texts(values: pa.Array) -> pa.Array:
    """`id_text` of a whole column. Nulls and NaN give null."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = values.type
    if pa.types.is_integer(kind):
        return values.cast(pa.string())
    if pa.types.is_floating(kind):  # as pandas saves whole numbers with gaps
        numbers = values.to_numpy(zero_copy_only=False)
        missing = np.isnan(numbers)
        if not (usable := missing | _is_exact(numbers)).all():
            raise UserError(f"the {kind} {numbers[usable.argmin()]} is not an exact whole number")
        whole = np.where(missing, 0, numbers).astype(np.int64)
        return pa.array(whole, mask=missing).cast(pa.string())
    if pa.types.is_decimal(kind):  # Arrow writes a zero as 0E-10
        return plain_ids(pc.replace_substring_regex(values.cast(pa.string()), r"^0E.*", "0"))
    if isinstance(kind, pa.UuidType):
        return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
    try:
        text = values if pa.types.is_large_string(kind) else values.cast(pa.string())
    except pa.ArrowException as error:
        raise UserError(f"a column of {kind} holds neither text nor whole numbers") from error
    return pc.utf8_trim_whitespace(text)


def plain_id(text: str) -> str:
    """The text 17850.0 gives 17850. Other text, such as 007 or 1.10, stays."""
    return _WHOLE_NUMBER.sub(r"\1", text) if text.endswith("0") else text


def plain_ids(texts: pa.Array) -> pa.Array:
    dotted = pc.match_substring(texts, ".").fill_null(False)  # the regex is slow, so few meet it
    if not dotted.true_count:
        return texts
    plain = pc.replace_substring_regex(texts.filter(dotted), _WHOLE_NUMBER.pattern, r"\1")
    return pc.replace_with_mask(texts, dotted, plain)


class IdRows:
    """The row of each stored id, for requests of a few ids. `find_rows` suits whole columns."""

    def __init__(self, stored: Iterable[str]) -> None:
        self._rows = {text: row for row, text in enumerate(stored)}
        for text in [text for text in self._rows if "." in text]:
            self._rows.setdefault(plain_id(text), self._rows[text])

    def row(self, value: Any) -> int:
        text = id_text(value)
        row = self._rows.get(text)
        return self._rows.get(plain_id(text), UNKNOWN) if row is None else row


def find_rows(wanted: pa.Array, stored: pa.Array) -> np.ndarray:
    """`IdRows(stored).row` of each wanted id, as int32."""
    wanted = id_texts(wanted).cast(stored.type)
    rows = pc.index_in(wanted, stored)
    if rows.null_count:
        plain = plain_ids(wanted)
        rows = pc.coalesce(rows, pc.index_in(plain, stored), pc.index_in(plain, plain_ids(stored)))
    return rows.fill_null(UNKNOWN).to_numpy(zero_copy_only=False, writable=True)


def behavior_name(value: Any) -> str:
    """The one spelling under which a behaviour is stored."""
    text = value if isinstance(value, str | bool) else id_text(value)
    return unicodedata.normalize("NFKC", str(text)).strip().lower()


@dataclass(frozen=True)
class BehaviorRules:
    """What becomes of a log's behaviours. The `data.*` settings that a model stores give it."""

    rename: dict[str, str]
    keep: list[str]  # empty keeps all
    skip_negative: bool  # with no target every behaviour is predicted, and a dislike must not be

    @classmethod
    def from_settings(cls, data: Mapping[str, Any]) -> "BehaviorRules":
        rename = {
            behavior_name(old): behavior_name(new) for old, new in data.get("rename", {}).items()
        }
        keep = sorted(set(map(behavior_name, data.get("keep", []))))
        # Settings that lack `keep_negative` are older than it.
        return cls(rename, keep, data.get("target") is None and not data.get("keep_negative", True))

    def apply(self, value: Any) -> str | None:
        """A log's behaviour under its name in the dataset; None if its rows are skipped."""
        name = behavior_name(value)
        name = self.rename.get(name, self.rename.get(plain_id(name), name))
        if self.keep:
            return name if name in self.keep else None
        return None if self.skip_negative and _NEGATIVE.search(name) else name


def _is_exact(numbers: np.ndarray) -> np.ndarray:
    """Whole, and small enough that the float cannot be a neighbouring id after rounding."""
    limit = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    return (np.abs(numbers) <= limit) & (numbers == np.floor(numbers))
