"""The policy's expression language, with a few more names for what has just happened in a run."""

import ast
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from endstop.core.codec import dumps
from endstop.core.errors import UsageError
from endstop.policy import Policy
from endstop.policy.checker import Checker
from endstop.policy.evaluate import FAILURES, Compiled, Frame, compile_expr
from endstop.policy.frames import STACK
from endstop.policy.ir import Expr, Tracker
from endstop.policy.names import Names, Signature
from endstop.policy.syntax import Invalid, parse_expression, source_of
from endstop.policy.types import BOOL, INT, STR, DictOf, ListOf, Maybe, OneOf, SetOf, Type, maybe
from endstop.policy.values import to_json

MAX_EXPRESSION_CHARS = 10_000
OUTCOMES = ("ok", "failed", "refused", "breach")
UNEVALUATED = "(cannot be evaluated)"

FACTS: Mapping[str, Type] = {
    "last_tool": STR,
    "last_outcome": OneOf(frozenset({"", *OUTCOMES})),
    "previous_tool": STR,
    "denied": BOOL,
    "broken_rules": SetOf(STR),
    "ended": BOOL,
    "why": STR,
    "succeeded": maybe(BOOL),
}

Value = bool | int | str | None


class Term(NamedTuple):
    """An expression, with its text."""

    text: str
    expr: Expr
    compiled: Compiled

    def value(self, frame: Frame) -> Value:
        try:
            found: Any = self.compiled(frame)
        except FAILURES:
            return UNEVALUATED
        return found if isinstance(found, Value) else dumps(to_json(found, self.expr.type))


def reads(expr: Expr) -> set[str | Tracker]:
    """The variables and the history that an expression reads."""
    return {part.value for part in expr.walk() if part.op in ("var", "history")}


def needs_more_than_calls(exprs: Iterable[Expr], ops: Collection[str] = ("said", "fact", "used")) -> bool:
    """Whether any reads the user's words, a fact or a limit's total."""
    return any(part.op in ops for expr in exprs for part in expr.walk())


def named(expr: Expr, *facts: str) -> Iterator[str]:
    """The texts that these facts are compared with, or searched for."""
    for part in expr.walk():
        if part.op in ("==", "in") and any(side.op == "var" and side.value in facts for side in part.args):
            for side in part.args:
                for item in side.args if side.op in ("list", "set") else (side,):
                    if item.op == "const" and isinstance(item.value, str) and item.value:
                        yield item.value


class Language:
    """Compiles conditions and features over a policy's names and `FACTS`.

    Where the policy declares a name that is also one of `FACTS`, the policy's meaning stands.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        declared = {name: each.type for name, each in {**policy.context, **policy.state, **policy.shared}.items()}
        defines = policy.defines
        self.facts = {name: kind for name, kind in FACTS.items() if name not in declared and name not in defines}
        tools = {name: Signature(tool.args, tool.returns) for name, tool in policy.expanded().tools.items()}
        self._names = Names(declared | self.facts, defines, tools, dict.fromkeys(policy.trackers))

    @property
    def policy(self) -> Policy:
        """The policy, made to keep the history that the expressions compiled so far read."""
        return replace(self._policy, trackers=tuple(self._names.trackers))

    def condition(self, text: str, tool: str = "") -> Term:
        """Compile a Boolean expression. `tool` is the one whose `args` are in sight."""
        return self._term(text, replace(self._names, tool=tool), BOOL)

    def feature(self, text: str) -> Term:
        """Compile an expression of any type that tells states apart. It cannot read the time."""
        return self._term(text, replace(self._names, has_time=False), None)

    def _term(self, text: str, names: Names, wanted: Type | None) -> Term:
        if not isinstance(text, str) or not 0 < len(text.strip()) <= MAX_EXPRESSION_CHARS:
            raise UsageError(f"An expression is text of 1 to {MAX_EXPRESSION_CHARS:,} characters, such as `denied`.")
        try:
            node = parse_expression(text.strip())
            expr = Checker().expect(node, names, wanted) if wanted else Checker().check(node, names)
        except Invalid as error:
            reason = str(error) if str(error).endswith((".", "?")) else f"{error}."
            raise UsageError(f"Cannot use `{text[:200]}` with the policy {self._policy.name}: {reason}") from None
        return Term(" ".join(text.split()), expr, compile_expr(expr))

    def default_features(self) -> list[Term]:
        """The last tool, its outcome, and each thing that the policy asks of the run's state alone."""
        policy, texts = self._policy, ["last_tool", "last_outcome"]
        for name, variable in policy.state.items():
            if variable.type == BOOL or isinstance(variable.type, OneOf):
                texts.append(name)
            elif isinstance(variable.type, Maybe):
                texts.append(f"{name} is not None")
        texts += [f"called({each.tool})" for each in policy.trackers if each.kind == "count"]
        rules = [*policy.finish, *(rule for tool in policy.tools.values() for rule in (*tool.require, *tool.approve))]
        for rule in rules:
            try:
                texts += self._atoms(parse_expression(rule.text))
            except Invalid:  # its text is kept on one line, which a comment inside it does not survive
                continue
        found: dict[Expr, Term] = {}
        for term in self._usable(texts):
            core = term.expr.args[0] if term.expr.op == "not" else term.expr
            mentioned = reads(core)
            # A test of a variable whose value is a feature already adds nothing.
            is_new = mentioned - {each.value for each in found if each.op == "var"}
            if is_new and mentioned.isdisjoint(policy.shared):
                found.setdefault(core, term)
        return list(found.values())

    def spare_features(self) -> list[Term]:
        """What refinement may split a state by, the simplest first."""
        policy = self._policy
        texts = [term.text for term in self.default_features()]
        texts += [f"called({tool})" for tool in policy.tools]
        for name, variable in policy.state.items():
            if name != STACK and isinstance(variable.type, ListOf | SetOf | DictOf):
                texts.append(f"len({name}) > 0")
            elif variable.type == INT:
                texts += [f"{name} > {least}" for least in range(3)]
        texts += [form.format(tool) for form in ("failures({}) > 0", "count({}) > 1") for tool in policy.tools]
        return list(self._usable([*texts, "previous_tool"]))

    def _usable(self, texts: list[str]) -> Iterator[Term]:
        for text in dict.fromkeys(texts):
            try:
                yield self.feature(text)
            except UsageError:  # it needs a call's arguments, or the time
                continue

    def _atoms(self, node: ast.expr) -> Iterator[str]:
        defined = self._names.defines.get(node.id) if isinstance(node, ast.Name) else None
        if isinstance(node, ast.BoolOp):
            for part in node.values:
                yield from self._atoms(part)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            yield from self._atoms(node.operand)
        elif defined and not defined.parameters:
            yield from self._atoms(defined.body)
        else:
            yield source_of(node)
