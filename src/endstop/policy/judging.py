"""Judges one call by its tool's rules. The gate, previews and explanations all come here."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from endstop.policy.evaluate import FAILURES, Compiled, Frame, compile_block, compile_expr
from endstop.policy.facts import FactCall, Undetermined
from endstop.policy.ir import Expr, Limit, Policy, Rule, Statement, ToolRules, Tracker, covers, mentioned
from endstop.policy.totals import Charge
from endstop.policy.types import Type
from endstop.policy.values import Unevaluable, as_key


class Breach(NamedTuple):
    """A rule that failed. `say` quotes no value, since a denial must not leak what it withholds."""

    rule: str
    say: str


def explain(breaches: Collection[Breach]) -> str:
    """The text of a denial."""
    return " ".join(f"[{rule}] {say}" for rule, say in breaches)


@dataclass(frozen=True)
class Ruling:
    """The policy's answer to a call. `asks` holds each role that must approve, with the conditions that call for it.

    `needs` holds facts to fetch before checking again; until then, the ruling is a denial. `uncertain` is for previews:
    some rule depends on a value that is not known yet.
    """

    breaches: tuple[Breach, ...] = ()
    asks: tuple[Breach, ...] = ()
    needs: tuple[FactCall, ...] = ()
    uncertain: bool = False

    @property
    def decision(self) -> Literal["allow", "deny", "ask"]:
        return "deny" if self.breaches else "ask" if self.asks else "allow"


ALLOW = Ruling()

Checks = tuple[tuple[Rule, Compiled], ...]


def compile_rules(rules: Iterable[Rule]) -> Checks:
    return tuple((rule, compile_expr(rule.check)) for rule in rules)


class Needs(NamedTuple):
    """What some statements and trackers read of a call."""

    args: Mapping[str, Type]
    result: bool


class CompiledTool:
    """One tool's rules and statements, compiled."""

    def __init__(self, policy: Policy, rules: ToolRules) -> None:
        self.policy, self.rules = policy, rules
        self.require, self.approve = compile_rules(rules.require), compile_rules(rules.approve)
        self.ensure = compile_rules(rules.ensure)
        self.before, self.after = compile_block(rules.before), compile_block(rules.after)
        mine = [tracker for tracker in policy.trackers if covers(tracker.tool, rules.name)]
        self.on_success = tuple(tracker for tracker in mine if tracker.kind != "failures")
        self.on_failure = tuple(tracker for tracker in mine if tracker.kind == "failures")
        self.to_begin = self._needs(rules.before, ())
        self.to_succeed = self._needs(rules.after, self.on_success)
        self.to_review = self._needs(rules.after, self.on_success, rules.ensure)
        self.to_fail = self._needs((), self.on_failure)

    def _needs(self, block: Iterable[Statement], trackers: Collection[Tracker], rules: Iterable[Rule] = ()) -> Needs:
        exprs = [*mentioned(block), *(rule.check for rule in rules)]
        parts = [part for expr in exprs if isinstance(expr, Expr) for part in expr.walk()]
        names = {part.value for part in parts if part.op == "arg"}
        names |= {name for tracker in trackers for name in (*tracker.keys, tracker.summed)}
        result = any(part.op == "result" for part in parts) or any(tracker.kind == "last" for tracker in trackers)
        return Needs({name: kind for name, kind in self.rules.args.items() if name in names}, result)

    @cached_property
    def totals(self) -> list[Callable[[Frame], Charge]]:
        """What gives the charge for each limit that the call counts against or reads."""
        written = (rule for rule in (*self.rules.require, *self.rules.approve) if not rule.limit)
        read = {part.value: part.args[0] for rule in written for part in rule.check.walk() if part.op == "used"}
        keys = read | {use.limit: use.key for use in self.rules.charges}
        amounts = {use.limit: use.amount for use in self.rules.charges}
        return [_charge(self.policy.limits[name], key, amounts.get(name), name in read) for name, key in keys.items()]

    def charges(self, frame: Frame) -> Iterator[Charge]:
        """The call's charges that can be computed. A rule denies it for any other, and for a negative amount."""
        for charge in self.totals:
            with suppress(*FAILURES):
                yield charge(frame)

    def judge(self, frame: Frame) -> Ruling:
        ruling = judge(self.require, self.approve, frame)
        if ruling.breaches or not self.rules.before:
            return ruling
        try:
            self.before(frame)
        except Undetermined:
            return Ruling(asks=ruling.asks, uncertain=True)
        except FAILURES as error:
            return Ruling((Breach("before", unevaluated(f"the `before` of {self.rules.name}", error)),))
        finally:
            frame.roll_back()
        return ruling


