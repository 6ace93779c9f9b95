import asyncio

import pytest

from endstop import Agent, Answer, Budget, BudgetExceeded, Reject, StepError, Stop, UsageError, Why, events, tool
from endstop.testing import FunctionModel
from tests import shop


def agent_of(pattern, **options):
    return Agent(
        FunctionModel(lambda messages: messages[-1].text.upper()), pattern=pattern, journal="runs.db", **options
    )


def test_the_clock_chance_and_steps_replay_as_recorded():
    ran = []

    def fetch(n):
        ran.append(n)
        return {"pair": (n, n)}

    async def pattern(run, task):
        return [str(await run.now()), await run.random(), await run.step("fetch", fetch, 2), (await run.ask(task)).text]

    agent = agent_of(pattern)
    live = agent.run_sync("hi", run_id="r").value
    assert live[2:] == [{"pair": [2, 2]}, "HI"] and agent.replay_sync("r").value == live and ran == [2]


def test_a_steps_error_is_the_same_live_and_replayed():
    async def pattern(run, task):
        try:
            await run.step("divide", lambda: 1 / 0)
        except StepError as error:
            return str(error)

    agent = agent_of(pattern)
    assert "ZeroDivisionError" in agent.run_sync("go", run_id="r").value == agent.replay_sync("r").value


def test_a_stray_await_says_what_to_do():
    async def pattern(run, task):
        await asyncio.sleep(0)

    with pytest.raises(UsageError, match=r"run\.step"):
        agent_of(pattern).run_sync("go")


def test_gather_lets_every_branch_finish_before_it_raises():
    done = []

    async def fail():
        raise KeyError("boom")

    async def pattern(run, task):
        await run.gather(fail(), run.step("slow", done.append, 1))

    with pytest.raises(KeyError):
        agent_of(pattern).run_sync("go", run_id="r")
    assert done == [1] and shop.events("r", events.Stopped)[-1].why == "error"


def test_a_run_that_a_bug_stopped_goes_on_once_it_is_mended():
    def pattern_with(divisor):
        async def pattern(run, task):
            return len((await run.ask(task)).text) / divisor

        return pattern

    with pytest.raises(ZeroDivisionError):
        agent_of(pattern_with(0)).run_sync("go", run_id="r")
    outcome = agent_of(pattern_with(2)).resume_sync("r")
    assert (outcome.value, outcome.usage.steps) == (1, 1)


def test_a_race_sees_a_losers_write_through_and_starts_no_more():
    log, began = [], asyncio.Event()

    async def write(n: int) -> int:
        began.set()
        await asyncio.sleep(0.03)
        log.append(n)
        return n

    async def slow(run):
        await run.call("write", n=1)
        await run.call("write", n=2)

    async def pattern(run, task):
        return await run.race(slow(run), run.step("quick", began.wait), run.step("never", asyncio.Event().wait))

    agent = agent_of(pattern, tools=[write])
    assert agent.run_sync("go", run_id="r").value is True and log == [1] and agent.replay_sync("r").why == "done"


def test_a_losers_question_is_withdrawn():
    async def pattern(run, task):
        await run.race(run.question("Well?"), run.sleep(0.01))
        return await run.question("And now?")

    assert [each.text for each in agent_of(pattern).run_sync("go").pending] == ["And now?"]


@pytest.mark.parametrize(("decision", "value"), [(Answer("blue"), "blue"), (Reject("ann"), None)])
def test_a_question_waits_for_another_process(decision, value):
    async def pattern(run, task):
        return await run.question("Which colour?")

    first = agent_of(pattern).run_sync("go", run_id="r")
    assert first.why == "awaiting_answer" and first.pending[0].text == "Which colour?"
    agent_of(pattern).runs.decide("r", first.pending[0].id, decision)
    outcome = agent_of(pattern).resume_sync("r")
    assert (outcome.why, outcome.value) == ("done", value)


def test_a_long_sleep_holds_nothing(monkeypatch):
    async def pattern(run, task):
        await run.sleep(3600)
        return "awake"

    agent = agent_of(pattern)
    assert agent.run_sync("go", run_id="r").why == agent.resume_sync("r").why == "sleeping"
    shop.skip_ahead(monkeypatch, 3601)
    assert agent.resume_sync("r").value == "awake"


def test_a_scope_only_narrows():
    a, b = (tool(lambda: "ran", name=name, effect="read") for name in "ab")

    async def pattern(run, task):
        inner = run.scope(tools=["a"]).scope(tools=["a", "b"])
        return [(await inner.call("a")).status, (await inner.call("b")).status, [spec.name for spec in inner.tools]]

    assert agent_of(pattern, tools=[a, b]).run_sync("go").value == ["ok", "denied", ["a"]]


def test_catching_a_scopes_end_buys_nothing_and_replays():
    async def pattern(run, task):
        inner, answered = run.scope(budget=Budget(steps=2)).scope(budget=Budget(steps=9)), 0
        for n in range(5):
            try:
                answered += bool(await inner.ask(str(n)))
            except BudgetExceeded:
                continue
        return [answered, (await run.ask("outer")).text]

    agent = agent_of(pattern)
    assert agent.run_sync("go", run_id="r").value == agent.replay_sync("r").value == [2, "OUTER"]


def test_a_stop_keeps_the_best_so_far():
    async def pattern(run, task):
        run.offer("draft")
        raise Stop(Why.HANDED_OFF, "too hard")

    outcome = agent_of(pattern).run_sync("go")
    assert (outcome.why, outcome.value, outcome.detail) == ("handed_off", "draft", "too hard")
