"""Tries a policy beside the one that enforces, on the calls that the journal records.

No process that runs agents takes part, so a trial needs no deploy, costs a call nothing and cannot change a decision.
A limit that both policies have gets the totals that the gate saw. Others are worked out from the journal's runs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial

from endstop.core import events as ev
from endstop.core.codec import Json, to_bytes
from endstop.core.errors import JournalError, UsageError, suggestion
from endstop.journal.chain import unseal, verified
from endstop.journal.index import ERASED, EVERY_RUN
from endstop.journal.policies import PolicyRow
from endstop.journal.store import Store
from endstop.policy import Policy
from endstop.runtime.operator import changes
from endstop.runtime.operator.changes import OperatorChange
from endstop.runtime.setup import PolicySource, as_policy
from endstop.runtime.stored_names import NameBook, policy_of


@dataclass(frozen=True)
class Difference:
    """A call on which the two policies differ. `reasons` are the candidate's, by rule."""

    run_id: str
    call_id: str
    tool: str
    args: dict[str, Json]
    at: datetime
    enforced: str
    shadow: str
    reasons: dict[str, str]


@dataclass(frozen=True)
class ShadowReport:
    """The results of one trial.

    `calls` counts those judged since the trial began. `problems` says why any run could not be.
    """

    policy: str
    digest: str
    by: str
    since: datetime
    calls: int
    differences: tuple[Difference, ...]
    problems: tuple[str, ...]


class Shadow:
    """The trials of a journal. Each enforcing policy, known by its name, has at most one."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def start(self, policy: PolicySource, *, beside: str | None = None, by: str, reason: str) -> None:
        """Try `policy` from now on, beside the enforcing one of the same name, or of the name `beside`."""
        if (candidate := as_policy(policy)) is None:
            raise UsageError("A trial needs a policy: a file's path, or a Policy.")
        name, known = beside or candidate.name, {row.name for row in self._store.policies.all() if row.at}
        if name not in known:
            raise UsageError(f"No policy named {name!r} has enforced in this journal. {suggestion(name, known)}")
        text = PolicyRow(candidate.digest, candidate.name, to_bytes(candidate.whole_text), 0)  # no process uses it
        event = changes.changed("shadow start", by, reason, policy=name, digest=candidate.digest)
        changes.commit(self._store, event, [text.adding()])

    def stop(self, policy: str, *, by: str, reason: str = "") -> None:
        """End the trial beside the policy of this name."""
        self._trials(policy)
        changes.commit(self._store, changes.changed("shadow stop", by, reason, needs_reason=False, policy=policy))

    def report(self, policy: str | None = None) -> list[ShadowReport]:
        """Where each candidate would have decided otherwise. It reads every run of the enforcing policy."""
        return [self._report(name, trial) for name, trial in self._trials(policy).items()]

    def _trials(self, wanted: str | None) -> dict[str, OperatorChange]:
        latest = {it.detail["policy"]: it for it in changes.history(self._store) if it.action.startswith("shadow ")}
        trials = {name: change for name, change in latest.items() if change.action == "shadow start"}
        if wanted is not None and wanted not in trials:
            raise UsageError(f"No trial runs beside {wanted!r}. {suggestion(wanted, trials)}")
        return trials if wanted is None else {wanted: trials[wanted]}

    def _report(self, name: str, trial: OperatorChange) -> ShadowReport:
        from endstop.traces.audit import Auditor, judged_calls
        from endstop.traces.formats.journals import trace_of

        candidate: Policy | None = policy_of(self._store, trial.detail["digest"])
        if candidate is None:
            raise JournalError(f"The text of the candidate for {name!r} is not in the journal. Start the trial again.")
        problems, differences, calls = list[str](), list[Difference](), 0
        policies = cache(partial(policy_of, self._store))
        traces = (trace_of(run_id, entries, run_id, policies) for run_id, entries in self._runs(name, problems))
        for trace, verdicts in Auditor(candidate).audit_all(traces, on_problem=lambda it: problems.append(str(it))):
            recent = [
                (at, it)
                for at, it in zip(judged_calls(trace), verdicts, strict=True)
                if it.call.time and it.call.time >= trial.at
            ]
            recorded = _recorded(self._entries(trace.id)) if recent else []
            calls += len(recent)
            for at, (call, decision, reasons) in recent:
                if (id := recorded[at][0]) and decision != recorded[at][1] and call.time:
                    found = call.tool, call.args, call.time, recorded[at][1], decision, dict(reasons)
                    differences.append(Difference(trace.id, id, *found))
        differences.sort(key=lambda each: each.at)
        return ShadowReport(name, candidate.digest, trial.by, trial.at, calls, tuple(differences), tuple(problems))

    def _runs(self, name: str, problems: list[str]) -> Iterator[tuple[str, list[ev.Entry]]]:
        """Each run that began under a version of the policy."""
        book = NameBook(self._store)
        scope = book.stored_policy(name)
        digests = {row.digest for row in self._store.policies.all() if book.stored_policy(row.name) == scope}
        for run in (run for run in self._store.walk(EVERY_RUN) if run.status != ERASED):
            try:
                opened = (first := self._store.first(run.run_id)) and unseal(first).event
                if isinstance(opened, ev.Opened) and opened.versions.policy in digests:
                    yield run.run_id, self._entries(run.run_id)
            except JournalError as error:
                problems.append(str(error))

    def _entries(self, run_id: str) -> list[ev.Entry]:
        return list(map(unseal, verified(self._store.read(run_id))))


def _recorded(entries: Sequence[ev.Entry]) -> list[tuple[str, str]]:
    """Each call's id, and the gravest thing that its own policy said of it."""
    said: dict[str, str] = {}
    others = {("", "operator")}  # the roles that a guard or the gate itself calls for
    for _, _, event in entries:
        match event:
            case ev.Proposed():
                said[event.id] = "allow"
            case ev.Judged():
                others.add((event.id, event.role))
            case ev.Awaiting() if said.get(event.id) == "allow" and not others & {
                ("", event.role),
                (event.id, event.role),
            }:
                said[event.id] = "ask"
            case ev.Shadowed() if said.get(event.id) in ("allow", "ask"):
                said[event.id] = event.decision
            case ev.Returned(by_policy=True):
                said[event.id] = "deny"
    return list(said.items())
