"""Calls whose client has had no final answer. They outlast its connection, since it will make them again on the next.

Each is a record in the journal, under a digest of the policy's name, the caller, the tool and the arguments. A write's
record is made before its intent, whose flush it shares, and is deleted only after its answer has left.
"""

import secrets
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import NamedTuple

from endstop.core.codec import Json, digest, dumps, loads, to_bytes
from endstop.core.decisions import Reject
from endstop.core.errors import JournalError, UsageError
from endstop.core.outcome import Pending
from endstop.gate.approvals import Requests
from endstop.gate.calls import CallRecord
from endstop.gate.ledger import Ledger
from endstop.integrations.mcp.approvals import REPEAT
from endstop.integrations.mcp.call_state import Call, Connection, Record
from endstop.integrations.mcp.connections import Connections
from endstop.integrations.mcp.upstream import log
from endstop.policy import Policy
from endstop.runtime.runs import Runs


class EarlierRequest(NamedTuple):
    """What people were asked about an identical call, in a run whose connection is over."""

    record: Record
    args: dict[str, Json]
    requests: Requests
    undecided: tuple[Pending, ...]
    is_last: bool  # nothing else waits in that run


class Unanswered:
    def __init__(self, policy: Policy, runs: Runs, connections: Connections) -> None:
        self._policy, self._runs, self._connections = policy, runs, connections
        self._records = runs.store.records

    def call(self, connection: Connection, tool: str, args: dict[str, Json]) -> Call:
        prefix = f"mcp-call:{digest([self._policy.name, connection.caller.subject, tool, _by_value(args)])}:"
        return Call(connection, tool, args, prefix)

    def of(self, call: Call) -> list[Record]:
        """The records of identical calls."""
        return [Record(key, *loads(value.decode())) for key, value in self._records.list(call.prefix)]

    def add(self, call: Call, *, waits: bool = False) -> Record:
        run_id = call.connection.run_id
        key = call.prefix + (digest(run_id) if waits else secrets.token_hex(8))
        record = Record(key, run_id, time.time_ns() // 1000, waits)
        self._records.put(key, to_bytes(dumps(record[1:])), durable=waits)
        return record

    def remove(self, records: Iterable[Record]) -> None:
        try:
            for record in records:
                self._records.delete(record.key, durable=False)
        except JournalError as error:  # a record that stays costs a question at most
            log.warning("%s", error)

    def may_have_happened(self, call: Call, record: Record) -> bool:
        """Whether a recorded write may have happened.

        False only if the run shows that the recorded write did not happen. Its record is then removed.
        """
        is_final = record.run_id == call.connection.run_id or self._connections.is_over(record.run_id)
        with self._connections.ledger(record.run_id) as ledger:
            if ledger is None:
                return True
            of_tool = [each for each in ledger.calls.values() if each.tool == call.tool]
            # A guard may have redacted its arguments, and then any call of the tool may be it.
            alike = [each for each in of_tool if each.proposed.args == call.args] or of_tool
            if any(each.admitted_at >= record.since and _may_have_written(ledger, each) for each in alike):
                return True
        if is_final:
            self.remove([record])
        return not is_final  # on another connection it may be about to start

    def earlier_request(self, call: Call, records: Sequence[Record]) -> EarlierRequest | None:
        """What an earlier connection left to be decided about this call, unless this one has asked for itself."""
        waiting = [each for each in records if each.waits]
        if any(each.run_id == call.connection.run_id for each in waiting):
            return None
        for record in waiting:
            if not self._connections.is_over(record.run_id):
                continue
            with self._connections.ledger(record.run_id) as ledger:
                found = self._request_in(ledger, call, record)
            is_moot = found and len(waiting) == len(records) and any(REPEAT in it.text for it in found.undecided)
            if found and not is_moot:
                return found
            self.remove([record])
        return None

    def _request_in(self, ledger: Ledger | None, call: Call, record: Record) -> EarlierRequest | None:
        if not ledger or (ledger.versions.policy, ledger.context) != (
            self._policy.digest,
            call.connection.caller.context,
        ):
            return None
        now = time.time_ns() // 1000
        for id, requests in ledger.asks.items():
            asked = ledger.calls.get(id)
            has_expired = any(each.event.expires and each.event.expires < now for each in requests.values())
            if asked and (asked.tool, asked.proposed.args) == (call.tool, call.args) and not has_expired:
                is_rejected = any(isinstance(each.decision, Reject) for each in requests.values())
                ids = () if is_rejected else [each.event.pending for each in requests.values()]
                undecided = tuple(each for each in ledger.pending() if each.id in ids)
                return EarlierRequest(record, asked.args, deepcopy(requests), undecided, len(ledger.asks) == 1)
        return None

    def carry_over(self, earlier: EarlierRequest, pending: Iterable[Pending]) -> bool:
        """Give the earlier decisions to the same questions in this run. Deleting their record first uses them once."""
        decisions = [
            (each, request.decision)
            for each in pending
            if (request := earlier.requests.get(each.role))
            and request.decision
            and (each.kind, each.text, each.args) == ("approval", request.event.text, earlier.args)
        ]
        if not decisions or not self._records.delete(earlier.record.key):
            return False
        if earlier.is_last:
            self._connections.postpone_end(earlier.record.run_id, 0)
        for each, decision in decisions:
            with suppress(UsageError):  # a person has just decided it
                self._runs.decide(each.run_id, each.id, decision)
        return True


def _may_have_written(ledger: Ledger, call: CallRecord) -> bool:
    if (write := ledger.write) and write.call is call:
        return write.resolution is None or write.resolution.done
    return call.wrote


def _by_value(value: Json) -> Json:
    """`value` with each whole number in one spelling, since a model that repeats 50 may write 50.0."""
    if isinstance(value, dict):
        return {key: _by_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_by_value(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
