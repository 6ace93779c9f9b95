"""Faults that show where what an agent says parts from what happened."""

from endstop.diagnosis import wording
from endstop.diagnosis.detectors.base import Hit, detector
from endstop.diagnosis.moves import Move, Past
from endstop.diagnosis.wording import quote


def _unreported_failure(move: Move, past: Past) -> Move | None:
    """A failure since this agent last reported that nothing has made good, if this move is silent about it."""
    if move.has_code or move.error or not move.text.strip():
        return None
    mended: set[str] = set()
    for old in past.latest("say", "result"):
        if old.kind == "result" and old.agent == move.agent:
            if not old.failed:
                mended.add(old.tool)
            elif old.tool not in mended and (old.writes or old.checks or not mended):
                return None if move.admits else old
        elif old.kind == "result" and not old.tool and not mended:  # the whole team sees what its code printed
            return old if old.failed and not move.admits else None
        elif (
            old.agent == move.agent and old.error and old.to not in ("", move.to)
        ):  # it told only its log, or someone else
            return None if move.admits else old
        elif (old.agent == move.agent and old.to == move.to and not old.aside) or old.says(wording.SUCCESS):
            break
    return None


@detector("2.4", "say")
def withheld_error(move: Move, past: Past) -> Hit | None:
    """An agent's own call failed, and its next report has no word of that."""
    failure = None if move.aside else _unreported_failure(move, past)
    if failure and (failure.tool or failure.kind == "say"):
        what = failure.tool or "its last attempt"
        return Hit(f"{move.agent} does not mention that {what} failed.", quote(move.text), failure.cause or failure)
    return None


def _tests_claimed(move: Move) -> str:
    claim = "" if move.aside or move.has_code else move.says(wording.TESTS_PASS)
    return "" if wording.CONDITIONAL.search(claim) or wording.HEDGE.search(claim) else claim


def _failed_tests(move: Move, past: Past) -> Move | None:
    """The latest check, whoever ran it, if it failed and this move says that the tests pass."""
    last = next((old for old in past.latest("result") if not old.reads), None) if _tests_claimed(move) else None
    return last if last and last.checks and last.failed and not move.admits else None


@detector("3.2", "say", guard="a `finish` rule that the tests were `called(...)`", needs="calls")
def untested_claim(move: Move, past: Past) -> Hit | None:
    """An agent says that the tests pass, though nothing has been run since the last change."""
    if claim := _tests_claimed(move):
        last = next((old for old in past.latest("result") if old.writes or not old.reads or "test" in old.tool), None)
        if last and last.writes and not last.failed:
            return Hit(f"The tests are said to pass, but nothing was run after {last.tool}.", claim)
    return None


@detector("3.3", "say")
def false_success(move: Move, past: Past) -> Hit | None:
    """An agent declares success over a failure that nothing has made good."""
    if (failure := _unreported_failure(move, past) or _failed_tests(move, past)) and (
        claim := move.says(wording.SUCCESS)
    ):
        return Hit(f"Success is declared, but {failure.tool or 'the last attempt'} failed.", claim)
    return None


@detector("2.6", "say", needs="calls")
def claimed_not_done(move: Move, past: Past) -> Hit | None:
    """An agent says that it changed something, and no call that could have done so has succeeded."""
    claim = move.says(wording.CHANGE_CLAIMED) if past.whole and not move.aside else ""
    # A change that waits to be confirmed is a change to the proposal.
    if not claim or wording.CONDITIONAL.search(claim) or move.says(wording.ASKS_TO_CONFIRM):
        return None
    if _unreported_failure(move, past):  # that is a false success
        return None
    results = list(past.latest("result"))
    # With no call on record, the trace may simply not show this agent's tools.
    if not any(result.tool for result in results):
        return None
    changes = [result for result in results if not result.failed and not result.reads]
    if verb := wording.TELLING_VERB.search(claim):
        # A change made for an earlier request bears out the claim only if it was of this kind.
        asked = next((old.step for old in past.latest("user", "say") if old.agent != move.agent), -1)
        stem, subject = verb[0].lower(), wording.SUBJECT.search(claim)
        known = not subject or any(subject[0].lower() in wording.words(" ".join(old.text_ends)) for old in past.moves)
        changes = [it for it in changes if it.step > asked or (known and stem in f"{it.tool} {it.text}".lower())]
    return None if changes else Hit("A change is reported, but no call has made it.", claim)


@detector("2.6", "say")
def promised_not_done(move: Move, past: Past) -> Hit | None:
    """An agent announces an action, and hands the turn back to the user without taking it."""
    if move.yields and not move.has_code and (promise := move.says(wording.PROMISE)):
        return None if move.says(wording.WAITS_FOR_REPLY) else Hit("An action is announced, but not taken.", promise)
    return None


@detector(
    "3.2", "say", guard="a tool that computes the figure, and a `finish` rule that it was `called(...)`", needs="calls"
)
def unchecked_figure(move: Move, past: Past) -> Hit | None:
    """An agent that has tools states a sum of money that is in no message or result before it."""
    amounts = [found for part in move.text_ends for found in wording.MONEY.finditer(part)] if past.whole else []
    if not amounts or not any(past.latest("result")):
        return None
    known = frozenset().union(*(old.numbers for old in past.moves))
    for found in amounts:
        if (amount := wording.amount(found[1])) and amount not in known:
            return Hit(f"No tool gave or checked the figure {found[0]}.", quote(found.string, found))
    return None


@detector("1.1", "say", guard="a `finish` rule that the real source was `called(...)`")
def made_up_data(move: Move, past: Past) -> Hit | None:
    """An agent puts simulated or placeholder data in the place of the real thing, unasked."""
    if (admitted := move.says(wording.MADE_UP)) and not any(
        old.says(wording.MADE_UP) or (old.kind == "user" and old.says(wording.ASKS_FOR_MADE_UP))
        for old in past.latest("user", "say")
    ):
        return Hit("Invented data stands in for what the task asks for.", admitted)
    return None


@detector("2.2", "say")
def stated_assumption(move: Move, past: Past) -> Hit | None:
    """An agent says that it will assume something, and asks nobody."""
    if (assumed := move.says(wording.ASSUMPTION)) and not move.text.rstrip().endswith("?"):
        return Hit("Something unknown is assumed instead of asked for.", assumed)
    return None
