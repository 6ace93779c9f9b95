"""A policy's state machine: it answers allow, deny or ask, and moves when a call succeeds.

- A rule that fails to evaluate has failed.
- History and `after` apply together or not at all.
- No method's cost grows with the run, except where a rule iterates or copies a collection.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from endstop.core.codec import Json, frozen
from endstop.core.errors import PolicyError, UsageError, suggestion
from endstop.core.events import ROOT_ACTOR
from endstop.policy.evaluate import FAILURES, Compiled, Frame, add, compile_block, compile_expr, constant
from endstop.policy.frames import CURRENT, STACK
from endstop.policy.ir import Expr, Policy, Rule, ToolRules, Tracker, Variable
from endstop.policy.values import Mismatch, as_key, from_json, result_from_json, to_json


class Attempt(NamedTuple):
    """A call as the policy sees it."""

    tool: str
    args: Mapping[str, Json]
    now: datetime
    actor: str = ROOT_ACTOR


class Breach(NamedTuple):
    """A rule that failed. `say` quotes no value, since a denial must not leak what it withholds."""

    rule: str
    say: str


def explain(breaches: Collection[Breach]) -> str:
    return " ".join(f"[{rule}] {say}" for rule, say in breaches)


@dataclass(frozen=True)
class Ruling:
    """`asks` holds each role that must approve, with the condition that calls for it."""

    breaches: tuple[Breach, ...] = ()
    asks: tuple[Breach, ...] = ()

    @property
    def decision(self) -> Literal["allow", "deny", "ask"]:
        return "deny" if self.breaches else "ask" if self.asks else "allow"


_ALLOW = Ruling()
_Rules = tuple[tuple[Rule, Compiled], ...]


class _Tool(NamedTuple):
    rules: ToolRules
    require: _Rules
    approve: _Rules
    ensure: _Rules
    after: Compiled
    on_success: tuple[Tracker, ...]
    on_failure: tuple[Tracker, ...]


@lru_cache(maxsize=128)
def _compile(policy: Policy) -> tuple[dict[str, _Tool], _Rules]:
    def compiled(rules: tuple[Rule, ...]) -> _Rules:
        return tuple((rule, compile_expr(rule.check)) for rule in rules)

    def tool(rules: ToolRules) -> _Tool:
        mine = [tracker for tracker in policy.trackers if tracker.tool == rules.name]
        return _Tool(
            rules,
            compiled(rules.require),
            compiled(rules.approve),
            compiled(rules.ensure),
            compile_block(rules.after),
            on_success=tuple(tracker for tracker in mine if tracker.kind != "failures"),
            on_failure=tuple(tracker for tracker in mine if tracker.kind == "failures"),
        )

    return {name: tool(rules) for name, rules in policy.tools.items()}, compiled(policy.finish)


def _breaches(rules: _Rules, frame: Frame) -> tuple[Breach, ...]:
    found: tuple[Breach, ...] = ()
    for rule, check in rules:
        try:
            if not check(frame):
                found += (Breach(rule.name, rule.say or f"This must hold: {rule.text}."),)
        except FAILURES as error:
            found += (Breach(rule.name, rule.say or _unevaluated(rule.text, error)),)
    return found


def _unevaluated(text: str, error: Exception) -> str:
    cause = "a key or an item is missing" if isinstance(error, LookupError) else "a value is None or out of range"
    return f"This cannot be evaluated, because {cause}: {text}."


class Machine:
    """One run's state under one policy. `variables` and `history` hold values as `endstop.policy.values` describes."""

    def __init__(self, policy: Policy, context: Mapping[str, Json] | None = None) -> None:
        self.policy = policy
        self._tools, self._finish = _compile(policy)
        self.history: dict[Tracker, dict[Any, Any]] = {tracker: {} for tracker in policy.trackers}
        self.variables: dict[str, Any] = {}
        context = context or {}
        for name, variable in policy.context.items():
            if name not in context and variable.start is None:
                raise UsageError(
                    f"The policy {policy.name!r} needs {name!r} ({variable.type}) in the run's context. "
                    f"Give context={{{name!r}: ...}} when the run starts (on the command line, --context), "
                    "or a default in the policy."
                )
        try:
            self._set(policy.context, context, "context")
        except Mismatch as error:
            raise UsageError(f"The context does not fit the policy {policy.name!r}: {error}.") from None
        self._set({**policy.state, **policy.shared}, {}, "state")

    def _set(self, declared: Mapping[str, Variable], given: Mapping[str, Json], where: str) -> None:
        for name, variable in declared.items():
            if name in given or variable.start is None:
                self.variables[name] = from_json(given[name], variable.type, f"{where}.{name}", where == "shared")
            else:
                self.variables[name] = constant(variable.start)

    @property
    def frames(self) -> tuple[str, ...]:
        """The open sub-task frames, from `main` to the current one. A policy without frames has none."""
        if not self.policy.frames:
            return ()
        below = self.snapshot({STACK: self.policy.state[STACK]})[STACK]
        return (*(caller[CURRENT] for caller in below), self.variables[CURRENT])

    def check(self, attempt: Attempt) -> Ruling:
        """May this call start? Changes nothing."""
        if (tool := self._tools.get(attempt.tool)) is None:
            return self._unlisted(attempt.tool)
        try:
            frame = self._frame(tool, attempt)
        except Mismatch as error:
            return Ruling((Breach("args", f"{error}."),))
        breaches = _breaches(tool.require, frame)
        asks: tuple[Breach, ...] = ()
        for rule, check in () if breaches else tool.approve:
            try:
                if check(frame):
                    asks += (Breach(rule.name, rule.say or rule.text),)
            except FAILURES as error:
                breaches += (Breach(rule.name, _unevaluated(rule.text, error)),)
        return Ruling(breaches) if breaches else Ruling(asks=asks) if asks else _ALLOW

    def _unlisted(self, name: str) -> Ruling:
        say = f"The policy has no entry for {name!r}."
        if self.policy.others == "deny":
            return Ruling((Breach("others", say),))
        return Ruling(asks=(Breach("operator", say),)) if self.policy.others == "ask" else _ALLOW

    def is_failure(self, result: Json) -> bool:
        """Whether a result is an error that the tool reported as text."""
        prefix = self.policy.error_prefix
        return bool(prefix) and isinstance(result, str) and result.startswith(prefix)

    def succeed(self, attempt: Attempt, result: Json, *, ensure: bool = True, keep: bool = True) -> tuple[Breach, ...]:
        """Apply a successful call, unless its result breaks something: then give what, and change nothing.

        `keep=False` only tries it. `ensure=False` is for a call whose result was accepted in the past.
        """
        if (tool := self._tools.get(attempt.tool)) is None:
            return ()
        stage = "args"
        try:
            frame, stage = self._frame(tool, attempt), "returns"
            if tool.rules.returns:
                frame.result = result_from_json(result, tool.rules.returns)
        except Mismatch as error:
            return (Breach(stage, f"{error}."),)
        breaches = _breaches(tool.ensure, frame) if ensure else ()
        if not breaches:
            try:
                tool.after(frame)
                self._track(tool.on_success, frame)
            except FAILURES as error:
                breaches = (Breach("after", _unevaluated(f"the `after` of {attempt.tool}", error)),)
        if breaches or not keep:
            frame.roll_back()
        return breaches

    def fail(self, attempt: Attempt) -> tuple[Breach, ...]:
        """Count a call that ran and failed. Gives a breach if its arguments do not fit, and so cannot be counted."""
        if (tool := self._tools.get(attempt.tool)) and tool.on_failure:
            try:
                self._track(tool.on_failure, self._frame(tool, attempt))
            except Mismatch as error:
                return (Breach("args", f"{error}."),)
        return ()

    def finish(self, now: datetime, actor: str = ROOT_ACTOR) -> tuple[Breach, ...]:
        """The `finish` rules that do not hold."""
        return _breaches(self._finish, Frame(self.variables, self.history, {}, now, actor))

    def holds(self, check: Expr, attempt: Attempt, approved: Collection[str] = ()) -> bool:
        """Whether a condition, such as a property's, is true. Without `args` in it, the attempt's tool may be ""."""
        try:
            frame = self._frame(self._tools.get(attempt.tool), attempt)
            frame.approved = approved
            return bool(compile_expr(check)(frame))
        except (Mismatch, *FAILURES):
            return False

    def _frame(self, tool: _Tool | None, attempt: Attempt) -> Frame:
        declared = tool.rules.args.items() if tool else ()
        args = {name: from_json(attempt.args.get(name), kind, name) for name, kind in declared}
        return Frame(self.variables, self.history, args, attempt.now, attempt.actor)

    def _track(self, trackers: tuple[Tracker, ...], frame: Frame) -> None:
        for tracker in trackers:
            seen, key = self.history[tracker], tuple([frozen(frame.args[name]) for name in tracker.keys])
            if tracker.kind == "last":
                frame.put(seen, key, frame.result)
            else:
                frame.put(seen, key, add(seen.get(key, 0), (frame.args[tracker.summed] or 0) if tracker.summed else 1))

    def shared_key(self) -> str | None:
        """Runs with the same key, under policies of the same name, share their `shared` variables."""
        if (key := self.policy.shared_key) is None:
            return None
        try:
            return as_key(compile_expr(key)(Frame(self.variables, {}, {}, None, "")), key.type)
        except FAILURES as error:
            raise UsageError(_unevaluated(f"the shared key of {self.policy.name!r}", error)) from None

    def snapshot(self, variables: Mapping[str, Variable]) -> dict[str, Json]:
        """Some of the variables, such as `policy.state` or `policy.shared`, as JSON."""
        return {name: to_json(self.variables[name], variable.type) for name, variable in variables.items()}

    def load_shared(self, state: Mapping[str, Json]) -> None:
        try:
            self._set(self.policy.shared, state, "shared")
        except Mismatch as error:
            raise PolicyError(
                f"{self.policy.path}: the stored shared state does not fit this policy: {error}. "
                "Restore the variable's type, or rename it to start it afresh."
            ) from None

    def copy(self) -> Machine:
        twin = copy(self)
        twin.variables = deepcopy(self.variables)
        twin.history = {tracker: dict(seen) for tracker, seen in self.history.items()}
        return twin


def warn_of_typos(policy: Policy, context: Mapping[str, Json]) -> None:
    """Other names may be meant for tools, but a mistyped one would silently leave a default in force."""
    unset = [name for name in policy.context if name not in context]
    for name in context.keys() - policy.context.keys():
        if (hint := suggestion(name, unset)).startswith("Did"):
            warnings.warn(f"The policy {policy.name!r} has no {name!r} in its context. {hint}", stacklevel=2)
