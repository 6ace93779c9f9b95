"""Runs one role's turns, and handles its repeated errors, pre-emption, restarts and standby model."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from endstop.core.codec import Json, jsonable
from endstop.core.errors import EndstopError, StepError, UsageError
from endstop.core.outcome import BudgetExceeded, Stop, Why
from endstop.core.results import ToolResult
from endstop.gate.calls import CallRecord
from endstop.kernel.run import Run
from endstop.kernel.saga import StepFailed
from endstop.patterns.prompts import BadReply, Prompts, ask_typed
from endstop.teams.earlier_calls import recalled
from endstop.teams.message_forms import Cue, Sent
from endstop.teams.messages import Attempt, Post, quoted, report
from endstop.teams.protocol import Edge
from endstop.teams.roles import Role
from endstop.teams.settings import TeamSettings
from endstop.teams.turn_watcher import Watch, distinct_scope, scope_id, watched
from endstop.teams.turns import Turn

# What a restart could get past. Any other stop, such as an escalation or a safe halt, ends the whole team.
_FAILURES = (Why.NO_ANSWER, Why.ERROR, Why.NO_PROGRESS, Why.DEADLOCK, Why.FIXED_POINT, Why.REPEATED_PROPOSALS)
# A pattern that has used up tries of its own. It is not restarted, and can be given other work.
_GIVING_UP = (Why.ANSWER_REJECTED, Why.BLOCKED)


class Preempted(Exception):
    pass


@dataclass(frozen=True)
class Review:
    reason: str
    preempt: bool


@dataclass(frozen=True)
class Spoken:
    """What came of a turn. With `failure`, the member sent nothing, and `post` is the engine's word on that.

    `record` is what it takes to play the turn again, and `also` holds further messages on parallel rows.
    """

    edge: Edge
    post: Post
    calls: list[CallRecord]
    parents: tuple[str, ...]
    record: dict[str, Json]
    failure: Stop | None = None
    also: tuple[Sent, ...] = ()


class ConversationView(Protocol):
    """What a member needs of the conversation that it is in."""

    team: TeamSettings
    run: Run
    task: str
    say: Prompts
    outer: Watch | None
    members: dict[str, Member]
    posts: dict[str, Post]

    async def consult(self, why: Why, question: str) -> str: ...


class Member:
    """A role's state during one conversation."""

    def __init__(self, talk: ConversationView, role: Role) -> None:
        self.talk, self.role, self.oversight = talk, role, talk.team.oversight
        if role.agent and not any(host.specs is talk.run._specs for host in role._hosts):
            raise UsageError(
                f"The role {role.name} is an agent, and its team is inside a pattern that hides it, so its policy and "
                "guards could not be checked. Give the wrapper functools.wraps(team), or use a plain Role."
            )
        seat = talk.run.scope(actor=role.name, tools=role.tools, model=role.model, budget=role.budget, quiet=True)
        self.run = seat.apart()
        self.is_worker = talk.team.supervisor not in (None, role.name)
        self.retired = False
        self.read = 0  # how many messages there were when it last spoke
        self.last = ""  # the id of what it said then
        self._restarts, self._standby = role.restarts, role.standby
        self._errors: Counter[tuple[str, str]] = Counter()

    async def speak(self, cue: Cue, parents: tuple[str, ...]) -> Spoken:
        talk, role, calls = self.talk, self.role, list[CallRecord]()
        results = recalled(talk.run, role.name, role.recall if role.tools and not role.members else 0)
        cue = replace(cue, recalled=tuple(results))
        while True:
            turn = Turn(self.role, talk.team.protocol, cue, talk.posts, results, talk.say)
            watch = self._watch(parents)
            try:
                (edge, post), *also = await turn.take(watched(watch.run, watch), partial(_made, calls, watch))
                watch.check()
            except Exception as error:
                calls += watch.calls
                if ending := await self._recover(watch, error):
                    edge = talk.team.protocol[cue.rows[0]]
                    post = Post("", self.role.name, ending[0], talk.team.supervisor or edge.to, ending[1].detail)
                    post = replace(post, calls=_attempts(calls), blind=edge.blind)
                    return Spoken(edge, post, calls, parents, {}, ending[1])
                done = quoted([[call.tool, call.args, call.status] for call in _attempts(calls)])
                again = f"Your turn was restarted. These calls were already made, and their effects stand: {done}"
                cue = replace(cue, advice=(*cue.advice, again)) if watch.calls else cue
                continue
            calls += watch.calls
            record = {"cue": jsonable(cue), "scope": scope_id(watch.run), "prompt": turn.digest}
            post = replace(post, calls=_attempts(calls), reported=self.oversight.reports)
            return Spoken(edge, post, calls, parents, record, also=tuple(also))

    def _watch(self, parents: tuple[str, ...]) -> Watch:
        run = distinct_scope(self.run, self.oversight.deadline if self.is_worker else None)
        others = {name for role in self.talk.team.roles if role is not self.role for name in role.family}
        return Watch(run, self._after_call, frozenset(others), parents, self.talk.outer)

    async def _recover(self, watch: Watch, error: Exception) -> tuple[str, Stop] | None:
        """Deal with a failed turn.

        `None` if the turn is to start over, or else the act and the reason with which it ends.
        """
        if watch.outer:
            watch.outer.check()
        name, error = self.role.name, watch.ended or error
        if isinstance(error, Preempted):
            return "preempted", Stop(Why.NO_ANSWER, f"{name} was pre-empted. {error}")
        if isinstance(error, BudgetExceeded):
            self.retired = not (self.is_worker and self.oversight.deadline) or self.run.remaining.steps == 0
            detail = f"{name} was stopped. {error.detail}"
            return "failed" if self.retired else "preempted", BudgetExceeded(error.why, detail)
        if isinstance(error, Stop) and error.why in _GIVING_UP and not watch.ended:
            return "failed", Stop(error.why, f"{name} gave up. {error.detail}")
        is_setup = isinstance(error, EndstopError | AssertionError) and not isinstance(error, StepError)
        if is_setup or watch.ended or (isinstance(error, Stop) and error.why not in _FAILURES):
            raise error
        if isinstance(error, StepFailed):  # a saga around the team must hear of it, and undo the writes
            raise error
        reason = error.detail if isinstance(error, Stop) else f"{type(error).__name__}: {error}"
        if self._restarts:
            self._restarts, remedy = self._restarts - 1, "restarted"
        elif self._standby:
            self.run, self._standby, remedy = self.run.scope(model=self._standby), None, "replaced"
        else:
            self.retired, remedy = True, "retired"
        await self.run.note("member", {"version": 1, "role": name, "remedy": remedy, "reason": reason})
        why = error.why if isinstance(error, Stop) else Why.ERROR
        return ("failed", Stop(why, f"{name} failed. {reason}")) if self.retired else None

    async def _after_call(self, watch: Watch, result: ToolResult) -> ToolResult:
        if not self.role.members:  # a nested team has an interlock of its own
            result = await self._interlock(result)
        every = self.oversight.review_every
        if every and self.is_worker and len(watch.calls) >= watch.reviewed + every:
            watch.reviewed = len(watch.calls)
            await self._review(watch)
        return result

    async def _interlock(self, result: ToolResult) -> ToolResult:
        if result.happened:
            self._errors = Counter({key: seen for key, seen in self._errors.items() if key[0] != result.tool})
            return result
        self._errors[key := (result.tool, result.reason)] += 1
        if self._errors[key] != self.oversight.same_errors:
            return result
        times = self._errors.pop(key)
        question = f"{self.role.name} got the same error from {result.tool} {times} times: {result.reason}"
        answer = await self.talk.consult(Why.NEEDS_CLARIFICATION, f"{question} How should it go on?")
        return replace(result, notes=(*result.notes, f"A person has clarified: {answer}"))

    async def _review(self, watch: Watch) -> None:
        talk = self.talk
        boss = talk.members[talk.team.supervisor or ""]
        name = self.role.name
        asked = (post for post in reversed(talk.posts.values()) if (post.role, post.to) == (boss.role.name, name))
        assignment = next((post.payload for post in asked), talk.task)
        status = quoted(report(_attempts(watch.calls)))
        prompt = talk.say("review", worker=name, assignment=quoted(assignment), status=status)
        instructions = f"{talk.say('identity', name=boss.role.name)}\n\n{boss.role.instructions}".strip()
        try:
            review = await ask_typed(boss.run.scope(instructions=instructions), prompt, Review)
        except (BadReply, BudgetExceeded) as error:  # work that cannot be reviewed does not go on
            raise Preempted(f"The supervisor could not review its work. {error.detail}") from None
        if review.preempt:
            raise Preempted(review.reason)


def _attempts(calls: list[CallRecord]) -> tuple[Attempt, ...]:
    return tuple(map(Attempt.of, calls))


def _made(earlier: list[CallRecord], watch: Watch) -> tuple[Attempt, ...]:
    return _attempts(earlier + watch.calls)
