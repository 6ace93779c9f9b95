"""A reader that keeps a run's folds gives what one that starts afresh does, and reads only what is new."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from endstop import Approve, Gate, Reject, Resolve, Runs, UsageError, Waiting
from endstop.core import events as ev
from endstop.runtime.engine.log import Log
from tests.shop import Crash
from tests.support import policy

TWO_ROLES = policy("tools: {pay: {args: {n: int}, approve: {boss: args.n > 50, bank: args.n > 80}}}")


def pay(n: int) -> str:
    if n == 13:
        raise Crash
    return "paid"


def gate():
    return Gate(TWO_ROLES, tools=[pay], journal=":memory:")


def with_every_note(store):
    """The plain way to read a run: all of its events, then all of its inbox."""
    (log := Log(store, "r")).load()
    for note in log.notes():
        if log.ledger.accepts(note):
            log.ledger.apply(ev.Entry(log.ledger.seq, log.ledger.at, note))
    return log


def facts_of(log):
    ledger = log.ledger
    calls = [(it.id, it.state, it.cancelled, it.interrupted, it.screened) for it in ledger.calls.values()]
    resolution = ledger.write and ledger.write.resolution
    return log.summary(), ledger.pending(), ledger.turn, ledger.stopped, ledger.open, ledger.asks, resolution, calls


@pytest.mark.parametrize("seed", range(4))
def test_kept_folds_change_no_answer(seed):
    chance, door = random.Random(seed), gate()
    door.hear_sync("r", "Hello.")
    for _ in range(60):
        key, pending = chance.randrange(25), door.runs.get("r").pending
        with suppress(Waiting, Crash, UsageError):
            if pending and chance.random() < 0.5:
                it = chance.choice(pending)
                decisions = [Resolve(True), Resolve(False)] if it.kind == "doubt" else [Approve("a"), Reject("b")]
                door.runs.decide("r", it.id, chance.choice(decisions))
            elif chance.random() < 0.1:
                door.runs.cancel("r")
            else:
                door.call_sync("r", str(key), "pay", {"n": [1, 13, 60 + key, 90 + key][key % 4]})
        with door.runs._reader.open("r") as run:
            assert facts_of(run.log) == facts_of(with_every_note(door.runs.store))


def test_only_new_events_are_read_from_any_thread(monkeypatch):
    door, rows = gate(), []
    for key in range(20):
        door.call_sync("r", str(key), "pay", {"n": 1})
    read, total = door.runs.store.read, door.runs.store.last("r")[-1].seq
    monkeypatch.setattr(door.runs.store, "read", lambda *at: (rows.append(row) or row for row in read(*at)))
    with ThreadPoolExecutor(4) as pool:
        assert {run.status for run in pool.map(door.runs.get, ["r"] * 8)} == {"gated"}
    assert len(rows) == total + 7  # each later look checks that the last row is still there


def test_a_run_that_is_replaced_or_erased_elsewhere_is_not_shown_as_it_was():
    door = gate()
    other = Runs(door.runs.store)
    for title in ("First.", "Second."):
        other.prune(datetime.now(UTC) + timedelta(days=1))
        door.hear_sync("r", title, context={"user": 1})
        door.finish_sync("r")
        assert door.runs.get("r").title == title
    other.erase({"user": 1})
    assert door.runs.get("r").status == "erased"
    with pytest.raises(Exception, match="erased"):
        door.runs.policy("r")
