"""The control loop of the BDI pattern.

Each cycle perceives, runs the reflexes, and then does one thing: adopts a plan, gives one up, takes one action, or
waits for one. So every action follows a fresh look at the world, however long the planning or an approval took.
"""

from datetime import UTC, datetime
from functools import partial

from endstop.core.codec import Json
from endstop.core.errors import UsageError
from endstop.core.messages import Call
from endstop.core.outcome import BudgetExceeded, Stop, Why
from endstop.goals.agenda import TOPIC, Agenda
from endstop.goals.beliefs import Beliefs, Percept
from endstop.goals.intentions import (
    Intention,
    assumptions_hold,
    objection,
    permitted,
)
from endstop.goals.manager import Goal, Request
from endstop.goals.planning import PROMPTS, ask_model
from endstop.goals.reflexes import Reflex, Reflexes
from endstop.goals.settings import BDISettings
from endstop.goals.waiting import Running, is_number, running_seconds
from endstop.kernel.run import Run
from endstop.patterns.prompts import BadReply, conclude

_NEVER = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class ControlLoop:
    """Perceives, plans and acts for one turn, until no goal is open."""

    def __init__(self, settings: BDISettings, run: Run) -> None:
        self.settings, self.run, self.say = settings, run, PROMPTS.replaced(settings.prompts)
        self.beliefs, self.reflexes = Beliefs(settings.evidence), Reflexes(settings.reflexes)
        self.agenda = Agenda(settings, run, self.beliefs)

    async def pursue(self, task: str) -> Json:
        try:
            requests = await self.settings.manager.read(self.run, task, self.say)
        except (UsageError, BadReply) as error:
            raise Stop(Why.NEEDS_CLARIFICATION, str(error)) from None
        for request in requests:
            await self.agenda.add_goal(request)
        cycles = 0
        while cycles < self.settings.cycles:
            await self.perceive_and_react()
            if not (goal := await self.agenda.choose_goal()):
                return await self.finish(task)
            if pause := await self.advance(goal):  # a wait has a time limit, and so uses no cycle
                await self.run.sleep(pause)
            else:
                cycles += 1
        raise await self.agenda.halt("", f"The goals were not met in {self.settings.cycles} cycles.")

    async def perceive(self) -> float:
        """Update the beliefs, and give the seconds that it took.

        Percepts are dated from its start, so none passes for newer than it is.
        """
        self.beliefs.now = began = (await self.run.now()).timestamp()
        looking = self.run.scope(read_only=True).apart()  # every cycle reads the same sensors, which is no loop
        seen = list(await self.settings.perceive(looking)) if self.settings.perceive else []
        for each in sorted(seen, key=lambda each: isinstance(each, Request)):  # a request is judged on all the news
            if isinstance(each, Request):
                await self.agenda.add_goal(each)
            else:
                self.beliefs.tell(each)
        self.beliefs.now = (await self.run.now()).timestamp()
        return self.beliefs.now - began

    async def perceive_and_react(self) -> None:
        took = await self.perceive()
        if any(took > rule.max_age for rule in self.settings.evidence.values()):  # as when the run was resumed in it
            took = await self.perceive()
        self.agenda.waits.drop_ended(self.beliefs.now - took)
        halts = [
            (subject, reason)
            for reflex, subject in self.reflexes.firing(self.beliefs)
            if (reason := await self.react(reflex, subject))
        ]
        if halts:  # only now, so that one reflex's halt does not keep another from protecting
            raise await self.agenda.halt(halts[0][0], " ".join(reason for _, reason in halts))

    async def react(self, reflex: Reflex, subject: str) -> str:
        """Carry out a reflex, and give the reason to halt, if there is one."""
        fired = f"The reflex {reflex.name} fired for {subject}."
        await self.run.note(TOPIC, {"reflex": reflex.name, "subject": subject})
        if reflex.act:
            action = reflex.act(subject)
            if not (result := await self.run.scope(actor="reflex").call(Call(action.tool, action.args))).happened:
                return f"{fired} {action} did not go through. {result.text}"
        if reflex.goal:
            await self.agenda.add_goal(Request(reflex.goal, subject, source=reflex.name))
        if reflex.escalate == "reconsider":
            for goal in [each.goal for each in self.agenda.intentions.values() if each.goal.subject == subject]:
                await self.agenda.reconsider(goal, fired)
        return fired if reflex.escalate == "halt" else ""

    async def advance(self, goal: Goal) -> float | None:
        """Do one thing for the goal, or give the seconds to wait before the next look."""
        if doubts := self.agenda.doubts(goal):
            raise await self.agenda.halt(goal.subject, doubts)
        if goal.status != "active":
            await self.agenda.set_status(goal, "active")
        intention, running = self.agenda.intentions.get(goal.id), self.agenda.waits.running.get(goal.id)
        if intention:
            self.agenda.waits.expect_change(intention)
        if running and self.agenda.is_met(goal):  # it is achieved only if it is still met once the action is over
            return (
                None if await self.agenda.stop_or_halt(goal) else self.agenda.waits.pause(running.end, running.seconds)
            )
        if not intention:
            await self.deliberate(goal)
        elif alarm := self.monitor_objection(intention):
            await self.agenda.reconsider(goal, alarm)
        elif pause := self.agenda.waits.next_pause(intention):
            return pause
        elif intention.done == len(intention.recipe.actions):
            await self.agenda.reconsider(goal, "The plan ran to its end, and the goal is not met.")
        else:
            await self.act(intention)
        return None

    def monitor_objection(self, intention: Intention) -> str | None:
        monitors = (assumptions_hold, *self.settings.monitors) if "monitors" in self.agenda.heeds else ()
        return next(filter(None, (objection(each, each(intention, self.beliefs)) for each in monitors)), None)

    async def deliberate(self, goal: Goal) -> None:
        thinking = self.run.scope(budget=self.settings.deliberation, read_only=True)
        planner = self.settings.planner or partial(ask_model, self.say, self.run.tools)
        try:
            recipe = await planner(thinking, goal, self.beliefs)
        except (BadReply, BudgetExceeded) as stop:
            if isinstance(stop, BudgetExceeded) and self.is_spent(stop):
                raise
            await self.agenda.reconsider(goal, f"No plan was made. {stop.detail}")
            return
        facts = self.beliefs.about(goal.subject)
        assumed = {fact: facts.get(fact) for fact in recipe.assumes}
        intention = self.agenda.intentions[goal.id] = Intention(
            f"{goal.id}/{len(goal.setbacks) + 1}", goal, recipe, assumed
        )
        node = {"id": intention.id, "parents": [goal.id], "label": recipe.reason, "status": "proposed"}
        await self.run.note(TOPIC, node | {"actions": recipe.actions, "assumed": assumed})
        if not all(is_number(each.wait) and 0 <= each.wait <= self.settings.max_wait for each in recipe.actions):
            await self.agenda.reconsider(
                goal, f"A wait must be from 0 to {self.settings.max_wait:g} seconds.", "refused"
            )
            return
        checking = self.run.scope(read_only=True)
        for check, handle in [*((each, checking) for each in self.settings.filters), (permitted, self.agenda.executor)]:
            if reason := objection(check, await check(handle, intention, self.beliefs)):
                await self.agenda.reconsider(goal, reason, "refused")
                return
        await self.run.note(TOPIC, {"id": intention.id, "status": "adopted"})

    def is_spent(self, stop: BudgetExceeded) -> bool:
        """Whether it may be a budget around this pattern that ended, and not that of one deliberation."""
        own, outer, what = self.settings.deliberation, self.run.remaining, stop.why.removeprefix("budget_")
        return own is None or getattr(own, what) is None or getattr(outer, what) == 0

    def expiry(self, intention: Intention) -> datetime | None:
        """When a fact that the plan rests on goes stale. No action waits past it for an approval or a restart."""
        subject, watched = intention.goal.subject, intention.assumed if "monitors" in self.agenda.heeds else ()
        facts = [fact for fact in (*intention.goal.kind.needs, *watched) if not self.beliefs.doubt(subject, fact)]
        end = min((self.beliefs.expiry(subject, fact) for fact in facts), default=_NEVER)
        return datetime.fromtimestamp(end, UTC) if end < _NEVER else None

    async def act(self, intention: Intention) -> None:
        goal, action = intention.goal, intention.recipe.actions[intention.done]
        result = await self.agenda.executor.scope(until=self.expiry(intention)).call(Call(action.tool, action.args))
        if not result.happened:
            await self.agenda.reconsider(goal, f"{action} did not go through. {result.text}")
            return
        seconds = running_seconds(result)
        now = (await self.run.now()).timestamp() if seconds or action.wait else 0
        intention.done, intention.due = intention.done + 1, now + float(action.wait)
        if seconds:
            self.agenda.waits.running[goal.id] = Running(action, result.value, now + seconds, seconds)
        self.agenda.actions.setdefault(goal.id, []).append(str(action))
        self.beliefs.tell(Percept(goal.subject, action.tool, True if result.value is None else result.value, "result"))
        self.run.offer(self.agenda.report())

    async def finish(self, task: str) -> Json:
        if failed := [goal.detail for goal in self.agenda.goals.values() if goal.status == "failed"]:
            raise Stop(Why.ESCALATED, " ".join(failed + self.agenda.unclear))
        if self.agenda.unclear or not self.agenda.goals:
            raise Stop(Why.NEEDS_CLARIFICATION, " ".join(self.agenda.unclear) or "No goal was found in the task.")
        return await conclude(self.run, task, self.agenda.report())
