import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import timedelta

import pytest

from endstop import Agent, Approve, Budget, Resolve, UsageError, events, tool
from endstop.testing import call
from tests import servers
from tests.shop import Script, Shop, refund
from tests.shop import events as recorded
from tests.support import endstop, policy

pytest.importorskip("temporalio")
from endstop.runtime.temporal import Dispatcher, TemporalError, work

pytestmark = pytest.mark.heavy


@pytest.fixture
def named(request):
    """Each test has a task queue of its own."""
    return lambda agent: replace(agent, name=request.node.name[5:45], journal="runs.db")


@asynccontextmanager
async def working(dispatcher):
    stop = asyncio.Event()
    worker = asyncio.create_task(work(dispatcher, stop))
    try:
        yield
    finally:
        stop.set()
        await worker


async def reaches(agent, run_id, status):
    async with asyncio.timeout(120):
        while (found := agent.runs.get(run_id)).status != status:
            await asyncio.sleep(0.05)
    return found


async def histories(dispatcher, agent, run_id):
    """Of every workflow that the run has had, once the last has ended."""
    client, id = await dispatcher.client(), f"endstop/{agent.name}/{run_id}"
    async with asyncio.timeout(60):
        while (latest := await client.get_workflow_handle(id).describe()).close_time is None:
            await asyncio.sleep(0.05)
    listed = {each.run_id async for each in client.list_workflows(f"WorkflowId = '{id}'")} | {latest.run_id}
    return [await client.get_workflow_handle(id, run_id=each).fetch_history() for each in listed]


def test_approve_gets_a_run_going_and_only_ids_pass_through_temporal(temporal, named):
    shop = Shop()
    agent = named(shop.agent(refund(300), secrets={"token": "swordfish"}))

    async def main():
        dispatcher = Dispatcher([agent], address=temporal)
        await dispatcher.start(agent.name, "Zelda wants swordfish", run_id="r")
        assert (
            agent.runs.get("r").status == "queued" and b"swordfish" not in agent.runs.store.inbox("queued-task:r")[0][1]
        )
        async with working(dispatcher):
            (pending,) = (await reaches(agent, "r", "awaiting_approval")).pending
            seen, heads = await histories(dispatcher, agent, "r"), agent.runs.verify()
            await dispatcher.wake(agent.name, "r")
            seen += await histories(dispatcher, agent, "r")
            assert agent.runs.verify() == heads and not agent.runs.store.inbox("queued-task:r")
            await asyncio.to_thread(endstop, "approve", "r", pending.id, "--by", "Grace", "--journal", "runs.db")
            await reaches(agent, "r", "done")
            return seen + await histories(dispatcher, agent, "r")

    seen = [event for history in asyncio.run(main()) for event in history.events]
    assert shop.paid == [300] and agent.replay_sync("r").why == "done"
    assert {payload for event in seen for payload in payloads(event)} - {b""} == {b'"r"', b"5.0"}
    assert not any(word in event.SerializeToString() for event in seen for word in (b"Zelda", b"Grace", b"refund"))


def payloads(message):
    if message.DESCRIPTOR.name == "Payload":
        yield message.data
    for field, value in message.ListFields():
        if field.message_type:
            inner = value.values() if hasattr(value, "values") else value if field.is_repeated else [value]
            yield from (data for each in inner if hasattr(each, "DESCRIPTOR") for data in payloads(each))


def test_an_error_is_not_retried_and_its_text_stays_out_of_temporal(temporal, named, caplog):
    async def pattern(run, task):
        raise KeyError(task)

    agent = named(Agent(Script(), pattern=pattern))

    async def main():
        async with working(dispatcher := Dispatcher([agent], address=temporal)):
            await dispatcher.start(agent.name, "Zelda", run_id="r")
            await reaches(agent, "r", "error")
            return await histories(dispatcher, agent, "r")

    stored = b"".join(event.SerializeToString() for history in asyncio.run(main()) for event in history.events)
    assert b"KeyError" in stored and b"Zelda" not in stored and "r: KeyError: 'Zelda'" in caplog.text


def test_timers_end_a_sleep_and_an_approval(temporal, named, monkeypatch):
    async def napping(run, task):
        await run.sleep(2)
        return "awake"

    monkeypatch.setattr("endstop.runtime.effects.LONGEST_SLEEP", 0)
    shop = Shop()
    asks = named(shop.agent(refund(300), approval_seconds=1))
    sleeps = replace(asks, pattern=napping, name="sleeper")

    async def main():
        async with working(dispatcher := Dispatcher([asks, sleeps], address=temporal)):
            for agent in (asks, sleeps):
                await dispatcher.start(agent.name, "go", run_id=agent.name)
            for agent in (asks, sleeps):
                await reaches(agent, agent.name, "done")

    asyncio.run(main())
    assert [each.why for each in recorded("sleeper", events.Stopped)] == ["sleeping", "done"] and shop.paid == []


def test_a_worker_gives_an_imported_sleeper_its_timer(temporal, named, monkeypatch):
    async def napping(run, task):
        await run.sleep(2)
        return "awake"

    monkeypatch.setattr("endstop.runtime.effects.LONGEST_SLEEP", 0)
    agent = named(Agent(Script(), pattern=napping))
    assert replace(agent, journal="old.db").run_sync("go", run_id="r").why == "sleeping"
    agent.runs.import_from("old.db")

    async def main():
        async with working(Dispatcher([agent], address=temporal)):
            await reaches(agent, "r", "done")

    asyncio.run(main())
    assert [each.why for each in recorded("r", events.Stopped)] == ["sleeping", "done"]


