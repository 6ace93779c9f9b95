"""What waits in the journal for a worker. No server is needed."""

import pytest

from endstop import Agent, Budget, Options, UsageError, events
from endstop.testing import FunctionModel
from tests.models.fake_server import PIXEL
from tests.shop import Script, Shop, refund
from tests.shop import events as recorded
from tests.support import policy

pytest.importorskip("temporalio")
from endstop.runtime.temporal.segment import enqueue, enqueue_turn, ready, runs_needing_timers


def said():
    return [each.message.text for each in recorded("r", events.Said)]


@pytest.fixture
def agent():
    return Agent(Script(), journal="runs.db")


def test_any_resume_takes_a_queued_task_up_and_no_message_overtakes_it(agent, monkeypatch):
    monkeypatch.setattr("endstop.runtime.temporal.segment._DISPATCH_SECONDS", 0)
    for queue in (lambda: enqueue(agent, "one", "r", None), lambda: enqueue_turn(agent, "r", "two")):
        queue()
        assert (agent.runs.get("r").status, agent.runs.counts()) == ("queued", {"queued": 1})
        assert agent.runs.get("r").turns == len(said()) + 1
        assert [run_id for run_id, _ in ready(agent.runs.store, agent.name)] == ["r"]
        for send in (agent.send_sync, lambda *given: enqueue_turn(agent, *given)):
            with pytest.raises(UsageError, match="waits for a worker"):
                send("r", "overtaking")
        assert agent.resume_sync("r").why == "done"
    assert (said(), agent.runs.counts()) == (["one", "two"], {"done": 1})


def test_a_queued_turn_is_cancelled_and_the_next_is_not(agent):
    enqueue(agent, "one", "r", None)
    agent.runs.cancel("r")
    assert agent.resume_sync("r").why == "cancelled"
    enqueue_turn(agent, "r", "two")
    assert agent.resume_sync("r").why == "done"
    enqueue_turn(agent, "r", "three")
    agent.runs.cancel("r")
    assert (agent.runs.get("r").status, agent.runs.counts()) == ("done", {"done": 1})
    enqueue_turn(agent, "r", "four")
    assert (agent.resume_sync("r").why, said()) == ("done", ["two", "four"])


def test_a_task_that_a_crash_left_behind_is_not_said_twice(agent, monkeypatch):
    monkeypatch.setattr(agent.runs.store, "clear", lambda box: None)
    enqueue(agent, "one", "r", None)
    agent.resume_sync("r")
    enqueue_turn(agent, "r", "two")
    assert [agent.resume_sync("r").why for _ in range(2)] == ["done", "done"] and said() == ["one", "two"]


def test_a_message_that_is_queued_behind_an_approval_joins_that_turn():
    (agent := Shop().agent(refund(300))).run_sync("go", run_id="r")
    pending = agent.runs.get("r").pending
    enqueue_turn(agent, "r", "more")
    assert [agent.resume_sync("r").pending for _ in range(2)] == [pending] * 2
    assert [each.text for each in recorded("r", events.Heard)] == ["more"] and agent.runs.get("r").turns == 2
    enqueue_turn(agent, "r", "never mind")
    agent.runs.cancel("r")
    assert not agent.resume_sync("r").pending and said() == ["go", "never mind"]


def test_a_queued_run_and_turn_bring_their_settings_to_another_process():
    requests = []

    class Keeping(FunctionModel):
        async def complete(self, request):
            requests.append(request)
            return await super().complete(request)

    def agent():
        return Agent(Keeping(lambda _: "Fine."), journal="runs.db", secrets={"key": "s3cret-token"})

    earlier = [{"role": "system", "content": "Ada."}, {"role": "user", "content": "It is s3cret-token."}]
    first = {"instructions": lambda context: context["name"], "options": Options(seed=1), "budget": Budget(steps=1)}
    enqueue(agent(), "one", "r", {"name": "Ada."}, messages=earlier, images=[PIXEL], **first)
    assert "s3cret" not in str(agent().runs.store.notes("queued-task:r"))
    assert agent().resume_sync("r").why == "done"
    instructions, brought, task = requests[0].messages
    assert (instructions.text, brought.text[:5], task.parts[1].url) == ("Ada.", "It is", PIXEL)
    enqueue_turn(agent(), "r", "two")
    assert agent().resume_sync("r").why == "budget_steps"
    with pytest.raises(UsageError, match="temperature"):
        enqueue_turn(agent(), "r", "three", options=Options(temperature=-1))
    enqueue_turn(agent(), "r", "three", instructions="New.", options=Options(seed=2), budget=Budget(steps=9))
    assert agent().resume_sync("r").why == agent().replay_sync("r").why == "done"
    assert [each.options.seed for each in requests] == [1, 2] and requests[1].messages[0].text == "New."


def test_what_a_guard_redacts_does_not_wait_in_the_inbox():
    agent = Agent(Script(), journal="runs.db", policy=policy("guards: {cards: {find: card, action: redact}}"))
    for queue in (lambda text: enqueue(agent, text, "r", None), lambda text: enqueue_turn(agent, "r", text)):
        queue("Use 4242 4242 4242 4242.")
        assert [body for _, body in agent.runs.store.inbox("queued-task:r")] == [b"Use [redacted card]."]
        agent.resume_sync("r")
    assert said() == ["Use [redacted card]."] * 2
    enqueue(agent, "go", "s", None, messages=[{"role": "user", "content": "Use 4242 4242 4242 4242."}])
    assert "Use [redacted card]." in str(agent.runs.store.notes("queued-task:s"))


def test_redacting_early_hides_nothing_from_a_guard_that_blocks():
    rules = policy("guards: {ban: {find: card, action: block}, cards: {find: card, action: redact}}")
    enqueue(agent := Agent(Script(), journal="runs.db", policy=rules), "Use 4242 4242 4242 4242.", "r", None)
    assert agent.resume_sync("r").why == "blocked"


def test_a_run_that_began_outside_temporal_is_woken_once_if_time_will_wake_it():
    for run_id, seconds in (("timed", 3600), ("untimed", None)):
        (agent := Shop().agent(refund(300), approval_seconds=seconds)).run_sync("go", run_id=run_id)
    seen = {}
    assert [list(filter(None, runs_needing_timers(agent.runs.store, agent.name, seen))) for _ in range(2)] == [
        ["timed"],
        [],
    ]
