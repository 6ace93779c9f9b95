"""The journal's side of a worker: queue a run, work on it until it rests, and find the runs that can go on.

Whatever must wake a run is in the journal first. So a signal that is lost, or never sent, only costs some seconds.
"""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from endstop.core import events as ev
from endstop.core.budget import Budget
from endstop.core.codec import digest, dumps, loads, to_bytes
from endstop.core.errors import JournalError, UsageError
from endstop.core.model import Options
from endstop.core.outcome import Why
from endstop.journal.chain import seal
from endstop.journal.index import TITLE_CHARS, Summary, storable
from endstop.journal.store import Store
from endstop.runtime.agent import Agent
from endstop.runtime.earlier_messages import EarlierMessage
from endstop.runtime.engine.blockers import blocker_of, is_blocking
from endstop.runtime.engine.log import QUEUED, Log
from endstop.runtime.inputs import (
    Instructions,
    changed_settings,
    check_budget,
    check_task,
    new_run_id,
    opening_settings,
)
from endstop.runtime.model.images import ImageSource, as_images
from endstop.runtime.runs import Runs
from endstop.runtime.turns.queue import Extras, check_none_queued, queued_task, resume_with_task, task_notes
from endstop.runtime.turns.runner import Runner

_WAITING = (Why.AWAITING_APPROVAL, Why.AWAITING_ANSWER, Why.SLEEPING)
_BATCH = 200
_DISPATCH_SECONDS = 5.0  # for so long, a queued run is left to the dispatcher that is announcing it


def enqueue(
    agent: Agent[Any],
    task: str,
    run_id: str | None,
    context: Mapping[str, Any] | None,
    *,
    images: Iterable[ImageSource] = (),
    messages: Iterable[EarlierMessage] = (),
    instructions: Instructions | None = None,
    options: Options | None = None,
    budget: Budget | None = None,
) -> str:
    """Open a run, with its task beside it. The task joins the chain once a worker's guards have seen it."""
    check_task(task)
    setup, run_id = agent._setup, new_run_id(run_id)
    check_budget(setup, budget)
    checked, nonce, versions = setup.checked_context(context), secrets.token_hex(12), agent._spec.versions
    settings, earlier = opening_settings(setup, checked, agent.instructions, messages, instructions, options)
    if masks := setup.masks:
        tools = {call.id: call.tool for each in earlier for call in each.calls}
        earlier = tuple(masks.message(each, tools.get(each.call_id, "")) for each in earlier)
    own = None if settings == ev.Settings() else settings
    opened = ev.Opened(agent.name, nonce, versions, checked, settings=own, budget=budget)
    notes = task_notes(run_id, 1, setup.stored("input", task), Extras(as_images(images), earlier))
    store, now = setup.store, Log(setup.store, run_id).now()
    row = seal(run_id, ev.Entry(1, now, opened), b"")
    summary = Summary(run_id, storable(agent.name[:TITLE_CHARS]), QUEUED, now, now)
    try:
        store.restore([row], summary, notes)
    except JournalError:
        if store.first(run_id) not in (None, row):
            raise UsageError(f"Run {run_id!r} already exists in {store.location}. Choose another id.") from None
        raise
    return run_id


def enqueue_turn(
    agent: Agent[Any],
    run_id: str,
    text: str,
    *,
    images: Iterable[ImageSource] = (),
    instructions: Instructions | None = None,
    options: Options | None = None,
    budget: Budget | None = None,
) -> None:
    """Queue a run's next turn. Refuses whatever `Agent.send` would."""
    check_task(text)
    check_budget(setup := agent._setup, budget)
    with _replayed(agent, run_id) as runner:
        check_none_queued(log := runner.log)
        if not runner.waits_for_person:
            runner.check_can_begin_turn()
        settings = changed_settings(setup, log.ledger.settings, log.ledger.context, instructions, options)
        extras = Extras(as_images(images), (), None if settings == log.ledger.settings else settings, budget)
        notes = task_notes(run_id, log.ledger.turn + 1, setup.stored("input", text), extras)
        log.store.confirm(log.locks)
        log.store.restore([], log.summary()._replace(status=QUEUED, updated=log.now()), notes)


async def grant(agent: Agent[Any], run_id: str, budget: Budget) -> None:
    """Journal a new budget, and leave the run for a worker."""
    check_budget(agent._setup, budget)
    with _replayed(agent, run_id) as runner:
        if queued_task(runner.log) is not None or not runner.is_over:
            runner.resume(budget)
            runner.log.append(ev.Stopped(Why.INTERRUPTED, "It has a new budget, and waits for a worker."), durable=True)
            await runner.log.commit()


async def advance(agent: Agent[Any], run_id: str) -> tuple[str, float | None]:
    """Work until the run rests. Gives its status and, if time alone will wake it, after how many seconds."""
    with _replayed(agent, run_id) as runner:
        log = runner.log
        began, task = log.now(), queued_task(log)
        if task is not None or not (runner.is_over or _still_waits(log, began)):
            await resume_with_task(runner, task)
            await runner.work()
        _note_if_blocked(log)
        due = [alarm for alarm in _alarms(log) if alarm > began]
        return log.status(), max((min(due) - log.now()) / 1e6, 0.001) if due else None


