"""What a policy would have decided about each call of recorded runs.

A run is a row of moments. A journal records its own, so it is judged at the very points at which the gate judged it.
In any other record a call and its result are one moment.
"""

import os
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Literal

from endstop.core.codec import Json
from endstop.core.errors import UsageError
from endstop.core.events import ROOT_ACTOR
from endstop.policy import Attempt, Machine, Policy, load_policy
from endstop.policy.changes import SharedState
from endstop.policy.machine import check_context
from endstop.policy.totals import Amount, Charge, Totals
from endstop.policy.values import Mismatch, from_json
from endstop.traces.coding_logs import in_vocabulary, is_coding
from endstop.traces.formats.moments import counted_by
from endstop.traces.replay import ALLOWED, Finding, Replay, Started
from endstop.traces.replay import Decision as Decision
from endstop.traces.replay import Verdict as Verdict
from endstop.traces.spool import pickled, temporary_database
from endstop.traces.trace import Moment, Problem, RecordedCall, Trace

_SCHEMA = """
create table runs(number integer primary key, body);
create table moments(time, run, is_last, body);
create table findings(run, body);
create index findings_by_run on findings(run);
"""


class Auditor:
    """Audits runs. Those that it is given share the policy's limits and, by key, its shared state.

    `context` and `now` replace what a run's record says. `undated` counts the runs that were judged at the present
    time, because the time matters to the policy and nothing says when they happened. `recounted` names the limits
    and shared variables that were worked out from a journal's runs, and so lack those that were pruned.
    """

    def __init__(
        self,
        policy: Policy | str | os.PathLike[str],
        *,
        context: Mapping[str, Json] | None = None,
        now: datetime | None = None,
    ) -> None:
        self.policy = policy = policy if isinstance(policy, Policy) else load_policy(policy)
        self.undated = 0
        self.recounted: set[str] = set()
        self._context = dict(context or {})
        self._now = now if now is None or now.tzinfo else now.replace(tzinfo=UTC)
        self._present = datetime.now(UTC)
        self._totals = Totals()
        self._shared: defaultdict[str, SharedState] = defaultdict(SharedState)
        self._is_ordered = bool(policy.shared or policy.limits)  # whether one run bears on another
        self._needs_times = self._is_ordered or _reads_now(policy)
        check_context(policy, self._context)
        for name in self._context.keys() & policy.context.keys():
            try:
                from_json(self._context[name], policy.context[name].type, name)
            except Mismatch as error:
                raise UsageError(f"The context does not fit the policy {policy.name!r}: {error}.") from None

    def audit(self, trace: Trace) -> list[Verdict]:
        """A verdict for each call, taking the run to come after all those before it.

        Raises `UsageError` if the run lacks context that the policy needs.
        """
        trace = self._prepared(trace)
        run = self._run(self.begin(trace))
        moments = self._moments(trace)
        return _verdicts(
            trace, [(each.number, found, each.args) for each in moments if (found := run.apply(each)) is not ALLOWED]
        )

    def _run(self, replay: Replay) -> "_Run":
        # What the gate saw of other runs holds only for the context and the time that it had.
        return _Run(replay, self._now, self.recounted, trusts_record=not (self._now or self._context))

    def audit_all(
        self, traces: Iterable[Trace], *, on_problem: Callable[[Problem], None] | None = None
    ) -> Iterator[tuple[Trace, list[Verdict]]]:
        """Each run with its verdicts, in the order given. Calls are judged in order of time across all the runs.

        A run that cannot be audited goes to `on_problem`; without one, it raises `UsageError`.
        """

        def skip(trace: Trace, error: UsageError) -> None:
            if not on_problem:
                raise error
            on_problem(Problem(trace.source, str(error).removesuffix(".")))

        if self._is_ordered:
            yield from self._audit_by_time(traces, skip)
            return
        for trace in traces:
            try:
                verdicts = self.audit(trace)
            except UsageError as error:
                skip(trace, error)
            else:
                yield trace, verdicts

    def _audit_by_time(
        self, traces: Iterable[Trace], skip: Callable[[Trace, UsageError], None]
    ) -> Iterator[tuple[Trace, list[Verdict]]]:
        """Audit runs in order of time.

        Runs and moments wait on disk. Memory holds only the state of the runs that are under way at one time.
        """
        with closing(temporary_database(_SCHEMA)) as db:
            for number, trace in enumerate(traces):
                try:
                    trace = self._prepared(trace)
                    context = self._context_of(trace)
                    Machine(self.policy, context).shared_key()
                except UsageError as error:
                    skip(trace, error)
                    continue
                moments = list(self._moments(trace))
                db.execute("insert into runs values (?, ?)", (number, pickled(trace)))
                db.executemany("insert into moments values (?, ?, ?, ?)", _rows(number, context, moments))
            under_way: dict[int, _Run] = {}
            for number, is_last, body in db.execute("select run, is_last, body from moments order by time, rowid"):
                context, moment = pickle.loads(body)
                if number not in under_way:
                    under_way[number] = self._run(self._replay(context))
                if (found := under_way[number].apply(moment)) is not ALLOWED:
                    db.execute(
                        "insert into findings values (?, ?)", (number, pickled((moment.number, found, moment.args)))
                    )
                if is_last:
                    del under_way[number]
            for number, body in db.execute("select number, body from runs order by number"):
                trace, rows = (
                    pickle.loads(body),
                    db.execute("select body from findings where run = ? order by rowid", (number,)),
                )
                yield trace, _verdicts(trace, [pickle.loads(stored) for (stored,) in rows])

    def begin(self, trace: Trace, *, whole: bool = False, alone: bool = False) -> Replay:
        """A run's replay at its start. One that is `alone` leaves no mark on the others."""
        return self._replay(self._context_of(trace), whole=whole, alone=alone)

    def _replay(self, context: dict[str, Json], *, whole: bool = False, alone: bool = False) -> Replay:
        machine = Machine(self.policy, context)
        shared = None if (key := machine.shared_key()) is None else self._shared[key]
        if alone:
            return Replay(machine, None, shared and SharedState(shared.json()), whole=whole)
        return Replay(machine, self._totals, shared, whole=whole)

    def attempts(self, trace: Trace) -> Iterator[tuple[RecordedCall, Attempt, list[str]]]:
        """Each call, taken whole and in the record's order, with what the user has said since the one before."""
        facts = {moment.number: moment.facts for moment in trace.moments or () if moment.facts}
        heard: list[str] = []
        for moment in self._moments(replace(trace, moments=None)):
            if moment.call is None:
                heard.append(moment.text)
            else:
                yield moment.call, _attempt(moment._replace(facts=facts.get(moment.number)), self._now), heard
                heard = []

    def _prepared(self, trace: Trace) -> Trace:
        return in_vocabulary(trace, self.policy, self._context) if is_coding(trace, self.policy) else trace

    def _moments(self, trace: Trace) -> Iterator[Moment]:
        if trace.moments is not None:
            # The shared state that the gate saw serves only the policy that it had, and only if it had no other.
            is_same = {each.policy for each in trace.moments if each.policy} == {self.policy.digest}
            yield from (
                trace.moments
                if is_same
                else (each._replace(policy="") for each in trace.moments if each.kind != "sync")
            )
            return
        time = trace.time
        if self._needs_times and not time:
            times = [step.time for step in trace.steps] + [call.time for call in trace.calls]
            time = next(filter(None, times), None)
            self.undated += time is None and bool(trace.calls) and (self._is_ordered or not self._now)
        time = time or self._present
        said = _users_words(trace) if self.policy.listens else []
        numbered: Iterable[tuple[int, RecordedCall]] = enumerate(trace.calls)
        if trace.stops:
            numbered = sorted(enumerate([*trace.calls, *_stop_calls(trace)]), key=lambda each: each[1].step)
        for number, call in numbered:
            time = call.time or time
            while said and said[-1][0] < call.step:
                yield Moment("hear", time, text=said.pop()[1])
            kind: Literal["whole", "stop"] = "whole" if number < len(trace.calls) else "stop"
            yield Moment(kind, time, number, call, trace.steps[call.step].agent)

    def _context_of(self, trace: Trace) -> dict[str, Json]:
        if not self.policy.context:
            return {}
        recorded = trace.metadata.get("context")
        context = {**trace.metadata, **(recorded if type(recorded) is dict else {}), **self._context}
        for name, variable in self.policy.context.items():
            if name not in context and variable.start is None:
                raise UsageError(
                    f"The policy needs {name!r} ({variable.type}) in the context, and the run's metadata has none. "
                    f"""Give --context '{{"{name}": ...}}', or a default in the policy"""
                )
        return {name: context[name] for name in self.policy.context if name in context}


