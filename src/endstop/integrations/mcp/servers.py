"""Where an MCP server is, and the `mcpServers` file that names several."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from endstop.core.codec import Json
from endstop.core.errors import UsageError, suggestion

MAX_FILE_BYTES = 1_000_000
MAX_SERVERS = 50

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[\t\x20-\x7e]*", re.ASCII)
_KINDS: dict[str, type] = {
    "command": str, "args": list, "env": dict, "cwd": str, "url": str, "headers": dict, "prefix": str, "type": str,
    "disabled": bool,
}  # fmt: skip
_EXPECTED = {str: "text", list: "a list of texts", dict: "an object of texts", bool: "true or false"}


@dataclass(frozen=True)
class Address:
    """A command or a URL. `name` is for messages: the rest may hold secrets. `prefix` goes before each tool's name."""

    name: str
    command: tuple[str, ...] = field(default=(), repr=False)
    url: str = field(default="", repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str | None = None
    prefix: str = ""

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise UsageError(f"The server {self.name!r} needs a command or a URL, and only one of them.")
        if self.url and not _host(self.url):
            raise UsageError(f"The URL of the server {self.name!r} must be like https://example.com/mcp.")
        if self.headers and not self.url:
            raise UsageError(f"The server {self.name!r} is a command, so it takes no headers. Use its environment.")
        for name, value in self.headers.items():
            if not _HEADER.fullmatch(f"{name}:{value}"):
                raise UsageError(f"The header {name[:40]!r} must have a plain name, and one line of ASCII as value.")


def _host(url: str) -> str:
    try:
        parts = urlsplit(url)
        return (parts.hostname or "") if parts.scheme in ("http", "https") and parts.port != 0 else ""
    except ValueError:
        return ""


def is_url(word: str) -> bool:
    return word.lower().startswith(("http://", "https://"))


def address_of(words: list[str], **options: Any) -> Address:
    """From one URL, or from a command and its arguments."""
    if len(words) == 1 and is_url(words[0]):
        return Address(_host(words[0]) or "URL", url=words[0].strip(), **options)
    return Address(Path(words[0]).name if words else "", command=tuple(words), **options)


def expanded(text: str, where: str) -> str:
    """With `${NAME}` and `${NAME:-default}` taken from the environment."""

    def value(found: re.Match[str]) -> str:
        if (given := os.environ.get(found[1], found[2])) is None:
            raise UsageError(f"{where} uses the variable {found[1]}, which is not set. Set it, or give a default.")
        return given

    return _VARIABLE.sub(value, text)


def read_servers(path: str) -> list[Address]:
    """A file in the form that MCP clients use, with its servers under `mcpServers` or `servers`."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
                raise ValueError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
        document = json.loads(data, object_pairs_hook=_without_repeats)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give the path of a JSON file of servers.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read as JSON: {error}. Mend it, and start again.") from None
    entries = document.get("mcpServers", document.get("servers")) if isinstance(document, dict) else None
    if not isinstance(entries, dict):
        raise UsageError(f'{path} names no servers. Expected {{"mcpServers": {{"NAME": {{"command": "..."}}}}}}.')
    found = [address for name, entry in entries.items() if (address := _entry(name, entry, f"{path}: {name!r}"))]
    if not 0 < len(found) <= MAX_SERVERS:
        raise UsageError(f"{path} has {len(found)} servers in use. Give from 1 to {MAX_SERVERS}.")
    return found


def _without_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    found: dict[str, Json] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is there twice")
        found[key] = value
    return found


def _entry(name: str, entry: Json, where: str) -> Address | None:
    if not isinstance(entry, dict):
        raise UsageError(f'{where} must be an object with a "command" or a "url".')
    if entry.get("disabled") is True:
        return None
    given = {key: _setting(key, value, where) for key, value in entry.items() if value is not None}
    if given.get("type", "").lower() == "sse":
        raise UsageError(f"{where} uses the old SSE transport. Give the server's streamable HTTP URL.")
    command = (given["command"], *given.get("args", ())) if given.get("command") else ()
    return Address(name, command, **{key: given[key] for key in given.keys() - {"command", "args", "type", "disabled"}})


def _setting(key: str, value: Json, where: str) -> Json:
    if key not in _KINDS:
        raise UsageError(f"{where} has the unknown key {key!r}. {suggestion(key, _KINDS)}")
    wrong = UsageError(f"{where}: {key} must be {_EXPECTED[_KINDS[key]]}.")

    def text(item: Json) -> str:
        if type(item) not in (str, int):
            raise wrong
        return expanded(str(item), where)

    if not isinstance(value, _KINDS[key]):
        raise wrong
    if isinstance(value, dict):
        return {name: text(item) for name, item in value.items()}
    if isinstance(value, list):
        return [text(item) for item in value]
    return text(value) if isinstance(value, str) else value
