"""Which steps the policy leaves possible from an abstract state. One is ruled out only where that is certain."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from endstop.policy.ir import Expr, Tracker
from endstop.policy.types import BOOL, INT, STR, Maybe, OneOf, present
from endstop.risk.abstraction import State
from endstop.risk.language import FACTS, UNEVALUATED, Value, reads
from endstop.risk.walks import Walker, changed_by

_OPEN: Any = object()
_COMPARISONS = {"==": operator.eq, "<": operator.lt, "<=": operator.le}
_PARSING = ("path", "under", "glob", "url", "commands")
_MAY_FAIL = ("unwrap", "index", "lookup", "min", "max", "duration", "matches", "local_time", *_PARSING)


class KnownValues:
    """The values of some expressions. `value` gives what another must be if it can be evaluated, or else `_OPEN`."""

    def __init__(self) -> None:
        self._values: dict[Expr, Any] = {}
        self.called: dict[str, bool] = {}

    def learn(self, expr: Expr, value: Value) -> None:
        kind = present(expr.type)
        if value == UNEVALUATED or not (kind in (BOOL, INT, STR) or isinstance(kind, OneOf)):
            return
        self._values[expr] = value
        if expr.op == "not":
            self.learn(expr.args[0], not value)
        elif expr.op == "is_none" and value:
            self._values[expr.args[0]] = None
        elif (tracker := _whether_called(expr)) and not tracker.keys:
            self.called[tracker.tool] = bool(value)

    def value(self, expr: Expr) -> Any:
        if expr.op == "const":
            return expr.value
        if expr in self._values:
            return self._values[expr]
        if expr.op == "history":
            return 0 if expr.value.kind in ("count", "total") and self.called.get(expr.value.tool) is False else _OPEN
        if (tracker := _whether_called(expr)) and not tracker.keys and self.called.get(tracker.tool):
            return True
        parts = list(map(self.value, expr.args)) if expr.op in ("not", "and", "or", "is_none", *_COMPARISONS) else []
        if expr.op in ("and", "or") and (deciding := expr.op == "or") in parts:
            return deciding
        if expr.op == "==" and None in parts and not all(map(_may_be_none, expr.args)):
            return False
        if not parts or _OPEN in parts:
            return _OPEN
        if expr.op in _COMPARISONS:
            return _COMPARISONS[expr.op](*parts)
        return not parts[0] if expr.op == "not" else parts[0] is None if expr.op == "is_none" else parts[0]


def _may_be_none(expr: Expr) -> bool:
    return isinstance(expr.type, Maybe) or (expr.op == "const" and expr.value is None)


def _whether_called(expr: Expr) -> Tracker | None:
    match expr:
        case Expr("<", args=(Expr("const", value=0), Expr("history", value=Tracker(kind="count") as tracker))):
            return tracker
    return None


class PossibleCall(NamedTuple):
    """A call that may come next. `certain` holds the features whose values after it are known."""

    tool: str
    outcome: str
    certain: State
    may_harm: bool
    must_harm: bool


class PossibleCalls:
    """Works out which calls the policy leaves possible in an abstract state.

    `tools` are those to consider. A breach is possible only if `unenforced`: if the runs hold one.
    """

    def __init__(self, walker: Walker, tools: list[str], *, unenforced: bool) -> None:
        self._walker, self._tools, self._unenforced = walker, tools, unenforced
        self._exprs = {term.text: term.expr for term in walker.features}
        self._reads = {text: reads(expr) for text, expr in self._exprs.items()}
        self._facts = {name: Expr("var", FACTS[name], value=name) for name in walker.language.facts}
        self._may_fail = any(part.op in _MAY_FAIL for part in walker.unsafe.expr.walk())
        self._found: dict[State, list[PossibleCall]] = {}

    def persistent_part(self, state: State) -> State:
        """The part of a state that says nothing of the last call, or of what other runs may change at any time."""
        fleeting = {*self._facts, *self._walker.policy.shared}
        return tuple((text, value) for text, value in state if self._reads[text].isdisjoint(fleeting))

    def possible_calls(self, state: State) -> list[PossibleCall]:
        if (state := self.persistent_part(state)) not in self._found:
            self._found[state] = [found for tool in self._tools for found in self._of_tool(state, tool)]
        return self._found[state]

    def forbids(self, state: State, tool: str) -> bool:
        """Whether some rule of the tool is certainly false in this state."""
        known = self._known_values(self.persistent_part(state), set())
        return any(known.value(rule.check) is False for rule in self._walker.policy.rules_for(tool).require)

    def _of_tool(self, state: State, tool: str) -> Iterator[PossibleCall]:
        policy, is_forbidden = self._walker.policy, self.forbids(state, tool)
        success, failure = changed_by(policy, tool), changed_by(policy, tool, "failed")
        refusal = set() if is_forbidden else changed_by(policy, tool, "refused")
        outcomes: dict[str, tuple[set[str | Tracker], bool | None]] = {"refused": (refusal, is_forbidden or None)}
        if not is_forbidden:
            outcomes |= {"ok": (success, False), "failed": (failure, False)}
        if self._unenforced:
            outcomes["breach"] = success | failure, True
        for outcome, (changed, denied) in outcomes.items():
            known = self._known_values(state, changed)
            facts: dict[str, Value] = {"last_tool": tool, "last_outcome": outcome, "ended": False, "denied": denied}
            for name, value in facts.items():
                if name in self._facts and value is not None:
                    known.learn(self._facts[name], value)
            if outcome == "ok":
                known.called[tool] = True
            values = ((text, known.value(expr)) for text, expr in self._exprs.items())
            certain = tuple((text, value) for text, value in values if isinstance(value, Value))
            harm = known.value(self._walker.unsafe.expr)
            yield PossibleCall(tool, outcome, certain, harm is not False or self._may_fail, harm is True)

    def _known_values(self, state: State, changed: set[str | Tracker]) -> KnownValues:
        known = KnownValues()
        for text, value in state:
            if self._reads[text].isdisjoint(changed):
                known.learn(self._exprs[text], value)
        return known
