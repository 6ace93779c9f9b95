"""The API for the person on call. Every route needs the role `operator`, and a change bears the token's name."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import Depends, HTTPException, Query, Response
from pydantic import Field

from endstop.console.permissions import require
from endstop.console.rendering import answer
from endstop.console.routing import Body, Limit, Segment, Served, Who, Word, api_router
from endstop.console.service import CheckedHalt
from endstop.console.tokens import OPERATOR
from endstop.core.codec import Json
from endstop.policy import restore_policy
from endstop.runtime.operator.changes import MAX_NAME_CHARS, MAX_REASON_CHARS, OperatorChange
from endstop.runtime.operator.explanation import Explanation
from endstop.runtime.operator.search import Match
from endstop.runtime.operator.shadow import ShadowReport
from endstop.runtime.operator.state import StateValue


async def _operators_only(caller: Who) -> None:
    require(caller, OPERATOR, "use the controls for the person on call")


router = api_router("/api", "on call")
router.dependencies.append(Depends(_operators_only))

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARS)]
Reason = Annotated[str, Field(max_length=MAX_REASON_CHARS, description="The journal keeps it, with who you are.")]
CallDecision = Literal["allow", "ask", "deny", "doubt", "would-ask", "would-deny"]


class Unhalting(Body):
    """A `policy` or `tool` that is left out stands for every one."""

    reason: Reason = ""
    policy: Name | None = None
    tool: Name | None = None


class Halting(Unhalting):
    reason: Reason


class Setting(Body):
    policy: Name
    name: Name
    key: Json = None
    value: Json
    reason: Reason


class Resetting(Body):
    """Without a `key` it resets every key, and without a `name` all that the policy has."""

    policy: Name
    name: Name | None = None
    key: Json = None
    new: bool = Field(False, description="Only say that this name is no renaming, and starts from nothing.")
    reason: Reason


class Renaming(Body):
    """Without a `policy`, the names are those of policies."""

    old: Name
    new: Name
    policy: Name | None = None
    reason: Reason


class Trying(Body):
    text: str = Field(description="The candidate policy, as YAML. It can include only built-in ones.")
    beside: Name | None = Field(None, description="The enforcing policy, if it has another name.")
    reason: Reason


class Ending(Body):
    policy: Name
    reason: Reason = ""


def arguments_of(pairs: list[str]) -> dict[str, Json]:
    if not all("=" in each for each in pairs):
        raise HTTPException(422, "Give an argument as NAME=VALUE, such as order=4711.")
    return dict(each.split("=", 1) for each in pairs)


@router.get("/halts", response_model=list[CheckedHalt])
def list_halts(service: Served) -> Response:
    """The halts that are in force."""
    return answer(service.checked(service.runs.halts()))


@router.post("/halt", response_model=list[CheckedHalt])
def halt(service: Served, caller: Who, body: Halting) -> Response:
    """Once this answers, no such write is admitted in any process. A name that looks mistyped gets a `warning`."""
    service.runs.halt(by=caller.name, **body.model_dump())
    return list_halts(service)


@router.post("/unhalt", response_model=list[CheckedHalt])
def unhalt(service: Served, caller: Who, body: Unhalting) -> Response:
    """Lift the halt that has just this policy and tool. The runs that it stopped go on."""
    service.runs.unhalt(by=caller.name, **body.model_dump())
    return list_halts(service)


@router.get("/state", response_model=list[StateValue])
def show_state(
    service: Served, policy: Word = None, name: Word = None, key: Word = None, limit: Limit = 100
) -> Response:
    """Each limit's use and each shared variable's value, for up to `limit` keys each."""
    return answer(service.runs.state.show(policy=policy, name=name, key=key, limit=limit))


@router.post("/state/set", response_model=list[StateValue])
def set_state(service: Served, caller: Who, body: Setting) -> Response:
    """Give a limit this total from now on, or a shared variable this value, for one key."""
    service.runs.state.set(body.policy, body.name, body.value, key=body.key, by=caller.name, reason=body.reason)
    return answer(service.runs.state.show(policy=body.policy, name=body.name, key=body.key))


@router.post("/state/reset", status_code=204)
def reset_state(service: Served, caller: Who, body: Resetting) -> None:
    """Start a limit or a shared variable afresh."""
    if body.new and body.key is not None:
        raise HTTPException(422, "A name is new for all its keys. Leave out 'key' or 'new'.")
    if body.new:
        service.runs.state.start(body.policy, body.name, by=caller.name, reason=body.reason)
    else:
        service.runs.state.reset(body.policy, body.name, key=body.key, by=caller.name, reason=body.reason)


@router.post("/state/rename", status_code=204)
def rename_state(service: Served, caller: Who, body: Renaming) -> None:
    """Let a new name go on with the total of an old one."""
    service.runs.state.rename(body.old, body.new, policy=body.policy, by=caller.name, reason=body.reason)


@router.get("/changes", response_model=list[OperatorChange])
def list_changes(service: Served, limit: Limit = 100) -> Response:
    """The latest halts, changes of state, budgets and trials, with who made them and why, the oldest first."""
    return answer(list(service.runs.changes()[-limit:]))


@router.get("/search", response_model=list[Match])
def search(
    service: Served,
    words: Annotated[str, Query(max_length=1000)] = "",
    tool: Word = None,
    arg: Annotated[list[str] | None, Query(max_length=32, description="NAME=VALUE. It may be repeated.")] = None,
    rule: Word = None,
    decision: CallDecision | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: Limit = 50,
) -> Response:
    """The newest turns and calls that fit."""
    args = arguments_of(arg or [])
    found = service.runs.search(
        words, tool=tool, args=args, rule=rule, decision=decision, since=since, until=until, limit=limit
    )
    return answer(list(found))


@router.get("/runs/{run_id}/explain", response_model=list[Explanation])
def explain(service: Served, run_id: Segment, call: Annotated[str | None, Query(max_length=300)] = None) -> Response:
    """Each rule of each call with the values that it saw, and who decided. `call` is one's id, key or number."""
    return answer(list(service.runs.explain(service.summary(run_id, whole=True).run_id, call)))


@router.get("/shadow", response_model=list[ShadowReport])
def report_shadow(service: Served, policy: Word = None) -> Response:
    """The calls on which each candidate differs from the enforcing policy. It reads every run of that one."""
    return answer(service.runs.shadow.report(policy))


@router.post("/shadow/start", status_code=204)
def start_shadow(service: Served, caller: Who, body: Trying) -> None:
    """Try a policy beside the one that enforces."""
    candidate = restore_policy(body.text)  # which, unlike parse_policy, reads none of the server's files
    service.runs.shadow.start(candidate, beside=body.beside, by=caller.name, reason=body.reason)


@router.post("/shadow/stop", status_code=204)
def stop_shadow(service: Served, caller: Who, body: Ending) -> None:
    """End the trial beside the policy of this name."""
    service.runs.shadow.stop(body.policy, by=caller.name, reason=body.reason)
