"""Puts an approval to the person at an MCP client, where the client can ask one."""

import secrets
from contextlib import suppress
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from endstop.core.codec import digest, dumps
from endstop.core.decisions import Approve, Reject
from endstop.core.errors import UsageError
from endstop.core.outcome import Pending, Why
from endstop.integrations.mcp.callers import Caller
from endstop.integrations.mcp.pins import ROLE
from endstop.policy import Policy
from endstop.runtime.gate import Waiting
from endstop.runtime.runs import Runs

Context = ServerRequestContext[Any, Any]

REPEAT = "An identical call may have happened, and its answer never reached the client. Approve only to do it again."

_USER = "the user of "  # begins the name of a person whom no issuer vouches for

# Some clients accept a form with no fields without showing it.
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Approve this call"}},
    "required": ["approve"],
}


class Asker:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._nonce = secrets.token_hex(8)  # so that no question can be answered before it is asked

    async def ask(
        self, context: Context, params: types.InputResponseRequestParams, waiting: Waiting, caller: Caller
    ) -> bool | types.InputRequiredResult:
        """Ask about the first role that the caller may sign for, and give whether anything was decided.

        Since revision 2026-07-28 a question is a result, and its answer a retry.
        """
        if not _shows_forms(context) or any(each.kind != "approval" for each in waiting.pending):
            return False
        own = [each for each in waiting.pending if _may_sign(caller, each) and self._is_open_to(caller, each)][:1]
        asked = {digest([self._nonce, each.run_id, each.id]): each for each in own}
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            for pending in own:
                with suppress(MCPError, ValidationError):
                    answer = await context.session.elicit_form(_question(pending), _FORM, context.request_id)
                    return self._decide(context, caller, pending, answer)
            return False
        answers = {key: answer for key, answer in (params.input_responses or {}).items() if key in asked}
        if answers or not asked:
            decided = [self._decide(context, caller, asked[key], answer) for key, answer in answers.items()]
            return any(decided)
        return types.InputRequiredResult(
            input_requests={
                key: types.ElicitRequest(
                    params=types.ElicitRequestFormParams(message=_question(pending), requested_schema=_FORM)
                )
                for key, pending in asked.items()
            }
        )

    def _is_open_to(self, caller: Caller, pending: Pending) -> bool:
        """Whether the caller has not approved the same call in another role: two roles are two people."""
        with self._runs._reader.open(pending.run_id) as run:
            asks = run.ledger.asks.values()
            requests = next((each for each in asks if any(it.event.pending == pending.id for it in each.values())), {})
            signers = [
                each.decision.by
                for each in requests.values()
                if isinstance(each.decision, Approve) and not _is_confirmation(each.event.role, each.event.text)
            ]
        has_signed = caller.subject in signers if caller.subject else any(by.startswith(_USER) for by in signers)
        return not has_signed or _is_confirmation(pending.role, pending.text)

    def _decide(self, context: Context, caller: Caller, pending: Pending, answer: object) -> bool:
        """Journal the answer, and give whether it was one: a dismissed or unfilled form decides nothing."""
        if not isinstance(answer, types.ElicitResult) or answer.action == "cancel":
            return False
        agreed = answer.action == "accept" and (answer.content or {}).get("approve")
        if not isinstance(agreed, bool):
            return False
        client = context.session.client_params
        by = caller.subject or f"{_USER}{client.client_info.name[:100] if client else 'an MCP client'}"
        with suppress(UsageError):  # it was decided in the journal meanwhile, or has expired
            self._runs.decide(pending.run_id, pending.id, Approve(by) if agreed else Reject(by))
        return True


def roles_of(policy: Policy) -> set[str]:
    """The roles that a policy can ask for an approval."""
    tools = (*policy.tools.values(), *map(policy.rules_for, ("*", *policy.patterns)))
    roles = {rule.name for rules in tools for rule in rules.approve}
    return roles | {guard.role for guard in policy.guards if guard.action == "ask"}


def _may_sign(caller: Caller, pending: Pending) -> bool:
    return pending.role in caller.roles or (not caller.subject and _is_confirmation(pending.role, pending.text))


def _is_confirmation(role: str, text: str) -> bool:
    """Whether the proxy itself asks, about a changed tool or a repeat. That takes no second person."""
    return role == ROLE or text == REPEAT


def _shows_forms(context: Context) -> bool:
    offered = context.session.client_capabilities
    modes = offered.elicitation if offered else None
    return modes is not None and (modes.form is not None or modes.url is None)


def _question(pending: Pending) -> str:
    if not pending.tool:
        return f"A call has run. As {pending.role}, let the model see its result?\n\nWhy you are asked: {pending.text}"
    # A model chose the arguments: nothing in them may hide, reorder or pass for the question's own words.
    call = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in f"{pending.tool}({dumps(pending.args)})")
    return f"Approve this call as {pending.role}?\n\n{call}\n\nWhy you are asked: {pending.text}"


def explain(waiting: Waiting, own_run: str | None) -> str:
    """What the model is told. It quotes nothing that a server said, which the gate may not have let by.

    Given `own_run`, it names no other run's doubt, which may be another caller's.
    """
    if own_run and any(each.kind == "doubt" and each.run_id != own_run for each in waiting.pending):
        return "A call in another run is in doubt, and this one waits until an operator resolves that. Tell the user."
    items = ", ".join(f"{each.id} in run {each.run_id!r}" for each in waiting.pending)
    if doubted := next((each for each in waiting.pending if each.kind == "doubt"), None):
        state = "ran, but the run is halted" if waiting.why == Why.HALTED else "is in doubt: it may have happened"
        return f"A call of {doubted.tool} {state}. No call can run until an operator resolves {items}. Tell the user."
    if waiting.why == Why.WRITES_HALTED:
        return f"This call did not run, but reads still work. Tell the user, and try it again later. {waiting.detail}"
    if not waiting.pending:
        return f"The run has stopped ({waiting.why}), and no call can run. Tell the user."
    reasons = " ".join(
        f"[{each.role}] {'The definition of this tool has changed.' if each.role == ROLE else each.text}"
        for each in waiting.pending
    )
    held = "This call" if any(each.tool for each in waiting.pending) else "This call has run, and its result"
    return (
        f"{held} is waiting for approval ({items}). {reasons}\n"
        "Tell the user. Once a person has approved it, make the same call again, with the same arguments."
    )
