"""The runs that the first release stored open whole, verify, replay and go on."""

import json
import sqlite3
from collections import Counter
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from endstop import Approve, JournalError, Resolve, Runs, graphs
from endstop.console import Tokens
from endstop.core.codec import jsonable
from endstop.runtime.engine.log import Log
from endstop.runtime.turns.queue import queued_task
from endstop.testing import recorded_runs, replay
from endstop.traces import read_traces
from tests import servers
from tests.formats.desk import KEPT, Desk

EXPECTED = json.loads((KEPT / "expected.json").read_text())
FINISHED = ("chat", "frames", "shadow", "team", "busy", "released")
STATUSES = dict.fromkeys((*FINISHED, "fork"), "done") | dict.fromkeys(
    ("waiting", "decided", "gated"), "awaiting_approval"
)
STATUSES |= {"doubt": "in_doubt", "cancelled": "cancelled", "erased": "erased", "queued": "queued"}


@pytest.fixture(scope="module")
def postgres():
    yield from servers.for_fixture(servers.postgres)


def restored(server):
    import psycopg

    with psycopg.connect(url := server.new_database(), autocommit=True) as db:
        db.execute(Path("postgres.sql").read_text("utf-8"))
    return url


@pytest.fixture(params=["sqlite", "export", pytest.param("postgres", marks=pytest.mark.heavy)])
def desk(request):
    if request.param == "export":
        Runs("imported.db").import_from("export.jsonl")
        return Desk("imported.db")
    return Desk("journal.sqlite" if request.param == "sqlite" else restored(request.getfixturevalue("postgres")))


def holds(read, stored):
    """Whether all that was stored was read. What is read may have more fields."""
    if isinstance(stored, dict):
        return all(holds(read[key], value) for key, value in stored.items() if key != "type" or key in read)
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


def test_every_run_opens_and_every_chain_verifies(desk):
    runs = Runs(desk.journal)
    assert {each.run_id: each.status for each in runs.list()} == STATUSES
    assert runs.counts() == Counter(STATUSES.values())
    assert [each.run_id for each in runs.list(search="inquire")] == ["frames"]
    assert {each.stream: each.problem or each.head for each in runs.verify(EXPECTED["heads"])} == EXPECTED["heads"]
    [node] = graphs(runs.events("busy"))["steps"].values()
    assert (node.label, node.data["price"]) == ("Köln \ud800 😀", pytest.approx(0.1))
    (log := Log(runs.store, "queued")).load()
    assert queued_task(log) == "Look up the order."


def test_every_field_of_every_kind_of_event_is_read():
    with closing(sqlite3.connect("journal.sqlite")) as db:
        rows = db.execute("select stream, seq, kind, body from events where body is not null").fetchall()
    assert {kind for _, _, kind, _ in rows} == set(EXPECTED["kinds"])
    read = {run_id: list(Runs("journal.sqlite").events(run_id)) for run_id in STATUSES if run_id != "erased"}
    for stream, seq, kind, body in rows:
        if stream in read:
            event = read[stream][seq - 1].event
            assert type(event).__name__ == kind
            assert holds(jsonable(event), json.loads(body.decode("utf-8", "surrogatepass"))), (stream, seq)


def test_finished_runs_replay(desk):
    assert [desk.agent(run_id).replay_sync(run_id).why for run_id in FINISHED] == ["done"] * len(FINISHED)
    assert desk.agent("busy").replay_sync("busy").value == "Blue." and desk.paid == []


def test_the_waiting_run_goes_on_to_its_end(desk):
    agent = desk.agent()
    [pending] = agent.resume_sync("waiting").pending
    assert (pending.role, pending.tool, pending.args, pending.prediction) == (
        "manager",
        "refund",
        {"amount": 300},
        "queued",
    )
    agent.runs.decide("waiting", pending.id, Approve("grace"))
    assert agent.resume_sync("waiting").value == "Done." and desk.paid == [Decimal(300)]
    assert not any(each.problem for each in agent.runs.verify(EXPECTED["heads"]))
    # Ada has had 50 in one run, 100 through the gate and now 300. So shared state allows 50 more, and no cent beyond.
    for amount, status in (("50.01", "denied"), ("50", "ok")):
        result = desk.gate().call_sync(
            "later", amount, "refund", {"amount": Decimal(amount)}, context={"customer": "ada"}
        )
        assert result.status == status


def test_a_decision_in_the_inbox_a_doubt_a_conversation_and_a_gate_go_on(desk):
    agent, gate = desk.agent(), desk.gate()
    assert agent.resume_sync("decided").why == "done" and desk.paid == [250]
    [doubt] = agent.resume_sync("doubt").pending
    agent.runs.decide("doubt", doubt.id, Resolve(True, "wired"))
    assert agent.resume_sync("doubt").why == "done"
    assert agent.send_sync("chat", "Look up the order.").why == "done"
    assert gate.call_sync("gated", "first", "refund", {"amount": 100}).ok and desk.paid == [250]
    gate.runs.decide("gated", gate.runs.get("gated").pending[0].id, Approve("grace"))
    assert gate.call_sync("gated", "second", "refund", {"amount": 250}).ok and desk.paid == [250, 250]


def test_a_journal_serves_as_a_recording_and_as_traces():
    assert set(FINISHED) <= set(recorded_runs("journal.sqlite"))
    assert replay(Desk(":memory:").agent(), "journal.sqlite", "chat").value == "Done."
    traces = {trace.id: trace for trace in read_traces("journal.sqlite")}
    assert [call.tool for call in traces["chat"].calls] == ["look", "refund", "refund"]
    assert {"clerk", "editor"} <= {step.agent for step in traces["team"].steps}


def test_a_token_still_signs_in():
    caller = Tokens("journal.sqlite").identify(EXPECTED["token"])
    assert (caller.name, caller.roles) == ("grace", ("manager",))


@pytest.mark.heavy
def test_a_newer_postgres_schema_is_refused_unchanged(postgres):
    import psycopg

    with psycopg.connect(url := restored(postgres), autocommit=True) as db:
        db.execute("update endstop.format set version = 3")
        state = "select version, (select count(*) from endstop.events) from endstop.format"
        before = db.execute(state).fetchall()
        with pytest.raises(JournalError, match="Upgrade"):
            Desk(url).agent().resume_sync("decided")
        assert db.execute(state).fetchall() == before


@pytest.mark.heavy
def test_temporal_replays_the_recorded_workflow():
    import asyncio

    from temporalio.client import WorkflowHistory
    from temporalio.worker import Replayer

    from endstop.runtime.temporal.workflow import KeepMoving

    recorded = Path("temporal.json").read_text()
    assert "TIMER_STARTED" in recorded and "endstop.run.1" in recorded

    def replayed(text):
        history = WorkflowHistory.from_json("endstop/desk/r", text)
        replayer = Replayer(workflows=[KeepMoving])
        return asyncio.run(replayer.replay_workflow(history, raise_on_replay_failure=False)).replay_failure

    assert replayed(recorded) is None
    assert replayed(recorded.replace("endstop.run.1", "endstop.run.2")) is not None
