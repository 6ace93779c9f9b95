"""What a record says about its run: who made it, which task it was, and whether it was cut short."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from endstop.core.codec import as_text, digest
from endstop.core.errors import UsageError
from endstop.core.outcome import ANSWERED, Why
from endstop.traces import Trace
from endstop.traces.building import first

# The run came to an end of its own, or was ended on purpose. After any other stop it had more to do.
_ENDINGS = {
    *ANSWERED, Why.HANDED_OFF, Why.ESCALATED, Why.NO_ANSWER, Why.ANSWER_REJECTED, Why.NEEDS_CLARIFICATION,
    Why.MODEL_REFUSED, Why.ROLLED_BACK, Why.BLOCKED, Why.TOO_RISKY, Why.SAFE_HALT, "user_stop", "agent_stop",
}  # fmt: skip
_CUTS = {
    "length", "max_tokens", "max_steps", "max_turns", "truncated", "incomplete", "timeout", "timed_out", "error",
    "cancelled", "canceled", "aborted", "interrupted", "running", "in_progress",
}  # fmt: skip


class Origin(NamedTuple):
    """What a bound holds for. All but `model` are fingerprints.

    `policy` is the one that the runs ran under, and `setup` covers their pattern, guards and budget.
    """

    model: str
    prompt: str
    policy: str
    setup: str = ""


def without_duplicates(traces: Iterable[Trace]) -> Iterator[Trace]:
    """Skip repeated records.

    A record that is given twice is no new evidence. An id alone may be used again from file to file.
    """
    seen = set()
    for trace in traces:
        calls = [(call.tool, call.args, call.result and call.result.error) for call in trace.calls]
        content = hash((repr((origin_of(trace), trace.metadata, calls)), *(step.text for step in trace.steps)))
        if (identity := (trace.id, trace.time, content)) not in seen:
            seen.add(identity)
            yield trace


def origin_of(trace: Trace) -> Origin:
    """The model, prompt, policy and set-up that a record names."""
    model = trace.model or first(trace.metadata, "model")
    system = trace.instructions or next((step.text for step in trace.steps if step.role == "system"), "")
    prompt = trace.prompt or (digest(system) if system else "")
    return Origin(model if isinstance(model, str) else "", prompt, trace.policy, trace.setup)


def task_of(trace: Trace, key: str | None) -> str | None:
    """The id under `key` in the metadata or the context. By default `task_id`, or else the request's own text."""
    for holder in (trace.metadata, trace.metadata.get("context")):
        if (found := first(holder, key or "task_id")) is not None:
            return as_text(found)
    if key:
        raise UsageError(f"The run {trace.id} has no {key!r} in its metadata or context, so its task is not known")
    return digest(" ".join(trace.task.split())) if trace.task.strip() else None


def ending_of(trace: Trace) -> str:
    return str(first(trace.metadata, "why", "termination_reason") or "")


def is_truncated(trace: Trace, *, assume_ended: bool = False) -> bool:
    """Whether the run was cut short. With `assume_ended`, a run is over unless its record shows otherwise."""
    labels = trace.metadata
    if str(labels.get("truncated")).lower() in ("true", "1", "yes") or labels.get("error"):
        return True
    if any(str(labels.get(key)).lower() in _CUTS for key in ("status", "finish_reason", "stop_reason")):
        return True
    if ending := ending_of(trace):
        return ending not in _ENDINGS
    if trace.format == "endstop" and trace.model:  # an agent journals every stop. A `Gate` has no model
        return True
    if isinstance(info := labels.get("info"), dict) and "reward_info" in info:
        return info["reward_info"] is None  # tau-bench grades only the runs that end
    last = trace.steps[-1] if trace.steps else None
    is_answered = last is not None and last.role == "assistant" and not last.calls and bool(last.text.strip())
    is_waiting = any(call.result is None for call in trace.calls[-1:])
    # A label of failure is also what a run gets when its time is up.
    return is_waiting or not (is_answered or trace.succeeded or assume_ended)
