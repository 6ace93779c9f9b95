"""Plans, what stands between a plan and its adoption, and what watches it afterwards."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field

from endstop.core.codec import Json, dumps, jsonable
from endstop.core.effects import Question
from endstop.core.errors import UsageError
from endstop.core.messages import Call
from endstop.goals.beliefs import Beliefs
from endstop.goals.manager import Goal
from endstop.kernel.run import Run


@dataclass(frozen=True)
class Action:
    """One call. `wait` is how many seconds its effect may take, for which the plan pauses unless the goal is met."""

    tool: str
    args: dict[str, Json] = field(default_factory=dict)
    _: KW_ONLY
    wait: float = 0

    def __str__(self) -> str:
        return f"{self.tool}({dumps(jsonable(self.args))})"


@dataclass(frozen=True)
class Recipe:
    """A plan for a goal. `assumes` names the facts about the goal's subject that must stay as they are."""

    reason: str
    actions: list[Action]
    _: KW_ONLY
    assumes: list[str] = field(default_factory=list)


@dataclass
class Intention:
    """A goal with its plan. `assumed` holds the assumed facts as the planner saw them, and `done` counts actions.

    `due` is when the `wait` of the last action ends, in seconds since 1970.
    """

    id: str
    goal: Goal
    recipe: Recipe
    assumed: dict[str, Json]
    done: int = 0
    due: float = 0


# A filter or a monitor gives its objection, or nothing.
Planner = Callable[[Run, Goal, Beliefs], Awaitable[Recipe]]
Filter = Callable[[Run, Intention, Beliefs], Awaitable[str | None]]
Monitor = Callable[[Intention, Beliefs], str | None]

# What, beyond success and a plan that fails, makes the agent think again.
COMMITMENTS: dict[str, Sequence[str]] = {
    "blind": (),
    "single_minded": ("monitors",),
    "open_minded": ("monitors", "goals"),
}


def not_coroutine(what: str, said: object) -> object:
    """Give back what a plain function gave. A coroutine is refused: it would pass for true, though it never ran."""
    if inspect.iscoroutine(said):
        said.close()
    if inspect.isawaitable(said):
        raise UsageError(f"{what} is async. Give a plain function.")
    return said


def objection(check: object, said: object) -> str:
    """Read a filter's or a monitor's answer as an objection.

    `False` may mean either "no" or "no objection", so it is taken as neither.
    """
    name = f"The check {getattr(check, '__name__', type(check).__name__)}"
    if not isinstance(said := not_coroutine(name, said), str | None):
        raise UsageError(f"{name} gave {said!r:.80}. Give an objection as text, or None to accept.")
    return said or ""


async def permitted(run: Run, intention: Intention, beliefs: Beliefs) -> str | None:
    """An adoption filter that previews the plan. A plan that the policy would stop half way is never begun."""
    actions = intention.recipe.actions
    previews = await run.preview(Call(action.tool, action.args) for action in actions)
    denied = (
        f"{each} would be denied. {it.reason}"
        for each, it in zip(actions, previews, strict=False)
        if it.decision == "deny"
    )
    return next(denied, None)


def approved_by(role: str) -> Filter:
    """An adoption filter: a person in this role sees the whole plan before any of it runs."""

    async def approved(run: Run, intention: Intention, beliefs: Beliefs) -> str:
        plan = "; ".join(map(str, intention.recipe.actions))
        return await run.review([Question(f"For {intention.goal.id}, do {plan}? {intention.recipe.reason}", role)])

    return approved


def assumptions_hold(intention: Intention, beliefs: Beliefs) -> str | None:
    facts = beliefs.about(intention.goal.subject)
    for fact, then in intention.assumed.items():
        now = facts.get(fact)
        if not beliefs.is_unchanged(fact, then, now):
            return f"New evidence: {fact} was {dumps(then)[:200]}, and is now {dumps(now)[:200]}."
    return None


def overdue(intention: Intention, beliefs: Beliefs) -> str | None:
    """A monitor for goals that are worthless after their deadline. Without it, a deadline only ranks."""
    deadline = intention.goal.deadline
    return "The deadline has passed." if deadline is not None and beliefs.now > deadline else None
