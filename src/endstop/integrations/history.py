"""Puts the earlier messages of a framework's chat to the guards. They count in no rule, not even `said`."""

from collections.abc import Iterable
from typing import NamedTuple

from endstop.core.codec import as_text
from endstop.core.effects import ToolCall
from endstop.core.results import ToolResult
from endstop.guards.untrusted import undelimited
from endstop.kernel.scope import Scope
from endstop.runtime.engine.guards import judge
from endstop.runtime.engine.session import Session
from endstop.runtime.gate import KEYED

_WITHHELD = "[This message is withheld.]"
_REMEMBERED = 100_000


class Earlier(NamedTuple):
    """A user's text, or else the result of the call `call_id` of `tool`."""

    text: str
    tool: str = ""
    call_id: str = ""


async def screened(session: Session, history: Iterable[Earlier], passed: set[int]) -> dict[Earlier, str]:
    """Each text that the guards change or refuse, with what stands for it. `passed` remembers the others."""
    ledger, changed = session.ledger, {}
    if len(passed) > _REMEMBERED:
        passed.clear()
    gated = {(call.tool, id.removeprefix(KEYED).rpartition("@")[0]) for id, call in ledger.calls.items()}
    for each in history:
        is_known = (each.tool, each.call_id) in gated if each.tool else each.text in ledger.heard
        if is_known or (key := hash((ledger.nonce, each))) in passed:
            continue
        if (left := await (_result(session, each) if each.tool else _words(session, each.text))) is None:
            passed.add(key)
        else:
            changed[each] = left
    await session.log.commit()
    return changed


async def _words(session: Session, text: str) -> str | None:
    judgement = await judge(session, "input", "", Scope(), session.setup.scrub(text))
    if judgement.refusal or (judgement.review and judgement.subject not in session.ledger.heard):
        return _WITHHELD
    return None if judgement.subject == text else judgement.subject


async def _result(session: Session, earlier: Earlier) -> str | None:
    """An earlier result as the guards leave it.

    Tags and notes are not added, since the framework keeps what is changed and gives it again in the next turn.
    """
    text = undelimited(earlier.text)
    result = ToolResult(earlier.tool, value=session.setup.scrub(text))
    judgement = await judge(session, "result", "", Scope(), result, ToolCall(earlier.tool, {}))
    if judgement.refusal or judgement.review:
        return _WITHHELD
    return None if (left := undelimited(as_text(judgement.subject.value))) == text else left
