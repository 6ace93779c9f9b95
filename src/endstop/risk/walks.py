"""Recorded runs, replayed on the policy and reduced to what risk is computed from.

- The unsafe condition is tested at the start, after each call, and at the end. Once met, it stays met.
- Every doubt counts as unsafe: a condition that cannot be evaluated, a write with no answer, a run cut short.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import accumulate
from typing import Literal, NamedTuple
from uuid import uuid4

from endstop.core.codec import Json
from endstop.core.errors import UsageError, suggestion
from endstop.core.events import ROOT_ACTOR
from endstop.core.outcome import Why
from endstop.policy import Attempt, Machine, Policy
from endstop.policy.evaluate import Frame
from endstop.policy.ir import Expr, ToolRules, Tracker, covers, mentioned
from endstop.risk.language import UNEVALUATED, Language, Term, Value, named, reads
from endstop.risk.records import Origin, ending_of, is_truncated, origin_of, task_of
from endstop.traces import RecordedCall, Trace
from endstop.traces.audit import Auditor
from endstop.traces.replay import Finding, Replay, Verdict

Cause = Literal["met", "met at the start", "unevaluated", "truncated"]
Reading = tuple[Value, ...]  # one value for each feature

END, CUT = "end", "cut short"
_OPENING = {"last_tool": "", "last_outcome": "", "previous_tool": "", "ended": False, "why": "", "succeeded": None}


class Hop(NamedTuple):
    """A call or, with no tool, the run's ending. `steps` counts the model calls so far.

    `stopped_by` holds the proposed rules that would have refused it.
    """

    actor: str
    tool: str
    outcome: str
    reading: Reading
    steps: int
    stopped_by: tuple[str, ...] = ()


@dataclass(eq=False)
class Walk:
    """One run. If its task is not known, it has one of its own.

    `harm` is the position of the hop that made it unsafe. `trace` is kept only for refinement.
    """

    id: str
    task: str
    origin: Origin
    start: Reading
    cost: float
    hops: list[Hop] = field(default_factory=list)
    harm: int | None = None
    cause: Cause | None = None
    trace: Trace | None = None
    has_task: bool = True

    @property
    def is_unsafe(self) -> bool:
        return self.harm is not None

    @property
    def until_harm(self) -> list[Hop]:
        return self.hops if self.harm is None else self.hops[: self.harm + 1]


def first_of_each_task(walks: Sequence[Walk]) -> list[Walk]:
    """The first run of each task. These are independent of each other, where repeats are not."""
    return list({walk.task: walk for walk in reversed(walks)}.values())[::-1]


def changed_by(policy: Policy, tool: str, outcome: Literal["ok", "failed", "refused"] = "ok") -> set[str | Tracker]:
    """The variables and the history that a call may change. A read may be refused after its `before` has run."""
    rules = policy.rules_for(tool)
    block = (*rules.before, *(rules.after if outcome == "ok" else ()))
    mine = (each for each in policy.trackers if covers(each.tool, tool))
    trackers = {each for each in mine if outcome == ("failed" if each.kind == "failures" else "ok")}
    return {part for part in mentioned(block) if isinstance(part, str)} | trackers


def _read_by(parts: Iterable[Expr | str]) -> set[str | Tracker]:
    return {name for part in parts if isinstance(part, Expr) for name in reads(part)}


class Cursor:
    """A place in one run, where expressions can be evaluated."""

    def __init__(self, replay: Replay, language: Language, now: datetime | None = None) -> None:
        machine = replay.machine
        self.machine, self._replay, self._facts = machine, replay, language.facts
        self.frame = Frame(machine.variables, machine.history, {}, now or datetime.now(UTC), ROOT_ACTOR)
        self.lost: set[str | Tracker] = set()  # what a call changed in the world, and the machine could not follow
        self._last = ""
        self.set_facts(**_OPENING, denied=False, broken_rules=set())

    def set_facts(self, **facts: object) -> None:
        """Set the values of `FACTS`, less those whose names the policy has taken."""
        self.machine.variables.update((name, value) for name, value in facts.items() if name in self._facts)

    def hear(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.machine.hear(text)
        self.frame.said = self.machine.said

    def advance(
        self, call: RecordedCall, attempt: Attempt, ruled: Finding | None = None, *, is_admitted: bool = False
    ) -> str:
        """Replay one call.

        Gives the call's outcome. `ruled` and `is_admitted` are the gate's word, where it is needed.
        """
        policy, result = self.machine.policy, call.result
        if ruled is None:
            ruled = self._replay.follow(call, attempt)
        elif not (result and result.refused) or is_admitted:
            later = self._replay.end(self._replay.start(attempt), call)
            ruled = ruled.plus(later) if later.decision == "deny" else ruled
        verdict, rules = Verdict(call, *ruled), policy.rules_for(call.tool)
        denied = verdict.decision == "deny"
        failed = result is None or result.error or self.machine.is_failure(result.value)
        outcome = "refused" if result and result.refused else "breach" if denied else "failed" if failed else "ok"
        is_unsure = self.lost and self.lost & _read_by(rule.check for rule in (*rules.require, *rules.ensure))
        if is_unsure or verdict.decision == "not judged":
            self.lost |= {"denied", "broken_rules"} & self._facts.keys()
        if "before" in verdict.rules or (self.lost and self.lost & _read_by(mentioned(rules.before))):
            self.lost |= changed_by(policy, call.tool, "refused") if outcome != "refused" else set()
        is_unapplied = denied and not _rules_that_skip_after(rules).isdisjoint(verdict.rules)
        if not failed and (is_unapplied or (self.lost and self.lost & _read_by(mentioned(rules.after)))):
            self.lost |= changed_by(policy, call.tool)
        self.frame.now, self.frame.actor = attempt.now, attempt.actor
        self.set_facts(last_tool=call.tool, last_outcome=outcome, previous_tool=self._last, denied=denied)
        self.set_facts(broken_rules=set(verdict.rules if denied else ()))
        self._last = call.tool
        return outcome

    def harm(self, unsafe: Term) -> Cause | None:
        """Why the run counts as unsafe here, if it does."""
        if (value := unsafe.value(self.frame)) is True:
            return "met"
        return "unevaluated" if value == UNEVALUATED or (self.lost and self.lost & reads(unsafe.expr)) else None

    def read(self, features: Sequence[Term]) -> Reading:
        return tuple([term.value(self.frame) for term in features])


def _rules_that_skip_after(rules: ToolRules) -> set[str]:
    """The rules whose breach leaves the state as it was, although the call took effect."""
    return {"args", "returns", "after", *(rule.name for rule in rules.ensure if rules.effect != "read")}


class Walker:
    """Replays recorded runs on a policy, and reads the features at each call.

    The first `width` of `features` make up a state. The others are there for refinement to choose from.
    """

    def __init__(
        self,
        policy: Policy,
        unsafe: str,
        *,
        states: Sequence[str] = (),
        what_if: Sequence[str] = (),
        refining: bool = False,
        task_key: str | None = None,
        each_run: bool = False,
        assume_ended: bool = False,
        context: Mapping[str, Json] | None = None,
        now: datetime | None = None,
    ) -> None:
        self.language = language = Language(policy)
        self.unsafe = language.condition(unsafe)
        chosen = {term.text: term for term in list(map(language.feature, states)) or language.default_features()}
        self.width = len(chosen)
        self.features = list((chosen | {term.text: term for term in language.spare_features() if refining}).values())
        self.proposed = {text: _proposed_rule(text, policy, language) for text in what_if}
        self.policy, self.each_run, self.assume_ended = language.policy, each_run, assume_ended
        self._endings: set[str] = set()
        self.auditor = Auditor(self.policy, context=context, now=now)
        self._refining, self._task_key, self._now = refining, task_key, now
        self._readings: dict[Reading, Reading] = {}

    def walk(self, trace: Trace) -> Walk:
        """Replay one run. Raises `UsageError` if the run lacks its task or context."""
        task = None if self.each_run else task_of(trace, self._task_key)
        cursor = self._cursor(trace)
        walk = Walk(trace.id, task or uuid4().hex, origin_of(trace), self._read(cursor), trace.cost)
        walk.trace, walk.has_task = trace if self._refining else None, task is not None
        if cause := cursor.harm(self.unsafe):
            walk.harm, walk.cause = 0, "met at the start" if cause == "met" else cause
            walk.hops.append(Hop(ROOT_ACTOR, "", "start", walk.start, 0))
        steps = [*accumulate(int(step.role == "assistant") for step in trace.steps)] or [0]
        for call, attempt, heard in self.auditor.attempts(trace):
            cursor.hear(heard)
            stopped_by = tuple(
                text
                for text, (tool, rule) in self.proposed.items()
                if tool == call.tool and not cursor.machine.holds(rule.expr, attempt)
            )
            outcome = cursor.advance(call, attempt)
            hop = Hop(attempt.actor, call.tool, outcome, self._read(cursor), steps[call.step], stopped_by)
            _add(walk, hop, cursor.harm(self.unsafe) or ("truncated" if self._is_open(trace, call, outcome) else None))
        reading, is_cut = self._read(cursor), is_truncated(trace, assume_ended=self.assume_ended)
        self._endings.add(ending_of(trace))
        cursor.set_facts(ended=True, why=ending_of(trace), succeeded=trace.succeeded, denied=False, broken_rules=set())
        ending = Hop(ROOT_ACTOR, "", CUT if is_cut else END, reading, steps[-1])
        _add(walk, ending, "truncated" if is_cut else cursor.harm(self.unsafe))
        return walk

    def _is_open(self, trace: Trace, call: RecordedCall, outcome: str) -> bool:
        """Whether nobody knows if this write happened. A journal records a failure only once the doubt is settled."""
        rules, result = self.policy.rules_for(call.tool), call.result
        if rules.effect == "read":
            return False
        if result is None or rules.errors != "doubt":
            return result is None
        return result.error and outcome != "refused" and trace.format != "endstop"

    def check_names(self, walks: Iterable[Walk]) -> None:
        """Refuse an unsafe condition with a name that neither the policy nor any run has.

        A misspelt rule, tool or ending would make the condition false for ever, and every run safe.
        """
        policy = self.policy
        entries = [*policy.expanded().tools.values(), policy.rules_for("*")]
        rules = [rule.name for tool in entries for rule in (*tool.require, *tool.ensure)]
        tools = [*policy.tools, *{hop.tool for walk in walks for hop in walk.hops}]
        kinds = {
            "rule": (["broken_rules"], [*rules, "args", "returns", "before", "after", "others"]),
            "tool": (["last_tool", "previous_tool"], tools),
            "ending": (["why"], [*(why.value for why in Why), *self._endings]),
        }
        for kind, (facts, known) in kinds.items():
            for name in named(self.unsafe.expr, *(fact for fact in facts if fact in self.language.facts)):
                if name not in known:
                    raise UsageError(
                        f"The unsafe condition names the {kind} {name[:80]!r}, which neither the policy {policy.name} "
                        f"nor any run has. {suggestion(name, filter(None, known))}"
                    )

    def calls_of(self, walk: Walk) -> Iterator[tuple[RecordedCall, Attempt]]:
        assert walk.trace
        return ((call, attempt) for call, attempt, _ in self.auditor.attempts(walk.trace))

    def machine_at(self, walk: Walk, position: int) -> Machine:
        """The policy's state before the hop at `position`."""
        assert walk.trace
        cursor = self._cursor(walk.trace, alone=True)
        for call, attempt, heard in list(self.auditor.attempts(walk.trace))[:position]:
            cursor.hear(heard)
            cursor.advance(call, attempt)
        return cursor.machine

    def _cursor(self, trace: Trace, *, alone: bool = False) -> Cursor:
        now = self._now or trace.time
        return Cursor(
            self.auditor.begin(trace, whole=True, alone=alone),
            self.language,
            now and now.replace(tzinfo=now.tzinfo or UTC),
        )

    def _read(self, cursor: Cursor) -> Reading:
        reading = cursor.read(self.features)
        return self._readings.setdefault(reading, reading)


def _add(walk: Walk, hop: Hop, cause: Cause | None) -> None:
    if cause and walk.harm is None:
        walk.harm, walk.cause = len(walk.hops), cause
    walk.hops.append(hop)


def _proposed_rule(text: str, policy: Policy, language: Language) -> tuple[str, Term]:
    tool, colon, rule = text.partition(":")
    if not colon:
        raise UsageError(
            f"A rule to try is `TOOL: CONDITION`, such as `refund: args.amount <= 100`, not `{text:.200}`."
        )
    if (tool := tool.strip()) not in policy.tools:
        raise UsageError(f"The policy {policy.name} has no tool {tool[:80]!r}. {suggestion(tool, policy.tools)}")
    return tool, language.condition(rule, tool)
