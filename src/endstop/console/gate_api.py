"""The gate's routes, for agents in any language."""

from typing import Annotated

from fastapi import Depends, HTTPException, Response
from pydantic import Field

from endstop.console.errors import NotFound
from endstop.console.permissions import require
from endstop.console.remote_gate import Asked, RemoteGate, Ruling
from endstop.console.rendering import answer
from endstop.console.routing import Body, Segment, Served, Who, api_router
from endstop.console.tokens import GATE
from endstop.core.codec import Json
from endstop.core.errors import suggestion
from endstop.core.events import ROOT_ACTOR
from endstop.runtime.engine.log import check_run_id

router = api_router("/api/gates/{gate}/runs/{run_id}", "gate")


class Ask(Body):
    key: str = Field(
        min_length=1, max_length=200, description="Unique in the run, such as the model's id for the call."
    )
    tool: str = Field(min_length=1, max_length=128)
    args: dict[str, Json] = Field(default_factory=dict)
    context: dict[str, Json] | None = Field(None, description="The policy's constants, fixed by the run's first call.")
    actor: str = Field(ROOT_ACTOR, max_length=200)


class Report(Body):
    """Give `value` or `error`. If you cannot tell whether the call happened, send no report."""

    key: str = Field(min_length=1, max_length=200)
    value: Json = Field(None, description="What the tool returned.")
    error: str | None = Field(None, description="Why it failed. This says that nothing happened.")


class Hear(Body):
    text: str = Field(description="What the user said, and nothing that a tool or a model did.")
    context: dict[str, Json] | None = None


class Finish(Body):
    answer: Json = None
    context: dict[str, Json] | None = None


async def _gate(service: Served, caller: Who, gate: Segment, run_id: Segment) -> RemoteGate:
    require(caller, GATE, "call a gate")
    if gate not in service.gates:
        raise NotFound(f"This server has no gate {gate[:200]!r}. {suggestion(gate[:200], service.gates)}")
    check_run_id(run_id)
    return service.gates[gate]


Gated = Annotated[RemoteGate, Depends(_gate)]


@router.post("/ask", response_model=Ruling)
async def ask_gate(gated: Gated, run_id: Segment, body: Ask) -> Response:
    """May this call run? After `wait`, ask again with the same key."""
    return answer(await gated.ask(run_id, body.key, Asked(body.tool, body.args, body.actor, body.context)))


@router.post("/report", response_model=Ruling)
async def report_to_gate(gated: Gated, caller: Who, run_id: Segment, body: Report) -> Response:
    """What became of a call that was allowed. Give your model the `text` of the answer, and not the tool's own."""
    if ("value" in body.model_fields_set) == (body.error is not None):
        raise HTTPException(422, "A report has either a `value`, which may be null, or an `error`.")
    return answer(await gated.report(run_id, body.key, body.value, body.error, caller.name))


@router.post("/hear", response_model=Ruling)
async def tell_gate(gated: Gated, run_id: Segment, body: Hear) -> Response:
    """Pass on a message of the user's, for rules that use `said`. `value` is the text as the guards leave it."""
    return answer(await gated.hear(run_id, body.text, body.context))


@router.post("/finish", response_model=Ruling)
async def finish_at_gate(gated: Gated, run_id: Segment, body: Finish) -> Response:
    """Put a final answer to the `finish` rules and the guards."""
    return answer(await gated.finish(run_id, body.answer, body.context))