def _charge(limit: Limit, key: Expr, amount: Expr | None, exact: bool) -> Callable[[Frame], Charge]:
    key_of, amount_of, most_of = compile_expr(key), amount and compile_expr(amount), compile_expr(limit.max)

    def charge(frame: Frame) -> Charge:
        assert frame.now
        under = as_key(key_of(frame), key.type) if limit.per else ""
        counted = max(amount_of(frame), 0) if amount_of else None
        return Charge(limit.name, under, counted, limit.since(frame.now), most_of(frame), exact)

    return charge


def judge(require: Checks, approve: Checks, frame: Frame) -> Ruling:
    """Apply rules to a call. Every rule of `require` is evaluated, and those of `approve` unless one has failed."""
    failed: list[tuple[Rule, Breach]] = []
    asks: dict[str, str] = {}
    waiting: list[tuple[Rule, Undetermined]] = []
    for rule, check in require:
        try:
            if not check(frame):
                failed.append((rule, _broken(rule)))
        except FAILURES as error:
            if not isinstance(error, Undetermined):
                failed.append((rule, _broken(rule, error)))
            elif any(_is_false(part, frame) for part in rule.check.conjuncts()):
                failed.append((rule, _broken(rule)))
            else:
                waiting.append((rule, error))
    for rule, check in () if failed else approve:
        try:
            if check(frame):
                asks[rule.name] = f"{asks.get(rule.name, '')} {rule.say or rule.text}".lstrip()
        except Undetermined as error:
            waiting.append((rule, error))
        except FAILURES as error:
            failed.append((rule, Breach(rule.name, unevaluated(rule.text, error))))
    if failed:
        # A limit is compiled to several rules, and is named once.
        return Ruling(tuple({rule.limit or breach: breach for rule, breach in failed}.values()))
    if not (asks or waiting):
        return ALLOW
    if lacking := [(rule, error, error.fact) for rule, error in waiting if error.fact]:
        breaches = tuple(Breach(rule.name, unevaluated(rule.text, error)) for rule, error, _ in lacking)
        return Ruling(breaches, needs=tuple(dict.fromkeys(fact for _, _, fact in lacking)))
    return Ruling(asks=tuple(Breach(*each) for each in asks.items()), uncertain=bool(waiting))


def _is_false(condition: Expr, frame: Frame) -> bool:
    """Whether a condition fails, whatever the values that are not known yet."""
    try:
        return not compile_expr(condition)(frame)
    except FAILURES as error:
        return not isinstance(error, Undetermined)


def _broken(rule: Rule, error: Exception | None = None) -> Breach:
    if error and (rule.limit or not rule.say):
        return Breach(rule.name, unevaluated(rule.text, error))
    return Breach(rule.name, rule.say or f"This must hold: {rule.text}.")


def unevaluated(text: str, error: Exception) -> str:
    return f"This cannot be evaluated, because {cause_of(error)}: {text}."


def cause_of(error: Exception) -> str:
    if isinstance(error, Unevaluable):
        return str(error)
    return "a key or an item is missing" if isinstance(error, LookupError) else "a value is None or out of range"
