"""Checks that a URL leads where it seems to."""

import asyncio
import re
import socket
from contextlib import suppress
from ipaddress import IPv6Address, ip_address
from urllib.parse import unquote

from endstop.core.errors import ToolError

# No outsider answers for a name with one of these endings, or with no dot.
_LOCAL_NAME = re.compile(r"([^.]+|.+\.(localhost|local|internal|home\.arpa))\.?")


def has_dot_segments(url: str) -> bool:
    """Whether its path has a `.` or `..`, however spelled, which is resolved only after rules have read it."""
    path = unquote(re.split(r"[?#]", url, maxsplit=1)[0])
    return any(name.partition(";")[0] in (".", "..") for name in re.split(r"[/\\]", path))


def is_public_name(host: str) -> bool:
    """Whether `host` is a name that someone outside the local network may answer for."""
    with suppress(ValueError):
        ip_address(host)
        return False
    return not _LOCAL_NAME.fullmatch(host)


async def public_addresses(host: str) -> list[str]:
    """The addresses of a name. Raises `ToolError` if any is not on the public internet."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ToolError(f"Cannot connect to {host}: {error}") from None
    addresses = list(dict.fromkeys(str(each[4][0]) for each in found))
    for address in addresses:
        if not _is_public(address):
            raise ToolError(
                f"{host} resolves to {address}, which is not a public address, so nothing was sent. "
                "If the site is on your own network, list it as Site(..., private=True)."
            )
    return addresses


def _is_public(text: str) -> bool:
    address = ip_address(text)
    return ((isinstance(address, IPv6Address) and address.ipv4_mapped) or address).is_global
