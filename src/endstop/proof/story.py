"""A run that shows something, and its replay on the gate's own state machine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal

from endstop.core.codec import Json, dumps
from endstop.core.errors import UsageError, suggestion
from endstop.core.events import ROOT_ACTOR
from endstop.policy import Attempt, Machine, Policy
from endstop.policy.frames import CURRENT, STACK
from endstop.policy.ir import Tracker
from endstop.policy.values import to_json
from endstop.proof.system import tracked_type

FORMAT = 1
_ANY_TIME = datetime(2030, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Event:
    """One call. `run` 0 is the run that the story is about; others share state with it.

    A call that is `dispatched` or `refused` ends its story: the first has no result yet, and the second has one that
    the gate does not take. `now` and `actor` are empty if the policy reads neither.
    """

    tool: str
    args: dict[str, Json]
    result: Json = None
    outcome: Literal["ok", "failed", "dispatched", "refused"] = "ok"
    now: str = ""
    actor: str = ""
    run: int = 0
    approved: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()

    @property
    def attempt(self) -> Attempt:
        return Attempt(self.tool, self.args, datetime.fromisoformat(self.now) if self.now else _ANY_TIME, self.caller)

    @property
    def caller(self) -> str:
        return self.actor or ROOT_ACTOR

    def describe(self) -> str:
        text = f"{self.tool}({', '.join(f'{name}={dumps(value)}' for name, value in self.args.items())})"
        if self.outcome == "failed":
            text += " fails"
        elif self.result is not None and self.outcome != "dispatched":
            text += f" -> {dumps(self.result)}"
        notes = [f"in other run {self.run}"] if self.run else []
        notes += [f"by {self.actor}"] if self.caller != ROOT_ACTOR else []
        notes += [f"at {self.now}"] if self.now else []
        notes += [f"approved by {' and '.join(self.approved)}"] if self.approved else []
        return f"{text}  [{', '.join(notes)}]" if notes else text


@dataclass(frozen=True)
class Story:
    """`now` and `actor` are those of the last look at the state. `shortest` is false if a shorter run may exist."""

    context: dict[str, Json]
    steps: tuple[Event, ...]
    other_contexts: tuple[dict[str, Json], ...] = ()
    now: str = ""
    actor: str = ""
    ending: str = ""
    shortest: bool = field(default=True, compare=False)

    @property
    def last(self) -> Event:
        """The call that ends the story, or an empty one at the time of the last look."""
        if self.steps and self.steps[-1].outcome in ("dispatched", "refused"):
            return self.steps[-1]
        return Event("", {}, now=self.now, actor=self.actor)

    def lines(self) -> list[str]:
        lines = [f"context: {dumps(self.context)}"] if self.context else []
        lines += [f"context of other run {at}: {dumps(each)}" for at, each in enumerate(self.other_contexts, 1) if each]
        for at, step in enumerate(self.steps, 1):
            lines += [f"{at}. {step.describe()}", *(f"     {change}" for change in step.changes)]
        if not self.last.tool and (self.now or self.actor not in ("", ROOT_ACTOR)):
            lines.append(
                " ".join(filter(None, ["Then,", self.now and f"at {self.now}", self.actor and f"for {self.actor}"]))
                + ":"
            )
        return [*lines, *filter(None, [self.ending, "" if self.shortest else "A shorter run may exist."])]

    def to_json(self) -> dict[str, Json]:
        fields = asdict(self)
        return {"format": FORMAT, "trace": list(fields.pop("steps")), **fields}

    @staticmethod
    def from_json(saved: Mapping[str, Json]) -> Story:
        if saved.get("format") != FORMAT:
            raise UsageError(f"This Endstop reads stories of format {FORMAT}, not {saved.get('format')!r}.")
        steps = [Event(**step) for step in saved["trace"]]
        steps = [replace(step, approved=tuple(step.approved), changes=tuple(step.changes)) for step in steps]
        others = tuple(saved["other_contexts"])
        return Story(saved["context"], tuple(steps), others, saved["now"], saved["actor"], saved["ending"])

    def replay(self, policy: Policy) -> tuple[Story, Machine] | None:
        """The story with its approvals and changes, and the state before any call that ends it.

        `None` if the gate does not let one of the other calls happen as told.
        """
        try:
            machines = [Machine(policy, context) for context in (self.context, *self.other_contexts)]
            if len({machine.shared_key() for machine in machines}) > 1:
                return None
        except UsageError:
            return None
        told = []
        for step in self.steps:
            machine = machines[step.run]
            ruling, before = machine.check(step.attempt), dict(readings(machine))
            if step.outcome in ("ok", "failed") and (ruling.breaches or not _apply(machine, step)):
                return None
            changed = tuple(f"{name} = {value}" for name, value in readings(machine) if before.get(name) != value)
            told.append(replace(step, approved=tuple(role for role, _ in ruling.asks), changes=changed))
            for other in machines:
                other.load_shared(machine.snapshot(policy.shared))
        return replace(self, steps=tuple(told)), machines[0]

    def settles(self, policy: Policy, name: str) -> bool:
        """Whether the gate admits this run, and it breaks the `always` property or shows the `possible` one."""
        claims = {claim.name: claim for claim in policy.properties}
        if name not in claims:
            raise UsageError(f"{policy.path} has no property {name!r}. {suggestion(name, claims)}")
        if (replayed := self.replay(policy)) is None:
            return False
        claim, machine, last = claims[name], replayed[1], replayed[0].last
        if claim.whenever and (last.tool != claim.whenever or machine.check(last.attempt).breaches):
            return False
        return machine.holds(claim.check, last.attempt, last.approved) == (claim.kind == "possible")


def _apply(machine: Machine, step: Event) -> bool:
    if step.outcome == "failed":
        return not machine.fail(step.attempt)
    return not machine.is_failure(step.result) and not machine.succeed(step.attempt, step.result)


def readings(machine: Machine) -> Iterator[tuple[str, str]]:
    policy = machine.policy
    shown = {name: variable for name, variable in {**policy.state, **policy.shared}.items() if name != STACK}
    for name, value in machine.snapshot(shown).items():
        yield name, " > ".join(machine.frames) if policy.frames and name == CURRENT else dumps(value)
    for tracker, seen in machine.history.items():
        for key, value in seen.items() if tracker.kind != "last" else ():  # a result is shown with its call
            if not any(isinstance(part, frozenset | tuple) for part in key):
                kinds = policy.tools[tracker.tool].args
                keys = [dumps(to_json(part, kinds[name])) for name, part in zip(tracker.keys, key, strict=True)]
                yield name_of(tracker, keys), dumps(to_json(value, tracked_type(policy, tracker)))


def name_of(tracker: Tracker, keys: list[str]) -> str:
    subject = f"{tracker.tool}.{tracker.summed}" if tracker.summed else tracker.tool
    return f"{tracker.kind}({', '.join([subject, *map('='.join, zip(tracker.keys, keys, strict=True))])})"
