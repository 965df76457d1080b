"""Text that is safe to show or store: no password or token, and no control character."""

import re

_HOST = r"(?=(?:\[\S*?\]|[\w.-]*+)(?::\d+)?+(?![:@]\S))"
_PLAIN_LOGIN = r"[^/\s?]*@"
_RAW_LOGIN = r"[^/\s:\[]*:(?!\d+[/?]|/)\S*?@"  # a "/" or "?" in the password, which is no port
LOGIN = re.compile(rf"(?<=://)(?:{_PLAIN_LOGIN}{_HOST}|{_RAW_LOGIN}{_HOST}|{_PLAIN_LOGIN})")
CHAIN = re.compile(r"::(?=\w+://)")  # as in zip://a.csv::https://host/b.zip
# A query ends at white space, before any closing punctuation.
_QUERY_END = r"""\S*?(?=['"),.:;>\]}]*(?:\s|$))"""
WEB_QUERY = re.compile(rf"(https?://[^\s?#]*)[?#]{_QUERY_END}", re.IGNORECASE)
NAMED_QUERY = re.compile(rf"\?[\w.%&-]+={_QUERY_END}")  # any other "?" is a glob's
# C0 and C1 controls, line separators, direction overrides, and undecodable bytes of file names.
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def without_secrets(text: str) -> str:
    """The text with each URL in it stripped of its user, password and query."""
    if "://" not in text and "url: " not in text:  # urllib3 reports "url: /path?token=..."
        return text
    links = (LOGIN.sub("", link) for link in CHAIN.split(text))
    return "::".join(NAMED_QUERY.sub("", WEB_QUERY.sub(r"\1", link)) for link in links)


def printable(text: str) -> str:
    """The text on one line, with each control character written as its escape sequence."""
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def for_terminal(message: str) -> str:
    """A message that may have several lines, none of which can pass for another error."""
    lines = re.split(r"\n(?![^\w\n]*error\W)", without_secrets(message), flags=re.IGNORECASE)
    return "\n".join(map(printable, lines))
