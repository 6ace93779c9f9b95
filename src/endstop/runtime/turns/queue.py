"""A task that waits for a worker. It lies in an inbox under the number of its turn, until the guards have seen it.

Whoever resumes the run takes it up, so it is neither lost nor overtaken.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from endstop.core.budget import Budget
from endstop.core.codec import dumps, loads, restore, to_bytes
from endstop.core.errors import UsageError
from endstop.core.events import Settings
from endstop.core.messages import Message, Part
from endstop.gate.ledger import Ledger
from endstop.journal.store import TASK_PREFIX, Note
from endstop.runtime.engine.log import Log
from endstop.runtime.turns.runner import Runner


@dataclass(frozen=True, slots=True)
class Extras:
    """What `Agent.run` or `send` takes beside the text. `settings` and `budget` are set if they change."""

    images: tuple[Part, ...] = ()
    earlier: tuple[Message, ...] = ()
    settings: Settings | None = None
    budget: Budget | None = None


def task_notes(run_id: str, turn: int, text: str, extras: Extras) -> list[Note]:
    box = TASK_PREFIX + run_id
    notes = [Note(box, str(turn), to_bytes(text))]
    return notes if extras == Extras() else [*notes, Note(box, f"{turn} extras", to_bytes(dumps(extras)))]


def _queued_extras(log: Log) -> Extras:
    for _, key, body in log.store.notes(TASK_PREFIX + log.ledger.run_id):
        if key == f"{log.ledger.turn + 1} extras":
            return restore(Extras, loads(body.decode("utf-8", "surrogatepass")))
    return Extras()


def next_task(notes: Iterable[Note], ledger: Ledger) -> str | None:
    """The queued task for the next turn, if any.

    A note that a crash left behind has the number of a turn that has begun, and so is passed over.
    """
    return next((body.decode("utf-8", "surrogatepass") for _, key, body in notes if key == str(ledger.turn + 1)), None)


def queued_task(log: Log) -> str | None:
    return next_task(log.store.notes(TASK_PREFIX + log.ledger.run_id), log.ledger)


def check_none_queued(log: Log) -> None:
    if queued_task(log) is not None:
        raise UsageError(
            f"Run {log.ledger.run_id!r} has a message that waits for a worker. Send this one when that is answered."
        )


def withdraw(log: Log) -> bool:
    """Take back a later turn that no worker has begun. The first, and one that waits, is cancelled as ever."""
    store, ledger = log.store, log.ledger
    if ledger.asks and not ledger.stop:
        return False
    if not ledger.turn or queued_task(log) is None or (release := store.try_lock(ledger.run_id)) is None:
        return False
    try:
        (fresh := Log(store, ledger.run_id)).load()
        if is_queued := queued_task(fresh) is not None:
            store.restore([], fresh.summary(), [])
            store.clear(TASK_PREFIX + ledger.run_id)
        return is_queued
    finally:
        release()


async def resume_with_task(runner: Runner, task: str | None, budget: Budget | None = None) -> None:
    """Resume a run that was replayed, and give it its `queued_task`, if it has one, as `send` would."""
    log, ledger, earlier = runner.log, runner.ledger, runner.ledger.stop
    joins = task is not None and runner.waits_for_person
    # A crash may have come between journalling the message and clearing its note.
    is_heard = joins and not ledger.stopped and [each.text for each in ledger.interjections[-1:]] == [task]
    extras = Extras() if task is None else _queued_extras(log)
    runner.resume(budget or extras.budget, new_turn=task is not None and not joins, settings=extras.settings)
    if task is not None:
        is_cancelled = not ledger.turn and ledger.stop is not earlier
        if not (is_cancelled or is_heard):
            await (runner.interject(task, extras.images) if joins else runner.say(task, extras.images, extras.earlier))
            await log.commit()
        log.store.clear(TASK_PREFIX + ledger.run_id)
