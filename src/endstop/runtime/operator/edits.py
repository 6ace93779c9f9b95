"""Checks an approver's edit of a call's arguments from the journal alone, so that a bad one uses up no approval.

This is only an early answer. Guards, hooks and new facts need the run's own process, where the gate decides again.
"""

import time
from contextlib import suppress
from copy import copy
from decimal import Decimal
from weakref import WeakKeyDictionary

from endstop.core import events as ev
from endstop.core.codec import Json, dumps
from endstop.core.errors import PolicyError, UsageError
from endstop.gate.admit import in_mode
from endstop.gate.ledger import Ledger
from endstop.gate.run import fact_of
from endstop.journal import Store
from endstop.policy import FactCall, Policy
from endstop.policy.machine import explain
from endstop.runtime.engine.limits import read_totals
from endstop.runtime.engine.locks import Suspended
from endstop.runtime.engine.log import Log
from endstop.runtime.engine.shared import Shared
from endstop.runtime.stored_names import NameBook, policy_of
from endstop.tools.arguments import describe_errors
from endstop.tools.schemas import InvalidSchema, validator_for

_KINDS = {str: "text", bool: "true or false", list: "a list", dict: "an object"} | dict.fromkeys(
    (int, float, Decimal), "a number"
)

_Facts = dict[str, dict[FactCall, Json]]  # by call
_FOLDS = WeakKeyDictionary[Ledger, tuple[Log, _Facts]]()


def objection_to(store: Store, ledger: Ledger, asked: ev.Awaiting, edit: dict[str, Json]) -> str:
    """Why the call that `asked` is about could not run with this edit, or ""."""
    args = ledger.calls[asked.id].args
    if (edited := args | edit) == args:
        return ""
    schema = asked.schema or {}
    return (
        _schema_errors(schema, args, edited)
        or _changed_kinds(schema, args, edit)
        or _broken_rules(store, ledger, asked.id, edited)
    )


def _schema_errors(schema: dict[str, Json], args: dict[str, Json], edited: dict[str, Json]) -> str:
    """How an edit breaks the tool's schema.

    Only the errors that the edit brings count, since a function's own default need not fit its schema.
    """
    from referencing.exceptions import Unresolvable

    with suppress(Unresolvable, RecursionError, TypeError, InvalidSchema):
        validator = validator_for(schema)
        old, new = ([(tuple(it.absolute_path), it.message) for it in validator.iter_errors(x)] for x in (args, edited))
        if errors := [error for error in new if error not in old]:
            return describe_errors(errors)
    return ""


def _changed_kinds(schema: dict[str, Json], args: dict[str, Json], edit: dict[str, Json]) -> str:
    """The arguments whose kind of value an edit changes.

    An argument that no schema describes keeps the kind of value that it had.
    """
    for name, value in edit.items():
        was, now = _KINDS.get(type(args[name])), _KINDS.get(type(value))
        if was and now and was != now and not schema.get("properties", {}).get(name):
            return f"{name} must be {was}, not {dumps(value)[:100]}."
    return ""


def _broken_rules(store: Store, ledger: Ledger, id: str, edited: dict[str, Json]) -> str:
    """What the run's policy says of the call now, with the facts that were fetched for it."""
    with suppress(PolicyError, UsageError, Suspended):  # its history or its shared state is not to be had
        if (policy := policy_of(store, ledger.versions.policy)) is None:
            return ""
        log, facts = _folded(store, ledger, policy)
        assert log.state.machine
        machine, names = copy(log.state.machine), NameBook(store).resolve(policy)[0]
        machine.variables = machine.variables.copy()  # the fold must keep the shared state that the run saw
        attempt = log.state.attempt(ledger.calls[id], time.time_ns() // 1000, facts.get(id))._replace(args=edited)
        if (key := machine.shared_key()) is not None:
            (shared := Shared(log, machine, names, key)).sync()
            machine.load_shared(shared.part(attempt))
        ruling = machine.check(attempt._replace(used=read_totals(store, names, machine.charges(attempt))))
        return "" if ruling.needs else explain(in_mode(ruling, ledger.versions.mode, id)[0].breaches)
    return ""


def _folded(store: Store, ledger: Ledger, policy: Policy) -> tuple[Log, _Facts]:
    """The run under its policy, and its open calls' facts. While `ledger` is kept, only new events are read."""

    def listen(entry: ev.Entry) -> None:
        if isinstance(entry.event, ev.Fetched):
            facts.setdefault(entry.event.id, {}).update([fact_of(entry.event)])
        elif isinstance(entry.event, ev.Returned):
            facts.pop(entry.event.id, None)

    log, facts = _FOLDS.pop(ledger, (None, {}))
    if not (log and log.state.policy and log.state.policy.digest == policy.digest and log.load()):
        log, facts = Log(store, ledger.run_id, policy), {}
        log.listener = listen
        log.load()
    _FOLDS[ledger] = log, facts
    return log, facts
