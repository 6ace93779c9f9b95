"""The goals and intentions of one turn, and every change in a goal's status."""

from endstop.core.codec import Json
from endstop.core.errors import UsageError
from endstop.core.messages import Call
from endstop.core.outcome import Stop, Why
from endstop.goals.beliefs import Beliefs
from endstop.goals.intentions import COMMITMENTS, Action, Intention, not_coroutine
from endstop.goals.manager import Goal, Request, Status
from endstop.goals.settings import BDISettings
from endstop.goals.waiting import Waits
from endstop.kernel.run import Run

TOPIC = "goals"


class Agenda:
    """Keeps the goals, and chooses the one to work on. A resume rebuilds it from the journalled results."""

    def __init__(self, settings: BDISettings, run: Run, beliefs: Beliefs) -> None:
        self.settings, self.run, self.beliefs = settings, run, beliefs
        self.executor, self.heeds = run.scope(actor=settings.executor), COMMITMENTS[settings.commitment]
        self.goals: dict[str, Goal] = {}
        self.intentions: dict[str, Intention] = {}  # by goal, those that are suspended included
        self.unclear: list[str] = []
        self.actions: dict[str, list[str]] = {}
        self.waits = Waits(beliefs, settings.poll, settings.settle if settings.perceive else 0)

    async def add_goal(self, request: Request) -> None:
        before = len(self.goals)
        try:
            goal = self.settings.manager.add(self.goals, request)
        except UsageError as error:
            if str(error) not in self.unclear:
                self.unclear.append(str(error))
                await self.run.note(TOPIC, {"refused": str(error)})
            return
        if len(self.goals) > before:
            await self.set_status(goal, "waiting")
        elif goal.status == "achieved" and not request.withdrawn and not (self.doubts(goal) or self.is_met(goal)):
            goal.setbacks.append("The goal was met, and is no longer.")
            await self.set_status(goal, "waiting", goal.setbacks[-1])

    async def choose_goal(self) -> Goal | None:
        """Close the goals that are met, withdrawn or overruled, and give the one to work on."""
        kept: list[Goal] = []
        is_bound = "goals" not in self.heeds
        ranked = self.settings.manager.rank(self.goals)
        if is_bound:
            ranked.sort(key=lambda goal: goal.status != "active")
        else:  # an equal does not displace the goal in hand
            ranked.sort(key=lambda goal: (goal.urgency, goal.status != "active"))
        for goal in ranked:
            if goal.withdrawn and not (is_bound and goal.status == "active"):
                await self.set_status(goal, "dropped", "It was withdrawn.")
            elif rival := next(filter(goal.excludes, kept), None):
                await self.set_status(goal, "dropped", f"It conflicts with {rival.id}.")
            else:
                kept.append(goal)
        for goal in kept:
            if not self.doubts(goal) and self.is_met(goal) and goal.id not in self.waits.running:
                intention = self.intentions.get(goal.id)
                await self.set_status(goal, "achieved", intention.recipe.reason if intention else "")
                for rival in filter(goal.excludes, self.settings.manager.rank(self.goals)):
                    await self.set_status(rival, "dropped", f"It conflicts with {goal.id}.")
        kept = [goal for goal in kept if goal.is_open]
        for goal in kept[1:]:
            if goal.status == "active":
                await self.set_status(goal, "suspended", f"{kept[0].id} ranks higher.")
            if goal.id in self.waits.running and not self.doubts(goal) and self.is_met(goal):
                await self.stop_or_halt(goal)
        return kept[0] if kept else None

    def is_met(self, goal: Goal) -> bool:
        what = f"`achieved` of {goal.kind.name}"
        if (said := not_coroutine(what, goal.kind.achieved(self.beliefs.about(goal.subject)))) and said != 1:
            raise UsageError(f"{what} gave {said!r:.80}. Give True or False.")
        return bool(said)

    def doubts(self, goal: Goal) -> str:
        return " ".join(filter(None, (self.beliefs.doubt(goal.subject, fact) for fact in goal.kind.needs)))

    async def stop_action(self, goal: Goal) -> str | None:
        """End the goal's running action. Gives "" if it was ended, why not if that failed, and else `None`."""
        if not (running := self.waits.running.get(goal.id)):
            return None
        stop = self.settings.stop
        if not (action := stop(running.action, running.result) if stop else await self.release_of(running.action)):
            return None
        del self.waits.running[goal.id]
        if not (result := await self.executor.call(Call(action.tool, action.args))).happened:
            return f"{running.action} may still be running: {action} did not go through. {result.text}"
        self.actions[goal.id].append(str(action))
        return ""

    async def release_of(self, action: Action) -> Action | None:
        """The call that ends a plant's command, if the executor has that tool and may call it unasked."""
        name = f"{action.tool.removesuffix('_act')}_release"
        if not action.tool.endswith("_act") or all(spec.name != name for spec in self.executor.tools):
            return None
        (preview,) = await self.executor.preview([Call(name, {})])
        return Action(name) if preview.decision == "allow" else None

    async def stop_or_halt(self, goal: Goal) -> bool:
        """Whether a running action was ended."""
        if failure := await self.stop_action(goal):
            raise await self.halt(goal.subject, failure)
        return failure is not None

    async def reconsider(self, goal: Goal, reason: str, status: str = "abandoned") -> None:
        """Give up the goal's plan, and the goal too if it may have no more plans."""
        intention = self.intentions.pop(goal.id, None)
        if intention and intention.done:
            reason += f" Already done: {'; '.join(map(str, intention.recipe.actions[: intention.done]))}."
        if status != "refused":
            await self.stop_or_halt(goal)
        reason += self.waits.still_running(goal)
        goal.setbacks.append(reason)
        about = {"id": intention.id, "status": status} if intention else {"goal": goal.id}
        await self.run.note(TOPIC, about | {"detail": reason})
        if len(goal.setbacks) > self.settings.reconsiderations:
            await self.set_status(goal, "failed", f"No more plans may be tried for {goal.id}. {reason}")
            if self.settings.escalate:
                await self.settings.escalate(self.run, goal.subject, goal.detail)

    async def halt(self, subject: str, reason: str) -> Stop:
        """End the running actions, close the open goals and escalate. Gives the `Stop` to raise."""
        for goal in [self.goals[id] for id in self.waits.running]:
            reason += f" {failure}" if (failure := await self.stop_action(goal)) else self.waits.still_running(goal)
        if left := self.settings.manager.rank(self.goals):
            reason += f" Left undone: {', '.join(goal.id for goal in left)}."
        for goal in left:
            await self.set_status(goal, "halted", reason)
        if self.settings.escalate:
            await self.settings.escalate(self.run, subject, reason)
        return Stop(Why.SAFE_HALT, reason)

    async def set_status(self, goal: Goal, status: Status, detail: str = "") -> None:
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
