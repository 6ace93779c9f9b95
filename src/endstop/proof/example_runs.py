"""Example runs (counterexamples and witnesses), which reports call stories, and their replay on the gate's machine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from itertools import product
from typing import Literal

from endstop.core.codec import Json, dumps
from endstop.core.errors import UsageError, suggestion
from endstop.core.events import ROOT_ACTOR
from endstop.policy import Attempt, Breach, FactCall, Machine, Policy, Ruling
from endstop.policy.evaluate import FAILURES, Frame, compile_expr
from endstop.policy.facts import Undetermined
from endstop.policy.frames import CURRENT, STACK
from endstop.policy.ir import Expr, Tracker, covers, fitted
from endstop.policy.totals import Charge, Totals
from endstop.policy.values import as_key, result_from_json, to_json
from endstop.proof.ir_analysis import tracked_type

FORMAT = 1
_ANY_TIME = datetime(2030, 1, 1, tzinfo=UTC)
_ADDED = ("said", "facts", "later_said", "later_facts")  # stories that have none are written as they always were

Answer = tuple[str, str, Json]  # a fact's name, its arguments as a `FactCall` has them, and its value


@dataclass(frozen=True)
class Event:
    """One call. `run` 0 is the run that the story is about; others share state with it.

    A call that is `dispatched` or `refused` ends its story: the first has no result yet, and the second has one that
    the gate does not take. A `pending` one is admitted, and counts as neither a success nor a failure. `now` and
    `actor` are empty if the policy reads neither. The user has `said` some things before it, and its rules see `facts`;
    the `later` ones are for its result.
    """

    tool: str
    args: dict[str, Json]
    result: Json = None
    outcome: Literal["ok", "failed", "pending", "dispatched", "refused"] = "ok"
    now: str = ""
    actor: str = ""
    run: int = 0
    approved: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
    said: tuple[str, ...] = ()
    facts: tuple[Answer, ...] = ()
    later_said: tuple[str, ...] = ()
    later_facts: tuple[Answer, ...] = ()

    @property
    def attempt(self) -> Attempt:
        now = datetime.fromisoformat(self.now) if self.now else _ANY_TIME
        return Attempt(self.tool, self.args, now, self.caller, _known(self.facts))

    @property
    def caller(self) -> str:
        return self.actor or ROOT_ACTOR

    def describe(self) -> str:
        text = f"{self.tool}({', '.join(f'{name}={dumps(value)}' for name, value in self.args.items())})"
        if self.outcome in ("failed", "pending"):
            text += " fails" if self.outcome == "failed" else " starts, and has no outcome that counts"
        elif self.result is not None and self.outcome != "dispatched":
            text += f" -> {dumps(self.result)}"
        notes = [f"in other run {self.run}"] if self.run else []
        notes += [f"by {self.actor}"] if self.caller != ROOT_ACTOR else []
        notes += [f"at {self.now}"] if self.now else []
        notes += _answers(self.facts)
        notes += [f"approved by {' and '.join(self.approved)}"] if self.approved else []
        notes += [f"meanwhile the user says {dumps(words)}" for words in self.later_said]
        notes += [f"then {answer}" for answer in _answers(self.later_facts)]
        return f"{text}  [{', '.join(notes)}]" if notes else text


def _known(facts: Iterable[Answer]) -> dict[FactCall, Json]:
    return {FactCall(name, args): value for name, args, value in facts}


def _answers(facts: Iterable[Answer]) -> Iterator[str]:
    for call, value in _known(facts).items():
        yield f"{call.name}({', '.join(map(dumps, call.arguments.values()))}) is {dumps(value)}"


def _speech(event: Event) -> Iterator[str]:
    whose = f" of other run {event.run}" if event.run else ""
    return (f"The user{whose} says {dumps(words)}." for words in event.said)


@dataclass(frozen=True)
class Story:
    """An example run: a counterexample or a witness.

    `now`, `actor`, `said` and `facts` are those of the last look at the state. `shortest` is false if a shorter run may
    exist.
    """

    context: dict[str, Json]
    steps: tuple[Event, ...]
    other_contexts: tuple[dict[str, Json], ...] = ()
    now: str = ""
    actor: str = ""
    ending: str = ""
    shortest: bool = field(default=True, compare=False)
    said: tuple[str, ...] = ()
    facts: tuple[Answer, ...] = ()

    @property
    def last(self) -> Event:
        """The call that ends the story, or an empty one at the time of the last look."""
        if self.steps and self.steps[-1].outcome in ("dispatched", "refused"):
            return self.steps[-1]
        return Event("", {}, now=self.now, actor=self.actor, said=self.said, facts=self.facts)

    def lines(self) -> list[str]:
        lines = [f"context: {dumps(self.context)}"] if self.context else []
        untold = {at: each for at, each in enumerate(self.other_contexts, 1) if each}
        for at, step in enumerate(self.steps, 1):
            if context := untold.pop(step.run, None):
                lines.append(f"context of other run {step.run}: {dumps(context)}")
            lines += [*_speech(step), f"{at}. {step.describe()}", *(f"     {change}" for change in step.changes)]
        if not self.last.tool:
            circumstances = [f"at {self.now}"] if self.now else []
            circumstances += [f"for {self.actor}"] if self.actor not in ("", ROOT_ACTOR) else []
            circumstances += [f"where {answer}" for answer in _answers(self.facts)]
            lines += [*_speech(self.last), *([f"Then, {' '.join(circumstances)}:"] if circumstances else [])]
        return [*lines, *filter(None, [self.ending, "" if self.shortest else "A shorter run may exist."])]

    def to_json(self) -> dict[str, Json]:
        fields = asdict(self, dict_factory=lambda pairs: {name: it for name, it in pairs if it or name not in _ADDED})
        return {"format": FORMAT, "trace": list(fields.pop("steps")), **fields}

    @staticmethod
    def from_json(saved: Mapping[str, Json]) -> Story:
        if saved.get("format") != FORMAT:
            raise UsageError(f"This Endstop reads stories of format {FORMAT}, not {saved.get('format')!r}.")

        def rows(holder: Mapping[str, Json], *names: str) -> dict[str, Json]:
            return {
                name: tuple(it if isinstance(it, str) else tuple(it) for it in holder.get(name, ())) for name in names
            }

        steps = tuple(Event(**step | rows(step, "approved", "changes", *_ADDED)) for step in saved["trace"])
        told = saved["context"], steps, tuple(saved["other_contexts"]), saved["now"], saved["actor"], saved["ending"]
        return Story(*told, **rows(saved, "said", "facts"))

    def replay(self, policy: Policy) -> Replay | None:
        """Replay the run on the gate's machine.

        `None` if the gate does not let each call happen as told. One that ends the story is not made.
        """
        with suppress(UsageError, Undetermined):
            replay = Replay(policy, self)
            return replay if replay.run() else None
        return None

    def settles(self, policy: Policy, name: str) -> bool:
        """Whether the gate admits this run, and it breaks the `always` property or shows the `possible` one."""
        claims = {claim.name: claim for claim in policy.properties}
        if name not in claims:
            raise UsageError(f"{policy.path} has no property {name!r}. {suggestion(name, claims)}")
        if (replay := self.replay(policy)) is None:
            return False
        claim = claims[name]
        with suppress(Undetermined):
            if not claim.whenever or (covers(claim.whenever, self.last.tool) and not replay.ruling().breaches):
                return (claim.kind == "possible") in replay.values_at_each_key(claim.check)
        return False


class Replay:
    """A story on the gate's own machines. Its questions are about the last call, or the last look at the state.

    Each raises `Undetermined` if the story lacks a fact that it needs. `story` gains the approvals and the changes.
    """

    def __init__(self, policy: Policy, story: Story) -> None:
        self.story, self._policy, self._totals = story, policy, Totals()
        self._machines = [Machine(policy, context) for context in (story.context, *story.other_contexts)]
        self._keys = [machine.shared_key() for machine in self._machines]
        self._charged: dict[str, dict[str, None]] = {limit.per: {} for limit in policy.limits.values()}
        self.machine = self._machines[0]

    def run(self) -> bool:
        """Make the story's calls. Gives whether the gate lets each happen as told."""
        steps, times = [], [step.attempt.now for step in (*self.story.steps, self.story.last)]
        if times != sorted(times):
            return False
        for step in self.story.steps:
            machine = self._hear_words(step)
            before = dict(readings(machine))
            ruling = _require_facts(machine.check(attempt := self._attempt(step)))
            if step.outcome in ("ok", "failed", "pending") and (ruling.breaches or not self._apply_call(step, attempt)):
                return False
            changed = [f"{name} = {value}" for name, value in readings(machine) if before.get(name) != value]
            changed += [
                f'used("{name}") = {it}' for name, it in self._attempt(step).used.items() if it != attempt.used[name]
            ]
            steps.append(replace(step, approved=tuple(role for role, _ in ruling.asks), changes=tuple(changed)))
            for other, key in zip(self._machines, self._keys, strict=True):
                if self._policy.shared and key == self._keys[step.run]:
                    other.load_shared(machine.snapshot(self._policy.shared))
        self.story = replace(self.story, steps=tuple(steps))
        self._hear_words(self.story.last)
        return True

    def _hear_words(self, event: Event) -> Machine:
        for words in event.said:
            self._machines[event.run].hear(words)
        return self._machines[event.run]

    def _attempt(self, event: Event) -> Attempt:
        machine, attempt = self._machines[event.run], event.attempt
        charges = machine.charges(attempt) if event.tool else machine.finish_charges(attempt.now)
        return attempt._replace(used=self._totals.used(charges))

    def _apply_call(self, step: Event, attempt: Attempt) -> bool:
        machine = self._machines[step.run]
        if step.outcome != "failed":
            for each in self._totals.reserve(machine.charges(attempt), attempt.now):
                self._charged[self._policy.limits[each.limit].per][each.key] = None
        ending = _begin_call(machine, step)
        if step.outcome == "ok":
            is_taken = not machine.is_failure(step.result) and not machine.review(ending, step.result).breaches
            return is_taken and not machine.succeed(ending, step.result)
        return step.outcome == "pending" or not machine.fail(attempt)

    def ruling(self) -> Ruling:
        """What the gate says of the call, or of a final answer."""
        attempt = self._attempt(self.story.last)
        return _require_facts(self.machine.check(attempt) if attempt.tool else self.machine.check_finish(attempt))

    def refusal(self) -> tuple[Breach, ...]:
        """What the call's result breaks."""
        machine, last = self.machine.copy(), self.story.last
        return _require_facts(machine.review(_begin_call(machine, last), last.result)).breaches

    def value(self, check: Expr, *, of_result: bool = False) -> bool | None:
        """A rule's value, or `None` if it cannot be evaluated."""
        machine, last = self.machine.copy(), self.story.last
        frame = self._frame(machine, _begin_call(machine, last) if of_result else self._attempt(last))
        if of_result and (returns := self._policy.rules_for(last.tool).returns):
            frame.result = result_from_json(last.result, returns)
        return _value(check, frame)

    def values_at_each_key(self, check: Expr) -> Iterator[bool]:
        """Whether a property holds. If it leaves a key open: at each that was used, and at one that was not."""
        last, limits = self.story.last, self._policy.limits
        check = fitted(check, self._policy.rules_for(last.tool)) if last.tool else check
        frame = self._frame(self.machine, last.attempt)
        frame.approved = last.approved
        keys = {node.value: node.args for node in check.walk() if node.op == "used"}
        open_keys = list({limits[name].per: None for name, key in keys.items() if not key})
        for chosen in product(*[[*self._charged[per], "unused"] for per in open_keys]):
            charges = []
            for name, key in keys.items():
                with suppress(*FAILURES):
                    under = _key(key[0], frame) if key else chosen[open_keys.index(limits[name].per)]
                    charges.append(
                        Charge(name, under if limits[name].per else "", None, limits[name].since(last.attempt.now))
                    )
            frame.used = self._totals.used(charges)
            yield bool(_value(check, frame))

    def _frame(self, machine: Machine, attempt: Attempt) -> Frame:
        return machine.frame(attempt, self._policy.rules_for(attempt.tool).args if attempt.tool else {})


