"""Why a call was allowed, asked about or denied, worked out again from the journal alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from endstop.core import events as ev
from endstop.core.codec import Json, jsonable
from endstop.core.decisions import Approve, Reject, Resolve
from endstop.core.errors import PolicyError, UsageError, suggestion
from endstop.core.outcome import moment
from endstop.gate.run import RunState, fact_of
from endstop.journal.store import Store
from endstop.policy import FactCall, Policy
from endstop.runtime.stored_names import policy_of


@dataclass(frozen=True)
class RuleResult:
    """One rule, as it applied to a call.

    `kind` is `args`, `require`, `limit`, `approve` or `before`. `values` holds what each part of `text` read.
    """

    kind: str
    name: str
    text: str
    verdict: str
    values: dict[str, Json]
    cause: str = ""


@dataclass(frozen=True)
class Signature:
    """A person's part in a call. `decision` is `approved`, `rejected`, `expired`, `done`, `not done` or `waiting`."""

    role: str
    decision: str
    by: str
    at: datetime
    note: str = ""


@dataclass(frozen=True)
class Explanation:
    """A call's latest decision: `allow`, `ask`, `deny`, or `undecided`. `outcome` is its result's status, if any.

    `policy_text` is the policy as it was then. It is empty, as `rules` are, if the journal does not have it.
    """

    run_id: str
    call_id: str
    tool: str
    args: dict[str, Json]
    at: datetime
    decision: str = "undecided"
    outcome: str = ""
    reason: str = ""
    mode: str = "enforce"
    policy: str = ""
    policy_digest: str = ""
    policy_text: str = field(default="", repr=False)
    rules: tuple[RuleResult, ...] = ()
    people: tuple[Signature, ...] = ()
    guards: tuple[ev.Judged, ...] = ()


def explain(store: Store, run_id: str, entries: Sequence[ev.Entry], call: str | None) -> list[Explanation]:
    """Each call of a run or the one that `call` names: by its id, the model's id, its key, or its number from 1."""
    found, decided = _outline(run_id, entries)
    if call is not None:
        proposed = [event for _, _, event in entries if isinstance(event, ev.Proposed)]
        named = [it.id for it in proposed if call in (it.id, it.call_id) or it.id == f"k:{call}"]
        named = named or [it.id for number, it in enumerate(proposed, 1) if call == str(number)]
        if not named:
            raise UsageError(f"Run {run_id!r} has no call {call!r}. {suggestion(call, found)}")
        found = {id: found[id] for id in named}
    for digest in {each.policy_digest for each in found.values()}:
        if policy := policy_of(store, digest):
            due = {decided[id]: id for id, each in found.items() if each.policy_digest == digest and id in decided}
            found |= {
                id: replace(found[id], policy=policy.name, policy_text=policy.whole_text, rules=rules)
                for id, rules in _rules(run_id, policy, entries, due).items()
            }
    return list(found.values())


