"""`url`: the parts of a URL that every client reads in the same way."""

import ipaddress
import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from endstop.policy.values import Unevaluable

MAX_URL_CHARS = 65_536

_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21}
_AUTHORITY = re.compile(r"[a-z][a-z0-9+.-]*://(\[[0-9a-f:.]+\]|[a-z0-9_.-]*)(:[0-9]*)?(?:[/?#]|$)", re.I | re.ASCII)
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_ESCAPE = re.compile(r"%[0-9a-fA-F]{2}")
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")
_HIDDEN_PARENT = re.compile(r"(^|[/\\])\.\.($|[/\\;])")


class Url(NamedTuple):
    """The parts of a URL. The fields are in the order of their names, as a record's are."""

    host: str
    path: str
    port: int | None
    scheme: str


def parse_url(text: str) -> Url:
    """Parse a URL. Raises `Unevaluable` if clients may read it in different ways."""
    is_plain = len(text) <= MAX_URL_CHARS and text.isprintable() and " " not in text and "\\" not in text
    if is_plain and _AUTHORITY.match(text):
        with suppress(ValueError):
            parts = urlsplit(text)
            host = _host(parts.hostname or "") if parts.netloc or parts.scheme != "file" else ""
            port = _PORTS.get(parts.scheme) if parts.port is None else parts.port
            return Url(host, _path(parts.path), port, parts.scheme)
    raise Unevaluable("a URL is not of the plain form scheme://host/path, so clients may read it in different ways")


def _host(host: str) -> str:
    """One spelling for each host. `127.1` and `0x7f000001` are addresses to some clients only, and raise."""
    if ":" in host:
        address = ipaddress.IPv6Address(host)
        return str(address.ipv4_mapped or address)
    labels = host.removesuffix(".").split(".")
    if not all(labels):
        raise ValueError("an empty label")
    return str(ipaddress.IPv4Address(".".join(labels))) if _NUMBER.fullmatch(labels[-1]) else ".".join(labels)


def _path(path: str) -> str:
    """Normalised as in RFC 3986, section 6.2.2. A `..` that only some servers would follow raises."""

    def normalised(escape: re.Match[str]) -> str:
        return char if _UNRESERVED.fullmatch(char := unquote(escape[0])) else escape[0].upper()

    path = _ESCAPE.sub(normalised, path) or "/"
    if {".", ".."}.intersection(path.split("/")):
        if "//" in path:
            raise ValueError("servers differ on whether an empty segment counts")
        path = urlsplit(urljoin("http://host/", path)).path
    if _HIDDEN_PARENT.search(unquote(path)):
        raise ValueError("a hidden ..")
    return path
