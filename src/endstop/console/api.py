"""The API for people and their programs: runs, the inbox and decisions."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Annotated, Literal

from fastapi import Header, HTTPException, Query, Response
from fastapi.sse import EventSourceResponse, format_sse_event
from pydantic import Field

from endstop.console.rendering import answer, as_json
from endstop.console.routing import Body, Segment, Served, Who, api_router
from endstop.console.service import Service, require
from endstop.console.timeline import answers_of
from endstop.console.tokens import OPERATOR
from endstop.core import events as ev
from endstop.core.codec import Json, dumps, loads
from endstop.core.decisions import Answer, Approve, Decision, Reject, Resolve
from endstop.core.outcome import ANSWERED, Pending, moment
from endstop.journal.chain import unseal, verified
from endstop.runtime.runs import HourTotal, RunDetail, RunPage

STREAM_SECONDS = 300.0  # so that a stream does not long outlive its token

router = api_router("/api", "runs")

Limit = Annotated[int, Query(ge=1, le=1000)]
Seq = Annotated[int, Query(ge=0, le=2**62, description="Only events past this number.")]
Count = Annotated[int, Field(ge=0, le=10**15, strict=True)]
Amount = Annotated[float, Field(ge=0, le=10**15, strict=True)]
Word = Annotated[str | None, Query(max_length=200)]


class Start(Body):
    agent: str
    task: str
    run_id: str | None = Field(None, description="Give one to make a retry safe: a second start is refused.")
    context: dict[str, Json] | None = None


class Turn(Body):
    text: str
    turn: Count | None = Field(
        None, description="The run's `turns` plus one. Give it to make a retry safe: a second such turn is refused."
    )


class Limits(Body):
    """For the whole run, spent part included. Those that are left out stay as they are, and `null` is no limit."""

    steps: Count | None = None
    tokens: Count | None = None
    cost: Amount | None = None
    seconds: Amount | None = None
    calls: dict[str, Count] = Field(default_factory=dict)


class Resume(Body):
    budget: Limits = Limits()


class Approving(Body):
    decision: Literal["approve"]
    args: dict[str, Json] | None = Field(None, description="Arguments to change. The call then faces the rules again.")

    def made_by(self, name: str) -> Decision:
        return Approve(name, args=self.args)


class Rejecting(Body):
    decision: Literal["reject"]
    text: str = Field("", description="The reason, which the model reads.")

    def made_by(self, name: str) -> Decision:
        return Reject(name, self.text)


class Answering(Body):
    decision: Literal["answer"]
    text: str = Field(min_length=1)

    def made_by(self, name: str) -> Decision:
        return Answer(self.text, by=name)


class Resolving(Body):
    """Whether a call in doubt happened."""

    decision: Literal["done", "not_done"]
    result: Json = Field(None, description="With `done`, what it returned.")

    def made_by(self, name: str) -> Decision:
        return Resolve(self.decision == "done", self.result, by=name)


Decide = Annotated[Approving | Rejecting | Answering | Resolving, Field(discriminator="decision")]


@dataclass(frozen=True)
class Run(RunDetail):
    """`answer` is the last that stood, once the run is done."""

    answer: Json = None


@dataclass(frozen=True)
class Event:
    """`data` holds the event's fields, less those at their defaults."""

    seq: int
    at: datetime
    kind: str
    data: dict[str, Json]


def _event(entry: ev.Entry) -> Event:
    return Event(entry.seq, moment(entry.at), type(entry.event).__name__, loads(dumps(entry.event)))


def _run(service: Service, run_id: str) -> Run:
    detail = service.runs.get(run_id)
    answers = answers_of(service.runs.events(run_id) if detail.status in ANSWERED else ())
    return Run(**vars(detail), answer=answers[max(answers)] if answers else None)


async def _shown(service: Service, run_id: str, status: int = 200) -> Response:
    return answer(await asyncio.to_thread(_run, service, run_id), status)


@router.get("/inbox", response_model=list[Pending])
def list_pending(service: Served, role: Word = None, limit: Limit = 100) -> Response:
    """Approvals, questions and calls in doubt, the oldest first."""
    return answer([item.pending for item in service.watcher.items() if role in (None, item.pending.role)][:limit])


@router.get("/runs", response_model=RunPage)
def list_runs(
    service: Served,
    status: Word = None,
    agent: Word = None,
    search: Annotated[str, Query(max_length=200, description="Whole words, all of which the title holds.")] = "",
    prefix: Annotated[str, Query(max_length=200, description="How the id begins. Runs then come in id order.")] = "",
    since: datetime | None = None,
    until: datetime | None = None,
    after: Annotated[str | None, Query(max_length=300)] = None,
    limit: Limit = 50,
) -> Response:
    """The newest first. If few runs meet all the filters, a page may be short or empty, and still have a `next`."""
    found = service.runs.page(
        limit=limit, status=status, agent=agent, since=since, until=until, prefix=prefix, search=search, after=after
    )
    return answer(found)


