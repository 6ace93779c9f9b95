"""A run as the gate sees it: its ledger and its policy's state, folded from the same events."""

from collections.abc import Mapping
from decimal import Decimal

from endstop.core import events as ev
from endstop.core.codec import Json
from endstop.core.decisions import Answer
from endstop.core.errors import Diverged, PolicyError
from endstop.core.messages import Text
from endstop.core.outcome import moment
from endstop.gate.calls import CallRecord
from endstop.gate.ledger import Ledger
from endstop.gate.limits import amount_of
from endstop.gate.states import State
from endstop.policy import Attempt, Breach, FactCall, Machine, Policy, Ruling, Unavailable
from endstop.policy.changes import Change
from endstop.policy.frames import stack_move
from endstop.policy.machine import explain
from endstop.policy.totals import Totals

Facts = Mapping[FactCall, Json]
Used = Mapping[str, int | Decimal]


def users_words(event: ev.Event) -> str:
    """What the user says in an event, for the rules that use `said`, or ""."""
    if isinstance(event, ev.Said):  # what follows the first part is a guard's note, or an image
        return "".join(part.text for part in event.message.parts[:1] if isinstance(part, Text))
    if isinstance(event, ev.Decided) and isinstance(event.decision, Answer):
        return event.decision.text
    return event.text if isinstance(event, ev.Heard) else ""


def fact_of(event: ev.Fetched) -> tuple[FactCall, Json]:
    """A journalled fact, as the policy takes it."""
    return FactCall(event.fact, event.args), Unavailable(event.error) if event.error else event.value


class RunState:
    """A run's ledger and its policy's machine.

    A `strict` one, for a replay, also holds each recorded result to the policy's `ensure` rules.
    """

    def __init__(self, run_id: str, policy: Policy | None = None, *, strict: bool = False) -> None:
        self.ledger, self.policy, self.strict = Ledger(run_id), policy, strict
        self.machine: Machine | None = None
        self.frames: list[str] = []  # the calls that entered the open sub-task frames
        self.facts: dict[FactCall, Json] = {}  # for a replay, the last recorded value of each
        self.ruling = Ruling()  # for a replay, what the policy says of the last intent, or of the last denial
        self.used: Used = {}  # the totals of limits, as last journalled
        self.used_by_reads: dict[str, Used] = {}  # as each open read was admitted
        self.own_totals = Totals()  # of this run's calls alone, in a dry run or a replay
        self.changes: list[Change] = []  # to shared variables, until they are published; a dry run keeps them

    def apply(self, entry: ev.Entry) -> None:
        """Fold the run's next event."""
        self.ledger.apply(entry)
        event, machine = entry.event, self.machine
        if machine is None:
            self.machine = Machine(self.policy, self.ledger.context) if self.policy else None
        elif type(event) is ev.Admitted:
            self._begin(machine, self.ledger.calls[event.id], entry.at)
        elif type(event) is ev.Returned:
            self._return(machine, event, entry.at)
        elif type(event) is ev.Synced:
            machine.load_shared(event.state)
        elif type(event) is ev.Counted:
            self.used = {name: amount_of(total) for name, total in event.used.items()}
        elif type(event) is ev.Fetched and self.strict:
            self.facts.update([fact_of(event)])
        elif machine.policy.listens and (text := users_words(event)):
            machine.hear(text)

    def attempt(self, call: CallRecord, at: int, facts: Facts | None = None, used: Used | None = None) -> Attempt:
        return Attempt(call.tool, call.args, moment(at), call.actor, facts or self.facts, used or self.used)

    def publishes(self, call: CallRecord) -> bool:
        """Whether a call's changes reach other runs. What a shadow run should not have done must not make them room."""
        return not (call.shadowed and any(each.decision == "deny" for each in call.shadowed))

    def _recheck(self, machine: Machine, call: CallRecord, at: int) -> Ruling:
        """Judge a recorded call again. A limit that the recorded policy lacked counts this run's calls alone."""
        attempt = self.attempt(call, at)
        return machine.check(attempt._replace(used={**self.own_totals.used(machine.charges(attempt)), **self.used}))

    def _begin(self, machine: Machine, call: CallRecord, at: int) -> None:
        if self.strict:
            self.ruling = self._recheck(machine, call, at)
        if machine.policy.limits:
            if call.state is State.READING:
                self.used_by_reads[call.id] = self.used
            if self.strict or self.ledger.versions.mode == "dry_run":
                self.own_totals.reserve(machine.charges(self.attempt(call, at)), moment(at))
        if machine.policy.rules_for(call.tool).before:
            breaches = machine.begin(self.attempt(call, at))
            if breaches and self.ledger.versions.mode != "shadow":
                raise self._unaccounted(machine, call, breaches)
            self.changes += machine.changes if self.publishes(call) else ()

    def _return(self, machine: Machine, event: ev.Returned, at: int) -> None:
        call, result = self.ledger.calls[event.id], event.result
        self.used_by_reads.pop(call.id, None)
        if machine.policy.frames and result.happened:
            if (move := stack_move(machine.policy, call.tool)) > 0:
                self.frames.append(call.id)
            elif move < 0:
                del self.frames[-1:]
        if self.strict and event.by_policy:
            self.ruling = self._recheck(machine, call, at)
            if call.admitted and not self.ruling.breaches:
                self.ruling = machine.review(self.attempt(call, at), event.hidden)
        if not call.admitted or result.status == "denied" or event.unapplied:
            return
        # A write is one moment: its `after` sees the time that its rules saw.
        attempt = self.attempt(call, at if call.admitted.effect == "read" else call.admitted_at)
        if result.happened:
            breaches = machine.succeed(attempt, result.value if result.ok else event.hidden, ensure=self.strict)
            if machine.changes and self.publishes(call):
                self.changes += machine.changes
        else:
            breaches = machine.fail(attempt)
        if breaches:
            raise self._unaccounted(machine, call, breaches)

    def _unaccounted(self, machine: Machine, call: CallRecord, breaches: tuple[Breach, ...]) -> Exception:
        return (Diverged if self.strict else PolicyError)(
            f"The policy {machine.policy.path} cannot account for the call of {call.tool} that run "
            f"{self.ledger.run_id!r} already made: {explain(breaches)} The run is unchanged. "
            "Resume it under its old policy, or make the new one fit that call."
        )