class _Run:
    """Applies a run's moments to its replay."""

    def __init__(self, replay: Replay, now: datetime | None, recounted: set[str], *, trusts_record: bool) -> None:
        self._recounted = recounted
        self._replay, self._now, self._trusts_record = replay, now, trusts_record
        self._started: dict[int, Started] = {}

    def apply(self, moment: Moment) -> Finding:
        replay, kind, call = self._replay, moment.kind, moment.call
        replay.is_synced = self._trusts_record and bool(moment.policy)
        if kind == "sync":
            if replay.is_synced:
                replay.machine.load_shared(moment.args or {})
            return ALLOWED
        if call is None:
            replay.machine.hear(moment.text)
            return ALLOWED
        attempt = _attempt(moment, self._now)
        if kind == "whole":
            return replay.follow(call, attempt)
        if kind == "stop":
            return replay.finish(attempt._replace(tool=""))
        if moment.is_dry:
            replay.go_dry()
        if not replay.is_synced and kind in ("check", "start"):
            self._recounted.update(replay.machine.policy.shared)
        seen = partial(self._seen, moment) if moment.used is not None else None
        is_real, started = not moment.is_copy, self._started.get(moment.number)
        if kind in ("check", "start"):
            found = ALLOWED if moment.is_copy else replay.check(attempt, started, seen=seen)
            if kind == "start":
                if started:  # a repeat takes the place of the try that may have happened
                    replay.release(started)
                self._started[moment.number] = replay.start(attempt, is_real=is_real, publishes=not moment.is_shadow)
            return found
        if not started:
            return ALLOWED
        del self._started[moment.number]
        if kind == "release":
            replay.release(started)
            return ALLOWED
        # Reads overlap, so the gate judges one again when its result arrives. A write is one moment.
        is_read = moment.is_read and not replay.machine.policy.rules_for(call.tool).before
        found = replay.check(attempt, started, seen=seen) if is_read and not moment.is_copy else ALLOWED
        if found.decision == "deny" and kind == "withhold":
            return found
        attempt = attempt if moment.is_read else attempt._replace(now=started.attempt.now)
        return found.plus(replay.end(started._replace(attempt=attempt), call, is_real=is_real and not moment.is_shadow))

    def _seen(self, moment: Moment, charge: Charge) -> Amount | None:
        """The total that the gate saw, if it can be used.

        Another policy's rules may read a total that the gate did not, or under another key.
        """
        total = None
        if self._trusts_record and moment.used and (charge.amount is not None or moment.policy):
            total = moment.used.get(counted_by(self._replay.machine.policy.limits[charge.limit]))
        if total is None and not self._replay.is_synced:
            self._recounted.add(charge.limit)
        return total