def _key(key: Expr, frame: Frame) -> str:
    return as_key(compile_expr(key)(frame), key.type)


def _begin_call(machine: Machine, step: Event) -> Attempt:
    """Take a call up to its result. Gives the call as it is then."""
    machine.begin(step.attempt)
    for words in step.later_said:
        machine.hear(words)
    return step.attempt._replace(facts=_known(step.later_facts))


def _require_facts(ruling: Ruling) -> Ruling:
    if ruling.needs:
        raise Undetermined(ruling.needs[0])
    return ruling


def _value(check: Expr, frame: Frame) -> bool | None:
    try:
        return bool(compile_expr(check)(frame))
    except Undetermined:
        raise
    except FAILURES:
        return None


def readings(machine: Machine) -> Iterator[tuple[str, str]]:
    """The name and value, as text, of each variable and each entry of the history."""
    policy = machine.policy
    shown = {name: variable for name, variable in {**policy.state, **policy.shared}.items() if name != STACK}
    for name, value in machine.snapshot(shown).items():
        yield name, " > ".join(machine.frames) if policy.frames and name == CURRENT else dumps(value)
    for tracker, seen in machine.history.items():
        for key, value in seen.items() if tracker.kind != "last" else ():  # a result is shown with its call
            if not any(isinstance(part, frozenset | tuple) for part in key):
                kinds = policy.rules_for(tracker.tool).args
                keys = [dumps(to_json(part, kinds[name])) for name, part in zip(tracker.keys, key, strict=True)]
                yield name_of(tracker, keys), dumps(to_json(value, tracked_type(policy, tracker)))


def name_of(tracker: Tracker, keys: list[str]) -> str:
    """An entry of the history as a rule would write it, such as `count(refund, order="7")`."""
    subject = f"{tracker.tool}.{tracker.summed}" if tracker.summed else tracker.tool
    return f"{tracker.kind}({', '.join([subject, *map('='.join, zip(tracker.keys, keys, strict=True))])})"
