"""What a policy would say to a plan's calls if each succeeded, when results and some arguments are not yet known.

Like guidance, it is no part of enforcement: each call still faces the gate when it is made.
"""

from collections.abc import Collection
from decimal import Decimal

from endstop.core.codec import frozen
from endstop.core.effects import Preview
from endstop.policy.evaluate import FAILURES, Frame, add, compile_block, compile_expr
from endstop.policy.frames import CURRENT, STACK, mentioned, reachable, stack_move
from endstop.policy.ir import Expr, Rule, ToolRules, Tracker
from endstop.policy.machine import Attempt, Breach, Machine, explain
from endstop.policy.values import Mismatch, from_json

_NOT_YET = "It depends on what earlier calls return."


class Foresight:
    """Works on a copy of the machine, and keeps track of the variables and history that it can no longer know."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine.copy()
        self._lost: set[str | Tracker] = set()

    def step(self, attempt: Attempt, unknown: Collection[str]) -> Preview:
        machine = self._machine
        if (rules := machine.policy.tools.get(attempt.tool)) is None:
            ruling = machine.check(attempt)
            return Preview(ruling.decision, explain(ruling.breaches or ruling.asks))
        try:
            known = {name: kind for name, kind in rules.args.items() if name not in unknown}
            args = {name: from_json(attempt.args.get(name), kind, name) for name, kind in known.items()}
        except Mismatch as error:
            return Preview("deny", f"[args] {error}.")
        frame = Frame(machine.variables, machine.history, args, attempt.now, attempt.actor)
        required = [(rule, self._truth(rule.check, frame)) for rule in rules.require]
        if broken := [_breach(rule, "This must hold: ") for rule, truth in required if truth is False]:
            return Preview("deny", explain(broken))
        asked = [(rule, self._truth(rule.check, frame)) for rule in rules.approve]
        if stack_move(machine.policy, rules.name) > 0:
            self._pass_through(rules.name)
        else:
            self._apply(rules, frame)
        if asks := [_breach(rule) for rule, truth in asked if truth]:
            return Preview("ask", explain(asks))
        is_open = any(truth is None for _, truth in (*required, *asked))
        return Preview("unknown", _NOT_YET) if is_open else Preview("allow")

    def _truth(self, test: Expr, frame: Frame) -> bool | None:
        if self._is_known(test, frame):
            try:
                return bool(compile_expr(test)(frame))
            except FAILURES:
                return False
        return False if test.op == "and" and False in (self._truth(side, frame) for side in test.args) else None

    def _is_known(self, expr: Expr, frame: Frame) -> bool:
        return not any(
            part.op == "result"
            or (part.op == "arg" and part.value not in frame.args)
            or (part.op in ("var", "history") and part.value in self._lost)
            for part in expr.walk()
        )

    def _pass_through(self, entered: str) -> None:
        """A sub-task has returned by the plan's next call, and may have called any of its tools."""
        policy = self._machine.policy
        tools = {entered, *(tool for name in reachable(policy, [entered]) for tool in policy.frames[name].tools)}
        changed = {part for tool in tools for part in mentioned(policy.tools[tool].after) if isinstance(part, str)}
        self._lost |= changed - {CURRENT, STACK}
        self._lost |= {tracker for tracker in policy.trackers if tracker.tool in tools}

    def _apply(self, rules: ToolRules, frame: Frame) -> None:
        for statement in rules.after:
            parts = list(mentioned([statement]))
            changed = {part for part in parts if isinstance(part, str)}
            if all(self._is_known(part, frame) for part in parts if isinstance(part, Expr)):
                try:
                    compile_block((statement,))(frame)
                    continue
                except FAILURES:
                    pass
            self._lost |= changed
        for tracker, seen in self._machine.history.items():
            if tracker.tool != rules.name or tracker.kind == "failures":
                continue
            if tracker.kind == "last" or not {*tracker.keys, *filter(None, [tracker.summed])} <= frame.args.keys():
                self._lost.add(tracker)
            else:
                key = tuple(frozen(frame.args[name]) for name in tracker.keys)
                amount: int | Decimal = (frame.args[tracker.summed] or 0) if tracker.summed else 1
                seen[key] = add(seen.get(key, 0), amount)


def _breach(rule: Rule, lead: str = "") -> Breach:
    return Breach(rule.name, rule.say or f"{lead}{rule.text}.")
