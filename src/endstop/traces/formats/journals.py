"""Endstop's own journal. The calls are those that reached the gate, with the arguments that it judged."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cache, partial

from endstop.core import events as ev
from endstop.core.budget import Budget
from endstop.core.codec import Json, digest
from endstop.core.errors import JournalError, PolicyError
from endstop.core.messages import Message
from endstop.core.outcome import Why, moment
from endstop.journal import is_url, open_store
from endstop.journal.chain import unseal, verified
from endstop.journal.index import ERASED
from endstop.journal.store import SHARED_PREFIX, Store
from endstop.policy import Policy, restore_policy
from endstop.traces.building import Builder
from endstop.traces.formats.moments import MomentFold, Policies
from endstop.traces.trace import Problem, RecordedCall, Step, Trace

_EVERY = 2**62


def read_journal(path: str) -> Iterator[Trace | Problem]:
    """The runs, oldest first, less those that were erased. One whose chain is broken is a problem."""
    store = open_store(path)
    path = store.location if is_url(path) else path  # without its password
    try:
        if not store.exists():
            raise JournalError("There is no journal in this database")
        indexed = {summary.run_id: summary.status for summary in reversed(store.summaries(limit=_EVERY))}
        streams = dict.fromkeys([*indexed, *store.streams()])
    except JournalError as error:
        yield Problem(path, str(error))
        return
    policies = cache(partial(_stored_policy, store))
    for run_id in streams:
        if not run_id.startswith(SHARED_PREFIX) and indexed.get(run_id) != ERASED:
            try:
                yield trace_of(run_id, map(unseal, verified(store.read(run_id))), path, policies)
            except JournalError as error:
                yield Problem(path, str(error))


def _stored_policy(store: Store, digest: str) -> Policy | None:
    row = store.policies.get(digest)
    try:
        return row and restore_policy(row.text.decode("utf-8", "surrogatepass"), path=row.name)
    except PolicyError:  # written by a later release; its totals are then worked out anew
        return None


def trace_of(run_id: str, entries: Iterable[ev.Entry], source: str = "", policies: Policies | None = None) -> Trace:
    """A journalled run as a trace. With the journal's `policies`, its moments hold the totals that the gate saw."""
    fold, moments = _Fold(Trace(run_id, source, "endstop")), MomentFold(policies)
    for entry in entries:
        fold.apply(entry)
        moments.apply(entry, fold.builder.trace.calls)
    fold.builder.trace.moments = moments.done()
    return fold.builder.done()


def fingerprints(versions: ev.Versions) -> tuple[str, str, str]:
    """The model; the prompt, which its tools are part of; and the policy, with the mode if it was not enforced."""
    prompt = (
        digest([versions.instructions, sorted(versions.tools.items())]) if versions.tools else versions.instructions
    )
    mode = "" if versions.mode == "enforce" else f" in {versions.mode} mode"
    return versions.model, prompt, (versions.policy or "none" * bool(mode)) + mode


