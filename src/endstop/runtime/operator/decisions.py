"""Checks a person's decision against what is pending, and posts it to the run's inbox."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from endstop.core import events as ev
from endstop.core.codec import jsonable
from endstop.core.decisions import FITTING, Answer, Approve, Decision, Reject, Resolve
from endstop.core.errors import PolicyError, UsageError, suggestion
from endstop.gate.ledger import Ledger
from endstop.guards.content import masks_of
from endstop.guards.masks import masked_decision
from endstop.journal import Store
from endstop.runtime.engine.log import may_be_running, post
from endstop.runtime.operator.edits import objection_to
from endstop.runtime.stored_names import policy_of

_HOW = {
    "approval": "approve or reject it",
    "question": "answer or reject it",
    "doubt": "resolve it as done or not done",
}


def decide(
    store: Store, ledger: Ledger, pending_id: str, decision: Decision, *, live: bool = False, racing: bool = False
) -> None:
    """Post a decision that fits. If `racing`, it is no error that someone else's came first."""
    waiting = {each.id: each for each in ledger.pending(live=live)}
    if (pending := waiting.get(pending_id)) is None:
        others = f"It waits for: {', '.join(waiting)}." if waiting else "It waits for nobody."
        raise UsageError(f"Run {ledger.run_id!r} has nothing undecided under the id {pending_id!r}. {others}")
    if not isinstance(decision, FITTING[pending.kind]):
        expected = " or ".join(kind.__name__ for kind in FITTING[pending.kind])
        raise UsageError(f"{pending_id} is of the kind {pending.kind!r}: {_HOW[pending.kind]} (in Python, {expected}).")
    if isinstance(decision, Approve | Reject) and not (isinstance(decision.by, str) and decision.by.strip()):
        raise UsageError("A decision needs the name of the person who makes it.")
    if ledger.has_signed(pending_id, decision):
        raise UsageError(f"{decision.by} has approved this call in another role. {pending_id} needs another person.")
    if isinstance(decision, Answer) and not isinstance(decision.text, str):
        raise UsageError(f"An answer is text, not {decision.text!r}.")
    if pending.expires and pending.expires.timestamp() < time.time() and not racing:
        raise UsageError(
            f"{pending_id} expired at {pending.expires:%Y-%m-%d %H:%M:%S} UTC. Resume the run, and the model is told."
        )
    if isinstance(decision, Resolve):
        if not isinstance(decision.done, bool):
            raise UsageError(f"Resolve takes done=True or done=False, not {decision.done!r}.")
        if not decision.done and may_be_running(store, ledger):
            raise UsageError(
                f"{pending.tool} may still be running in the process that called it, which has timed out or is "
                "frozen, and may yet take effect. Wait until it has ended, or stop that process. "
                "Then look again, and resolve it."
            )
        admitted = ledger.write.call.admitted if ledger.write else None
        if decision.done and decision.result is None and admitted and admitted.typed:
            raise UsageError(
                f"The policy needs the result of {pending.tool}. Give it too (on the command line, --result JSON)."
            )
        decision = replace(decision, result=jsonable(decision.result))
    if isinstance(decision, Approve) and decision.args is not None:
        if not pending.tool or not isinstance(decision.args, Mapping):
            raise UsageError("Only a tool call's arguments can be edited, with a mapping from their names to values.")
        # A tool that takes any name would ignore a mistyped one, and run with the value that was to be changed.
        for name in (str(name)[:100] for name in decision.args if name not in pending.args):
            raise UsageError(
                f"This call of {pending.tool} has no argument {name!r}. {suggestion(name, pending.args)} "
                f"{pending_id} still waits."
            )
        decision = replace(decision, args=(edit := jsonable(decision.args)))
        requests = (request.event for asks in ledger.asks.values() for request in asks.values())
        if objection := objection_to(store, ledger, next(it for it in requests if it.pending == pending_id), edit):
            raise UsageError(f"The edit was refused, and {pending_id} still waits: {objection}")
    if isinstance(decision, Answer | Resolve) or (isinstance(decision, Approve) and decision.args):
        with suppress(PolicyError):  # the guards cannot be set up here, and the run's owner masks it
            masks = masks_of(policy_of(store, ledger.versions.policy))
            decision = masked_decision(masks, ledger, pending_id, decision)
    if not post(store, ledger.run_id, ev.Decided(pending_id, decision)) and not racing:
        raise UsageError(f"Someone else has just decided {pending_id}, and their decision stands.")