@router.post("/runs", response_model=Run, status_code=202)
async def start_run(service: Served, caller: Who, body: Start) -> Response:
    """Answers once the task is in the journal. Needs the role `operator`."""
    require(caller, OPERATOR, "start a run")
    service.check_served(body.agent)
    run_id = secrets.token_hex(6) if body.run_id is None else body.run_id
    if run_id in (".", ".."):
        raise HTTPException(422, f"No address can name a run {run_id!r}. Choose another id.")
    await service.carrier.start(body.agent, body.task, run_id=run_id, context=body.context)
    return await _shown(service, run_id, 202)


@router.get("/runs/{run_id}", response_model=Run)
def get_run(service: Served, run_id: Segment) -> Response:
    """Its status, usage and answer, and what it waits for."""
    return answer(_run(service, service.summary(run_id).run_id))


@router.get("/runs/{run_id}/events", response_model=list[Event])
def list_events(service: Served, run_id: Segment, after: Seq = 0, limit: Limit = 1000) -> Response:
    """The journal's events, with their chain checked."""
    entries = service.runs.events(service.summary(run_id, whole=True).run_id)
    return answer([_event(entry) for entry in islice(entries, after, after + limit)])


@router.get("/runs/{run_id}/stream", responses={200: {"content": {"text/event-stream": {}}}}, response_class=Response)
def stream_events(
    service: Served,
    run_id: Segment,
    after: Seq = 0,
    last_event_id: Annotated[int, Header(ge=0, le=2**62)] = 0,
) -> Response:
    """The same as server-sent events, as they happen. When the run stops or waits, an `end` event holds the run."""
    service.summary(run_id, whole=True)
    return EventSourceResponse(_follow(service, run_id, max(after, last_event_id)))


async def _follow(service: Service, run_id: str, after: int) -> AsyncIterator[bytes]:
    seq, head, deadline = 0, b"", time.monotonic() + STREAM_SECONDS
    while time.monotonic() < deadline:
        is_moving = await asyncio.to_thread(service.is_moving, run_id)
        for row in await asyncio.to_thread(list, verified(service.store.read(run_id, seq), seq, head)):
            seq, head = row.seq, row.hash
            if seq > after:
                yield format_sse_event(data_str=as_json(_event(unseal(row))).decode(), id=str(seq))
        if not is_moving:
            yield format_sse_event(
                data_str=as_json(await asyncio.to_thread(_run, service, run_id)).decode(), event="end"
            )
            return
        await asyncio.sleep(0.1)


@router.post("/runs/{run_id}/pending/{pending_id}", response_model=Run)
async def decide(service: Served, caller: Who, run_id: Segment, pending_id: Segment, body: Decide) -> Response:
    """Decide something pending, as the token's holder and in the role that it names. The run then carries on."""
    await service.decide(caller, run_id, pending_id, body.made_by(caller.name))
    return await _shown(service, run_id)


@router.post("/runs/{run_id}/cancel", response_model=Run, status_code=202)
async def cancel_run(service: Served, caller: Who, run_id: Segment) -> Response:
    """End the current turn. A write that has begun is seen through. Needs the role `operator`."""
    await service.cancel(caller, run_id)
    return await _shown(service, run_id, 202)


@router.post("/runs/{run_id}/resume", response_model=Run, status_code=202)
async def resume_run(service: Served, caller: Who, run_id: Segment, body: Resume | None = None) -> Response:
    """Try a stopped run again, as after a model's outage or with a larger budget. Needs the role `operator`."""
    await service.resume(caller, run_id, body.budget.model_dump(exclude_unset=True) if body else {})
    return await _shown(service, run_id, 202)


@router.post("/runs/{run_id}/turns", response_model=Run, status_code=202)
async def send_turn(service: Served, caller: Who, run_id: Segment, body: Turn) -> Response:
    """The user's next message. Answers once it is in the journal. Needs the role `operator`."""
    await service.send(caller, run_id, body.text, body.turn)
    return await _shown(service, run_id, 202)


@router.get("/totals", response_model=list[HourTotal])
def list_totals(service: Served, since: datetime | None = None, until: datetime | None = None) -> Response:
    """Runs, denials and cost, by hour."""
    return answer(list(service.runs.totals(since=since, until=until)))
