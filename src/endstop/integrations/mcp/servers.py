"""Servers as users name them: on a command line, or in an MCP client's file, whose other keys are passed over."""

import difflib
import io
import json
import logging
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from endstop.core.codec import Json, unique_keys_hook
from endstop.core.errors import UsageError
from endstop.core.files import open_to_read
from endstop.integrations.mcp.address import Address, OAuthClient, host_of

MAX_FILE_BYTES = 1_000_000
MAX_SERVERS = 50
SUFFIXES = (".json", ".jsonc", ".toml")

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+|input:[^}]*)(?::-([^}]*))?\}")
_SECTIONS = ("mcpServers", "servers", "mcp_servers", "context_servers")
_EXPECTED = {str: "text", list: "a list of texts", dict: "an object of texts", bool: "true or false"}

# Each setting's type, and then the names that clients give it.
_SERVER: dict[str, tuple[Any, ...]] = {
    "command": (str,),
    "args": (list,),
    "env": (dict, "environment"),
    "env_vars": (list,),
    "envFile": (str,),
    "cwd": (str,),
    "url": (str, "serverUrl", "httpUrl"),
    "headers": (dict, "http_headers"),
    "env_http_headers": (dict,),
    "bearer_token_env_var": (str,),
    "type": (str, "transportType"),
    "prefix": (str,),
    "includeTools": (list, "enabled_tools"),
    "excludeTools": (list, "disabled_tools", "disabledTools"),
    "disabled": (bool,),
    "enabled": (bool,),
}
_OAUTH: dict[str, tuple[Any, ...]] = {
    "clientId": (str, "client_id", "CLIENT_ID"),
    "clientSecret": (str, "client_secret", "CLIENT_SECRET"),
    "issuer": (str,),
    "scopes": (list, "scope"),
    "redirectUri": (str,),
    "callbackPort": (str,),
    "grant": (str,),
}


def is_url(word: str) -> bool:
    return word.lower().startswith(("http://", "https://"))


def address_of(words: list[str], **options: Any) -> Address:
    """A server's address, from one URL or from a command and its arguments."""
    if len(words) == 1 and is_url(words[0]):
        return Address(host_of(words[0]) or "URL", url=words[0].strip(), **options)
    return Address(Path(words[0]).name if words else "", command=tuple(words), **options)


def expanded(text: str, where: str, builtins: Mapping[str, str] = {}) -> str:
    """`text` with `${NAME}` and `${NAME:-default}` taken from the environment."""

    def value(found: re.Match[str]) -> str:
        if found[1].startswith("input:"):
            raise UsageError(f"{where} uses {found[0]}, which only its editor can ask for. Use ${{env:NAME}}.")
        if (given := os.environ.get(found[1], builtins.get(found[1], found[2]))) is None:
            raise UsageError(f"{where} uses the variable {found[1]}, which is not set. Set it, or give a default.")
        return given

    return _VARIABLE.sub(value, text)


def read_servers(path: str) -> list[Address]:
    """The servers that are in use in a client's JSON or TOML file."""
    file = Path(os.path.expanduser(path)).absolute()
    document = _parsed(file, path)
    nested = document.get("mcp") if isinstance(document, dict) else None
    places = [each for each in (document, nested) if isinstance(each, dict)]
    entries = next((place[key] for place in places for key in _SECTIONS if key in place), nested)
    if not isinstance(entries, dict):
        raise UsageError(f'{path} names no servers. Expected {{"mcpServers": {{"NAME": {{"command": "..."}}}}}}.')
    project = file.parent.parent if file.parent.name.startswith(".") else file.parent
    found = [
        address for name, entry in entries.items() if (address := _entry(name, entry, f"{path}: {name!r}", project))
    ]
    if not 0 < len(found) <= MAX_SERVERS:
        raise UsageError(f"{path} has {len(found)} servers in use. Give from 1 to {MAX_SERVERS}.")
    return found


