"""Runs an admitted call's function, with its time-out and retries, and turns what comes out into a result."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from endstop.core import events as ev
from endstop.core.codec import Json, as_text, dumps, jsonable
from endstop.core.effects import ToolCall
from endstop.core.errors import CodecError, ToolError, UsageError
from endstop.core.results import Status, ToolResult
from endstop.gate.calls import CallRecord
from endstop.gate.ledger import standing
from endstop.kernel.scheduler import Ending
from endstop.kernel.scope import Scope
from endstop.policy import Breach
from endstop.runtime.engine.guards import judge
from endstop.runtime.engine.session import Session
from endstop.runtime.threads import invoke, is_running
from endstop.tools.arguments import BadArguments
from endstop.tools.tool import AnyTool, Hook

MAX_RESULT_CHARS = 10_000_000


class Unknown(Exception):
    """Nobody knows whether the call happened."""


class Unusable(Exception):
    """The call happened, but its result cannot be stored."""


def thread_key(session: Session, call: CallRecord) -> str:
    return f"{session.ledger.nonce} {call.id}"


async def _timed(work: Callable[[], Any], seconds: float | None, key: str = "") -> Any:
    if seconds is None:
        return await invoke(work, key)
    try:
        async with asyncio.timeout(seconds) as deadline:
            return await invoke(work, key)
    except TimeoutError:
        if deadline.expired():
            raise TimeoutError(f"no result after {seconds:g} seconds") from None
        raise


async def run_hook(session: Session, scope: Scope, call: CallRecord, tool: AnyTool, hook: Hook, *first: Json) -> Any:
    """A hook gets copies, so that nothing it does to them reaches the tool or the journal."""
    if (args := rebind(tool, call)) is None:
        raise UsageError(f"{tool.name} no longer takes the arguments {dumps(call.args)}")
    return await _timed(hook.bound(args, session.given(call, scope), *jsonable(first)), tool.timeout)


def rebind(tool: AnyTool, call: CallRecord) -> dict[str, Any] | None:
    """Fresh Python values for the very arguments that the gate judged, if the tool still takes them."""
    for args in (call.args, call.proposed.args):
        with suppress(BadArguments):
            if (binding := tool.bind(args)).json == call.args:
                return binding.python
    return None


async def execute(
    session: Session, scope: Scope, call: CallRecord, tool: AnyTool, args: dict[str, Any], *, tried: bool = False
) -> ToolResult:
    """`tried` if an earlier attempt may have happened. Only a call that is no read raises `Unknown` or `Unusable`."""
    effect, attempt = session.setup.effects[call.tool], 0
    rules = session.setup.policy.tools.get(call.tool) if session.setup.policy else None
    errors_prove_nothing = bool(rules and rules.errors == "doubt" and effect != "read")
    while True:
        attempt += 1
        try:
            work = tool.handler.bound(args, session.given(call, scope))
            value = await _timed(work, tool.timeout, thread_key(session, call))
        except Exception as error:
            declared = isinstance(error, ToolError) and not errors_prove_nothing
            fault = error.retry if isinstance(error, ToolError) else True
            text = session.setup.scrub(str(error)) if declared else session.setup.describe(error)
            tried = tried or not (declared or effect == "read")
        else:
            if tool.breaker:
                tool.breaker.record(fault=False)
            result = _from_value(session, call, value, read=effect == "read")
            if result.ok or not (tried or errors_prove_nothing):
                return result
            text, fault, declared, tried = result.reason, False, not errors_prove_nothing, True
        if tool.breaker:
            tool.breaker.record(fault=fault)
        if tool.breaker and tool.breaker.is_open:
            trip(session, tool)
        elif fault and (declared or effect != "write") and attempt < tool.retry.attempts:
            await _pause(session, call, tool, text, attempt)
            if await _may_retry(session, scope, call, tool, tried):
                args = rebind(tool, call) or args  # the last attempt may have changed them in place
                continue
        if not tried:
            return failure(session, call, text)
        # "Nothing happened" speaks for one attempt only.
        earlier = f"An attempt at {call.tool} had no known outcome, and a later one failed:"
        raise Unknown(f"{earlier} {text}" if declared else f"{call.tool} raised {text}")


async def _pause(session: Session, call: CallRecord, tool: AnyTool, error: str, failures: int) -> None:
    session.append(ev.Retried(call.id, error, wait := tool.retry.wait(failures)))
    await asyncio.sleep(wait)
    while tool.rate and (wait := tool.rate.take()):
        session.append(ev.Throttled(call.id, round(wait, 3)))
        await asyncio.sleep(wait)
    await session.log.commit()


async def _may_retry(session: Session, scope: Scope, call: CallRecord, tool: AnyTool, tried: bool) -> bool:
    if tried:
        # An attempt that is still running could land after a later write. It gets one more time-out to end.
        deadline = time.monotonic() + (tool.timeout or 0)
        while is_running(thread_key(session, call)) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return not is_running(thread_key(session, call))
    # Nothing has happened yet, and time has passed, so the call must still be one that may start.
    if session.ledger.stop and not scope.undoing:
        return False
    if not (machine := session.log.machine) or session.mode == "shadow":
        return True
    ruling = machine.check(session.log.attempt(call, session.log.now()))
    return not ruling.breaches and all(role in session.ledger.asks.get(call.id, ()) for role, _ in ruling.asks)


def trip(session: Session, tool: AnyTool) -> None:
    session.append(ev.Tripped(tool.name, bool(tool.breaker and tool.breaker.degrade)))


def result_of(
    session: Session,
    call: CallRecord,
    status: Status,
    value: Json = None,
    *,
    reason: str = "",
    rules: tuple[str, ...] = (),
) -> ToolResult:
    notes: tuple[str, ...] = (
        (f"The {call.edit.editor} changed the arguments to {dumps(call.args)}.",) if call.edit else ()
    )
    if status != "ok" and call.admitted and call.admitted.inline and (made := _inner_writes(session, call)):
        notes += (f"Before that, it made these calls, which stand: {made}.",)
    return ToolResult(call.tool, status, value, reason, rules, notes, call_id=call.proposed.call_id)


def _inner_writes(session: Session, outer: CallRecord) -> str:
    inner = [call for call in session.ledger.finished if call.wrote and call.id.startswith(f"{outer.id}.")]
    return ", ".join(f"{call.tool}({dumps(call.args)})" for call in standing(inner))


def failure(session: Session, call: CallRecord, reason: str) -> ToolResult:
    return result_of(session, call, "failed", reason=session.setup.scrub(reason)[:MAX_RESULT_CHARS])


def inline_result(session: Session, call: CallRecord, ending: Ending) -> ToolResult:
    if ending.error:
        return failure(session, call, " ".join([str(ending.error), *getattr(ending.error, "__notes__", ())]))
    return _from_value(session, call, ending.value, read=True)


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
    return result_of(session, call, "ok", plain)


async def screen_result(
    session: Session, scope: Scope, call: CallRecord, result: ToolResult
) -> tuple[ToolResult, Breach | None]:
    """The result as the guards leave it, with every warning for the model, and their refusal if there is one."""
    if not (call.verdicts or call.predicted or session.setup.guards_at["result"]):
        return result, None
    notes = [*result.notes, *(verdict.reason for verdict in call.verdicts if verdict.action == "warn")]
    if result.ok and _is_surprise(session, call, result):
        session.append(ev.Surprised(call.id))
        notes.append("This is not the result that was predicted. Check before you go on.")
    asked = ToolCall(call.tool, call.args, call_id=call.proposed.call_id, undoes=call.proposed.undoes)
    judgement = await judge(session, "result", call.id, scope, result, asked)
    merged = tuple(dict.fromkeys((*notes, *judgement.notes)))
    return replace(judgement.subject, notes=merged, review=judgement.review), judgement.refusal


def _is_surprise(session: Session, call: CallRecord, result: ToolResult) -> bool:
    tool = session.setup.tools.get(call.tool)
    is_unseen = (call.admitted and call.admitted.dry) or (call.doubted and result.value is None)
    if not (tool and call.predicted) or is_unseen:
        return False
    try:
        return not tool.compare(jsonable(call.predicted.prediction), jsonable(result.value))
    except Exception:
        return True
