"""The record of what operators have done. Each change is a stream of its own, written in the same transaction."""

import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from endstop.core import events as ev
from endstop.core.codec import Json, jsonable
from endstop.core.errors import UsageError
from endstop.core.outcome import moment
from endstop.journal.chain import seal, unseal, verified
from endstop.journal.store import CHANGE_PREFIX, Store, change_stream
from endstop.journal.tables import APPEND, Statement

MAX_NAME_CHARS, MAX_REASON_CHARS = 200, 2000


@dataclass(frozen=True)
class OperatorChange:
    """Something that an operator did.

    `action` is the command, such as `halt` or `state set`, and `detail` what it was given and what it replaced.
    """

    at: datetime
    action: str
    by: str
    reason: str
    detail: dict[str, Json]


def now() -> int:
    return time.time_ns() // 1000


def changed(action: str, by: str, reason: str, /, *, needs_reason: bool = True, **detail: object) -> ev.Changed:
    """The event for a change, which must say who makes it and why."""
    if not (isinstance(by, str) and by.strip() and by.isprintable() and len(by) <= MAX_NAME_CHARS):
        raise UsageError(f"`{action}` is journalled with who did it. Give a name of up to {MAX_NAME_CHARS} characters.")
    if not isinstance(reason, str) or len(reason) > MAX_REASON_CHARS or (needs_reason and not reason.strip()):
        raise UsageError(f"`{action}` is journalled with its reason. Give one of up to {MAX_REASON_CHARS} characters.")
    return ev.Changed(action, by, reason, jsonable({name: it for name, it in detail.items() if it is not None}))


def new_stream(at: int) -> str:
    return f"{change_stream(at)}-{secrets.token_hex(4)}"


def commit(store: Store, event: ev.Changed, statements: Sequence[Statement] = ()) -> None:
    """Make a change and journal it, or neither."""
    commit_all(store, {new_stream(now()): event}, statements)


def commit_all(store: Store, events: Mapping[str, ev.Changed], statements: Sequence[Statement]) -> None:
    """Make and journal several changes, or none. Statements may refer to each one's name, from `new_stream`."""
    rows = [seal(stream, ev.Entry(1, now(), event), b"") for stream, event in events.items()]
    store.transact([*statements, (APPEND, rows)], landed=lambda: store.first(rows[0].stream) is not None)


def history(store: Store) -> list[OperatorChange]:
    """The operators' changes, oldest first, less those that were erased."""
    rows = (row for stream in store.streams(CHANGE_PREFIX) for row in verified(store.read(stream)) if row.body)
    return [
        OperatorChange(moment(at), event.action, event.by, event.reason, event.detail)
        for _, at, event in map(unseal, rows)
        if isinstance(event, ev.Changed)
    ]
