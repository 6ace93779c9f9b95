"""What a policy would have decided about each call of a recorded run. The audit watches; it does not enforce.

- A call that the gate would have denied is reported. If it succeeded in the record, it still changes the state.
- An unanswered call changes nothing, and a failed one only `failures`.
- A result that breaks `returns` or `ensure` is a denial, and changes nothing.
"""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from endstop.core.codec import Json
from endstop.core.errors import UsageError
from endstop.core.events import ROOT_ACTOR
from endstop.policy import Attempt, Breach, Machine, Policy
from endstop.policy.machine import warn_of_typos
from endstop.policy.values import Mismatch, from_json
from endstop.traces.trace import RecordedCall, Trace

Decision = Literal["allow", "deny", "ask"]

_MALFORMED = (Breach("args", "The arguments are not a JSON object."),)


class Verdict(NamedTuple):
    """`reasons` are the rules that deny the call or, for `ask`, the roles that must approve it."""

    call: RecordedCall
    decision: Decision
    reasons: tuple[Breach, ...]

    @property
    def rules(self) -> list[str]:
        return [reason.rule for reason in self.reasons]


class Auditor:
    """Audits runs one after another. Runs with the same shared key see the same shared state, in the order given.

    `context` and `now` replace what a run's record says. `undated` counts the runs that were judged at the present
    time, because the policy reads `now` and nothing says when they happened.
    """

    def __init__(
        self, policy: Policy, *, context: Mapping[str, Json] | None = None, now: datetime | None = None
    ) -> None:
        self.policy = policy
        self.undated = 0
        self._context = dict(context or {})
        self._now = now if now is None or now.tzinfo else now.replace(tzinfo=UTC)
        self._present = datetime.now(UTC)
        self._shared: dict[str, dict[str, Json]] = {}
        self._reads_now = _reads_now(policy)
        warn_of_typos(policy, self._context)
        for name in self._context.keys() & policy.context.keys():
            try:
                from_json(self._context[name], policy.context[name].type, name)
            except Mismatch as error:
                raise UsageError(f"The context does not fit the policy {policy.name!r}: {error}.") from None

    def audit(self, trace: Trace) -> list[Verdict]:
        """A verdict for each call, in order. Raises `UsageError` if the run lacks context that the policy needs."""
        machine = self.begin(trace)
        verdicts = [judge(machine, call, attempt) for call, attempt in self.attempts(trace)]
        self.end(machine)
        return verdicts

    def begin(self, trace: Trace) -> Machine:
        machine = Machine(self.policy, self._context_of(trace) if self.policy.context else None)
        if (key := machine.shared_key()) in self._shared:
            machine.load_shared(self._shared[key])
        return machine

    def attempts(self, trace: Trace) -> Iterator[tuple[RecordedCall, Attempt]]:
        time = trace.time
        if self._reads_now and not (self._now or time):
            time = next((step.time for step in trace.steps if step.time), None)
            self.undated += time is None and bool(trace.calls)
        for call in trace.calls:
            time = call.time or time
            actor = trace.steps[call.step].agent or ROOT_ACTOR
            yield call, Attempt(call.tool, call.args, self._now or time or self._present, actor)

    def end(self, machine: Machine) -> None:
        if (key := machine.shared_key()) is not None:
            self._shared[key] = machine.snapshot(self.policy.shared)

    def _context_of(self, trace: Trace) -> dict[str, Json]:
        recorded = trace.metadata.get("context")
        context = {**trace.metadata, **(recorded if type(recorded) is dict else {}), **self._context}
        for name, variable in self.policy.context.items():
            if name not in context and variable.start is None:
                raise UsageError(
                    f"The policy needs {name!r} ({variable.type}) in the context, and the run's metadata has none. "
                    f"""Give --context '{{"{name}": ...}}', or a default in the policy"""
                )
        return context


def judge(machine: Machine, call: RecordedCall, attempt: Attempt) -> Verdict:
    """Moves the machine as the recorded result did."""
    ruling = machine.check(attempt)
    breaches = _MALFORMED if call.malformed else ruling.breaches
    if (result := call.result) and not result.refused:
        if result.error or machine.is_failure(result.value):
            machine.fail(attempt)
        elif later := machine.succeed(attempt, result.value):
            named = {breach.rule for breach in breaches}
            breaches += tuple(breach for breach in later if breach.rule not in named)
    if breaches:
        return Verdict(call, "deny", breaches)
    return Verdict(call, "ask" if ruling.asks else "allow", ruling.asks)


def _reads_now(policy: Policy) -> bool:
    def holds_now(node: object) -> bool:
        if getattr(node, "op", "") == "now":
            return True
        inside = node if isinstance(node, tuple) else getattr(node, "__dict__", {}).values()
        return any(map(holds_now, inside))

    return holds_now(tuple(policy.tools.values()))
