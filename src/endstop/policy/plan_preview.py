"""What a policy would say to a plan's calls if each succeeded, when results and some arguments are not yet known.

The rules are judged by the gate's own code, on values that raise `Undetermined` where they are not known.
"""

from collections.abc import Collection, Iterable
from typing import Any

from endstop.policy.evaluate import FAILURES, Frame, add, compile_block
from endstop.policy.facts import Undetermined
from endstop.policy.frames import CURRENT, STACK, reachable, stack_move
from endstop.policy.ir import Expr, Statement, Tracker, covers, mentioned
from endstop.policy.judging import Ruling
from endstop.policy.machine import Attempt, Machine, track, type_denial
from endstop.policy.totals import Amount, Charge
from endstop.policy.values import Mismatch


class _Known(dict[Any, Any]):
    """The values that are known. Reading any other is undetermined, and not an error."""

    def __missing__(self, key: Any) -> Any:
        raise Undetermined


class PlanPreview:
    """Judges a plan's calls in turn, as if each had succeeded.

    Works on a copy of the machine, from which it drops the variables and history that it can no longer know. `unknown`
    names the arguments of a call that come from earlier results.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = twin = machine.copy()
        twin.variables, twin.history = _Known(twin.variables), _Known(twin.history)
        self._planned: dict[tuple[str, str], Amount] = {}
        self._unknown_limits: set[str] = set()

    def charges(self, attempt: Attempt, unknown: Collection[str]) -> tuple[Charge, ...]:
        """The limits whose totals `check` needs, less those whose key or amount is not known."""
        try:
            return tuple(self._machine.compiled(attempt.tool).charges(self._frame(attempt, unknown)))
        except Mismatch:
            return ()

    def check(self, attempt: Attempt, unknown: Collection[str]) -> Ruling:
        """The ruling on a call, after those assumed so far. `attempt.used` holds the totals before the plan."""
        tool = self._machine.compiled(attempt.tool)
        try:
            frame = self._frame(attempt, unknown)
        except Mismatch as error:
            return type_denial("args", error)
        totals = {
            limit: add(attempt.used[limit], self._planned.get((limit, key), 0))
            for limit, key, *_ in tool.charges(frame)
            if limit in attempt.used and limit not in self._unknown_limits
        }
        frame.used = _Known(totals) if unknown or self._unknown_limits else totals
        return tool.judge(frame)

    def assume(self, attempt: Attempt, unknown: Collection[str]) -> None:
        """Go on as if a call that `check` did not deny had succeeded."""
        tool, frame = self._machine.compiled(attempt.tool), self._frame(attempt, unknown)
        amounts = {(limit, key): amount for limit, key, amount, *_ in tool.charges(frame) if amount is not None}
        self._unknown_limits |= {use.limit for use in tool.rules.charges} - {limit for limit, _ in amounts}
        self._planned |= {place: add(self._planned.get(place, 0), amount) for place, amount in amounts.items()}
        self._run(tool.rules.before, frame)
        if stack_move(self._machine.policy, attempt.tool) > 0:
            self._skip_subtask(attempt.tool)
            return
        self._run(tool.rules.after, frame)
        for tracker in tool.on_success:
            try:
                track([tracker], frame)
            except FAILURES:
                self._forget([tracker])
        self._forget(tracker for tracker in tool.on_success if tracker.kind == "last")

    def _frame(self, attempt: Attempt, unknown: Collection[str]) -> Frame:
        declared = self._machine.compiled(attempt.tool).rules.args
        frame = self._machine.frame(attempt, {name: kind for name, kind in declared.items() if name not in unknown})
        frame.args = _Known(frame.args)
        return frame

    def _run(self, block: Iterable[Statement], frame: Frame) -> None:
        for statement in block:
            parts = list(mentioned([statement]))
            try:
                if any(each.op == "result" for part in parts if isinstance(part, Expr) for each in part.walk()):
                    raise Undetermined
                compile_block((statement,))(frame)
            except FAILURES:
                self._forget(part for part in parts if isinstance(part, str))

    def _skip_subtask(self, entered: str) -> None:
        """Forget what a sub-task may change.

        A sub-task has returned by the plan's next call, and may have called any of its tools.
        """
        policy = self._machine.policy
        names = {entered, *(tool for name in reachable(policy, [entered]) for tool in policy.frames[name].tools)}
        for rules in map(policy.rules_for, names):
            changed = (part for part in mentioned((*rules.before, *rules.after)) if isinstance(part, str))
            self._forget(name for name in changed if name not in (CURRENT, STACK))
            self._forget(tracker for tracker in policy.trackers if covers(tracker.tool, rules.name))
            self._unknown_limits |= {use.limit for use in rules.charges}

    def _forget(self, places: Iterable[str | Tracker]) -> None:
        for place in places:
            if isinstance(place, str):
                self._machine.variables.pop(place, None)
            else:
                self._machine.history.pop(place, None)
