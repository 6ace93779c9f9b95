"""Finds turns and calls by their words, tool, arguments, rules, decision and time."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from endstop.core.codec import Json, jsonable, loads
from endstop.core.errors import UsageError, suggestion
from endstop.core.outcome import micros, moment
from endstop.journal.search import argument_tags, tag
from endstop.journal.store import Store

DECISIONS = ("allow", "ask", "deny", "doubt", "would-ask", "would-deny")
MAX_MATCHES = 10_000


@dataclass(frozen=True)
class Match:
    """A `call`, or a turn of the `user` or the `assistant`. `text` is how its arguments or its words begin.

    A call has its latest `decision`, and in `rules` those that denied it and the roles that were asked.
    """

    run_id: str
    kind: str
    at: datetime
    text: str
    call_id: str = ""
    tool: str = ""
    decision: str = ""
    rules: tuple[str, ...] = ()


def search(
    store: Store,
    words: str,
    filters: Mapping[str, str | None],
    args: Mapping[str, Json] | None,
    since: datetime | None,
    until: datetime | None,
    limit: int,
) -> list[Match]:
    if (decision := filters["decision"]) is not None and decision not in DECISIONS:
        raise UsageError(f"No call has the decision {decision!r}. {suggestion(decision, DECISIONS)}")
    if not 1 <= limit <= MAX_MATCHES:
        raise UsageError(f"A search gives from 1 to {MAX_MATCHES:,} matches, not {limit}.")
    tags = [tag(name, value) for name, value in filters.items() if value is not None]
    tags += argument_tags(jsonable(dict(args or {})))
    found = store.search(words, tags, micros(since) if since else None, micros(until) if until else None, limit)
    return [
        Match(
            it.run,
            it.kind,
            moment(it.at),
            it.text,
            it.item if it.kind == "call" else "",
            it.tool,
            it.decision,
            (*loads(it.rules),),
        )
        for it in found
    ]
