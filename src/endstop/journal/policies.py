"""What the journal knows of policies: each one's text, and the names under which their totals are stored."""

from typing import NamedTuple

from endstop.journal.tables import Statement, Tables

_KEEP = "insert into policies values (?, ?, ?, ?) on conflict (digest) do "


class PolicyRow(NamedTuple):
    """A stored policy. `at` is when a process last began to use it, or 0 for one that is only on trial."""

    digest: str
    name: str
    text: bytes
    at: int

    def adding(self) -> Statement:
        return _KEEP + "nothing", [self]


class Name(NamedTuple):
    """One row of the list of stored names.

    Within `scope`, the thing of this kind, name and shape is stored as `stored`. A row never changes.
    """

    scope: str
    kind: str
    name: str
    shape: str
    stored: str

    def adding(self) -> Statement:
        return "insert into names values (?, ?, ?, ?, ?) on conflict do nothing", [self]

    def removing(self) -> Statement:
        return "delete from names where scope = ? and kind = ? and name = ? and shape = ?", [self[:4]]


class Policies:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def keep(self, policy: PolicyRow) -> None:
        """Store the text, once. It reaches the disk with the next durable commit."""
        self._tables.change(_KEEP + "update set at = excluded.at", *policy, durable=False)

    def get(self, digest: str) -> PolicyRow | None:
        found = self._tables.query("select * from policies where digest = ?", digest)
        return PolicyRow._make(found[0]) if found else None

    def all(self) -> list[PolicyRow]:
        """Every stored policy, the most recently used first."""
        return list(map(PolicyRow._make, self._tables.query("select * from policies order by at desc, digest")))

    def names(self) -> list[Name]:
        return list(map(Name._make, self._tables.query("select * from names order by 1, 2, 3, 4")))
