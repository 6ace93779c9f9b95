"""The names that an expression may use: the reserved ones, and those in scope where it stands."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from endstop.policy import operators as ops
from endstop.policy.ir import Definition, Expr, Fact, Limit, Tracker
from endstop.policy.types import Type

HISTORY = ("called", "count", "total", "last", "failures")
RESERVED = ("args", "result", "now", "actor")
RESERVED_CALLS = (*ops.FUNCTIONS, *HISTORY, "approved")
CALLABLE = (*RESERVED_CALLS, *ops.YIELDING_FUNCTIONS, "used")


@dataclass(frozen=True)
class Signature:
    """What other rules may know of a tool. `whole` adds what the files that include this one declare."""

    args: Mapping[str, Type]
    returns: Type | None = None
    whole: Signature | None = None


@dataclass(frozen=True, eq=False)
class LimitKey:
    """What `used` needs of a limit: its `per`, whether that reads `args`, and the names of the file that it is in."""

    limit: Limit
    per: Definition | None
    by_args: bool
    home: Names


@dataclass
class NodeCount:
    """The size of all the expressions checked so far."""

    nodes: int = 0


@dataclass(frozen=True)
class Names:
    """What an expression may refer to. Checking adds to `trackers` the history that it reads.

    `renamed` gives a variable's name in the whole policy, where that differs. `homes` gives, for a definition from an
    included file, the names that its body sees.
    """

    variables: Mapping[str, Type]
    defines: Mapping[str, Definition] = field(default_factory=dict)
    tools: Mapping[str, Signature] = field(default_factory=dict)
    trackers: dict[Tracker, None] = field(default_factory=dict)
    tool: str = ""  # whose `args` are in sight
    has_result: bool = False
    has_approvals: bool = False
    has_time: bool = True
    locals: Mapping[str, Expr] = field(default_factory=dict)
    inlining: tuple[str, ...] = ()
    tally: NodeCount = field(default_factory=NodeCount)
    facts: Mapping[str, Fact] = field(default_factory=dict)
    limits: Mapping[str, LimitKey] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)
    homes: Mapping[str, Names] = field(default_factory=dict)
    roles: Collection[str] = ()
    has_facts: bool = True
    has_totals: bool = True
    is_property: bool = False

    def stored(self, variable: str) -> str:
        return self.renamed.get(variable, variable)

    def within(self, home: Names) -> Names:
        """The same place, with the names of another file."""
        theirs = ("variables", "renamed", "defines", "homes", "facts", "limits")
        return replace(self, inlining=(), **{name: getattr(home, name) for name in theirs})