def _outline(run_id: str, entries: Sequence[ev.Entry]) -> tuple[dict[str, Explanation], dict[str, int]]:
    """Each call without its rules, and the number of the event that records its latest decision."""
    found, decided, versions = dict[str, Explanation](), dict[str, int](), ev.Versions()
    asked: dict[str, ev.Awaiting] = {}
    writing = ""

    def update(id: str, **changes: Json) -> None:
        if id in found:
            found[id] = replace(found[id], **changes)

    def decide(id: str, decision: str, entry: ev.Entry, **changes: Json) -> None:
        decided[id] = entry.seq
        update(id, decision=decision, at=moment(entry.at), policy_digest=versions.policy, mode=versions.mode, **changes)

    def sign(id: str, signature: Signature) -> None:
        earlier = found[id].people if id in found else ()
        update(id, people=(*(it for it in earlier if (it.role, it.decision) != (signature.role, "waiting")), signature))

    for entry in entries:
        match event := entry.event:
            case ev.Opened() | ev.Resumed():
                versions = event.versions or versions
            case ev.Proposed():
                found[event.id] = Explanation(run_id, event.id, event.tool, jsonable(event.args), moment(entry.at))
            case ev.Bound():
                update(event.id, args=jsonable(event.args))
                if event.refusal and event.id in found:
                    update(event.id, reason=f"An edit was taken back: {event.refusal}")
            case ev.Judged() if event.id in found:
                update(event.id, guards=(*found[event.id].guards, event))
            case ev.Shadowed():
                update(event.id, reason=f"If enforced, the policy would {event.decision}: {event.reason}")
            case ev.Awaiting():
                asked[event.pending] = event
                decide(event.id, "ask", entry)
                sign(event.id, Signature(event.role, "waiting", "", moment(entry.at), event.text))
            case ev.Decided(decision=Approve() | Reject() as given) if event.pending in asked:
                sign(asked[event.pending].id, _signature(asked[event.pending].role, given, entry.at))
            case ev.Decided(decision=Resolve(done=done, by=by)):
                sign(writing, Signature("operator", "done" if done else "not done", by, moment(entry.at)))
            case ev.Admitted():
                writing = writing if event.effect == "read" else event.id
                decide(event.id, "allow", entry, outcome="")
            case ev.Doubted():
                update(event.id, outcome="halted" if event.halted else "in_doubt", reason=event.reason)
            case ev.Returned(result=result) if result.status == "denied":
                decide(event.id, "deny", entry, outcome="denied", reason=result.reason)
            case ev.Returned(result=result):
                update(event.id, outcome=result.status, **({"reason": result.reason} if result.reason else {}))
    return found, decided


def _signature(role: str, given: Approve | Reject, at: int) -> Signature:
    if isinstance(given, Approve):
        return Signature(role, "approved", given.by, moment(at), "It edited the arguments." if given.args else "")
    return Signature(role, "rejected" if given.by else "expired", given.by, moment(at), given.reason)


class RuleReader:
    """Folds a run under one policy, so that a call can be judged again as things then stood."""

    def __init__(self, run_id: str, policy: Policy) -> None:
        self.state = RunState(run_id, policy)
        self._facts: dict[str, dict[FactCall, Json]] = {}

    def apply(self, entry: ev.Entry) -> bool:
        """Fold the next event. Gives `False` if the run went on under another policy, which this one cannot follow."""
        if isinstance(entry.event, ev.Fetched):
            self._facts.setdefault(entry.event.id, {}).update([fact_of(entry.event)])
        try:
            self.state.apply(entry)
        except (PolicyError, UsageError):
            return False
        return True

    def rules(self, id: str, entry: ev.Entry) -> tuple[RuleResult, ...]:
        """The rules of a call, if `entry` is the next event and records its decision."""
        if not ((state := self.state).machine and _was_judged(state, id, entry.event)):
            return ()
        attempt = state.attempt(state.ledger.calls[id], entry.at, self._facts.get(id))
        return tuple(RuleResult(*each) for each in state.machine.explain(attempt))


def _rules(
    run_id: str, policy: Policy, entries: Sequence[ev.Entry], due: dict[int, str]
) -> dict[str, tuple[RuleResult, ...]]:
    """The rules of each call in `due`, just before the event of that number."""
    reader, found = RuleReader(run_id, policy), dict.fromkeys(due.values(), tuple[RuleResult, ...]())
    for entry in entries[: max(due, default=0)]:
        if id := due.get(entry.seq):
            found[id] = reader.rules(id, entry)
        if not reader.apply(entry):
            break
    return found


def _was_judged(state: RunState, id: str, event: ev.Event) -> bool:
    """Whether the rules judged a call.

    A call that a guard, a person or its own arguments stopped may not have reached the rules, or seen the totals.
    """
    return id in state.ledger.calls and (not isinstance(event, ev.Returned) or event.by_policy)
