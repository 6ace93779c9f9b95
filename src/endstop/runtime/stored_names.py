"""The names under which a policy's totals are stored, so that no edit of the policy starts one afresh unnoticed.

The journal lists each policy, limit and shared variable that has been used on it. A name that is new, beside one
that has a total and is no longer declared, may be a renaming. Unless nothing else in the policy's text has changed,
the policy is then refused until an operator says. So is a new policy that may be an earlier one under another name.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from shlex import quote

from endstop.core import events as ev
from endstop.core.codec import to_bytes
from endstop.core.errors import PolicyError
from endstop.journal.chain import unseal
from endstop.journal.halts import halts_in
from endstop.journal.index import TITLE_CHARS, Where, storable
from endstop.journal.policies import Name, PolicyRow
from endstop.journal.store import SHARED_PREFIX, Store
from endstop.policy import Policy, restore_policy
from endstop.policy.versions import are_versions
from endstop.runtime.shared_streams import SharedStream, scopes_in, streams_of

POLICY, OWNER, LIMIT, VARIABLE, NEW = "policy", "owner", "limit", "variable", "new"  # the kinds of `Name`
ANY_SHAPE = "*"  # until a policy first uses the name

_UNNAMED = ("agent", "gate", "hook", "mcp-proxy")
_SAMPLE = 50  # of the runs and keys of format 1, which has no list of names


@dataclass(frozen=True)
class StoredNames:
    """A policy's stored name, and those of its limits and shared variables."""

    policy: str = ""
    limits: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)


def policy_of(store: Store, digest: str) -> Policy | None:
    """The policy with this digest, as in `Versions.policy`, if the journal has its text."""
    row = store.policies.get(digest) if digest else None
    return row and _parsed(row.text, f"{row.name} ({digest[:8]})")


@lru_cache(maxsize=64)
def _parsed(text: bytes, path: str) -> Policy:
    return restore_policy(text.decode("utf-8", "surrogatepass"), path=path)


def declared(policy: Policy, scope: str) -> Iterator[Name]:
    """The policy's limits and shared variables. A total means something else once its shape changes."""
    for name, limit in policy.limits.items():
        yield Name(scope, LIMIT, name, f"a {limit.kind} per {limit.per}" if limit.per else f"one {limit.kind}", "")
    for name in policy.shared:
        yield Name(scope, VARIABLE, name, f"a variable per {policy.shared_key_text}", "")


