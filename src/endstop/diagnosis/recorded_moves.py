"""The moves of a recorded run."""

import re
from itertools import pairwise

from endstop.diagnosis import wording
from endstop.diagnosis.moves import AGENT, Move
from endstop.diagnosis.tool_errors import looks_failed
from endstop.traces import Result, Step, Trace

_PEOPLE = frozenset(("user", "human", "customer"))
_EXECUTOR = re.compile(r"(?:computer|code)?[ _-]?(?:terminal|executor)", re.IGNORECASE)
_ARROW = re.compile(r"(?:->|→)\s*")


def moves_of(trace: Trace) -> list[Move]:
    agents = _agents(trace.steps)
    moves = [Move("brief", -1, "system", trace.instructions)] if trace.instructions else []
    unnamed = "assistant" if agents else AGENT  # among named speakers, one may simply be called by its role
    causes: dict[int, Move] = {}
    code: Move | None = None
    for step in trace.steps:
        moves += [_result(step, result, causes.pop(id(result), None)) for result in step.results]
        if step.role == "tool" and step.results:
            continue
        name, to = _speaker(step, unnamed)
        if step.role == "system":
            moves.append(Move("brief", step.index, "system", step.text))
        elif (exited := wording.EXIT_CODE.match(step.text)) or _EXECUTOR.fullmatch(name) or step.role == "tool":
            if exited or code:  # otherwise the executor only says that it has nothing to run
                failed = exited[1] != "0" if exited else looks_failed(step.text)
                moves.append(
                    Move("result", step.index, code.agent if code else name, step.text, failed=failed, cause=code)
                )
            code = None
        elif step.role == "user" and step.agent not in agents:
            moves += [Move("user", step.index, step.agent or "user", step.text)] if step.text else []
        elif step.text:
            aside = bool(step.calls) or step.note == "thought"
            moves.append(said := Move("say", step.index, name, step.text, to, aside=aside))
            code = said if said.has_code else code
        for call in step.calls:
            moves.append(Move("call", step.index, name, tool=call.tool, args=call.args))
            if call.result:
                causes[id(call.result)] = moves[-1]
    _mark_turns(moves)
    return moves


def _result(step: Step, result: Result, cause: Move | None) -> Move:
    failed = result.error or result.refused or looks_failed(result.value)
    agent = cause.agent if cause else AGENT
    return Move(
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


def _mark_turns(moves: list[Move]) -> None:
    for move, following in pairwise(moves):
        move.yields = move.kind == "say" and following.kind == "user"
    if last := next((move for move in reversed(moves) if move.kind not in ("user", "brief")), None):
        last.final = True
        last.yields = last.kind == "say"


def is_team(moves: list[Move]) -> bool:
    """Whether several agents take part, counting a code executor as one."""
    speakers = {move.agent for move in moves if move.kind in ("say", "call")}
    return len(speakers) > 1 or any(move.kind == "result" and not move.tool and move.cause for move in moves)
