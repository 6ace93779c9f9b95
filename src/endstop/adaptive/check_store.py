"""The memory of learnt checks: one SQLite file, from which nothing is ever removed."""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from endstop.adaptive.incidents import Incident
from endstop.adaptive.matching import Signature
from endstop.core.codec import dumps, loads
from endstop.core.errors import UsageError, suggestion
from endstop.memory.database import Database, Format

DEFAULT_PATH = ".endstop/checks.db"
_FORMAT = Format("file of checks", b"ESAC", 1, ["CREATE TABLE checks (id, version, body, PRIMARY KEY (id, version))"])

State = Literal["live", "held", "retired"]


@dataclass(frozen=True)
class Check:
    """One version of a check.

    `tried` counts the good calls of its trial and `false_alarms` those that it flagged, of which `samples` shows a
    few. `reviewed` says that a model passed the trial as its executor. `changes` records who changed its state.
    """

    id: str
    version: int
    state: State
    action: Literal["ask", "deny"]
    role: str
    rule: str
    incident: Incident
    signatures: tuple[Signature, ...]
    tried: int
    false_alarms: int
    samples: tuple[str, ...]
    reviewed: bool
    learnt: str
    changes: tuple[str, ...] = ()

    def closeness(self, terms: Sequence[str]) -> float:
        """How close a call is to this check. 1 or more if a call with these terms is flagged."""
        return max(signature.score(terms) / signature.threshold for signature in self.signatures)


class Checks:
    """The store of learnt checks.

    Every use reads the file, so a check that is learnt or retired applies at once in every process.
    """

    def __init__(self, path: str | os.PathLike[str] = DEFAULT_PATH, *, create: bool = True) -> None:
        self.path = Path(os.path.expanduser(path)).absolute()
        if create and not self._exists():
            Database(self.path, _FORMAT).rows("SELECT 1")
        self.list()

    def list(self, id: str | None = None) -> tuple[Check, ...]:
        """Every version of every check, or of one, oldest first."""
        with self._open(writes=False) as db:
            return self._read(db, id)

    def add(self, check: Check) -> Check:
        """Store it as the next version of its id, or under a new id if it has none."""
        with self._open(writes=True) as db:
            known = self._read(db, check.id or None)
            id = check.id or f"c{len({other.id for other in known}) + 1}"
            check = replace(check, id=id, version=len(known) + 1 if check.id else 1)
            db.execute("INSERT INTO checks VALUES (?, ?, ?)", (id, check.version, _body(check)))
        return check

    def retire(self, id: str, *, by: str, version: int | None = None) -> tuple[Check, ...]:
        """Take every version, or one, out of force."""
        return self._change(id, version, "retired", by)

    def activate(self, id: str, *, by: str, version: int | None = None) -> tuple[Check, ...]:
        """Put every version, or one, in force, whatever its trial showed."""
        return self._change(id, version, "live", by)

    def _change(self, id: str, version: int | None, state: State, by: str) -> tuple[Check, ...]:
        with self._open(writes=True) as db:
            versions = self._read(db, id)
            chosen = tuple(
                replace(check, state=state, changes=(*check.changes, f"{now()} {state} by {by}"))
                for check in versions
                if version in (None, check.version)
            )
            if not chosen:
                raise UsageError(f"{id} has no version {version}. Its latest is {len(versions)}.")
            rows = [(_body(check), id, check.version) for check in chosen]
            db.executemany("UPDATE checks SET body = ? WHERE id = ? AND version = ?", rows)
        return chosen

    def _read(self, db: sqlite3.Connection, id: str | None) -> tuple[Check, ...]:
        try:
            checks = tuple(_check(body) for (body,) in db.execute("SELECT body FROM checks ORDER BY rowid"))
        except (ValueError, TypeError, KeyError) as error:
            raise UsageError(f"{self.path} holds a damaged check ({error}). Restore the file from a copy.") from None
        if id is None:
            return checks
        if not (versions := tuple(check for check in checks if check.id == id)):
            raise UsageError(f"There is no check {id!r} in {self.path}. {suggestion(id, {c.id for c in checks})}")
        return versions

    def _open(self, *, writes: bool) -> AbstractContextManager[sqlite3.Connection]:
        """Open the file.

        A file that is gone or emptied is an error, since as a new one it would let every call through.
        """
        if not self._exists():
            raise UsageError(f"There are no learnt checks at {self.path}. `endstop guard learn` makes the file.")
        return Database(self.path, _FORMAT).transaction(writes=writes)

    def _exists(self) -> bool:
        return os.path.exists(self.path) and os.path.getsize(self.path) > 0


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _body(check: Check) -> str:
    # The arguments are nested as text, so that their exact decimals survive and the weights stay floats.
    return json.dumps(asdict(check) | {"incident": dumps(asdict(check.incident))})


def _check(body: str) -> Check:
    fields = json.loads(body)
    if fields["action"] not in ("ask", "deny") or fields["state"] not in ("live", "held", "retired"):
        raise ValueError("its action or state is unknown")
    incident: Any = loads(fields["incident"])
    fields["incident"] = Incident(**incident)
    fields["signatures"] = tuple(Signature(**signature) for signature in fields["signatures"])
    return Check(**fields | {name: tuple(fields[name]) for name in ("samples", "changes")})
