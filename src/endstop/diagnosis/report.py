"""The diagnosis of one recorded run."""

from collections.abc import Collection, Iterator, Sequence

from endstop.core.model import Model
from endstop.diagnosis.actions import Action, Past, Roles
from endstop.diagnosis.blame import blame
from endstop.diagnosis.detectors import DETECTORS, Detector, chosen
from endstop.diagnosis.failure_modes import MODES
from endstop.diagnosis.findings import Diagnosis, Finding
from endstop.diagnosis.judge import Opinion, consult
from endstop.diagnosis.recorded_actions import actions_of, is_team
from endstop.models import resolve_model
from endstop.traces import Trace

_LACKS = {"calls": "the run has no tool calls", "roles": "no roles were given", "addressees": "no message is addressed"}


def diagnose(
    trace: Trace,
    *,
    judge: Model | str | None = None,
    roles: Roles | None = None,
    enable: Collection[str] = (),
    disable: Collection[str] = (),
) -> Diagnosis:
    """Find a run's failure modes, and whom to blame.

    `roles` maps agents to the tools that they may call. `enable` and `disable` name detectors, or "all".
    """
    actions, roles = actions_of(trace), roles or {}
    detectors = chosen(team=is_team(actions), enable=enable, disable=disable)
    findings = [
        found
        for at, action in enumerate(actions)
        for found in examine(action, Past.before(actions, at, roles), detectors)
    ]
    open_modes = [mode for mode in MODES if all(found.mode != mode for found in findings)]
    opinion = Opinion(unsettled=dict.fromkeys(MODES, ""))
    if judge is not None and open_modes and any(action.kind in ("say", "call") for action in actions):
        opinion = consult(resolve_model(judge), trace.task, actions, open_modes)
    findings = sorted(findings + opinion.findings, key=lambda found: found.step)

    lacking = _lacking(actions, roles)
    assessed, not_assessed = {}, {}
    for mode in MODES:
        by = [each.name for each in detectors if each.mode == mode and each.name not in lacking]
        by += ["judge"] if mode in open_modes and mode not in opinion.unsettled else []
        if by := list(dict.fromkeys(by + [found.detector for found in findings if found.mode == mode])):
            assessed[mode] = tuple(by)
        else:
            not_assessed[mode] = opinion.unsettled.get(mode) or _why_not(mode, detectors, lacking)
    blamed = None if trace.succeeded else blame(actions, findings)
    return Diagnosis(
        trace.id, trace.succeeded, tuple(findings), blamed, assessed, not_assessed, opinion.discarded, opinion.error
    )


def examine(action: Action, past: Past, detectors: Sequence[Detector]) -> Iterator[Finding]:
    """What the detectors make of one action. Recorded runs and live ones both come through here."""
    for each in detectors:
        if action.kind in each.kinds and (hit := each.check(action, past)):
            began = (hit.origin or action).step
            yield Finding(each.mode, action.step, action.agent, hit.evidence, hit.reason, each.guard, each.name, began)


def _lacking(actions: Sequence[Action], roles: Roles) -> dict[str, str]:
    """The detectors that have nothing to work on in this run, and what they lack."""
    kinds = {action.kind for action in actions}
    has = {
        "": True,
        "calls": "call" in kinds,
        "roles": any(action.kind == "call" and action.agent in roles for action in actions),
        "addressees": any(action.to for action in actions),
    }
    lacking = {}
    for name, each in DETECTORS.items():
        if kinds.isdisjoint(each.kinds):
            lacking[name] = "the agents say nothing" if "say" in each.kinds else _LACKS["calls"]
        elif not has[each.needs]:
            lacking[name] = _LACKS[each.needs]
    return lacking


def _why_not(mode: str, detectors: Sequence[Detector], lacking: dict[str, str]) -> str:
    if idle := next((each for each in detectors if each.mode == mode), None):
        return lacking[idle.name]
    return "its detectors are off" if any(each.mode == mode for each in DETECTORS.values()) else "it needs a judge"
