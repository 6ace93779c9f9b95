"""What a policy would have decided about each call of a recorded run. The audit watches; it does not enforce.

- A call that the gate would have denied is reported. If it succeeded in the record, it still changes the state.
- An unanswered call changes nothing, and a failed one only `failures`.
- A result that breaks `returns` or `ensure` is a denial, and changes nothing.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from endstop.core.codec import Json
from endstop.policy import Attempt, Breach, Machine, Policy
from endstop.traces.trace import ToolCall, Trace

Decision = Literal["allow", "deny", "ask"]


class Verdict(NamedTuple):
    """`reasons` are the rules that deny the call or, for `ask`, the roles that must approve it."""

    call: ToolCall
    decision: Decision
    reasons: tuple[Breach, ...]


def audit(
    policy: Policy, trace: Trace, *, context: Mapping[str, Json] | None = None, now: datetime | None = None
) -> list[Verdict]:
    """A verdict for each call, in order."""
    machine = Machine(policy, context)
    return [_judge(machine, call, now or trace.steps[call.step].time or datetime.now(UTC)) for call in trace.calls]


def _judge(machine: Machine, call: ToolCall, now: datetime) -> Verdict:
    attempt = Attempt(call.tool, call.args, now)
    ruling = machine.check(attempt)
    breaches = ruling.breaches
    if result := call.result:
        if result.error or machine.is_failure(result.value):
            machine.fail(attempt)
        else:
            breaches += tuple(breach for breach in machine.succeed(attempt, result.value) if breach not in breaches)
    if breaches:
        return Verdict(call, "deny", breaches)
    return Verdict(call, "ask" if ruling.asks else "allow", ruling.asks)
