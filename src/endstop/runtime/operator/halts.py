"""Stops and restarts writes. The store tests for a halt in the transaction that records each write's intent."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from endstop.core.errors import PolicyError, UsageError, suggestion
from endstop.core.outcome import moment
from endstop.journal.halts import HaltRow, halts_in
from endstop.journal.index import storable
from endstop.journal.store import Store
from endstop.policy import Policy
from endstop.runtime.operator import changes
from endstop.runtime.stored_names import POLICY, NameBook, policy_of


@dataclass(frozen=True)
class Halt:
    """A halt in force. No write of `tool` starts under `policy`. `None` stands for every one."""

    policy: str | None
    tool: str | None
    by: str
    reason: str
    at: datetime


def in_force(store: Store) -> list[Halt]:
    return [Halt(it.policy or None, it.tool or None, it.who, it.reason, moment(it.at)) for it in halts_in(store)]


def halt(store: Store, by: str, reason: str, policy: str | None, tool: str | None) -> None:
    event = changes.changed("halt", by, reason, policy=policy, tool=tool)
    row = HaltRow(*_scope(policy, tool), by, storable(reason), changes.now())
    changes.commit_all(store, {changes.new_stream(row.at): event}, [row.imposing()])


def unhalt(store: Store, by: str, reason: str, policy: str | None, tool: str | None) -> bool:
    event, rows = changes.changed("unhalt", by, reason, needs_reason=False, policy=policy, tool=tool), halts_in(store)
    if lifted := [row for row in rows if row[:2] == _scope(policy, tool)]:
        changes.commit(store, event, [row.lifting() for row in lifted])
    elif rows:
        others = " ".join(row.describe() for row in rows)
        raise UsageError(f"No halt has just that policy and tool, so none was lifted. Name those of one. {others}")
    return bool(lifted)


def warning_for(store: Store, policy: str | None, tool: str | None, others: Iterable[Policy] = ()) -> str:
    """Why a halt may miss the writes that it is meant for, or "". `others` are policies that the journal may lack.

    A halt is never refused, since it may be meant for a process that has yet to start. A mistyped one stops nothing.
    """
    return " ".join(filter(None, (_typo_in(store, policy, tool, others), _unhalted_versions(store, policy, tool))))


def _unhalted_versions(store: Store, policy: str | None, tool: str | None) -> str:
    """Name the policies that share this one's totals, as `refunds-v2` does those of `refunds`, and can still write."""
    if not policy:
        return ""
    book, halts = NameBook(store), halts_in(store)
    scope = book.stored_policy(policy)
    versions = (row.name for row in book.rows if row.kind == POLICY and row.stored == scope and row.name != policy)
    if names := [repr(name) for name in versions if not any(it.covers(name, tool or "") for it in halts)]:
        return f"The policy also goes by {' and '.join(names)}, where writes go on. Halt each name that is in use."
    return ""


def _typo_in(store: Store, policy: str | None, tool: str | None, others: Iterable[Policy]) -> str:
    """A warning if neither the journal's policies nor `others` have these names, or nothing."""
    if not (policy or tool):
        return ""
    rows, known = store.policies.all(), list(others)
    if policy and policy not in (names := {row.name for row in rows} | {each.name for each in known}):
        return f"No known policy is named {policy!r}. {suggestion(policy, names)}".strip()
    if not tool:
        return ""
    try:
        known += filter(None, (policy_of(store, row.digest) for row in rows if policy in (None, row.name)))
    except PolicyError:  # halting must work even if a stored policy no longer loads
        return ""
    if tool in (tools := {name for each in known if policy in (None, each.name) for name in each.tools}):
        return ""
    return f"No known policy that it covers names the tool {tool!r}. {suggestion(tool, tools)}".strip()


def _scope(policy: str | None, tool: str | None) -> tuple[str, str]:
    for name in (policy, tool):
        is_name = isinstance(name, str) and 0 < len(name) <= changes.MAX_NAME_CHARS and name.isprintable()
        if name is not None and (not is_name or "*" in name):
            raise UsageError(f"A halt takes one whole name, not {name!r:.80}. Leave it out to halt every one.")
    return policy or "", tool or ""
