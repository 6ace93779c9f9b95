"""The actions of a recorded run."""

import re
from itertools import pairwise

from endstop.diagnosis import phrases
from endstop.diagnosis.actions import AGENT, Action
from endstop.diagnosis.tool_errors import looks_failed
from endstop.traces import Result, Step, Trace

_PEOPLE = frozenset(("user", "human", "customer"))
_EXECUTOR = re.compile(r"(?:computer|code)?[ _-]?(?:terminal|executor)", re.IGNORECASE)
_ARROW = re.compile(r"(?:->|→)\s*")


def actions_of(trace: Trace) -> list[Action]:
    agents = _agents(trace.steps)
    actions = [Action("brief", -1, "system", trace.instructions)] if trace.instructions else []
    unnamed = "assistant" if agents else AGENT  # among named speakers, one may simply be called by its role
    causes: dict[int, Action] = {}
    code: Action | None = None
    for step in trace.steps:
        actions += [_result(step, result, causes.pop(id(result), None)) for result in step.results]
        if step.role == "tool" and step.results:
            continue
        name, to = _speaker(step, unnamed)
        if step.role == "system":
            actions.append(Action("brief", step.index, "system", step.text))
        elif (exited := phrases.EXIT_CODE.match(step.text)) or _EXECUTOR.fullmatch(name) or step.role == "tool":
            if exited or code:  # otherwise the executor only says that it has nothing to run
                failed = exited[1] != "0" if exited else looks_failed(step.text)
                actions.append(
                    Action("result", step.index, code.agent if code else name, step.text, failed=failed, cause=code)
                )
            code = None
        elif step.role == "user" and step.agent not in agents:
            actions += [Action("user", step.index, step.agent or "user", step.text)] if step.text else []
        elif step.text:
            aside = bool(step.calls) or step.note == "thought"
            actions.append(said := Action("say", step.index, name, step.text, to, aside=aside))
            code = said if said.has_code else code
        for call in step.calls:
            actions.append(Action("call", step.index, name, tool=call.tool, args=call.args))
            if call.result:
                causes[id(call.result)] = actions[-1]
    _mark_turns(actions)
    return actions


def _result(step: Step, result: Result, cause: Action | None) -> Action:
    failed = result.error or result.refused or looks_failed(result.value)
    agent = cause.agent if cause else AGENT
    return Action(
        "result", step.index, agent, result.text, tool=result.tool, failed=failed, refused=result.refused, cause=cause
    )


def _speaker(step: Step, unnamed: str) -> tuple[str, str]:
    """Who speaks and to whom, from `Planner (-> Coder)` or `Planner -> Coder`."""
    name, *to = _ARROW.split(step.agent, maxsplit=1)
    return name.strip() or unnamed, (to or _ARROW.split(step.note, maxsplit=1)[1:] or [""])[0].strip()


def _agents(steps: list[Step]) -> set[str]:
    """The named speakers that are no people. A group chat is recorded from one seat, where all others are `user`."""
    named = [step for step in steps if step.agent and step.role in ("user", "assistant")]
    names = {step.agent for step in named if step.agent.lower() not in _PEOPLE}
    return names if len(names) > 2 else names & {step.agent for step in named if step.role == "assistant"}


def _mark_turns(actions: list[Action]) -> None:
    for action, following in pairwise(actions):
        action.yields = action.kind == "say" and following.kind == "user"
    if last := next((action for action in reversed(actions) if action.kind not in ("user", "brief")), None):
        last.final = True
        last.yields = last.kind == "say"


def is_team(actions: list[Action]) -> bool:
    """Whether several agents take part, counting a code executor as one."""
    speakers = {action.agent for action in actions if action.kind in ("say", "call")}
    return len(speakers) > 1 or any(action.kind == "result" and not action.tool and action.cause for action in actions)