@contextmanager
def _replayed(agent: Agent[Any], run_id: str) -> Iterator[Runner]:
    with agent._owning(run_id, None) as runner:
        if (row := runner.log.store.summary(run_id)) and row.agent != storable(agent.name[:TITLE_CHARS]):
            raise UsageError(f"Run {run_id!r} belongs to the agent {row.agent!r}, not to {agent.name!r}.")
        runner.replay()
        yield runner


def _still_waits(log: Log, now: int) -> bool:
    """Whether a wake has come for nothing. It then leaves no mark in the journal."""
    is_waiting = log.ledger.stopped and log.ledger.stopped.why in _WAITING
    return bool(is_waiting) and not _has_news(log) and all(alarm > now for alarm in _alarms(log))


def _has_news(log: Log) -> bool:
    return any(log.ledger.accepts(note) for note in log.notes(keep=True))


def _alarms(log: Log) -> list[int]:
    """When the sleeps of a waiting run end, and its approvals expire."""
    ledger = log.ledger
    if not (ledger.stopped and ledger.stopped.why in _WAITING):
        return []
    asks = (ask for asks in ledger.asks.values() for ask in asks.values())
    times = [ask.event.expires + 1 for ask in asks if ask.event.expires and not ask.decision]
    if ledger.open.keys() - ledger.calls.keys():
        for _, _, event in Runs(log.store).events(ledger.run_id):
            if isinstance(event, ev.Requested) and event.effect == "Sleep" and event.id in ledger.open:
                times.append(event.detail)
    return times


def _blocked_prefix(agent: str) -> str:
    return f"worker/1/blocked/{digest(agent)}/"


def _note_if_blocked(log: Log) -> None:
    """Record what blocks a run.

    A run that waits for a halt, or for another's write in doubt, gets no note of its own when that ends.
    """
    ledger = log.ledger
    if blocker := blocker_of(log, log.state.policy):
        name = _blocked_prefix(ledger.agent) + ledger.run_id
        log.store.records.delete(name)
        # The number tells this wait from an earlier one, which a worker may be about to strike off.
        log.store.records.put(name, to_bytes(dumps([blocker, ledger.seq])))


def ready(store: Store, agent: str) -> Iterator[tuple[str | None, Callable[[], object]]]:
    """Runs to wake, each with what to call once Temporal has been told. `None` stands for old news."""
    for number, run_id in store.unannounced(storable(agent[:TITLE_CHARS]), _BATCH):
        row = store.summary(run_id)
        if row and row.status == QUEUED and abs(time.time() - row.updated / 1e6) < _DISPATCH_SECONDS:
            continue
        yield run_id if _wants_worker(store, run_id) else None, partial(store.mark_announced, number)
    prefix, after, stuck = _blocked_prefix(agent), "", cache(partial(is_blocking, store))
    while found := store.records.list(prefix, after=after, limit=_BATCH):
        for name, value in found:
            if not stuck(loads(value.decode())[0]):
                run_id = name.removeprefix(prefix)
                is_blocked = (row := store.summary(run_id)) and row.status in (Why.IN_DOUBT, Why.WRITES_HALTED)
                yield run_id if is_blocked else None, partial(store.records.delete, name, value)
        after = found[-1][0]


def runs_needing_timers(store: Store, agent: str, seen: dict[str, object]) -> Iterator[str | None]:
    """Runs that time alone will wake, or that are queued, and that have changed since they were `seen`.

    Temporal has no timer for one that was imported or began outside it. `None` stands for a run that needs none.
    """
    runs, found = Runs(store), set()
    for status in (*_WAITING, QUEUED):
        after = None
        while page := runs.list(agent=agent, status=status, limit=_BATCH, after=after):
            for run in page:
                found.add(run.run_id)
                if seen.get(run.run_id) != run.updated:
                    yield run.run_id if status == QUEUED or _has_alarm(store, run.run_id) else None
                    seen[run.run_id] = run.updated
            after = page[-1].cursor
            yield None
    for run_id in seen.keys() - found:
        del seen[run_id]


def _has_alarm(store: Store, run_id: str) -> bool:
    log = Log(store, run_id)
    try:
        log.load()
        return bool(_alarms(log)) and not log.ledger.owner
    except JournalError:
        return True  # the segment tries again, or reports it


def _wants_worker(store: Store, run_id: str) -> bool:
    log = Log(store, run_id)
    try:
        log.load()
        # Another run may have settled a resolved write for this one, which leaves it interrupted.
        is_ready = queued_task(log) is not None or _has_news(log) or log.status() == Why.INTERRUPTED
        return is_ready and not log.ledger.owner
    except JournalError:
        return True  # the segment tries again, or reports it
