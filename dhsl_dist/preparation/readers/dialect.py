"""How a delimited file separates and quotes its fields.

Arrow parses the rows. Two jobs are beyond it. It needs one field count, so the first lines, which
may hold a title, are split by Python's `csv`. And it passes over stray quotes and cannot say where
a row ends, so `open_quote` checks the quotes and finds the places to cut blocks.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dhsl_dist.data.config import NO_COLUMN, DataConfig
from dhsl_dist.preparation.readers.columns import sides_named

UNIT_SEPARATOR = "\x1f"
SEPARATORS = ("\t", "::", "|", ";", ",", " ")  # the rarest in ordinary text first
TOP_ROWS = 100  # which tell the separator, and among which the header is looked for
RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str  # empty for none
    backslash_escapes: bool

    @classmethod
    def of(cls, head: bytes, config: DataConfig) -> "Dialect":
        """The separator that reveals a header, or else gives most lines one number of fields."""
        lines = [line for line in head.splitlines()[:TOP_ROWS] if line.strip()]

        quote = '"' if config.quote is None else config.quote.replace(NO_COLUMN, "")

        def with_escapes(separator: str) -> Dialect:
            plain = cls(separator, quote, bool(config.backslash_escapes))
            if config.backslash_escapes is not None or b"\\" not in head:
                return plain
            both = plain, replace(plain, backslash_escapes=True)
            stops = [dialect.open_quote(head) for dialect in both]
            return both[stops[0] is not None and (stops[1] is None or stops[1] > stops[0])]

        def fit(dialect: Dialect) -> tuple[bool, float]:
            rows = [row for line in lines if len(row := dialect.cells(line)) > 1]
            alike = max(Counter(map(len, rows)).values(), default=0)
            if dialect.separator == " ":  # any text has spaces, so they count half
                return False, alike / 2
            return any(sides_named(row, config) == 2 for row in rows), alike

        if config.separator is not None:
            return with_escapes(config.separator.replace("\\t", "\t"))
        present = [separator for separator in SEPARATORS if separator.encode() in head]
        return max(map(with_escapes, present or ","), key=fit)

    @property
    def delimiter(self) -> str:
        """The separator in standard text. The parsers take one byte, and MovieLens has `::`."""
        return self.separator if len(self.separator.encode()) == 1 else UNIT_SEPARATOR

    def standardize(self, data: bytes) -> bytes:
        """The same rows with `delimiter` between the fields, and quotes escaped by doubling."""
        if self.separator == " " and re.search(rb"(?m)  | \r?$|^ ", data):  # aligned or padded
            data = re.sub(rb"(?m)^ +| +(?= |\r?$)", b"", data)
        if self.delimiter != self.separator:
            data = data.replace(self.separator.encode(), self.delimiter.encode())
        return self._double_escaped_quotes(data)

    def cells(self, line: bytes) -> list[str]:
        text = self.standardize(line[: csv.field_size_limit()]).decode(errors="replace")
        reader = csv.reader([text], delimiter=self.delimiter, quotechar=self.quote or None)
        return [RECBOLE_TYPE.sub("", cell.strip()) for cell in next(reader)]

    def open_quote(self, data: bytes) -> int | None:
        """Where the first quoted field starts that `data` does not close properly, if any.

        `data` starts with a row or a field. A quote inside an unquoted field (5" nail) is text.
        """
        if not self.quote or self.quote.encode() not in data:
            return None
        sound, _ = self._patterns(self.separator, barred="")
        match = sound.match(self._double_escaped_quotes(data))
        return match.end() if match and match.end() < len(data) else None

    def multiline_fields(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Where each quoted field that holds a line end starts and stops, in standard text."""
        one_line, _ = self._patterns(self.delimiter, barred="\n")
        _, quoted = self._patterns(self.delimiter, barred="")
        at = 0
        while (run := one_line.match(data, at)) and (field := quoted.match(data, run.end())):
            yield field.span()
            at = field.end()

    def _patterns(self, separator: str, barred: str) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
        """Of text whose quoted fields are all closed and lack `barred`, and of one such field."""
        quote, separator = re.escape(self.quote), re.escape(separator)
        starts_field = rf"(?:(?<={separator})|(?<![^\r\n]))"
        text, inner = f"[^{quote}]*+", f"[^{quote}{barred}]*+"
        quoted = rf"{quote}{inner}(?:{quote}{quote}{inner})*+{quote}(?={separator}|[\r\n]|\Z)"
        sound = f"{text}(?:(?:{starts_field}{quoted}|(?!{starts_field}){quote}){text})*+"
        return re.compile(sound.encode()), re.compile(quoted.encode())

    def _double_escaped_quotes(self, data: bytes) -> bytes:
        if not (self.backslash_escapes and self.quote):
            return data
        quote = self.quote.encode()
        pieces = data.split(b"\\\\")  # an escaped backslash escapes nothing
        return b"\\\\".join(piece.replace(b"\\" + quote, quote * 2) for piece in pieces)
