"""How a delimited file separates and quotes its fields."""

import csv
import re
from dataclasses import dataclass
from tempfile import NamedTemporaryFile

from dhsl_dist.data.config import DataConfig
from dhsl_dist.preparation.readers.sql import connect

UNIT_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str  # empty for none
    backslash_escapes: bool

    @property
    def delimiter(self) -> str:
        """The separator in standard text. The parsers take one byte, and MovieLens has `::`."""
        return self.separator if len(self.separator.encode()) == 1 else UNIT_SEPARATOR

    def standardize(self, data: bytes) -> bytes:
        """The same rows with `delimiter` between the fields, and quotes escaped by doubling."""
        if self.delimiter != self.separator:
            data = data.replace(self.separator.encode(), self.delimiter.encode())
        return self._double_escaped_quotes(data)

    def cells(self, line: bytes) -> list[str]:
        text = self.standardize(line[: csv.field_size_limit()]).decode(errors="replace")
        reader = csv.reader([text], delimiter=self.delimiter, quotechar=self.quote or None)
        return [cell.strip() for cell in next(reader)]

    def open_quote(self, data: bytes) -> int | None:
        """Where the first quoted field starts that `data` does not close properly, if any.

        `data` starts with a row or a field. A quote inside an unquoted field (5" nail) is text.
        """
        if not self.quote or self.quote.encode() not in data:
            return None
        quote, separator = re.escape(self.quote), re.escape(self.separator)
        starts_field = rf"(?:(?<={separator})|(?<![^\r\n]))"
        text = f"[^{quote}]*+"
        quoted = rf"{quote}{text}(?:{quote}{quote}{text})*+{quote}(?={separator}|[\r\n]|\Z)"
        sound = f"{text}(?:(?:{starts_field}{quoted}|(?!{starts_field}){quote}){text})*+"
        match = re.match(sound.encode(), self._double_escaped_quotes(data))
        return match.end() if match and match.end() < len(data) else None

    def _double_escaped_quotes(self, data: bytes) -> bytes:
        if not (self.backslash_escapes and self.quote):
            return data
        quote = self.quote.encode()
        pieces = data.split(b"\\\\")  # an escaped backslash escapes nothing
        return b"\\\\".join(piece.replace(b"\\" + quote, quote * 2) for piece in pieces)


def sniff(head: bytes, config: DataConfig) -> tuple[Dialect, bool | None]:
    """A file's dialect, and whether its first row is typed like a header (None if all is text)."""
    options = {"quote": config.quote}
    if config.separator is not None:
        options["delim"] = config.separator.replace("\\t", "\t")
    with NamedTemporaryFile() as sample, connect() as database:
        sample.write(b"\n".join(head.splitlines()))  # the sniffer refuses mixed line ends
        if config.quote and head.count(config.quote.encode()) % 2:
            sample.write(f"...{config.quote}".encode())  # the sample may end inside a field
        sample.flush()
        # Lenient, so that a malformed row is reported as that and does not change the dialect.
        [(separator, escape, has_header, columns)] = database.execute(
            "SELECT Delimiter, Escape, HasHeader, Columns FROM sniff_csv($path, comment='', "
            f"null_padding=true, ignore_errors=true, {', '.join(f'{o}=${o}' for o in options)})",
            {"path": sample.name, **options},
        ).fetchall()
    escapes = escape == "\\" if config.backslash_escapes is None else config.backslash_escapes
    all_text = all(column["type"] == "VARCHAR" for column in columns)
    dialect = Dialect(options.get("delim", separator), config.quote, escapes)
    return dialect, None if all_text else has_header
