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
| `matches` ! (on a line break that the pattern leaves open) | text | the pattern |
| `duration` ! | a number | microseconds in its unit |
| `said` | text or a number | |
| `fact` ! | its arguments, in the order declared | the `Fact` |
| `used` | the key; none stands for any one key | the limit's name |
| `path` ! (path, base), `under` ! (path, folder), `glob` ! (path, pattern) | | |
| `url` ! (text), `commands` ! (text), `local_time` ! (datetime, zone) | | |
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal
from zoneinfo import ZoneInfo

from endstop.core.results import ToolEffect
from endstop.policy.types import DECIMAL, INT, Type
from endstop.policy.wildcards import covers as covers
from endstop.policy.wildcards import representatives


@dataclass(frozen=True)
class Expr:
    """A typed expression.

    `label` is what an explanation calls the value: a text, or the syntax that it was written with.
    """

    op: str
    type: Type
    args: tuple[Expr, ...] = ()
    value: Any = None
    label: str | ast.expr = field(default="", compare=False, repr=False)

    def walk(self) -> Iterator[Expr]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    def conjuncts(self) -> list[Expr]:
        return [part for arg in self.args for part in arg.conjuncts()] if self.op == "and" else [self]


@dataclass(frozen=True)
class Tracker:
    """A map from the values of the arguments `keys` to a count, a sum of `summed`, or a result.

    `called` is a count. `tool` may be a pattern.
    """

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
class Delete:
    """`del variable[key]...[key]`. It fails if the entry is missing."""

    variable: str
    keys: tuple[Expr, ...]


@dataclass(frozen=True)
class If:
    test: Expr
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...]


@dataclass(frozen=True)
class For:
    """A loop. `items` is evaluated once, before the body first runs."""

    local: str
    items: Expr
    body: tuple[Statement, ...]


Statement = Assign | SetUpdate | Delete | If | For


def mentioned(block: Iterable[Statement]) -> Iterator[Expr | str]:
    """The expressions that statements evaluate, and the names of the variables that they change."""
    for each in block:
        if isinstance(each, If):
            yield from (each.test, *mentioned(each.then), *mentioned(each.otherwise))
        elif isinstance(each, For):
            yield from (each.items, *mentioned(each.body))
        else:
            yield each.variable
            yield from each.keys
            if not isinstance(each, Delete):
                yield each.value if isinstance(each, Assign) else each.item


def _mapped(part: Any, change: Callable[[Expr], Expr]) -> Any:
    if isinstance(part, tuple):
        return tuple(_mapped(each, change) for each in part)
    if isinstance(part, Statement | Rule | Use | ToolRules):
        return replace(part, **{name: _mapped(each, change) for name, each in vars(part).items()})
    return change(part) if isinstance(part, Expr) else part


@dataclass(frozen=True)
class Definition:
    parameters: tuple[str, ...]
    body: ast.expr
    line: int = 0


@dataclass(frozen=True)
class Fact:
    """A function of the host's that rules may call."""

    name: str
    args: Mapping[str, Type] = field(hash=False)
    returns: Type


@dataclass(frozen=True)
class Rule:
    """A named condition. For `approve`, `name` is the role. `text` is the check as it was written.

    `path` is its file, if that is an included one. `limit` names the limit that it was compiled from, if any.
    """

    name: str
    check: Expr
    text: str
    say: str = ""
    line: int = 0
    path: str = ""
    limit: str = ""


@dataclass(frozen=True)
class Limit:
    """A cap over all runs. Its totals are kept under `name`, and a denial gives `rule`.

    `sources` pairs each tool or pattern with the argument that is summed, or with "" for a count.
    """

    name: str
    rule: str
    kind: Literal["sum", "count"]
    sources: tuple[tuple[str, str], ...]
    per: str
    within: timedelta | None
    each: Literal["", "day", "week", "month"]
    zone: str
    max: Expr
    ask: str
    was: str
    text: str
    line: int = 0

    @property
    def type(self) -> Type:
        return INT if self.kind == "count" else DECIMAL

    def since(self, now: datetime) -> datetime | None:
        """The first moment of the window that `now` is in. A call leaves a rolling one when it is `within` old."""
        try:
            if self.within:
                return now.astimezone(UTC) - self.within + timedelta.resolution
            if not self.each:
                return None
            today = now.astimezone(zone := ZoneInfo(self.zone)).date()
            first = today - timedelta({"day": 0, "week": today.weekday(), "month": today.day - 1}[self.each])
            return datetime(first.year, first.month, first.day, tzinfo=zone).astimezone(UTC)
        except OverflowError:
            return datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Use:
    """What a call that is admitted adds to a limit."""

    limit: str
    key: Expr
    amount: Expr


