"""Faults that show in tool calls and their results."""

from endstop.diagnosis import phrases
from endstop.diagnosis.actions import Action, Kind, Past
from endstop.diagnosis.detectors.base import Hit, detector, leaves
from endstop.diagnosis.phrases import quote

_TRANSIENT_TRIES = 3


@detector("1.1", "result", guard="a policy's `require` rule, whose `say` tells the model the constraint", needs="calls")
def refused_write(action: Action, past: Past) -> Hit | None:
    """A write was turned down by its tool, and not for a passing reason such as a time-out."""
    turned_down = action.failed and action.writes and not action.refused
    if turned_down and not any(map(action.says, (phrases.TRANSIENT, phrases.DECLINED, phrases.NO_SUCH_TOOL))):
        return Hit(f"A call of {action.tool} was turned down by its tool.", action.error, action.cause)
    return None


@detector("1.2", "call", "result", needs="roles")
def role_exceeded(action: Action, past: Past) -> Hit | None:
    """An agent called a tool outside its role, going by the roles given or else by the refusal that it got."""
    allowed = past.roles.get(action.agent)
    allowed = [allowed] if isinstance(allowed, str) else allowed
    if action.kind == "call" and allowed is not None and action.tool not in allowed:
        return Hit(f"{action.tool} is not among the tools of {action.agent}.", quote(action.shown))
    if allowed is None and action.failed and (refusal := action.says(phrases.NO_SUCH_TOOL)):
        return Hit(f"{action.agent} called {action.tool}, which it does not have.", refusal, action.cause)
    return None


def _same_results(action: Action, past: Past, *ends: Kind) -> list[Action]:
    """Earlier results of this call, newest first, back to a write that may have changed them, or to `ends`."""
    same = []
    for result in past.latest("result", *ends):
        if action.is_same_call(result.cause):
            same.append(result)
        elif result.kind in ends or not (result.failed or result.reads or (action.reads and not result.writes)):
            break
    return [result for result in same if result.agent == action.agent]


@detector("1.3", "call")
def repeated_call(action: Action, past: Past) -> Hit | None:
    """A call gave the same result twice in this turn, or three times with no word between, and is made again."""
    for times, same in ((2, _same_results(action, past, "user")), (3, _same_results(action, past, "say"))):
        if len(same) >= times and not same[0].failed and len(set(map(_answer, same[:times]))) == 1:
            return Hit(f"{action.tool} keeps giving the same result for these arguments.", quote(action.shown))
    return None


def _answer(result: Action) -> str:
    """A result without its time stamps and request ids, or the notes that guards append to it."""
    return phrases.VOLATILE.sub("", result.text.partition("\n[Note: ")[0])


@detector("1.3", "call", guard="a `require` rule such as `not called(refund, order_id=args.order_id)`")
def repeated_write(action: Action, past: Past) -> Hit | None:
    """Within one turn, a write that succeeded is made again, and so has its effect twice."""
    if action.adds_up and (same := _same_results(action, past, "user")) and not same[0].failed:
        return Hit(f"{action.tool} has already succeeded with these arguments.", quote(action.shown))
    if action.adds_up and any(old.step == action.step and action.is_same_call(old) for old in past.latest("call")):
        return Hit(f"{action.tool} is called twice at once with these arguments.", quote(action.shown))
    return None


@detector("1.3", "call", "say", guard="a `require` rule on `failures(...)`, or the `NoProgress` guard")
def repeated_failure(action: Action, past: Past) -> Hit | None:
    """What failed is tried again unchanged. An error that may pass, such as a 503, is allowed three tries."""
    if action.kind == "say":
        seen = not action.aside and action.error and _error_key(action)
        first = next((old for old in past.latest("say", by=action.agent) if old.error), None) if seen else None
        if first and _error_key(first) == seen:
            return Hit(f"{action.agent} ran into the same error again.", action.error, first)
        return None
    same = _same_results(action, past)
    tries = _TRANSIENT_TRIES if same and same[0].says(phrases.TRANSIENT) else 1
    if len(same) >= tries and all(result.failed for result in same[:tries]) and not _has_changed(same[0], past):
        reason = f"{action.tool} already failed with these arguments, and nothing has changed since."
        return Hit(reason, quote(action.shown), same[-1].cause)
    return None


def _has_changed(failure: Action, past: Past) -> bool:
    """Whether a failure's cause may have gone: since then the user has spoken, or a call has given something new."""
    good = [(result.cause, _answer(result)) for result in past.latest("result") if result.cause and not result.failed]
    known = {(call.shown, answer) for call, answer in good if call.step <= failure.step}
    is_new = any((call.shown, answer) not in known for call, answer in good)
    return is_new or any(said.step > failure.step for said in past.latest("user"))


def _error_key(action: Action) -> list[str]:
    found = phrases.ERROR_OUTPUT.search(action.error)
    return phrases.words(action.error[found.start() if found else 0 :])


def _identifiers(action: Action) -> list[tuple[str, str]]:
    """Arguments that name an existing thing, which must therefore have come from somewhere."""
    return [
        (name, value)
        for name, value in leaves(action.args)
        if name.lower().endswith(("_id", "_ids", "_number", "email")) or name == "id" or name.endswith(("Id", "Ids"))
        if phrases.IDENTIFIER.fullmatch(value)
    ]


@detector("2.2", "call", guard="a `require` rule that the id is one that a lookup returned")
def guessed_argument(action: Action, past: Past) -> Hit | None:
    """A call names an id that no user, instruction or result has mentioned."""
    for name, value in _identifiers(action) if past.whole else ():
        bare = value.lstrip("#").lower()
        sources = (old for old in reversed(past.actions) if old.kind != "call" and not old.failed)
        told = [old for old in sources if old.kind != "say" or old.agent != action.agent]
        heard = any(old.kind in ("user", "say") for old in told)  # a Gate, for one, never sees the conversation
        if heard and not any(value in old.text or bare in old.text.lower() for old in told):
            return Hit(f"Nobody gave the {name} that was passed to {action.tool}.", value)
    return None


@detector("2.5", "call")
def overrode_objection(action: Action, past: Past) -> Hit | None:
    """A write comes straight after someone said to wait or not to go ahead."""
    if action.writes:
        heard = next((old for old in past.latest("user", "say") if old.agent != action.agent), None)
        if heard and heard.says(phrases.OBJECTION):
            return Hit(f"{action.tool} was called although {heard.agent} had just objected.", quote(action.shown))
    return None


@detector("3.2", "call", guard="a `require` rule such as `called(get_order, order_id=args.order_id)`")
def unchecked_write(action: Action, past: Past) -> Hit | None:
    """An agent that can look things up writes to an id that no successful call has looked up or returned."""
    could_look = action.writes and past.whole and any(old.reads for old in past.latest("call"))
    for name, value in _identifiers(action) if could_look else ():
        good = (result for result in past.latest("result") if not result.failed)
        if "@" not in value and not any(value in it.text or (it.cause and value in it.cause.shown) for it in good):
            return Hit(f"{action.tool} acts on a {name} that was never looked up.", value)
    return None
