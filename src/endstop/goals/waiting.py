"""How long to wait for an action whose effect takes time: while it runs, and while its effect may yet show."""

import math
from dataclasses import dataclass, replace
from decimal import Decimal

from endstop.core.codec import Json
from endstop.core.results import ToolResult
from endstop.goals.beliefs import Beliefs
from endstop.goals.intentions import Action, Intention
from endstop.goals.manager import Goal

RUNNING_KEY = "running_seconds"

_LOOKS = 10  # in a wait, unless that is outside `_POLL_RANGE`
_POLL_RANGE = 0.1, 30.0
_LONGEST_SETTLING = 60  # times `settle`, since a noisy reading never stops changing


def is_number(value: Json) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool) and -math.inf < value < math.inf


def running_seconds(result: ToolResult) -> float:
    """How long the tool says that its action goes on after the call."""
    seconds: Json = result.value.get(RUNNING_KEY) if isinstance(result.value, dict) else None
    return float(min(seconds, 1e9)) if is_number(seconds) and seconds > 0 else 0.0


@dataclass(frozen=True)
class Running:
    """An action that its tool is carrying out until `end`, in seconds since 1970."""

    action: Action
    result: Json
    end: float
    seconds: float


class Settling:
    """Watches the facts that a goal needs after its plan's last action, for as long as they keep changing."""

    def __init__(self, goal: Goal, beliefs: Beliefs, seconds: float) -> None:
        self._goal, self._beliefs, self._seconds = goal, beliefs, seconds
        self._began = self._changed = beliefs.now
        self._facts = beliefs.about(goal.subject)

    def seconds_left(self) -> float:
        beliefs = self._beliefs
        facts = beliefs.about(self._goal.subject)
        if not all(
            beliefs.is_unchanged(fact, self._facts.get(fact), facts.get(fact)) for fact in self._goal.kind.needs
        ):
            self._facts, self._changed = facts, beliefs.now
        return min(self._changed + self._seconds, self._began + _LONGEST_SETTLING * self._seconds) - beliefs.now


class Waits:
    """One turn's waits. `running` is by goal, since an action outlasts the plan that began it."""

    def __init__(self, beliefs: Beliefs, poll: float | None, settle: float) -> None:
        self.running: dict[str, Running] = {}
        self._beliefs, self._poll, self._settle = beliefs, poll, settle
        self._settling: dict[str, Settling] = {}  # by intention

    def drop_ended(self, seen: float) -> None:
        """Forget the actions that were over by `seen`, when the latest look began."""
        self.running = {id: each for id, each in self.running.items() if each.end > seen}

    def expect_change(self, intention: Intention) -> None:
        """Let the numbers that a goal needs move while an action works. Only past a tolerance is that news."""
        goal, beliefs = intention.goal, self._beliefs
        if intention.due or goal.id in self.running or self._is_settling(intention):
            facts = beliefs.about(goal.subject)
            for fact in goal.kind.needs:
                if fact in intention.assumed and is_number(facts.get(fact)) and beliefs.rule(fact).tolerance is None:
                    intention.assumed[fact] = facts[fact]

    def next_pause(self, intention: Intention) -> float | None:
        """How long to wait now for the last action: while it runs, for its `wait`, and for the facts to settle."""
        goal, actions, done, now = intention.goal, intention.recipe.actions, intention.done, self._beliefs.now
        running = self.running.get(goal.id)
        # A new plan may override what an earlier one left running, but does not send the same again.
        if running and (done or not actions or replace(actions[0], wait=0) == replace(running.action, wait=0)):
            return self.pause(running.end, running.seconds)
        if intention.due > now:
            return self.pause(intention.due, float(actions[done - 1].wait))
        if self._is_settling(intention):
            settling = self._settling.setdefault(intention.id, Settling(goal, self._beliefs, self._settle))
            if (left := settling.seconds_left()) > 0:
                return self.pause(now + left, self._settle)
        return None

    def pause(self, end: float, seconds: float) -> float:
        """The time until the next look, in a wait of `seconds` that lasts until `end`."""
        poll = self._poll or min(max(seconds / _LOOKS, _POLL_RANGE[0]), _POLL_RANGE[1])
        return max(min(poll, end - self._beliefs.now), 0.001)

    def still_running(self, goal: Goal) -> str:
        """A sentence on the goal's running action, with a space before it, or ""."""
        running = self.running.get(goal.id)
        return f" {running.action} runs for {running.end - self._beliefs.now:.1f} more seconds." if running else ""

    def _is_settling(self, intention: Intention) -> bool:
        return bool(self._settle and 0 < intention.done == len(intention.recipe.actions))