@dataclass(frozen=True)
class Variable:
    """A typed variable. `start` is a closed expression. A context constant without one must be given."""

    name: str
    type: Type
    start: Expr | None


@dataclass(frozen=True)
class ToolRules:
    """All that applies to one tool. Names of rules and roles may repeat.

    With `errors` as `doubt`, an error that the tool reports does not show that nothing happened. A tool that is not
    `listed` has no entry, so its `effect` says nothing. One that is `barred` is kept out whatever its arguments.
    """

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
    before: tuple[Statement, ...] = ()
    charges: tuple[Use, ...] = ()
    listed: bool = True
    barred: bool = False
    trusts_errors: bool = False  # `errors: failed` is stated, and not just the default

    @property
    def counts_failures(self) -> bool:
        """Whether a failure that may have done part of its work keeps its part of each limit."""
        return bool(self.charges) and not self.trusts_errors

    def mapped(self, change: Callable[[Expr], Expr]) -> ToolRules:
        """These rules, with `change` applied to each of their expressions."""
        changed: ToolRules = _mapped(self, change)
        return changed

    def expressions(self) -> Iterator[Expr]:
        yield from (rule.check for rule in (*self.require, *self.approve, *self.ensure))
        yield from (part for part in mentioned((*self.before, *self.after)) if isinstance(part, Expr))


def fitted(expr: Expr, rules: ToolRules) -> Expr:
    """`expr` for a tool whose arguments or result have narrower types than those that it was checked with."""
    if expr.op in ("arg", "result"):
        held = rules.args[expr.value] if expr.op == "arg" else rules.returns
        if held and held != expr.type:
            return Expr("convert", expr.type, (Expr(expr.op, held, value=expr.value),), label=expr.label)
    args = tuple(fitted(arg, rules) for arg in expr.args)
    return expr if all(a is b for a, b in zip(args, expr.args, strict=True)) else replace(expr, args=args)


@dataclass(frozen=True)
class Property:
    """An entry of `prove`. `whenever` may be a pattern. `path` is its file, if that is an included one."""

    name: str
    kind: Literal["always", "possible"]
    check: Expr
    text: str
    whenever: str = ""
    line: int = 0
    path: str = ""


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
    """A loaded policy. `source` is the text at `path`, `whole_text` adds what it includes, and `digest` covers all.

    `tools` holds the tools that it names. `rules_for` answers for any name.
    `frames` describes; what enforces them is in `state`, `tools` and `finish`, as `endstop.policy.frames` explains.
    """

    name: str
    path: str
    source: str
    whole_text: str
    digest: str
    context: Mapping[str, Variable]
    state: Mapping[str, Variable]
    shared: Mapping[str, Variable]
    shared_key: Expr | None
    tools: Mapping[str, ToolRules]
    unnamed: Callable[[str], ToolRules]
    patterns: tuple[str, ...]
    trackers: tuple[Tracker, ...]
    others: Literal["deny", "ask", "allow"]
    error_prefix: str
    finish: tuple[Rule, ...]
    properties: tuple[Property, ...]
    guards: tuple[Filter, ...] = ()
    frames: Mapping[str, SubTask] = field(default_factory=dict)
    defines: Mapping[str, Definition] = field(default_factory=dict)  # for expressions from outside
    facts: Mapping[str, Fact] = field(default_factory=dict)
    limits: Mapping[str, Limit] = field(default_factory=dict)
    shared_key_text: str = ""

    def rules_for(self, tool: str) -> ToolRules:
        """A tool's own entry, merged with those of patterns, `every`, `limits`, `others` and included files."""
        return self.tools.get(tool) or self.unnamed(tool)

    def expanded(self) -> Policy:
        """The same policy, whose `tools` also hold one stand-in for each class of the tools that it does not name."""
        stand_ins = map(self.rules_for, representatives(self.patterns))
        acting = {
            rules.name: rules
            for rules in stand_ins
            if rules.name in self.patterns or rules.listed or (not rules.barred and (rules.before or rules.charges))
        }
        return replace(self, tools={**self.tools, **acting}) if acting else self

    @cached_property
    def listens(self) -> bool:
        """Whether anything in it reads what the user said."""
        tools = (*self.tools.values(), *map(self.rules_for, ("*", *self.patterns)))
        checks = [rule.check for rule in self.finish] + [claim.check for claim in self.properties]
        checks += [expr for rules in tools for expr in rules.expressions()]
        return any(part.op == "said" for check in {id(each): each for each in checks}.values() for part in check.walk())

    def __repr__(self) -> str:
        return f"<Policy {self.name} from {self.path}>"