def register(store: Store, policy: Policy, owner: str) -> StoredNames:
    """Keep the policy's text, and find where its totals are. Raises `PolicyError` if one might start afresh."""
    names = StoredNames(policy.name)
    if policy.limits or policy.shared:
        book = NameBook(store)
        rows = book.identify(policy, owner)
        names, found = book.resolve(policy, rows[0].stored)
        known = [*book.items(names.policy), *(row for row in book.rows if row[:2] == (names.policy, NEW))]
        # An operator's word is for one edit, so it goes once a policy has given the name a shape.
        used_up = [row for row in known if row.shape == ANY_SHAPE and row.name in {it.name for it in found}]
        if rows := [row for row in (*rows, *known, *found) if row not in book.rows]:
            store.transact([*(row.adding() for row in rows), *(row.removing() for row in used_up)])
    store.policies.keep(PolicyRow(policy.digest, policy.name, to_bytes(policy.whole_text), time.time_ns() // 1000))
    return names


class NameBook:
    """The journal's list of names, as of one moment."""

    def __init__(self, store: Store) -> None:
        self.store, self.rows = store, store.policies.names()

    def stored_policy(self, name: str) -> str:
        return next((row.stored for row in self.rows if row.kind == POLICY and row.name == name), name)

    def items(self, scope: str) -> list[Name]:
        """The limits and variables that are known of a stored policy."""
        if known := [row for row in self.rows if row.scope == scope and row.kind in (LIMIT, VARIABLE)]:
            return known
        sample = (SharedStream(self.store, name).read() for name in streams_of(self.store, scope, _SAMPLE))
        return [Name(scope, VARIABLE, name, ANY_SHAPE, name) for name in {name for it in sample for name in it.json()}]

    def has_total(self, item: Name) -> bool:
        if item.kind == LIMIT:
            return bool(self.store.charges.accounts(item.scope, item.stored, limit=1))
        streams = streams_of(self.store, item.scope)
        return any(item.stored in SharedStream(self.store, name).read().json() for name in streams)

    def identify(self, policy: Policy, owner: str) -> list[Name]:
        """Rows that give the policy's stored name, and then tie it to its agent's or gate's name and to its file."""
        scope, name = self.stored_policy(policy.name), storable(owner[:TITLE_CHARS])
        is_named = owner not in _UNNAMED and owner != policy.name
        owners = [f"name {name}"] if owner not in _UNNAMED else []
        owners += [f"file {storable(os.path.realpath(policy.path))[-500:]}"] if os.path.isfile(policy.path) else []
        if Name("", NEW, policy.name, ANY_SHAPE, "") not in self.rows:
            is_known = any(row.kind == POLICY and row.name == policy.name for row in self.rows)
            others = [] if is_known or streams_of(self.store, scope, 1) else self._scopes()
            scope = next((old for old in others if self._is_next_version(policy, old)), scope)
            earlier = {old for old in others if scope not in others and self._resembles(policy, old, is_named)}
            for each in owners:
                owned = {row.stored for row in self.rows if row.kind == OWNER and row.scope == each}
                owned = owned or (self._policies_in_runs(name) if each.startswith("name ") else owned)
                earlier |= set() if scope in owned else owned
            for old in sorted(earlier):
                if any(map(self.has_total, self.items(old))):
                    raise _would_replace(self.store, policy, old)
        return [Name("", POLICY, policy.name, "", scope), *(Name(each, OWNER, scope, "", scope) for each in owners)]

    def versions(self, scope: str) -> Iterator[Policy]:
        """The policies that have been used under a stored name, the latest first."""
        used = (row for row in self.store.policies.all() if row.at and self.stored_policy(row.name) == scope)
        return filter(None, (policy_of(self.store, row.digest) for row in used))

    def items_in_use(self, scope: str) -> Iterator[tuple[Policy, Name]]:
        """Each limit and variable of each version that a process could still use, the latest version first."""
        for policy in self.versions(scope):
            with suppress(PolicyError):
                yield from ((policy, row) for row in self.resolve(policy)[1])

    def _scopes(self) -> list[str]:
        return sorted({*scopes_in(self.store), *(row.stored for row in self.rows if row.kind == POLICY)})

    def _is_next_version(self, policy: Policy, scope: str) -> bool:
        """Whether it has that policy's totals, and its name but for a mark such as `-v2`. No halt is escaped so."""
        return (
            are_versions(policy.name, scope)
            and {row[1:4] for row in declared(policy, scope)} <= {row[1:4] for row in self.items(scope)}
            and all(self.stored_policy(halt.policy) != scope for halt in halts_in(self.store))
        )

    def _resembles(self, policy: Policy, scope: str, is_named: bool) -> bool:
        """Whether the two have a total of one name, and one has all the other's tools.

        Agents or gates that the host has given different names are taken to be different.
        """
        owners = {row.scope for row in self.rows if row.kind == OWNER and row.stored == scope} - {f"name {scope}"}
        if is_named and any(each.startswith("name ") for each in owners):
            return False
        names = {*policy.shared, *policy.limits, *(limit.was for limit in policy.limits.values())}
        if names.isdisjoint(row.name for row in self.items(scope)):
            return False
        tools, old = {*policy.tools, *policy.patterns}, next(self.versions(scope), None)
        return old is None or tools >= (had := {*old.tools, *old.patterns}) or tools <= had

    def resolve(self, policy: Policy, scope: str = "") -> tuple[StoredNames, list[Name]]:
        """Where the policy's totals are, and a row for each that says so."""
        scope = scope or self.stored_policy(policy.name)
        known = self.items(scope)
        is_new = {row.name for row in self.rows if row.scope == scope and row.kind == NEW}
        found: list[Name] = []
        unknown: list[Name] = []
        for item in declared(policy, scope):
            was = policy.limits[item.name].was if item.kind == LIMIT else ""
            places = [(item.name, item.shape), (item.name, ANY_SHAPE), (was, item.shape), (was, ANY_SHAPE)]
            fitting = [row for row in known if row.kind == item.kind and _can_carry(known, row, item)]
            rows = (row for place in places for row in fitting if row[2:4] == place)
            renamed = (row for row in known if self._is_only_renamed(policy, row, item))
            if row := next(rows, None) or (item.name not in is_new and next(renamed, None)):
                found.append(item._replace(stored=row.stored))
            else:
                unknown.append(item)
        taken = {(item.kind, item.stored) for item in found}
        if len(taken) < len(found):
            raise PolicyError(f"{policy.path}: two of its names stand for one total, since a renaming. Keep one.")
        left = [row for row in known if (row.kind, row.stored) not in taken]
        for item in unknown:
            if item.name not in is_new:
                for old in filter(
                    self.has_total, sorted(left, key=lambda row: (row[1:3] != item[1:3], row.shape == ANY_SHAPE))
                ):
                    raise _would_reset(self.store, policy, old, item)
            used = {row.stored for row in (*known, *found) if row.kind == item.kind}
            choices = (item.name, *(f"{item.name}~{n}" for n in range(2, len(used) + 3)))
            found.append(item._replace(stored=next(each for each in choices if each not in used)))
        limits, variables = ({it.name: it.stored for it in found if it.kind == kind} for kind in (LIMIT, VARIABLE))
        return StoredNames(scope, limits, variables), found

    def _is_only_renamed(self, policy: Policy, old: Name, new: Name) -> bool:
        """Whether the policy is an earlier one with this name changed throughout, and nothing else."""
        if (old.kind, old.shape) != (new.kind, new.shape):
            return False
        name, text = re.compile(rf"\b{re.escape(old.name)}\b"), policy.whole_text
        earlier = (row.text.decode("utf-8", "surrogatepass") for row in self.store.policies.all() if row.at)
        return any(each != text and name.sub(lambda _: new.name, each) == text for each in earlier)

    def _policies_in_runs(self, agent: str) -> set[str]:
        runs = self.store.summaries(Where(agent=agent), limit=_SAMPLE)
        rows = (row for run in runs for row in self.store.read(run.run_id) if row.kind == "Admitted" and row.body)
        intents = (event for row in rows if isinstance(event := unseal(row).event, ev.Admitted) and event.shared)
        return {intent.shared.removeprefix(SHARED_PREFIX).partition(":")[0] for intent in intents}


def _measure(shape: str) -> str:
    """What a total counts, and whether it has keys."""
    return shape.partition(" per ")[0]


def _can_carry(known: list[Name], old: Name, new: Name) -> bool:
    """Whether a stored total can go on under a new shape. A sum is no count, and one total is not one for each key."""
    shapes = {row.shape for row in known if (row.kind, row.stored) == (old.kind, old.stored)} - {ANY_SHAPE}
    return all(_measure(shape) == _measure(new.shape) for shape in shapes)


def _would_replace(store: Store, policy: Policy, old: str) -> PolicyError:
    return PolicyError(
        f"{policy.path}: the policy {policy.name!r} seems to take the place of {old!r}, which has totals in "
        f"{store.location}, so they would start afresh. To carry them over, run `endstop state rename {quote(old)} "
        f"{quote(policy.name)}`. If it is another policy, run `endstop state reset {quote(policy.name)} --new`. "
        "Both take --journal, --by and --reason."
    )


def _would_reset(store: Store, policy: Policy, old: Name, new: Name) -> PolicyError:
    what = (
        f"the {new.kind} {new.name!r} was {old.shape} and is now {new.shape}"
        if old[1:3] == new[1:3]
        else f"the {new.kind} {new.name!r} is new, and the {old.kind} {old.name!r} is gone"
    )
    where = f"--policy {quote(policy.name)}"
    name, carry = f"{quote(policy.name)} {quote(new.name)}", ""
    if old.kind == new.kind and (old.shape == ANY_SHAPE or _measure(old.shape) == _measure(new.shape)):
        same = "" if old.shape in (new.shape, ANY_SHAPE) else " if each key stays just as it was"
        carry = f"To carry it over{same}, run `endstop state rename {quote(old.name)} {quote(new.name)} {where}`. "
    return PolicyError(
        f"{policy.path}: {what}, so a total in {store.location} would start afresh. {carry}"
        f"To start from nothing, run `endstop state reset {name} --new`. Give it --journal, --by and --reason too. "
        "After that, `endstop state set` can give each key its total."
    )
