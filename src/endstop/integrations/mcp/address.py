"""Where an MCP server is, and how to reach it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import httpx2

from endstop.core.errors import UsageError

MAX_MESSAGE_BYTES = 64 * 2**20

_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[\t\x20-\x7e]*", re.ASCII)


@dataclass(frozen=True)
class OAuthClient:
    """An OAuth client that was registered by hand. Without `client_id`, Endstop registers one when a person signs in.

    A `service` gets its tokens with the client credentials grant, so nobody signs in.
    """

    client_id: str = ""
    client_secret: str = field(default="", repr=False)
    issuer: str = ""
    scopes: tuple[str, ...] | None = None
    redirect_uri: str = ""
    service: bool = False


@dataclass(frozen=True)
class Address:
    """A command or a URL. `name` is for messages: the rest may hold secrets.

    `prefix` goes before each tool's name. `only` and `without` choose among the tools, by the server's own names.
    """

    name: str
    command: tuple[str, ...] = field(default=(), repr=False)
    url: str = field(default="", repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str | None = None
    prefix: str = ""
    only: frozenset[str] | None = None
    without: frozenset[str] = frozenset()
    oauth: OAuthClient = field(default_factory=OAuthClient)
    auth: httpx2.Auth | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise UsageError(f"The server {self.name!r} needs a command or a URL, and only one of them.")
        if self.url and not host_of(self.url):
            raise UsageError(f"The URL of the server {self.name!r} must be like https://example.com/mcp.")
        if (self.headers or self.auth) and not self.url:
            raise UsageError(f"The server {self.name!r} is a command, so it takes no headers. Use its environment.")
        for name, value in self.headers.items():
            if not _HEADER.fullmatch(f"{name}:{value}"):
                raise UsageError(f"The header {name[:40]!r} must have a plain name, and one line of ASCII as value.")

    def offers(self, tool: str) -> bool:
        return tool not in self.without and (self.only is None or tool in self.only)


def host_of(url: str) -> str:
    """The host of an HTTP or HTTPS URL, or "" for any other text."""
    try:
        parts = urlsplit(url)
        return (parts.hostname or "") if parts.scheme in ("http", "https") and parts.port != 0 else ""
    except ValueError:
        return ""