def _parsed(file: Path, shown: str) -> Json:
    form = "TOML" if file.suffix.lower() == ".toml" else "JSON"
    try:
        with open_to_read(file) as opened:
            if len(data := opened.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
                raise ValueError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
        text = data.decode(json.detect_encoding(data))
        return tomllib.loads(text) if form == "TOML" else _json_with_comments(text)
    except OSError as error:
        raise UsageError(f"Cannot read {shown}: {error.strerror}. Give the path of a file of servers.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{shown} cannot be read as {form}: {error}. Mend it, and start again.") from None


def _json_with_comments(text: str) -> Json:
    hook = unique_keys_hook(lambda key: ValueError(f"the key {key!r} is there twice"))
    try:
        return json.loads(text, object_pairs_hook=hook)
    except json.JSONDecodeError:
        import json5  # hundreds of times slower, so it is kept for the files that need it

        return json5.loads(text, object_pairs_hook=hook)


def _entry(name: str, entry: Json, where: str, project: Path) -> Address | None:
    if not isinstance(entry, dict):
        raise UsageError(f'{where} must be an object with a "command" or a "url".')
    if entry.get("disabled") is True or entry.get("enabled") is False:
        return None
    if isinstance(words := entry.get("command"), list) and words and "args" not in entry:
        entry = {**entry, "command": words[0], "args": words[1:]}
    given = _settings(entry, _SERVER, where, project)
    if given.get("type", "").lower() == "sse":
        raise UsageError(f"{where} uses the old SSE transport. Give the server's streamable HTTP URL.")
    oauth: dict[str, Json] = next((entry[key] for key in ("oauth", "auth") if isinstance(entry.get(key), dict)), {})
    return Address(
        name,
        command=(given["command"], *given.get("args", ())) if given.get("command") else (),
        url=given.get("url", ""),
        env=_environment(given, where, project),
        headers=_headers(given, where),
        cwd=given.get("cwd"),
        prefix=given.get("prefix", ""),
        only=frozenset(given["includeTools"]) if "includeTools" in given else None,
        without=frozenset(given.get("excludeTools", ())),
        oauth=_oauth_client(oauth, f"{where}, oauth", project),
    )


def _environment(given: dict[str, Any], where: str, project: Path) -> dict[str, str]:
    found = {name: os.environ[name] for name in given.get("env_vars", ()) if name in os.environ}
    if path := given.get("envFile"):
        from dotenv import dotenv_values

        try:
            with io.TextIOWrapper(open_to_read(project / os.path.expanduser(path)), "utf-8-sig") as file:
                found |= {name: value for name, value in dotenv_values(stream=file).items() if value is not None}
        except (OSError, UnicodeError) as error:
            raise UsageError(f"{where}: its envFile cannot be read: {error}. Check the path.") from None
    return {**found, **given.get("env", {})}


def _headers(given: dict[str, Any], where: str) -> dict[str, str]:
    found = {name: os.environ[key] for name, key in given.get("env_http_headers", {}).items() if key in os.environ}
    if variable := given.get("bearer_token_env_var"):
        found["Authorization"] = expanded(f"Bearer ${{{variable}}}", where)
    return {**given.get("headers", {}), **found}


def _oauth_client(entry: dict[str, Json], where: str, project: Path) -> OAuthClient:
    entry = {key: value.split() if "scope" in key and type(value) is str else value for key, value in entry.items()}
    given = _settings(entry, _OAUTH, where, project)
    if (grant := given.get("grant", "authorization_code")) not in ("authorization_code", "client_credentials"):
        raise UsageError(f"{where}: grant must be authorization_code or client_credentials, not {grant!r}.")
    port = given.get("callbackPort")
    return OAuthClient(
        given.get("clientId", ""),
        given.get("clientSecret", ""),
        given.get("issuer", ""),
        tuple(given["scopes"]) if "scopes" in given else None,
        given.get("redirectUri", f"http://localhost:{port}/callback" if port else ""),
        service=grant == "client_credentials",
    )


def _settings(entry: dict[str, Json], known: dict[str, tuple[Any, ...]], where: str, project: Path) -> dict[str, Any]:
    """The `known` settings in `entry`, under their first names, with variables expanded."""
    names = {name: setting for setting, (_, *others) in known.items() for name in (setting, *others)}
    builtins = {"workspaceFolder": str(project), "userHome": os.path.expanduser("~"), "pathSeparator": os.sep}
    found = {}
    for key, value in entry.items():
        if key in names and value is not None:
            found[names[key]] = _value(value, known[names[key]][0], f"{where}: {key}", builtins)
        elif key not in names and (close := difflib.get_close_matches(key, names, n=1, cutoff=0.8)):
            logging.getLogger("endstop.mcp").warning("%s: the key %r is ignored. Did you mean %r?", where, key, *close)
    return found


def _value(value: Json, kind: type, where: str, builtins: Mapping[str, str]) -> Any:
    wrong = UsageError(f"{where} must be {_EXPECTED[kind]}.")

    def text(item: Json) -> str:
        if not isinstance(item, str | int | float):
            raise wrong
        return expanded(item, where, builtins) if isinstance(item, str) else json.dumps(item)

    if kind is str:
        return text(value)
    if not isinstance(value, kind):
        raise wrong
    if isinstance(value, dict):
        return {name: text(item) for name, item in value.items() if item is not None}
    return [text(item) for item in value] if isinstance(value, list) else value
