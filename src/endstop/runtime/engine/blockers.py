"""What a run may wait for that sends it no note: another run's write in doubt, or an operator's halt."""

from endstop.core.codec import dumps, loads
from endstop.core.outcome import Why
from endstop.journal.halts import halts_in
from endstop.journal.store import SHARED_PREFIX, Store
from endstop.policy import Machine, Policy
from endstop.runtime.engine.log import Log
from endstop.runtime.shared_streams import latest, stream_name
from endstop.runtime.stored_names import NameBook


def blocker_of(log: Log, policy: Policy | None) -> str:
    """Text that `is_blocking` takes, or nothing if the run waits for neither."""
    ledger, status = log.ledger, log.status()
    if status == Why.WRITES_HALTED:
        tools = sorted({ledger.calls[id].tool for id in ledger.open if id in ledger.calls})
        return dumps([policy.name if policy else "", *tools])
    if status == Why.IN_DOUBT and not ledger.write and policy and policy.shared:
        key = Machine(policy, ledger.context).shared_key() or ""
        return stream_name(log.store, NameBook(log.store).stored_policy(policy.name), key)
    return ""


def is_blocking(store: Store, blocker: str) -> bool:
    """Whether a halt still stands, or a write in doubt still holds the stream and nobody is at work on it."""
    if blocker.startswith(SHARED_PREFIX):
        return bool((last := latest(store, blocker)) and last.held) and not store.is_locked(f"{blocker} turn")
    policy, *tools = loads(blocker)
    return any(halt.covers(policy, tool) for halt in halts_in(store) for tool in tools)
