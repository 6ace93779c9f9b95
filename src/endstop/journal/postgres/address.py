"""A database's URL, taken apart so that its password is never part of anything that is shown."""

import math
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from endstop.core.errors import UsageError

LEASE_SECONDS = 10.0
PATIENCE_SECONDS = 30.0

# A stray @, / or & could be the rest of a password, which libpq would take for a host and quote in an error.
_URL = re.compile(
    r"(?P<scheme>postgres(?:ql)?://)(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/]*))?@)?(?P<place>[^@?\s]*)"
    r"(?:\?(?P<options>[a-z_]+=[^&@=]*(?:&[a-z_]+=[^&@=]*)*))?"
)
_SECRET = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")
_FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE"


@dataclass(frozen=True)
class Address:
    """A parsed URL. `location` is the URL less its secrets. `url` and `options` are for libpq."""

    location: str
    url: str
    options: dict[str, str] = field(repr=False)
    lease_seconds: float
    patience_seconds: float

    def scrub(self, text: str) -> str:
        for secret in filter(None, map(self.options.get, _SECRET)):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return text


def parse_address(url: str) -> Address:
    if not (url.isprintable() and (found := _URL.fullmatch(url))):
        raise UsageError(
            f"A journal is a file's path or a URL like {_FORM}, and this URL is not (it is not shown, as it may hold "
            "a password). Inside a password or a value, write @ as %40, / as %2F, & as %26 and = as %3D."
        )
    pairs = [pair.partition("=")[::2] for pair in found["options"].split("&")] if found["options"] else []
    options = {name: unquote(value) for name, value in pairs}
    if found["password"]:
        options.setdefault("password", unquote(found["password"]))
    bare = found["scheme"] + (f"{found['user']}@" if found["user"] else "") + found["place"]
    shown = "&".join(f"{name}={value}" for name, value in pairs if name not in _SECRET)
    lease = _seconds(options, "lease_seconds", LEASE_SECONDS, least=0.5)
    patience = _seconds(options, "patience_seconds", PATIENCE_SECONDS, least=0)
    return Address(f"{bare}?{shown}" if shown else bare, bare, options, lease, patience)


def _seconds(options: dict[str, str], name: str, default: float, *, least: float) -> float:
    text = options.pop(name, str(default))
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not least <= seconds <= 3600:
        raise UsageError(f"In the journal's URL, {name} takes a number from {least:g} to 3600, not {text[:40]!r}.")
    return seconds
