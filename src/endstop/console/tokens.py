"""Who may call the console. Tokens and browser sessions are records in the journal's store, as hashes only."""

import hashlib
import secrets
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hmac import compare_digest

from endstop.core.codec import Json, dumps, loads
from endstop.core.errors import JournalError, UsageError, suggestion
from endstop.journal import Journal, Store, open_store

FORMAT = 1
OPERATOR, GATE = "operator", "gate"
SESSION_SECONDS = 12 * 3600

_NAMES, _TOKENS, _SESSIONS = "console/name/", "console/token/", "console/session/"


@dataclass(frozen=True)
class Caller:
    """A token's holder. `expires` is in seconds from 1970."""

    name: str
    roles: tuple[str, ...]
    expires: float | None = None


def encoded(**fields: Json) -> bytes:
    return dumps({"format": FORMAT, **fields}).encode(errors="backslashreplace")


def decoded(record: bytes) -> dict[str, Json]:
    fields: dict[str, Json] = loads(record.decode())
    if fields.get("format") != FORMAT:
        raise JournalError(
            f"The console reads records of format {FORMAT}, not {fields.get('format')}. Upgrade Endstop."
        )
    return fields


def records_under(store: Store, prefix: str) -> Iterator[tuple[str, bytes]]:
    after = ""
    while page := store.records.list(prefix, after=after):
        yield from page
        after = page[-1][0]


def _hashed(secret: str) -> str:
    # A secret is 256 random bits, so there is nothing for a slow hash to protect.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _checked(kind: str, text: str) -> str:
    if not (0 < len(text := text.strip()) <= 100 and text.isprintable()):
        raise UsageError(f"A token's {kind} is 1 to 100 printable characters, not {text[:120]!r}.")
    return text


class Tokens:
    """The console's tokens. A name has one token, since the name is what tells two people apart."""

    def __init__(self, journal: Journal | None = None) -> None:
        self._store = open_store(journal)

    def add(self, name: str, roles: Iterable[str] = (), *, days: float | None = None) -> str:
        """Make a token and give it. It cannot be shown again."""
        if isinstance(roles, str):
            raise UsageError(f"`roles` is a list. Write [{roles!r}].")
        name, held = _checked("name", name), sorted({_checked("role", role) for role in roles})
        if GATE in held and len(held) > 1:
            raise UsageError(
                f"A token with the role {GATE!r} can have no other, or an agent could approve its own calls."
            )
        if days is not None and not 0 < days <= 36500:
            raise UsageError(f"A token lasts more than 0 and at most 36,500 days, not {days}.")
        token, records = f"endstop_{secrets.token_urlsafe(32)}", self._store.records
        record = encoded(name=name, roles=held, hash=_hashed(token), expires=days and time.time() + days * 86400)
        records.put(pointer := _TOKENS + _hashed(token), encoded(name=name))
        if not records.put(_NAMES + name.casefold(), record):
            records.delete(pointer)
            raise UsageError(f"{name} has a token already. To replace it, first run `endstop tokens revoke`.")
        return token

    def callers(self) -> list[Caller]:
        return [_caller(decoded(record)) for _, record in records_under(self._store, _NAMES)]

    def revoke(self, name: str) -> None:
        """End a token at once, on every server, and its browser sessions too."""
        records = self._store.records
        if (record := records.get(key := _NAMES + _checked("name", name).casefold())) is None:
            raise UsageError(f"{name} has no token. {suggestion(name, [each.name for each in self.callers()])}")
        pointer = _TOKENS + decoded(record)["hash"]  # first, so that a record of a newer format is left as it is
        records.delete(key)
        records.delete(pointer)

    def identify(self, token: str) -> Caller | None:
        return self._holder(_hashed(token))

    def open_session(self, token: str) -> str:
        """A secret for a browser's cookie, so that the token itself is not kept there."""
        for key, record in records_under(self._store, _SESSIONS):
            if decoded(record)["expires"] < time.time():
                self._store.records.delete(key)
        session, expires = secrets.token_urlsafe(32), time.time() + SESSION_SECONDS
        self._store.records.put(_SESSIONS + _hashed(session), encoded(hash=_hashed(token), expires=expires))
        return session

    def identify_session(self, session: str) -> Caller | None:
        record = self._store.records.get(_SESSIONS + _hashed(session))
        return self._holder(fields["hash"]) if record and (fields := decoded(record))["expires"] > time.time() else None

    def close_session(self, session: str) -> None:
        self._store.records.delete(_SESSIONS + _hashed(session))

    def _holder(self, hashed: str) -> Caller | None:
        pointer = self._store.records.get(_TOKENS + hashed)
        record = pointer and self._store.records.get(_NAMES + decoded(pointer)["name"].casefold())
        if not (record and compare_digest((fields := decoded(record))["hash"], hashed)):
            return None
        return _caller(fields) if fields["expires"] is None or fields["expires"] > time.time() else None


def _caller(fields: dict[str, Json]) -> Caller:
    return Caller(fields["name"], tuple(fields["roles"]), fields["expires"])
