"""A guess at the agent and step that made a run fail. The first rule that applies decides."""

from collections.abc import Sequence

from endstop.diagnosis.actions import Action
from endstop.diagnosis.findings import Blame, Finding

# These are how a run looks once it is stuck, and seldom why it got stuck.
_STALLS = frozenset(
    ("repeated-call", "repeated-write", "repeated-message", "looping-message", "restart", "unanswered-request")
)
_ENDINGS = frozenset(("ran-on", "hit-limit", "ended-early"))


def blame(actions: Sequence[Action], findings: Sequence[Finding]) -> Blame | None:
    acts = [action for action in actions if action.kind in ("say", "call")]
    if not acts:
        return None
    if causes := [cause for cause in (_first_fault(acts, findings), _first_failed_code(actions)) if cause]:
        return min(causes, key=lambda cause: cause.step)
    if write := next(
        (action.cause for action in actions if action.kind == "result" and action.writes and not action.failed), None
    ):
        return _at(write, f"No cause shows, and {write.tool} is the first change that was made.")
    if len({action.agent for action in acts}) == 1:
        if findings:
            return Blame(findings[0].agent, findings[0].step, findings[0].reason)
        return _at(acts[-1], "No cause shows, and this is the agent's last word.")
    if work := _directed_work(acts):
        return _in_directed_team(work, findings)
    # A team's opening message only sets the task, unless it already acts.
    first = next(action for action in acts if action is not actions[0] or action.has_code or action.kind == "call")
    return _at(first, "No cause shows, and this is the first work that the others built on.")


def _at(action: Action, reason: str) -> Blame:
    return Blame(action.agent, action.step, reason)


def _first_fault(acts: Sequence[Action], findings: Sequence[Finding]) -> Blame | None:
    faults = [found for found in findings if found.detector not in _STALLS | _ENDINGS]
    if (first := min(faults, key=lambda found: found.began, default=None)) is None:
        return None
    agent = next((action.agent for action in acts if action.step == first.began), first.agent)
    return Blame(agent, first.began, f"The earliest fault began here. {first.reason}")


def _first_failed_code(actions: Sequence[Action]) -> Blame | None:
    code = next((action.cause for action in actions if action.failed and action.cause and action.cause.has_code), None)
    return _at(code, "This is the first code that failed.") if code else None


def _directed_work(acts: Sequence[Action]) -> list[Action]:
    """What the workers did, if some agents hand out the work and others only do it."""
    directors = {action.agent for action in acts if action.to}
    return [action for action in acts if action.agent not in directors] if directors else []


def _in_directed_team(work: Sequence[Action], findings: Sequence[Finding]) -> Blame:
    """The blame in a team that has a director.

    A director reviews each piece of work and steers, so an early slip matters less than where the steering ended.
    """
    stall = next((found.step for found in findings if found.detector in _STALLS), None)
    if stall is None:
        return _at(work[-1], "No cause shows, and the answer rests on this last piece of work.")
    before = [action for action in work if action.step < stall] or work[:1]
    return _at(before[-1], "This is the last piece of work before the team began to go round in circles.")
