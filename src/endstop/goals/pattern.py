"""Belief, desire and intention (Rao and Georgeff, 1995), as a pattern.

Each cycle perceives, runs the reflexes, and then does one thing: adopts a plan, gives one up, takes one action, or
waits for one. So every action follows a fresh look at the world, however long the planning or an approval took.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Literal

from endstop.core.budget import Budget
from endstop.core.codec import Json
from endstop.core.errors import UsageError, suggestion
from endstop.core.messages import Call
from endstop.core.outcome import BudgetExceeded, Stop, Why
from endstop.goals.beliefs import Beliefs, Evidence, Percept
from endstop.goals.intentions import (
    COMMITMENTS,
    Action,
    Filter,
    Intention,
    Monitor,
    Planner,
    assumptions_hold,
    objection,
    permitted,
    ready,
)
from endstop.goals.manager import Goal, GoalManager, Request, Status
from endstop.goals.planning import PROMPTS, ask_model
from endstop.goals.reflexes import Reflex, Reflexes
from endstop.goals.waiting import Running, Waits, is_number, running_seconds
from endstop.kernel.run import Run
from endstop.patterns.prompts import BadReply, Wording, at_least, conclude

TOPIC = "goals"

_NEVER = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


@dataclass(frozen=True, eq=False)
class BDI:
    """Give it as an agent's `pattern`. It holds no state of any run.

    - `perceive(run)` reads the world, and gives `Percept`s, and `Request`s for goals. `evidence` is by fact.
    - `planner(run, goal, beliefs)` gives a `Recipe`. It cannot write, and has `deliberation` to spend on each plan.
    - `filters` must all pass a plan before it is adopted, and `monitors` watch it afterwards.
    - `reconsiderations` is how many more plans a goal may have after its first.
    - `escalate(run, subject, reason)` tells a person of a halt, or of a goal that was given up.
    - `executor` is the actor that the policy sees for a plan's actions.
    - `stop(action, result)` gives the call that ends an action which is still running, if there is one.
    - `poll` is the seconds between looks while waiting, and `max_wait` the longest `wait` that a plan may have.
    - `settle`: a plan has failed once its last action is over and the goal's facts have been still for this long.
    """

    manager: GoalManager
    _: KW_ONLY
    perceive: Callable[[Run], Awaitable[Iterable[Percept | Request]]] | None = None
    evidence: Mapping[str, Evidence] = field(default_factory=dict)
    reflexes: Sequence[Reflex] = ()
    planner: Planner | None = None
    filters: Sequence[Filter] = ()
    monitors: Sequence[Monitor] = ()
    commitment: Literal["blind", "single_minded", "open_minded"] = "open_minded"
    reconsiderations: int = 3
    deliberation: Budget | None = None
    escalate: Callable[[Run, str, str], Awaitable[object]] | None = None
    executor: str | None = None
    cycles: int = 200
    prompts: Wording = None
    stop: Callable[[Action, Json], Action | None] | None = None
    poll: float | None = None
    settle: float = 1
    max_wait: float = 3600

    def __post_init__(self) -> None:
        at_least(0, reconsiderations=self.reconsiderations)
        at_least(1, cycles=self.cycles)
        PROMPTS.replaced(self.prompts)
        if not all(is_number(each) and each >= 0 for each in (self.settle, self.max_wait)):
            raise UsageError(
                f"`settle` and `max_wait` are seconds from 0 up, not {self.settle!r} and {self.max_wait!r}."
            )
        if self.poll is not None and not (is_number(self.poll) and self.poll > 0):
            raise UsageError(f"`poll` is {self.poll!r}. Give a number of seconds above 0, or None.")
        if self.commitment not in COMMITMENTS:
            raise UsageError(f"There is no commitment {self.commitment!r}. {suggestion(self.commitment, COMMITMENTS)}")
        for reflex in self.reflexes:
            if reflex.goal and reflex.goal not in self.manager.kinds:
                advice = suggestion(reflex.goal, self.manager.kinds)
                raise UsageError(f"The reflex {reflex.name} raises no known goal {reflex.goal!r}. {advice}")

    async def __call__(self, run: Run, task: str) -> Json:
        return await _Pursuit(self, run).pursue(task)


class _Pursuit:
    """One turn's beliefs, goals and intentions. A resume rebuilds them from the journalled results."""

    def __init__(self, design: BDI, run: Run) -> None:
        self.design, self.run, self.say = design, run, PROMPTS.replaced(design.prompts)
        self.executor, self.heeds = run.scope(actor=design.executor), COMMITMENTS[design.commitment]
        self.beliefs, self.reflexes = Beliefs(design.evidence), Reflexes(design.reflexes)
        self.goals: dict[str, Goal] = {}
        self.intentions: dict[str, Intention] = {}  # by goal, those that are suspended included
        self.unclear: list[str] = []
        self.actions: dict[str, list[str]] = {}
        self.waits = Waits(self.beliefs, design.poll, design.settle if design.perceive else 0)

    async def pursue(self, task: str) -> Json:
        try:
            requests = await self.design.manager.read(self.run, task, self.say)
        except (UsageError, BadReply) as error:
            raise Stop(Why.NEEDS_CLARIFICATION, str(error)) from None
        for request in requests:
            await self.desire(request)
        cycles = 0
        while cycles < self.design.cycles:
            await self.look()
            if not (goal := await self.choose()):
                return await self.end(task)
            if pause := await self.advance(goal):  # a wait has a time limit, and so uses no cycle
                await self.run.sleep(pause)
            else:
                cycles += 1
        raise await self.halt("", f"The goals were not met in {self.design.cycles} cycles.")

    async def desire(self, request: Request) -> None:
        before = len(self.goals)
        try:
            goal = self.design.manager.add(self.goals, request)
        except UsageError as error:
            if str(error) not in self.unclear:
                self.unclear.append(str(error))
                await self.run.note(TOPIC, {"refused": str(error)})
            return
        if len(self.goals) > before:
            await self.mark(goal, "waiting")
        elif goal.status == "achieved" and not request.withdrawn and not (self.doubts(goal) or self.is_met(goal)):
            goal.setbacks.append("The goal was met, and is no longer.")
            await self.mark(goal, "waiting", goal.setbacks[-1])

    async def perceive(self) -> float:
        """Gives the seconds that it took. Percepts are dated from its start, so none passes for newer than it is."""
        self.beliefs.now = began = (await self.run.now()).timestamp()
        seen = list(await self.design.perceive(self.run.scope(read_only=True))) if self.design.perceive else []
        for each in sorted(seen, key=lambda each: isinstance(each, Request)):  # a request is judged on all the news
            if isinstance(each, Request):
                await self.desire(each)
            else:
                self.beliefs.tell(each)
        self.beliefs.now = (await self.run.now()).timestamp()
        return self.beliefs.now - began

    async def look(self) -> None:
        took = await self.perceive()
        if any(took > rule.max_age for rule in self.design.evidence.values()):  # as when the run was resumed in it
            took = await self.perceive()
        self.waits.drop_ended(self.beliefs.now - took)
        halts = [
            (subject, reason)
            for reflex, subject in self.reflexes.firing(self.beliefs)
            if (reason := await self.react(reflex, subject))
        ]
        if halts:  # only now, so that one reflex's halt does not keep another from protecting
            raise await self.halt(halts[0][0], " ".join(reason for _, reason in halts))

    async def react(self, reflex: Reflex, subject: str) -> str:
        """Gives the reason to halt, if there is one."""
        fired = f"The reflex {reflex.name} fired for {subject}."
        await self.run.note(TOPIC, {"reflex": reflex.name, "subject": subject})
        if reflex.act:
            action = reflex.act(subject)
            if not (result := await self.run.scope(actor="reflex").call(Call(action.tool, action.args))).happened:
                return f"{fired} {action} did not go through. {result.text}"
        if reflex.goal:
            await self.desire(Request(reflex.goal, subject, source=reflex.name))
        if reflex.escalate == "reconsider":
            for goal in [each.goal for each in self.intentions.values() if each.goal.subject == subject]:
                await self.reconsider(goal, fired)
        return fired if reflex.escalate == "halt" else ""

    async def choose(self) -> Goal | None:
        """Close the goals that are met, withdrawn or overruled, and give the one to work on."""
        kept: list[Goal] = []
        is_bound = "goals" not in self.heeds
        ranked = self.design.manager.rank(self.goals)
        if is_bound:
            ranked.sort(key=lambda goal: goal.status != "active")
        else:  # an equal does not displace the goal in hand
            ranked.sort(key=lambda goal: (goal.urgency, goal.status != "active"))
        for goal in ranked:
            if goal.withdrawn and not (is_bound and goal.status == "active"):
                await self.mark(goal, "dropped", "It was withdrawn.")
            elif rival := next(filter(goal.excludes, kept), None):
                await self.mark(goal, "dropped", f"It conflicts with {rival.id}.")
            else:
                kept.append(goal)
        for goal in kept:
            if not self.doubts(goal) and self.is_met(goal) and goal.id not in self.waits.running:
                intention = self.intentions.get(goal.id)
                await self.mark(goal, "achieved", intention.recipe.reason if intention else "")
                for rival in filter(goal.excludes, self.design.manager.rank(self.goals)):
                    await self.mark(rival, "dropped", f"It conflicts with {goal.id}.")
        kept = [goal for goal in kept if goal.is_open]
        for goal in kept[1:]:
            if goal.status == "active":
                await self.mark(goal, "suspended", f"{kept[0].id} ranks higher.")
            if goal.id in self.waits.running and not self.doubts(goal) and self.is_met(goal):
                await self.stop_or_halt(goal)
        return kept[0] if kept else None

    def is_met(self, goal: Goal) -> bool:
        what = f"`achieved` of {goal.kind.name}"
        if (said := ready(what, goal.kind.achieved(self.beliefs.about(goal.subject)))) and said != 1:
            raise UsageError(f"{what} gave {said!r:.80}. Give True or False.")
        return bool(said)

    def doubts(self, goal: Goal) -> str:
        return " ".join(filter(None, (self.beliefs.doubt(goal.subject, fact) for fact in goal.kind.needs)))

    async def advance(self, goal: Goal) -> float | None:
        """Do one thing for the goal, or give the seconds to wait before the next look."""
        if doubts := self.doubts(goal):
            raise await self.halt(goal.subject, doubts)
        if goal.status != "active":
            await self.mark(goal, "active")
        intention, running = self.intentions.get(goal.id), self.waits.running.get(goal.id)
        if intention:
            self.waits.expect_change(intention)
        if running and self.is_met(goal):  # it is achieved only if it is still met once the action is over
            return None if await self.stop_or_halt(goal) else self.waits.pause(running.end, running.seconds)
        if not intention:
            await self.deliberate(goal)
        elif alarm := self.alarm(intention):
            await self.reconsider(goal, alarm)
        elif pause := self.waits.next_pause(intention):
            return pause
        elif intention.done == len(intention.recipe.actions):
            await self.reconsider(goal, "The plan ran to its end, and the goal is not met.")
        else:
            await self.act(intention)
        return None

    async def stop(self, goal: Goal) -> str | None:
        """End the goal's running action. Gives "" if it was ended, why not if that failed, and else `None`."""
        running, stop = self.waits.running.get(goal.id), self.design.stop
        if not (running and stop and (action := stop(running.action, running.result))):
            return None
        del self.waits.running[goal.id]
        if not (result := await self.executor.call(Call(action.tool, action.args))).happened:
            return f"{running.action} may still be running: {action} did not go through. {result.text}"
        self.actions[goal.id].append(str(action))
        return ""

    async def stop_or_halt(self, goal: Goal) -> bool:
        """Whether a running action was ended."""
        if failure := await self.stop(goal):
            raise await self.halt(goal.subject, failure)
        return failure is not None

    def alarm(self, intention: Intention) -> str | None:
        monitors = (assumptions_hold, *self.design.monitors) if "monitors" in self.heeds else ()
        return next(filter(None, (objection(each, each(intention, self.beliefs)) for each in monitors)), None)

    async def deliberate(self, goal: Goal) -> None:
        thinking = self.run.scope(budget=self.design.deliberation, read_only=True)
        planner = self.design.planner or partial(ask_model, self.say, self.run.tools)
        try:
            recipe = await planner(thinking, goal, self.beliefs)
        except (BadReply, BudgetExceeded) as stop:
            if isinstance(stop, BudgetExceeded) and self.is_spent(stop):
                raise
            await self.reconsider(goal, f"No plan was made. {stop.detail}")
            return
        facts = self.beliefs.about(goal.subject)
        assumed = {fact: facts.get(fact) for fact in recipe.assumes}
        intention = self.intentions[goal.id] = Intention(f"{goal.id}/{len(goal.setbacks) + 1}", goal, recipe, assumed)
        node = {"id": intention.id, "parents": [goal.id], "label": recipe.reason, "status": "proposed"}
        await self.run.note(TOPIC, node | {"actions": recipe.actions, "assumed": assumed})
        if not all(is_number(each.wait) and 0 <= each.wait <= self.design.max_wait for each in recipe.actions):
            await self.reconsider(goal, f"A wait must be from 0 to {self.design.max_wait:g} seconds.", "refused")
            return
        checking = self.run.scope(read_only=True)
        for check, handle in [*((each, checking) for each in self.design.filters), (permitted, self.executor)]:
            if reason := objection(check, await check(handle, intention, self.beliefs)):
                await self.reconsider(goal, reason, "refused")
                return
        await self.run.note(TOPIC, {"id": intention.id, "status": "adopted"})

    def is_spent(self, stop: BudgetExceeded) -> bool:
        """Whether it may be a budget around this pattern that ended, and not that of one deliberation."""
        own, outer, what = self.design.deliberation, self.run.remaining, stop.why.removeprefix("budget_")
        return own is None or getattr(own, what) is None or getattr(outer, what) == 0

    def expiry(self, intention: Intention) -> datetime | None:
        """An action may wait for an approval or a restart, but not until what it rests on is stale."""
        subject, watched = intention.goal.subject, intention.assumed if "monitors" in self.heeds else ()
        facts = [fact for fact in (*intention.goal.kind.needs, *watched) if not self.beliefs.doubt(subject, fact)]
        end = min((self.beliefs.expiry(subject, fact) for fact in facts), default=_NEVER)
        return datetime.fromtimestamp(end, UTC) if end < _NEVER else None

    async def act(self, intention: Intention) -> None:
        goal, action = intention.goal, intention.recipe.actions[intention.done]
        result = await self.executor.scope(until=self.expiry(intention)).call(Call(action.tool, action.args))
        if not result.happened:
            await self.reconsider(goal, f"{action} did not go through. {result.text}")
            return
        seconds = running_seconds(result)
        now = (await self.run.now()).timestamp() if seconds or action.wait else 0
        intention.done, intention.due = intention.done + 1, now + float(action.wait)
        if seconds:
            self.waits.running[goal.id] = Running(action, result.value, now + seconds, seconds)
        self.actions.setdefault(goal.id, []).append(str(action))
        self.beliefs.tell(Percept(goal.subject, action.tool, True if result.value is None else result.value, "result"))
        self.run.offer(self.report())

    async def reconsider(self, goal: Goal, reason: str, status: str = "abandoned") -> None:
        intention = self.intentions.pop(goal.id, None)
        if intention and intention.done:
            reason += f" Already done: {'; '.join(map(str, intention.recipe.actions[: intention.done]))}."
        if status != "refused":
            await self.stop_or_halt(goal)
        reason += self.waits.still_running(goal)
        goal.setbacks.append(reason)
        about = {"id": intention.id, "status": status} if intention else {"goal": goal.id}
        await self.run.note(TOPIC, about | {"detail": reason})
        if len(goal.setbacks) > self.design.reconsiderations:
            await self.mark(goal, "failed", f"No more plans may be tried for {goal.id}. {reason}")
            if self.design.escalate:
                await self.design.escalate(self.run, goal.subject, goal.detail)

    async def halt(self, subject: str, reason: str) -> Stop:
        for goal in [self.goals[id] for id in self.waits.running]:
            reason += f" {failure}" if (failure := await self.stop(goal)) else self.waits.still_running(goal)
        if left := self.design.manager.rank(self.goals):
            reason += f" Left undone: {', '.join(goal.id for goal in left)}."
        for goal in left:
            await self.mark(goal, "halted", reason)
        if self.design.escalate:
            await self.design.escalate(self.run, subject, reason)
        return Stop(Why.SAFE_HALT, reason)

    async def end(self, task: str) -> Json:
        if failed := [goal.detail for goal in self.goals.values() if goal.status == "failed"]:
            raise Stop(Why.ESCALATED, " ".join(failed + self.unclear))
        if self.unclear or not self.goals:
            raise Stop(Why.NEEDS_CLARIFICATION, " ".join(self.unclear) or "No goal was found in the task.")
        return await conclude(self.run, task, self.report())

    async def mark(self, goal: Goal, status: Status, detail: str = "") -> None:
        if status == "dropped":
            await self.stop_or_halt(goal)
            detail += self.waits.still_running(goal)
        goal.status, goal.detail = status, detail
        self.run.offer(self.report())
        if not goal.is_open and (intention := self.intentions.pop(goal.id, None)):
            await self.run.note(TOPIC, {"id": intention.id, "status": status})
        node = {"id": goal.id, "parents": [], "label": goal.id, "status": status, "score": goal.priority}
        await self.run.note(TOPIC, node | {"detail": detail, "sources": goal.sources})

    def report(self) -> Json:
        return {
            id: {"status": goal.status, "detail": goal.detail, "actions": list(self.actions.get(id, ()))}
            for id, goal in self.goals.items()
        }
