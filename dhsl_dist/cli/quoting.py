"""Quote the text in `key=value` arguments, so that it passes through Hydra as it was typed.

Hydra's grammar reads 1_000 and 2024_01_05 as numbers, and refuses `=`, `~`, `;`, brackets and
letters beyond ASCII. Values in quotes, `null`, `${...}` and Hydra's backslash escapes keep their
meaning.
"""

import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from itertools import pairwise
from typing import Any, get_args, get_origin, get_type_hints

from hydra.core.override_parser.types import Quote, QuotedString

from dhsl_dist.errors import require

QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
PLAIN = re.compile(r"(?!(?:true|false|null|inf|nan)\Z)[a-z][a-z0-9_-]*", re.IGNORECASE | re.ASCII)
INTEGER = re.compile("0|-?[1-9][0-9]*")  # those whose text survives the round trip
SWEEP_FUNCTION = re.compile(r"(range|sort|shuffle|glob|tag|interval|int|float|str)\(.*\)")
# In these a bare comma is a list without its brackets, and as text it would match nothing.
LISTS = ("users", "data.keep")


def quote_text(argument: str, schema: type, sweep: bool = False) -> str:
    key, equals, value = argument.partition("=")
    kinds = _kinds(schema, key.lstrip("+"))
    if not equals or not any(kind in (str, Any, list, dict) for kind in kinds):
        return argument
    if sweep and SWEEP_FUNCTION.fullmatch(value):
        return argument
    choices = _split(re.sub(r"^choice\((.*)\)$", r"\1", value))
    if not sweep or not all(choices):
        require(key not in LISTS or len(choices) == 1, f"write a list as '{key}=[{value}]'")
        choices = [value]
    if value.startswith("{") and Any in kinds:  # or Hydra refuses keys that the default lacks
        key = f"++{key.lstrip('+')}"
    quote = _text if str in kinds else _element
    return f"{key}={','.join(text if text == 'null' else quote(text) for text in choices)}"


def decode_keys(value: Any) -> Any:
    """Undo `_key`."""
    if not isinstance(value, dict):
        return value
    return {
        bytes.fromhex(key[1:]).decode() if re.fullmatch("%([0-9a-f]{2})+", str(key)) else key: entry
        for key, entry in value.items()
    }


def _kinds(schema: Any, key: str) -> set[Any]:
    """The types that a setting allows. A group or a container counts only if it can hold text."""
    for name in key.split("."):
        if not is_dataclass(schema):
            return {Any} if schema is Any or get_origin(schema) is dict else set()
        schema = get_type_hints(schema).get(name)
    if get_origin(schema) in (list, dict):
        return {get_origin(schema)} if {str, Any} & set(get_args(schema)) else set()
    return {dict} if is_dataclass(schema) and "." in key else {schema, *get_args(schema)}


def _element(text: str) -> str:
    if text[:1] + text[-1:] == "[]":
        return f"[{','.join(map(_element, filter(None, _split(text[1:-1]))))}]"
    if text[:1] + text[-1:] == "{}":
        pairs = [re.split(r"(?<!\\):", pair, maxsplit=1) for pair in _split(text[1:-1]) if pair]
        if all(len(pair) == 2 for pair in pairs):
            return "{" + ",".join(f"{_key(k.strip())}:{_entry(v.strip())}" for k, v in pairs) + "}"
    return text if INTEGER.fullmatch(text) else _text(text)


def _entry(text: str) -> str:
    return text if text == "null" else _element(text)


def _key(text: str) -> str:
    """Hydra has no quotes for a mapping's keys, so an awkward one travels in hexadecimal."""
    if PLAIN.fullmatch(text) or INTEGER.fullmatch(text):
        return text
    return "%" + (text[1:-1] if QUOTED.fullmatch(text) else _unescape(text)).encode().hex()


def _text(text: str) -> str:
    if PLAIN.fullmatch(text) or QUOTED.fullmatch(text):
        return text
    return QuotedString(_unescape(text), Quote.single).with_quotes()


def _unescape(text: str) -> str:
    return re.sub(r"\\([][(){}:=, ])", r"\1", text)


def _split(text: str) -> list[str]:
    """At the commas that are outside quotes and brackets."""
    edges = [-1, *_commas(text), len(text)]
    return [text[start + 1 : stop].strip() for start, stop in pairwise(edges)]


def _commas(text: str) -> Iterator[int]:
    depth = 0
    # A quote opens only at the start of an element: o'neil.csv has none.
    for token in re.finditer(rf"(?:^|(?<=[,:\[{{]))\s*(?:{QUOTED.pattern})|\\.|.", text, re.DOTALL):
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        if token[0] == "," and depth <= 0:
            yield token.start()
