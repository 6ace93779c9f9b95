"""Expressions of the intermediate form as Z3 terms.

    encoder = Encoder()                                  # Encoder(limit=3): unknown collections hold up to 3 items
    scope = Scope({"age": encoder.fresh(INT, "age")})    # encoder.constant(value, type) gives a known value
    value, fails = encoder.encode(expr, scope)           # `value` means nothing where `fails` is true
    solver.add(encoder.holds(expr, scope))               # it evaluates, and to true
    solver.add(encoder.facts)                            # last, since encoding adds to them
    Reader(encoder, solver.model()).json(scope.variables["age"], INT)

Without a limit the encoding over-approximates: whatever the gate can compute, some model agrees with, so `unsat` is a
proof. It uses quantifiers, and leaves partly unknown: sums over collections of unknown size, the order of sets,
`lower`, patterns that `regex` cannot translate, paths, URLs, commands and time zones.
So a model counts only once the real evaluator agrees with it.
For a model, use a limit, then `reader.exact_model` and `reader.readable_model`.

Numbers are taken to stay within the gate's 1,000 digits. Hold `terms.LOCK` if other threads may use Z3.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from endstop.policy import types as t
from endstop.policy.ir import Expr, Fact
from endstop.proof.ir_analysis import looks_into_text, place_of
from endstop.proof.smt import tables
from endstop.proof.smt.calendar import Calendar
from endstop.proof.smt.domain import Domain
from endstop.proof.smt.operators import operate
from endstop.proof.smt.paths import Paths
from endstop.proof.smt.terms import BOOLS, FALSE, TRUE, Term, and_, apply, ite, not_, or_
from endstop.proof.smt.urls_and_commands import UrlsAndCommands
from endstop.proof.smt.values import Entry, Shape, Table, Value, choose, identity

_WITHOUT_SPELLING = ("under", "path", "url", "commands")


class Encoded(NamedTuple):
    value: Value
    fails: Term


@dataclass(eq=False)
class Check:
    """One judging of some rules, in which each fact has one value. It records what they ask."""

    name: str
    facts: list[tuple[Fact, list[Value], Value]] = field(default_factory=list)
    said: list[tuple[Value, t.Type, Term]] = field(default_factory=list)


@dataclass(frozen=True)
class Scope:
    """All that an expression can see. `history` maps each place with keys to a function of the tuple of them."""

    variables: Mapping[str, Value]
    history: Mapping[Any, Callable[[tuple[Value, ...]], Value]] = field(default_factory=dict)
    args: Mapping[str, Value] = field(default_factory=dict)
    result: Value = None
    now: Value = None
    actor: Value = None
    approved: Mapping[str, Term] = field(default_factory=dict)
    locals: Mapping[str, Value] = field(default_factory=dict)
    check: Check | None = None
    lenient: bool = False  # whether patterns take text with a lone surrogate, as they do in a property

    def binding(self, name: str, value: Value) -> "Scope":
        return replace(self, locals={**self.locals, name: value})


class Encoder(Domain):
    def __init__(self, limit: int | None = None) -> None:
        super().__init__(limit)
        self.paths, self.parsed, self.calendar = Paths(self), UrlsAndCommands(self), Calendar(self)
        self._applied: dict[Hashable, tuple[object, tuple[Value, Term]]] = {}  # keeping terms keeps their addresses

    def prepare(self, nodes: Sequence[Expr]) -> None:
        """Take in the texts of all that will be encoded, and whether it looks into them but to parse them."""
        self.texts.declare(node.value for node in nodes if node.op == "const" and type(node.value) is str)
        self.paths.are_spelled = any(looks_into_text(it) and it.op not in _WITHOUT_SPELLING for it in nodes)

    def new_check(self) -> Check:
        return Check(self.unique("check"))

    @property
    def can_refine(self) -> bool:
        return self.paths.are_used or self.parsed.are_used or self.calendar.is_used

    def exact(self) -> Term:
        """That each unknown function is used only where it is known to be right. It has no place in a proof."""
        parsed = self.parsed.exact()
        self.paths.take(self.parsed.words())
        return and_(parsed, self.paths.exact(), self.calendar.exact(), *self.exactness)

    def holds(self, expr: Expr, scope: Scope) -> Term:
        value, fails = self.encode(expr, scope)
        return FALSE if fails is TRUE else and_(not_(fails), value)

    def encode(self, expr: Expr, scope: Scope) -> Encoded:
        value, fails = self._encode(expr, scope)
        if value is None or fails is TRUE:
            return Encoded(self.unknown(expr.type, f"no {expr.type!r}", ()), TRUE)
        return Encoded(value, fails)

    def _encode(self, expr: Expr, scope: Scope) -> tuple[Value, Term]:
        match expr.op:
            case "const":
                return self.constant(expr.value, expr.type), FALSE
            case "var" | "arg" | "local":
                return {"var": scope.variables, "arg": scope.args, "local": scope.locals}[expr.op][expr.value], FALSE
            case "result" | "now" | "actor":
                return getattr(scope, expr.op), FALSE
            case "approved":
                return scope.approved.get(expr.value, FALSE), FALSE
            case "any_key":
                return self.unknown(expr.type, f"any key {expr.value}", ()), FALSE
            case "and" | "or" | "if":
                return self._lazy(expr, scope)
            case "each":
                return self._each(expr, scope)
            case "any" | "all":
                found, fails = self._scan(expr.args[0], scope, stop_at=expr.op == "any")
                return found if expr.op == "any" else not_(found), fails
        parts = [self.encode(arg, scope) for arg in expr.args]
        values = [part.value for part in parts]
        if any(part.fails is TRUE for part in parts):
            return None, TRUE
        if looks_into_text(expr):  # each states many facts, and a quantifier's body is encoded many times
            call = expr.op, expr.value, identity(tuple(values)), identity(tuple(self.bound)), self.terse, scope.lenient
            if call not in self._applied:
                self._applied[call] = (values, list(self.bound)), self._apply(expr, values, scope)
            value, fails = self._applied[call][1]
        else:
            value, fails = self._apply(expr, values, scope)
        return value, or_(*[part.fails for part in parts], fails)

    def _apply(self, expr: Expr, values: list[Value], scope: Scope) -> tuple[Value, Term]:
        check = scope.check or self.new_check()
        match expr.op:
            case "history" | "used" | "kept" | "said":
                value = scope.history[place_of(expr)](tuple(values))
                if expr.op == "said" and not self.bound:
                    check.said.append((values[0], expr.args[0].type, value))
                return value[expr.op == "kept"] if expr.op in ("used", "kept") else value, FALSE
            case "fact":
                value = self._function(f"{expr.value!r} in {check.name}", expr.type, values, expr.value.args.values())
                check.facts += [] if self.bound else [(expr.value, values, value)]
                return value, FALSE
            case "key_text":
                kind = t.widened(expr.args[0].type)
                return self._function(f"key text {kind!r}", t.STR, values, [kind]), FALSE
            case "local_time":
                return self.calendar.local_time(values[0].instant, values[1])
            case "url" | "commands":
                value, fails = self.parsed.call(expr.op, expr.type, values[0])
            case "path" | "under" | "glob":
                value, fails = self.paths.call(expr.op, *values, lenient=scope.lenient)
            case "matches":
                value, fails = self.texts.matches(values[0], expr.value, lenient=scope.lenient)
            case _:
                return operate(self, expr, values)
        if not self.bound and fails is not TRUE:
            self.texts.well_formed.append(not_(fails))
        return value, fails

    def _function(self, name: str, returns: t.Type, values: list[Value], kinds: Iterable[t.Type]) -> Value:
        rows = (self.as_arguments(*pair)[1] for pair in zip(values, kinds, strict=True))
        return self.unknown(returns, name, tuple(term for row in rows for term in row))

    def _lazy(self, expr: Expr, scope: Scope) -> tuple[Value, Term]:
        (test, unsure), then, *rest = (self.encode(arg, scope) for arg in expr.args)
        if unsure is TRUE:
            return None, TRUE
        if expr.op == "if":
            return choose(test, then.value, rest[0].value), or_(unsure, ite(test, then.fails, rest[0].fails))
        second = FALSE if then.value is None else then.value
        if expr.op == "and":
            return and_(test, second), or_(unsure, and_(test, then.fails))
        return or_(test, second), or_(unsure, and_(not_(test), then.fails))

    def _visit(self, each: Expr, scope: Scope, inner: Callable[[Expr, Scope], tuple[Value, Term]]) -> Encoded:
        """For each item of a comprehension: whether it passes the test, what `inner` gives, and whether that fails."""
        source, test, body = each.args
        items, fails = self.encode(source, scope)

        def outcome(_: Value, item: Value) -> Entry:
            inside = scope.binding(each.value, item)
            passes, unsure = self.encode(test, inside)
            passes = FALSE if passes is None else and_(not_(unsure), passes)
            value, broken = inner(body, inside)
            return TRUE, (passes, value, or_(unsure, and_(passes, broken)))

        return Encoded(tables.mapped(items, outcome, items.shape), fails)

    def _each(self, each: Expr, scope: Scope) -> tuple[Table, Term]:
        _, test, body = each.args
        single = body.op == "list" and len(body.args) == 1
        outcomes, fails = self._visit(each, scope, lambda _, at: self.encode(body.args[0] if single else body, at))
        shape: Shape = outcomes.shape if test.op == "const" and test.value else "view"
        kept = tables.mapped(outcomes, lambda _, x: (FALSE, None) if x[1] is None else (x[0], x[1]), shape)
        return kept if single else tables.flattened(kept), or_(fails, outcomes.some(lambda _, x: x[2]))

    def _scan(self, items: Expr, scope: Scope, *, stop_at: bool) -> tuple[Term, Term]:
        """Whether an item decides `any` or `all`, and whether evaluation fails before it is reached."""
        if items.op != "each":
            listed, fails = self.encode(items, scope)
            return listed.some(lambda _, item: item if stop_at else not_(item)), fails
        outcomes, fails = self._visit(items, scope, lambda body, inside: self._scan(body, inside, stop_at=stop_at))

        def decides(outcome: Value) -> Term:
            return and_(outcome[0], outcome[1], not_(outcome[2]))

        found, broken = outcomes.some(lambda _, x: decides(x)), outcomes.some(lambda _, x: x[2])
        if broken is FALSE:
            return found, fails
        if outcomes.keys is not None and outcomes.key == t.INT:
            before = FALSE
            for present, _, outcome in reversed(self.dense(outcomes).entries):
                before = ite(present, or_(outcome[2], and_(not_(decides(outcome)), before)), before)
            return found, or_(fails, before)
        name, args = self.depending_on("fails first", outcomes.key, lambda key: self.spread(outcomes.at(key)))
        self.prefer_exact(not_(and_(found, broken)))
        return found, or_(fails, and_(broken, or_(not_(found), apply(name, BOOLS, args))))
