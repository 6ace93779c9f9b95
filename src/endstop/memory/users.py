"""Whose part of a memory a run or a caller uses."""

import json
from collections.abc import Mapping
from typing import Any

from endstop.core.codec import Json, jsonable
from endstop.core.errors import UsageError

User = str | Mapping[str, Json]  # a name, or the context of runs that have none

BY_CONTEXT = "\t"  # begins the part that a context names, and no user's name


def user_of(context: Mapping[str, Json], key: str | None) -> str:
    """Whose run has this context. Without `key` or a `user`, any of its values may be what tells people apart."""
    user = context.get(key or "user")
    if user is None and key:
        raise UsageError(f"This memory is kept by user, and the run has none. Start it with context={{{key!r}: ...}}.")
    return stored_name(context if user is None else user) or ""


def stored_name(user: Any) -> str | None:
    """The name under which a user's items are stored."""
    if user is None:
        return None
    if isinstance(user, Mapping):
        given = {key: value for key, value in jsonable(dict(user)).items() if value is not None}
        return BY_CONTEXT + json.dumps(given, sort_keys=True, default=str) if given else ""
    if isinstance(user, bool) or not isinstance(user, str | int) or not (name := str(user)) or not name.isprintable():
        raise UsageError(f"A user of a memory is named by printable text or a whole number, not {user!r}.")
    return name
