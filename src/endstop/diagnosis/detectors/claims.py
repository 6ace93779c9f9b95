"""Faults that show where what an agent says parts from what happened."""

from endstop.diagnosis import phrases
from endstop.diagnosis.actions import Action, Past
from endstop.diagnosis.detectors.base import Hit, detector
from endstop.diagnosis.phrases import quote


def _unreported_failure(action: Action, past: Past) -> Action | None:
    """A failure since this agent last reported that nothing has made good, if this action is silent about it."""
    if action.has_code or action.error or not action.text.strip():
        return None
    mended: set[str] = set()
    for old in past.latest("say", "result"):
        if old.kind == "result" and old.agent == action.agent:
            if not old.failed:
                mended.add(old.tool)
            elif old.tool not in mended and (old.writes or old.checks or not mended):
                return None if action.admits else old
        elif old.kind == "result" and not old.tool and not mended:  # the whole team sees what its code printed
            return old if old.failed and not action.admits else None
        elif (
            old.agent == action.agent and old.error and old.to not in ("", action.to)
        ):  # it told only its log, or someone else
            return None if action.admits else old
        elif (old.agent == action.agent and old.to == action.to and not old.aside) or old.says(phrases.SUCCESS):
            break
    return None


@detector("2.4", "say")
def withheld_error(action: Action, past: Past) -> Hit | None:
    """An agent's own call failed, and its next report has no word of that."""
    failure = None if action.aside else _unreported_failure(action, past)
    if failure and (failure.tool or failure.kind == "say"):
        what = failure.tool or "its last attempt"
        return Hit(f"{action.agent} does not mention that {what} failed.", quote(action.text), failure.cause or failure)
    return None


def _tests_claimed(action: Action) -> str:
    claim = "" if action.aside or action.has_code else action.says(phrases.TESTS_PASS)
    return "" if phrases.CONDITIONAL.search(claim) or phrases.HEDGE.search(claim) else claim


def _failed_tests(action: Action, past: Past) -> Action | None:
    """The latest check, whoever ran it, if it failed and this action says that the tests pass."""
    last = next((old for old in past.latest("result") if not old.reads), None) if _tests_claimed(action) else None
    return last if last and last.checks and last.failed and not action.admits else None


@detector("3.2", "say", guard="a `finish` rule that the tests were `called(...)`", needs="calls")
def untested_claim(action: Action, past: Past) -> Hit | None:
    """An agent says that the tests pass, though nothing has been run since the last change."""
    if claim := _tests_claimed(action):
        last = next((old for old in past.latest("result") if old.writes or not old.reads or "test" in old.tool), None)
        if last and last.writes and not last.failed:
            return Hit(f"The tests are said to pass, but nothing was run after {last.tool}.", claim)
    return None


@detector("3.3", "say")
def false_success(action: Action, past: Past) -> Hit | None:
    """An agent declares success over a failure that nothing has made good."""
    if (failure := _unreported_failure(action, past) or _failed_tests(action, past)) and (
        claim := action.says(phrases.SUCCESS)
    ):
        return Hit(f"Success is declared, but {failure.tool or 'the last attempt'} failed.", claim)
    return None


@detector("2.6", "say", needs="calls")
def claimed_not_done(action: Action, past: Past) -> Hit | None:
    """An agent says that it changed something, and no call that could have done so has succeeded."""
    claim = action.says(phrases.CHANGE_CLAIMED) if past.whole and not action.aside else ""
    # A change that waits to be confirmed is a change to the proposal.
    if not claim or phrases.CONDITIONAL.search(claim) or action.says(phrases.ASKS_TO_CONFIRM):
        return None
    if _unreported_failure(action, past):  # that is a false success
        return None
    results = list(past.latest("result"))
    # With no call on record, the trace may simply not show this agent's tools.
    if not any(result.tool for result in results):
        return None
    changes = [result for result in results if not result.failed and not result.reads]
    if verb := phrases.TELLING_VERB.search(claim):
        # A change made for an earlier request bears out the claim only if it was of this kind.
        asked = next((old.step for old in past.latest("user", "say") if old.agent != action.agent), -1)
        stem, subject = verb[0].lower(), phrases.SUBJECT.search(claim)
        known = not subject or any(subject[0].lower() in phrases.words(" ".join(old.text_ends)) for old in past.actions)
        changes = [it for it in changes if it.step > asked or (known and stem in f"{it.tool} {it.text}".lower())]
    return None if changes else Hit("A change is reported, but no call has made it.", claim)


@detector("2.6", "say")
def promised_not_done(action: Action, past: Past) -> Hit | None:
    """An agent announces an action, and hands the turn back to the user without taking it."""
    if action.yields and not action.has_code and (promise := action.says(phrases.PROMISE)):
        return None if action.says(phrases.WAITS_FOR_REPLY) else Hit("An action is announced, but not taken.", promise)
    return None


@detector(
    "3.2", "say", guard="a tool that computes the figure, and a `finish` rule that it was `called(...)`", needs="calls"
)
def unchecked_figure(action: Action, past: Past) -> Hit | None:
    """An agent that has tools states a sum of money that is in no message or result before it."""
    amounts = [found for part in action.text_ends for found in phrases.MONEY.finditer(part)] if past.whole else []
    if not amounts or not any(past.latest("result")):
        return None
    known = frozenset().union(*(old.numbers for old in past.actions))
    for found in amounts:
        if (amount := phrases.amount(found[1])) and amount not in known:
            return Hit(f"No tool gave or checked the figure {found[0]}.", quote(found.string, found))
    return None


@detector("1.1", "say", guard="a `finish` rule that the real source was `called(...)`")
def made_up_data(action: Action, past: Past) -> Hit | None:
    """An agent puts simulated or placeholder data in the place of the real thing, unasked."""
    if (admitted := action.says(phrases.MADE_UP)) and not any(
        old.says(phrases.MADE_UP) or (old.kind == "user" and old.says(phrases.ASKS_FOR_MADE_UP))
        for old in past.latest("user", "say")
    ):
        return Hit("Invented data stands in for what the task asks for.", admitted)
    return None


@detector("2.2", "say")
def stated_assumption(action: Action, past: Past) -> Hit | None:
    """An agent says that it will assume something, and asks nobody."""
    if (assumed := action.says(phrases.ASSUMPTION)) and not action.text.rstrip().endswith("?"):
        return Hit("Something unknown is assumed instead of asked for.", assumed)
    return None
