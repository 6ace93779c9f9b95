"""Runs an admitted call's function, with its time-out and retries, and turns what comes out into a result."""

import asyncio
import random
from contextlib import suppress
from dataclasses import replace
from typing import Any

from endstop.core import events as ev
from endstop.core.codec import Json, as_text, jsonable
from endstop.core.effects import ToolCall
from endstop.core.errors import CodecError, ToolError
from endstop.core.results import ToolResult
from endstop.kernel.ledger import CallRecord
from endstop.kernel.scheduler import Ending
from endstop.kernel.scope import Scope
from endstop.policy import Breach
from endstop.runtime.guarding import judge
from endstop.runtime.session import Session
from endstop.runtime.waits import invoke
from endstop.tools.arguments import BadArguments
from endstop.tools.tool import AnyTool, Hook

MAX_RESULT_CHARS = 10_000_000


class Unknown(Exception):
    """Nobody knows whether the call happened."""


class Unusable(Exception):
    """The call happened, but its result cannot be stored."""


async def run_hook(
    session: Session, scope: Scope, call: CallRecord, tool: AnyTool, hook: Hook, args: dict[str, Any]
) -> Any:
    work = hook.bound(args, session.given(call, scope))
    key = f"{session.ledger.nonce} {call.id}" if hook is tool.handler else ""
    if tool.timeout is None:
        return await invoke(work, key)
    try:
        async with asyncio.timeout(tool.timeout) as deadline:
            return await invoke(work, key)
    except TimeoutError:
        if deadline.expired():
            raise TimeoutError(f"no result after {tool.timeout:g} seconds") from None
        raise


async def execute(
    session: Session, scope: Scope, call: CallRecord, tool: AnyTool, args: dict[str, Any], *, tried: bool = False
) -> ToolResult:
    """`tried` if an earlier attempt may have happened. Only a call that is no read raises `Unknown` or `Unusable`."""
    effect, attempt = session.setup.effects[call.tool], 0
    while True:
        attempt += 1
        try:
            value = await run_hook(session, scope, call, tool, tool.handler, args)
        except ToolError as error:
            result = failure(session, call, str(error))
        except Exception as error:
            text, tried = session.setup.describe(error), effect != "read"
            if effect != "write" and attempt < tool.retry.attempts:
                wait = random.uniform(0, tool.retry.ceiling(attempt))
                session.append(ev.Retried(call.id, text, round(wait, 3)))
                await asyncio.sleep(wait)
                await session.log.commit()
                args = rebind(tool, call) or args  # the last attempt may have changed them in place
                continue
            if tried:
                raise Unknown(f"{call.tool} raised {text}") from error
            result = failure(session, call, text)
        else:
            result = _from_value(session, call, value, read=effect == "read")
        if tried and not result.ok:  # "nothing happened" speaks for this attempt only
            raise Unknown(f"An attempt at {call.tool} had no known outcome, and the next one failed: {result.reason}")
        return result


def rebind(tool: AnyTool, call: CallRecord) -> dict[str, Any] | None:
    """Python values for the very arguments that were admitted, if the tool still takes them."""
    for args in (call.args, call.proposed.args):
        with suppress(BadArguments):
            if (binding := tool.bind(args)).json == call.args:
                return binding.python
    return None


def inline_result(session: Session, call: CallRecord, ending: Ending) -> ToolResult:
    if ending.error:
        return failure(session, call, str(ending.error))
    return _from_value(session, call, ending.value, read=True)


def failure(session: Session, call: CallRecord, reason: str) -> ToolResult:
    reason = session.setup.scrub(reason)[:MAX_RESULT_CHARS]
    return ToolResult(call.tool, "failed", reason=reason, call_id=call.proposed.call_id)


def storable(session: Session, value: object) -> Json:
    plain = session.setup.scrub(jsonable(value))
    if (size := len(as_text(plain))) > MAX_RESULT_CHARS:
        raise CodecError(f"it has {size} characters, and the limit is {MAX_RESULT_CHARS}; return less, or a reference")
    return plain


def _from_value(session: Session, call: CallRecord, value: object, *, read: bool) -> ToolResult:
    try:
        plain = storable(session, value)
    except Exception as error:
        text = f"The result of {call.tool} cannot be stored: {session.setup.describe(error)}"
        if read:
            return failure(session, call, text)
        raise Unusable(text) from error
    if session.log.machine and session.log.machine.is_failure(plain):
        return failure(session, call, plain)
    return ToolResult(call.tool, "ok", plain, call_id=call.proposed.call_id)


async def screen_result(
    session: Session, scope: Scope, call: CallRecord, result: ToolResult
) -> tuple[ToolResult, Breach | None]:
    """The result as the guards leave it, with their warnings, and their refusal if there is one."""
    if not (call.verdicts or session.setup.guards_at["result"]):
        return result, None
    asked = ToolCall(call.tool, call.args, call.proposed.call_id)
    judgement = await judge(session, "result", call.id, scope, result, asked)
    earlier = [verdict.reason for verdict in call.verdicts if verdict.action == "warn"]
    notes = tuple(dict.fromkeys((*result.notes, *earlier, *judgement.notes)))
    return replace(judgement.subject, notes=notes, review=judgement.review), judgement.refusal
