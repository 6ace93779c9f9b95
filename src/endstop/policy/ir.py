"""The typed intermediate form. The gate runs it and the prover reads it; neither sees the policy's text.

Names are resolved, `define`s are inlined, chained comparisons are split, and every use of a value that may be `None`
is an explicit `unwrap`. An operator marked ! can fail to evaluate; so can arithmetic past 1,000 digits or the calendar.

| `op` | `args` | `value` |
|---|---|---|
| `const` | | the value, as `values` represents it |
| `var`, `arg`, `local` | | the name; `var` covers state, shared state and context |
| `result`, `now`, `actor` | | |
| `approved` | | the role |
| `history` | one key for each of the tracker's `keys` | the `Tracker` |
| `unwrap` !, `is_none`, `convert` (drop fields to fit `type`) | the operand | |
| `field` | a record | the field's position |
| `list`, `set`, `record` | the items | |
| `dict` | key, value, key, value, ... | |
| `index` ! (list or text), `lookup` ! (dict) | collection, index | |
| `slice` | list or text, start, end (`None` constants where absent) | |
| `not`, `and`, `or` (lazy), `if` (lazy: test, then, else) | | |
| `==`, `<`, `<=`, `in` (item, collection), `+`, `-`, `*`, `//`, `%`, `neg`, `abs`, `len` | | |
| `items` | a set, or a dict for its keys; gives a sorted list | |
| `values` | a dict; gives a list in the order of its keys | |
| `zip` | lists; gives a list of records with fields "0", "1", ... | |
| `each` | list, test, list: for each item that passes the test, the items of the last | the local's name |
| `any`, `all` (both stop at the deciding item of an `each`), `sum`, `min` !, `max` ! | a list | |
| `collect` | an `each`, evaluated whole | |
| `startswith`, `endswith`, `lower`, `date` | | |
| `matches` | text | the pattern |
| `duration` ! | a number | microseconds in its unit |
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from endstop.core.results import ToolEffect
from endstop.policy.types import Type

if TYPE_CHECKING:
    from endstop.policy.checker import Definition


@dataclass(frozen=True)
class Expr:
    op: str
    type: Type
    args: tuple[Expr, ...] = ()
    value: Any = None

    def walk(self) -> Iterator[Expr]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    def conjuncts(self) -> list[Expr]:
        return [part for arg in self.args for part in arg.conjuncts()] if self.op == "and" else [self]


@dataclass(frozen=True)
class Tracker:
    """A map from the values of the arguments `keys` to a count, a sum of `summed`, or a result. `called` is a count."""

    kind: Literal["count", "total", "last", "failures"]
    tool: str
    keys: tuple[str, ...]
    summed: str = ""


@dataclass(frozen=True)
class Assign:
    """`variable[key]...[key] = value`. `+=` and `-=` are written out."""

    variable: str
    keys: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True)
class SetUpdate:
    """`variable[key]...[key].add(item)`, or `.discard(item)`."""

    variable: str
    keys: tuple[Expr, ...]
    item: Expr
    add: bool


@dataclass(frozen=True)
class If:
    test: Expr
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...]


@dataclass(frozen=True)
class For:
    """`items` is evaluated once, before the body first runs."""

    local: str
    items: Expr
    body: tuple[Statement, ...]


Statement = Assign | SetUpdate | If | For


@dataclass(frozen=True)
class Rule:
    """For `approve`, `name` is the role. `text` is the check as it was written."""

    name: str
    check: Expr
    text: str
    say: str = ""
    line: int = 0


@dataclass(frozen=True)
class Variable:
    """`start` is a closed expression. A context constant without one must be given."""

    name: str
    type: Type
    start: Expr | None


@dataclass(frozen=True)
class ToolRules:
    """With `errors` as `doubt`, an error that the tool reports does not show that nothing happened."""

    name: str
    effect: ToolEffect
    args: Mapping[str, Type]
    returns: Type | None
    require: tuple[Rule, ...]
    approve: tuple[Rule, ...]
    ensure: tuple[Rule, ...]
    after: tuple[Statement, ...]
    line: int = 0
    errors: Literal["failed", "doubt"] = "failed"


@dataclass(frozen=True)
class Property:
    name: str
    kind: Literal["always", "possible"]
    check: Expr
    text: str
    whenever: str = ""
    line: int = 0


@dataclass(frozen=True)
class Filter:
    """An entry of `guards`. `items` is what stands under the key `kind`, and `examples` each topic's sentences."""

    name: str
    kind: Literal["find", "words", "patterns", "topics", "moderate", "grounded", "untrusted"]
    items: tuple[str, ...]
    on: tuple[Literal["input", "args", "result", "output"], ...]
    action: Literal["block", "redact", "ask"]
    tools: tuple[str, ...]
    role: str
    say: str
    allow: tuple[str, ...] = ()
    examples: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    classifier: str = ""
    threshold: float | None = None
    region: str = ""
    line: int = 0


@dataclass(frozen=True)
class SubTask:
    """An entry of `frames`. `tools` is all that it may call: tools, other frames, and its own `leave`."""

    name: str
    tools: tuple[str, ...]
    state: tuple[str, ...]
    leave: str
    about: str = ""
    instructions: str = ""
    line: int = 0


@dataclass(frozen=True, eq=False)
class Policy:
    """A loaded policy. `digest` is the fingerprint of `source`, and `path` is where that came from.

    `frames` describes; what enforces them is in `state`, `tools` and `finish`, as `endstop.policy.frames` explains.
    """

    name: str
    path: str
    source: str
    digest: str
    context: Mapping[str, Variable]
    state: Mapping[str, Variable]
    shared: Mapping[str, Variable]
    shared_key: Expr | None
    tools: Mapping[str, ToolRules]
    trackers: tuple[Tracker, ...]
    others: Literal["deny", "ask", "allow"]
    error_prefix: str
    finish: tuple[Rule, ...]
    properties: tuple[Property, ...]
    guards: tuple[Filter, ...] = ()
    frames: Mapping[str, SubTask] = field(default_factory=dict)
    defines: Mapping[str, Definition] = field(default_factory=dict)  # for expressions from outside

    def __repr__(self) -> str:
        return f"<Policy {self.name} from {self.path}>"