def test_resolving_a_doubt_wakes_the_runs_that_waited_for_it(temporal, named):
    paid = []

    @tool
    def pay() -> None:
        paid.append(1)
        if len(paid) == 1:
            raise OSError("the line went dead")

    rules = policy("shared: {key: '1', state: {n: int = 0}}\ntools: {pay: {after: n += 1}}")
    agent = named(Agent(Script(call("pay")), tools=[pay], policy=rules))

    async def main():
        async with working(dispatcher := Dispatcher([agent], address=temporal)):
            for run_id in "ab":
                await dispatcher.start(agent.name, "go", run_id=run_id)
                await reaches(agent, run_id, "in_doubt")
            agent.runs.decide("a", agent.runs.get("a").pending[0].id, Resolve(True))
            await reaches(agent, "b", "done")

    asyncio.run(main())
    assert len(paid) == 2


def test_a_lost_signal_loses_no_run_and_a_queued_run_can_be_cancelled(temporal, named, monkeypatch):
    agent = named(Agent(model := Script()))

    monkeypatch.setattr("endstop.runtime.temporal.segment._DISPATCH_SECONDS", 0)

    async def unheard(*_):
        raise TemporalError("no answer")

    async def main():
        monkeypatch.setattr(deaf := Dispatcher([agent], address=temporal), "wake", unheard)
        for run_id in "ab":
            await deaf.start(agent.name, "go", run_id=run_id)
        agent.runs.cancel("b")
        with pytest.raises(UsageError, match="already exists"):
            await deaf.start(agent.name, "go", run_id="a")
        async with working(Dispatcher([agent], address=temporal)), asyncio.timeout(60):
            while agent.runs.counts() != {"done": 1, "cancelled": 1}:
                await asyncio.sleep(0.05)

    asyncio.run(main())
    assert model.asked == 1 and not agent.runs.store.inbox("queued-task:b")


def test_a_worker_that_is_stopped_ends_its_write_and_another_goes_on(temporal, named):
    shop = Shop()
    agent = named(shop.agent(refund(10), refund(20)))

    async def main():
        dispatcher, paying = Dispatcher([agent], address=temporal), asyncio.Event()

        async def slowly():
            paying.set()
            await asyncio.sleep(1.5)

        shop.after_paying = slowly
        async with working(dispatcher):
            await dispatcher.start(agent.name, "go", run_id="r")
            await paying.wait()
        assert (agent.runs.get("r").status, agent.runs.get("r").pending) == ("interrupted", ())
        shop.after_paying = None
        async with working(Dispatcher([agent], address=temporal)):
            await reaches(agent, "r", "done")

    asyncio.run(main())
    assert shop.paid == [10, 20]


def test_a_worker_goes_on_with_a_larger_budget_and_with_the_next_turn(temporal, named):
    shop = Shop()
    agent = named(shop.agent(refund(10), budget=Budget(steps=1)))

    async def main():
        async with working(dispatcher := Dispatcher([agent], address=temporal)):
            await dispatcher.start(agent.name, "go", run_id="r")
            await reaches(agent, "r", "budget_steps")
            await histories(dispatcher, agent, "r")
            await dispatcher.wake(agent.name, "r", budget=Budget(steps=9))
            await reaches(agent, "r", "done")
            await histories(dispatcher, agent, "r")
            await dispatcher.send(agent.name, "r", "again")
            await reaches(agent, "r", "done")

    asyncio.run(main())
    assert [each.message.text for each in recorded("r", events.Said)] == ["go", "again"]
    assert agent.replay_sync("r").why == "done"


@pytest.fixture
def fragile(tmp_path):
    yield from servers.for_fixture(lambda: servers.temporal(tmp_path / "temporal.db"))


def test_runs_and_decisions_outlast_an_outage_of_temporal(fragile, named, monkeypatch):
    monkeypatch.setattr("endstop.runtime.temporal.segment._DISPATCH_SECONDS", 0)
    shop = Shop()
    agent = named(shop.agent(refund(10), refund(300)))

    async def main():
        async def crash():
            shop.after_paying = None
            fragile.crash()
            await asyncio.sleep(1.5)  # so that heartbeats fail

        shop.after_paying = crash
        async with working(dispatcher := Dispatcher([agent], address=fragile.address)):
            await dispatcher.start(agent.name, "go", run_id="a")
            (pending,) = (await reaches(agent, "a", "awaiting_approval")).pending
            monkeypatch.setattr("endstop.runtime.temporal.dispatcher._PATIENCE", timedelta(seconds=2))
            await dispatcher.start(agent.name, "go", run_id="b")
            with pytest.raises(TemporalError):
                await dispatcher.wake(agent.name, "a")
            agent.runs.decide("a", pending.id, Approve("Grace"))
            assert (agent.runs.get("b").status, shop.paid) == ("queued", [10])
            await asyncio.to_thread(fragile.start)
            await reaches(agent, "a", "done")
            await reaches(agent, "b", "awaiting_approval")

    asyncio.run(main())
    assert sorted(shop.paid) == [10, 10, 300]


def test_mistakes_are_refused_before_anything_is_queued(temporal):
    agent = Agent(Script(), policy=policy("context: {user: str}\ntools: {}"))
    for address, name, context, error, said in [
        (f"127.0.0.1:{servers.free_port()}", "agent", {"user": "a"}, TemporalError, "refused"),
        (temporal, "agnet", {"user": "a"}, UsageError, "Did you mean 'agent'"),
        (temporal, "agent", {}, UsageError, "user"),
    ]:
        with pytest.raises(error, match=said):
            asyncio.run(Dispatcher([agent], address=address).start(name, "go", context=context))
    with pytest.raises(TemporalError, match="absent"):
        asyncio.run(work(Dispatcher([agent], address=temporal, namespace="absent"), asyncio.Event()))
    assert agent.runs.list() == []
