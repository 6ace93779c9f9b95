"""The points in a journalled run at which the gate judged a call or moved the policy's state."""

from collections.abc import Callable, Hashable

from endstop.core import events as ev
from endstop.core.outcome import moment
from endstop.gate.limits import amount_of
from endstop.gate.run import fact_of, users_words
from endstop.policy import Policy
from endstop.policy.ir import Limit
from endstop.policy.totals import Amount
from endstop.traces.trace import Moment, RecordedCall

Policies = Callable[[str], Policy | None]  # by digest


def counted_by(limit: Limit) -> Hashable:
    """What a limit counts. The same for two limits that have the same totals, whatever their `max`."""
    return limit.name, limit.kind, limit.sources, limit.per, limit.within, limit.each, limit.zone


class MomentFold:
    def __init__(self, policies: Policies | None) -> None:
        self._policies, self._digest = policies, ""
        self._counted: dict[str, str] = {}
        self._moments: dict[int, Moment] = {}  # by the number of its event
        self._calls: dict[str, Moment] = {}  # each open call, as it stands
        self._unjudged: dict[str, int] = {}  # the proposals of calls that the gate has not judged

    def apply(self, entry: ev.Entry, calls: list[RecordedCall]) -> None:
        """Fold the run's next event. `calls` are the run's, with any that this event proposes."""
        event, time = entry.event, moment(entry.at)
        if text := users_words(event):
            self._moments[entry.seq] = Moment("hear", time, text=text)
        elif isinstance(event, ev.Opened | ev.Resumed):
            self._digest = event.versions.policy if event.versions else self._digest
        elif isinstance(event, ev.Counted):
            self._counted = event.used
        elif isinstance(event, ev.Synced):
            self._moments[entry.seq] = Moment("sync", time, args=event.state, policy=self._digest)
        elif isinstance(event, ev.Proposed):
            # Unless the gate gets to judge it, it is judged as it was proposed.
            call = Moment("check", time, len(calls) - 1, calls[-1], event.actor, args=event.args)
            self._moments[entry.seq] = self._calls[event.id] = call
            self._unjudged[event.id] = entry.seq
        elif isinstance(event, ev.Forked):
            still_open = {call.number for call in self._calls.values()}
            for seq, each in self._moments.items():
                self._moments[seq] = each._replace(is_copy=each.number not in still_open)
        elif known := self._calls.get(getattr(event, "id", "")):
            self._advance(entry, known._replace(time=time))

    def _used(self) -> dict[Hashable, Amount] | None:
        policy = self._policies(self._digest) if self._counted and self._policies else None
        limits = policy.limits if policy else {}
        return {counted_by(limits[name]): amount_of(total) for name, total in self._counted.items() if name in limits}

    def _advance(self, entry: ev.Entry, call: Moment) -> None:
        match event := entry.event:
            case ev.Bound():
                self._calls[event.id] = call._replace(args=event.args)
                if (seq := self._unjudged.get(event.id)) is not None:
                    self._moments[seq] = self._moments[seq]._replace(args=event.args)
            case ev.Shadowed(decision="deny") if call.kind != "start":
                self._calls[event.id] = call._replace(is_shadow=True)
            case ev.Fetched():
                self._calls[event.id] = call._replace(facts={**(call.facts or {}), **dict([fact_of(event)])})
            case ev.Awaiting() if call.kind != "start":
                self._add(entry.seq, event.id, call._replace(used=self._used(), policy=self._digest))
            case ev.Admitted():
                call = call._replace(used=self._used(), policy=self._digest)  # which a read keeps until its end
                self._calls[event.id] = call._replace(kind="start", is_read=event.effect == "read", is_dry=event.dry)
                self._add(entry.seq, event.id, self._calls[event.id])
            case ev.Released():
                self._calls[event.id] = call._replace(kind="check")
                self._add(entry.seq, event.id, call._replace(kind="release"))
            case ev.Doubted(halted=True):
                self._add(entry.seq, event.id, call._replace(kind="end"))
            case ev.Returned():
                del self._calls[event.id]
                if call.kind == "start" and (call.is_read or event.result.status != "denied"):
                    self._add(entry.seq, event.id, call._replace(kind="withhold" if event.by_policy else "end"))
                elif event.by_policy and event.result.rules != ("args",):
                    self._add(entry.seq, event.id, call._replace(kind="check", used=self._used(), policy=self._digest))
                elif event.by_policy or event.id in self._unjudged:  # the gate looked at nothing of other runs
                    self._add(entry.seq, event.id, call._replace(kind="check", used=None, policy=""))

    def _add(self, seq: int, id: str, added: Moment) -> None:
        self._moments.pop(self._unjudged.pop(id, 0), None)
        self._moments[seq] = added

    def done(self) -> list[Moment]:
        return list(self._moments.values())
