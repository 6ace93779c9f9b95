"""A run as the API gives it, whole or as server-sent events: the journal's own, or updates for a chat."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from fastapi.sse import format_sse_event

from endstop import chat
from endstop.console.dispatch import Feed, Happening
from endstop.console.rendering import as_json
from endstop.console.service import Service
from endstop.core import events as ev
from endstop.core.codec import Json, dumps, loads
from endstop.core.outcome import ANSWERED, Outcome, Why, moment
from endstop.journal import Store
from endstop.journal.chain import unseal, verified
from endstop.runtime.run_info import RunDetail

STREAM_SECONDS = 300.0  # so that a stream does not long outlive its token

_POLL_SECONDS = 0.1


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


def event_of(entry: ev.Entry) -> Event:
    return Event(entry.seq, moment(entry.at), type(entry.event).__name__, loads(dumps(entry.event)))


def run_of(service: Service, run_id: str) -> Run:
    detail = service.runs.get(run_id)
    if detail.status not in ANSWERED:
        return Run(**vars(detail))
    with service.runs.history(run_id) as history:
        return Run(**vars(detail), answer=next(reversed(history.index.answers.values()), None))


def entries_after(store: Store, run_id: str, after: int) -> Iterator[ev.Entry]:
    """A run's events past this number, with their chain checked from there on."""
    last = store.row(run_id, after)
    return map(unseal, verified(store.read(run_id, after), after, last.hash if last else b""))


async def journal_events(service: Service, run_id: str, after: int) -> AsyncIterator[bytes]:
    """The events past the number `after`, and once the run rests an `end`."""
    with suppress(TimeoutError):
        async for entry in _from_journal(service, run_id, after):
            yield format_sse_event(data_str=as_json(event_of(entry)).decode(), id=str(entry.seq))
        yield format_sse_event(data_str=as_json(await asyncio.to_thread(run_of, service, run_id)).decode(), event="end")


async def chat_updates(service: Service, run_id: str, feed: Feed | None, after: int) -> AsyncIterator[bytes]:
    """The updates of `endstop.chat`. With no `feed` they come from the journal, and the answer comes whole."""
    agent = service.agents.get((await asyncio.to_thread(service.summary, run_id)).agent)
    display = chat.Display(is_typed=bool(agent and agent.output not in (None, str)))
    events = (
        _from_feed(service, run_id, feed) if feed else (it.event async for it in _from_journal(service, run_id, after))
    )
    last: Happening | None = None
    with suppress(TimeoutError):
        async for last in events:
            for update in () if isinstance(last, Outcome) else display.updates(last):
                yield chat.sse(update)
        if not isinstance(last, Outcome):
            run = await asyncio.to_thread(run_of, service, run_id)
            why = next((each for each in Why if each == run.status), Why.INTERRUPTED)
            last = Outcome(run_id, why, run.answer, run.detail, run.usage, run.pending)
        for update in display.updates(last):
            yield chat.sse(update)


async def _from_journal(service: Service, run_id: str, after: int) -> AsyncIterator[ev.Entry]:
    """A run's new events, read from the journal. Ends when the run rests, or raises `TimeoutError`."""
    deadline = time.monotonic() + STREAM_SECONDS
    while time.monotonic() < deadline:
        is_active = await asyncio.to_thread(service.is_active, run_id)
        for entry in await asyncio.to_thread(lambda seq: [*entries_after(service.store, run_id, seq)], after):
            after = entry.seq
            yield entry
        if not is_active:
            return
        await asyncio.sleep(_POLL_SECONDS)
    raise TimeoutError


async def _from_feed(service: Service, run_id: str, feed: Feed) -> AsyncIterator[Happening]:
    """What happens in a run, read from a live feed, until it rests or `TimeoutError` is raised.

    An outcome need not be the end, since it may be that of the turn before.
    """
    deadline = time.monotonic() + STREAM_SECONDS
    while time.monotonic() < deadline:
        happening = None
        with suppress(TimeoutError):
            async with asyncio.timeout(5 * _POLL_SECONDS):
                happening = await feed.get()
        if happening is not None:
            yield happening
        may_rest = feed.empty() and (happening is None or isinstance(happening, Outcome))
        if may_rest and not await asyncio.to_thread(service.is_active, run_id) and feed.empty():
            return
    raise TimeoutError
