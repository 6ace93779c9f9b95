"""Steps a policy through one recorded run. It watches, and enforces nothing.

- A call that the policy denies still changes the state if the record says that it ran.
- A call that started holds its part of each limit, unless it is known to have failed.
- A result that breaks `returns` or `ensure` is a denial, and changes nothing.
"""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from endstop.core.codec import Json
from endstop.policy import Attempt, Breach, Machine, Ruling
from endstop.policy.changes import SharedState
from endstop.policy.totals import Amount, Charge, Reservation, Totals
from endstop.traces.trace import RecordedCall

Decision = Literal["allow", "deny", "ask", "not judged"]

_SEVERITY = ("allow", "ask", "not judged", "deny")
_MALFORMED = Ruling((Breach("args", "The arguments are not a JSON object."),))


class Verdict(NamedTuple):
    """The policy's decision on one call.

    `reasons` are the rules that deny the call, the roles that must approve it, or the facts that are missing.
    """

    call: RecordedCall
    decision: Decision
    reasons: tuple[Breach, ...]

    @property
    def rules(self) -> list[str]:
        return [reason.rule for reason in self.reasons]


class Finding(NamedTuple):
    """What the policy says at one point of a call's life."""

    decision: Decision = "allow"
    reasons: tuple[Breach, ...] = ()

    def plus(self, later: "Finding") -> "Finding":
        """The graver of the two, or the reasons of both."""
        if later.decision != self.decision:
            return max(self, later, key=lambda finding: _SEVERITY.index(finding.decision))
        named = {reason.rule for reason in self.reasons}
        return Finding(self.decision, self.reasons + tuple(each for each in later.reasons if each.rule not in named))


ALLOWED = Finding()


class Started(NamedTuple):
    attempt: Attempt
    reservations: tuple[Reservation, ...]


class Replay:
    """One run's machine, with the totals and the shared state that it has in common with other runs.

    With `shared`, the machine holds only the part that the latest call can touch, unless it is `whole`.
    """

    def __init__(
        self, machine: Machine, totals: Totals | None = None, shared: SharedState | None = None, *, whole: bool = False
    ) -> None:
        self.machine = machine
        self._totals, self._shared = totals or Totals(), shared
        self._excerpts = None if whole else shared
        self._own_totals: Totals | None = None  # what a dry run would have added
        self.is_synced = False  # while set, the shared variables are left as the record gave them
        if shared and whole:
            machine.load_shared(shared.json())

    def follow(self, call: RecordedCall, attempt: Attempt) -> Finding:
        """Judge a call, and take it through to its result."""
        found, result = self.check(attempt, malformed=bool(call.malformed)), call.result
        # Nothing tells the hook that the agent went on to refuse a call, so one that passed counts as attempted.
        if found is ALLOWED or (not result.refused if result else found.decision != "deny"):
            started, rules = self.start(attempt), self.machine.policy.rules_for(call.tool)
            if rules.errors == "doubt" and rules.effect != "read":  # no error gives its part of a limit back
                started = started._replace(reservations=())
            later = self.end(started, call)
            return found if later is ALLOWED else found.plus(later)
        return found

    def check(
        self,
        attempt: Attempt,
        started: Started | None = None,
        *,
        malformed: bool = False,
        seen: Callable[[Charge], Amount | None] | None = None,
    ) -> Finding:
        """Judge a call. What it has reserved since it `started` does not count against it.

        `seen` gives a total as the gate saw it, where that is known.
        """
        if malformed:
            return _finding(_MALFORMED)
        self._load(attempt)
        if charges := self.machine.charges(attempt):
            known = {charge.limit: total for charge in charges if seen and (total := seen(charge)) is not None}
            attempt = attempt._replace(used={**self._used(charges, started), **known})
        return _finding(self.machine.check(attempt))

    def finish(self, attempt: Attempt) -> Finding:
        """Judge the end of a turn."""
        self._load(attempt, finish=True)
        used = self._used(self.machine.finish_charges(attempt.now), None)
        return _finding(self.machine.check_finish(attempt._replace(used=used)))

    def _used(self, charges: tuple[Charge, ...], started: Started | None) -> Mapping[str, Amount]:
        used = self._totals.used(charges)
        for own in started.reservations if started else ():
            used[own.limit] = used.get(own.limit, 0) - own.amount
        own_totals = self._own_totals.used(charges) if self._own_totals else {}
        return {name: total + own_totals.get(name, 0) for name, total in used.items()}

    def go_dry(self) -> None:
        """From here on the run sees its own changes and reservations, and no other run does."""
        if self._own_totals is None:
            self._own_totals = Totals()
            self._shared = self._shared and SharedState(self._shared.json())
            self._excerpts = self._excerpts and self._shared

    def start(self, attempt: Attempt, *, is_real: bool = True, publishes: bool = True) -> Started:
        """Run a call's `before`, and reserve its part of each limit. Other runs see that only if it `is_real`."""
        self._load(attempt)
        self.machine.begin(attempt)
        self._publish(is_real and publishes)
        charges = self.machine.charges(attempt) if is_real else ()
        return Started(attempt, (self._own_totals or self._totals).reserve(charges, attempt.now) if charges else ())

    def release(self, started: Started) -> None:
        (self._own_totals or self._totals).release(started.reservations)

    def end(self, started: Started, call: RecordedCall, *, is_real: bool = True) -> Finding:
        """Take in a call's result, if it has one."""
        machine, attempt, result = self.machine, started.attempt, call.result
        if result is None or result.refused:
            return ALLOWED
        if result.error or machine.is_failure(result.value):
            machine.fail(attempt)
            if not result.counted:
                self.release(started)
            return ALLOWED
        self._load(attempt, result.value)
        review = machine.review(attempt, result.value) if machine.policy.facts else None
        breaches = machine.succeed(attempt, result.value, ensure=not (review and review.needs))
        self._publish(is_real)
        return _finding(review) if review and review.needs else Finding("deny", breaches) if breaches else ALLOWED

    def _load(self, attempt: Attempt, *result: Json, finish: bool = False) -> None:
        if self._excerpts and not self.is_synced:
            self.machine.load_shared(self.machine.excerpt(self._excerpts, attempt, *result, finish=finish))

    def _publish(self, is_real: bool) -> None:
        if self._shared and is_real:
            self._shared.apply(self.machine.changes)


def _finding(ruling: Ruling) -> Finding:
    if ruling.needs:
        names = dict.fromkeys(fact.name for fact in ruling.needs)
        return Finding("not judged", tuple(Breach(name, "The record holds no value of this fact.") for name in names))
    if ruling.breaches:
        return Finding("deny", ruling.breaches)
    return Finding("ask", ruling.asks) if ruling.asks else ALLOWED