def _attempt(moment: Moment, now: datetime | None) -> Attempt:
    assert moment.call
    args = moment.call.args if moment.args is None else moment.args
    attempt = Attempt(moment.call.tool, args, now or moment.time, moment.actor or ROOT_ACTOR)
    return attempt._replace(facts=moment.facts) if moment.facts else attempt


def _rows(run: int, context: dict[str, Json], moments: list[Moment]) -> Iterator[tuple[float, int, bool, bytes]]:
    """A run's moments as rows, for sorting by time.

    A run's moments keep their order, even where its clock went back.
    """
    latest = float("-inf")
    for at, moment in enumerate(moments):
        latest = max(latest, moment.time.timestamp())
        yield latest, run, at == len(moments) - 1, pickled((None if at else context, moment))


def judged_calls(trace: Trace) -> list[int]:
    """The places of the calls that get a verdict. Those that a fork copied are judged in the run that made them."""
    copied = {moment.number for moment in trace.moments or () if moment.is_copy}
    return [at for at in range(len(trace.calls)) if at not in copied]


def _verdicts(trace: Trace, findings: list[tuple[int, Finding, dict[str, Json] | None]]) -> list[Verdict]:
    """Each call's verdict.

    A verdict shows the arguments that it was reached on, which an approver may then have changed.
    """
    verdicts = [Verdict(call, *ALLOWED) for call in (*trace.calls, *_stop_calls(trace))]
    for at, found, args in findings:
        call, decision, reasons = verdicts[at]
        merged = Finding(decision, reasons).plus(found)
        if args is not None and args != call.args and merged.decision != decision:
            call = replace(call, args=args)
        verdicts[at] = Verdict(call, *merged)
    if trace.stops:  # only one that is refused is listed
        listed = (each for at, each in enumerate(verdicts) if at < len(trace.calls) or each.reasons)
        return sorted(listed, key=lambda each: each.call.step)
    return [verdicts[at] for at in judged_calls(trace)] if trace.moments else verdicts


def _stop_calls(trace: Trace) -> list[RecordedCall]:
    """The ends of turns, as calls of `finish`."""
    return [RecordedCall("finish", {}, "", step, time=trace.steps[step].time) for step in trace.stops]


def _users_words(trace: Trace) -> list[tuple[int, str]]:
    """The user's messages with their steps, latest first. A team's members use that role under other names."""
    steps = [step for step in trace.steps if step.role == "user"]
    return [(step.index, step.text) for step in reversed(steps) if step.agent in ("", steps[0].agent)]


def _reads_now(policy: Policy) -> bool:
    checks = (expr for rules in policy.expanded().tools.values() for expr in rules.expressions())
    return any(part.op == "now" for check in checks for part in check.walk())