class _Fold:
    def __init__(self, trace: Trace) -> None:
        self.builder = Builder(trace)
        self._is_gated = False  # a `Gate` is never told that its run is over, but for an answer that it accepts
        self._own_budget: Budget | None = None  # not one given at a resume, which only the long runs would have
        self._speakers: dict[str, str] = {}
        self._replies: dict[str, Step] = {}
        self._calls: dict[str, RecordedCall] = {}
        self._drafts: dict[str, list[Step]] = {}  # what each speaker's model has said since its last team message

    def apply(self, entry: ev.Entry) -> None:
        builder, trace, time = self.builder, self.builder.trace, moment(entry.at)
        match event := entry.event:
            case ev.Opened():
                trace.time, trace.metadata = time, {"agent": event.agent, "context": event.context}
                self._is_gated, self._own_budget = bool(event.owner), event.budget
                self._note(event.versions)
            case ev.Noted(topic="evaluation", data={"version": 1, "passed": bool() | None as passed}):
                trace.succeeded = passed
            case ev.Resumed():
                trace.succeeded = None  # a label judges the run as it was then
                if not self._is_gated:
                    trace.metadata.pop("why", None)
                self._note(event.versions or ev.Versions())
            case ev.Said():
                builder.step("user", event.message.text, "", time)
            case ev.Heard():
                builder.step("user", event.text, "", time)
            case ev.Prompted():
                self._speakers[event.id] = _name(event.actor)
                system = (added.text for added in event.added if isinstance(added, Message) and added.role == "system")
                trace.instructions = trace.instructions or next(system, "")
            case ev.Replied():
                step = builder.step("assistant", event.reply.message.text, self._speakers.pop(event.id, ""), time)
                self._replies.update((made.id, step) for made in event.reply.message.calls)
                self._drafts.setdefault(step.agent, []).append(step)
                trace.cost += event.reply.usage.cost
            case ev.Noted(topic="conversation", data={"version": 1, "message": dict(message)}):
                self._deliver(message, is_own="cue" in event.data, time=time)
            case ev.Completed(value=dict(checked)) if self._is_gated and event.id.startswith("f:"):
                if not checked.get("objection"):
                    trace.metadata["why"] = Why.DONE.value
            case ev.Proposed():
                if self._is_gated:
                    trace.metadata.pop("why", None)
                proposer = self._replies.pop(event.call_id, None)
                if proposer is None or proposer.agent != _name(event.actor):
                    proposer = builder.step("assistant", "", _name(event.actor), time)
                made = RecordedCall(event.tool, event.args, event.call_id or event.id, proposer.index, time=time)
                proposer.calls += (made,)
                trace.calls.append(made)
                self._calls[event.id] = made
            case ev.Bound() if event.id in self._calls:
                self._calls[event.id].args = event.args
            case ev.Admitted() if event.id in self._calls:
                self._calls[event.id].time = time
            case ev.Doubted(halted=True) if event.id in self._calls:
                step = builder.step("tool", "", "", time)
                step.text = builder.answer(self._calls[event.id], event.value, error=False).text
            case ev.Returned() if event.id in self._calls:
                builder.step("tool", event.result.text, "", time)
                self._answer(self._calls.pop(event.id), event)
            case ev.Stopped():
                trace.metadata["why"] = event.why.value

    def _note(self, versions: ev.Versions) -> None:
        """Note the versions that a run worked under. A run that was resumed under other versions names them all."""
        trace = self.builder.trace
        earlier = trace.model, trace.prompt, trace.policy
        trace.model, trace.prompt, trace.policy = map(_then, earlier, fingerprints(versions))
        if versions.model or versions.guards:
            setup = digest([versions.pattern, versions.guards, self._own_budget or versions.budget])
            trace.setup = _then(trace.setup, setup)

    def _deliver(self, message: dict[str, Json], *, is_own: bool, time: datetime) -> None:
        """A team's message, as its readers got it. The replies that led up to it were the sender's thoughts."""
        sender, text = str(message.get("role")), str(message.get("payload"))
        if sender == "user":
            if message.get("act") != "task":  # which the run has recorded already
                self.builder.step("user", text, "", time)
            return
        drafts = self._drafts.pop(sender, [])
        for draft in drafts:
            draft.note = "thought"
        is_reply = is_own and drafts and not drafts[-1].calls
        step = drafts[-1] if is_reply else self.builder.step("assistant", "", sender, time)
        calls = message.get("calls") if message.get("reported") else None
        failed = [call for call in calls if isinstance(call, dict) and call.get("error")] if type(calls) is list else []
        step.text = text + "".join(f"\n[Status: a call of {call.get('tool')} failed.]" for call in failed)
        step.note = f"-> {message.get('to')}"

    def _answer(self, made: RecordedCall, event: ev.Returned) -> None:
        result = event.result
        if event.hidden is not None:  # the tool's answer, which the model was not given
            self.builder.answer(made, event.hidden, error=result.status == "failed")
        else:
            value = result.value if result.happened else result.reason
            recorded = self.builder.answer(made, value, error=not result.happened)
            recorded.refused, recorded.counted = result.status == "denied", result.counted


def _then(earlier: str, latest: str) -> str:
    return " then ".join(dict.fromkeys(filter(None, [*earlier.split(" then "), latest])))


def _name(actor: str) -> str:
    return "" if actor == ev.ROOT_ACTOR else actor
