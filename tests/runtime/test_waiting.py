import asyncio
import gc
import threading

import pytest

from endstop import Agent
from endstop.gate.ledger import Ledger
from endstop.testing import ScriptedModel, call
from tests.support import policy


async def pay(amount: int) -> None:
    raise AssertionError


async def ask(run, task):
    await run.question("Which?")


async def nap(run, task):
    await run.sleep(3600)


async def pay_twice(run, task):
    await run.gather(run.call("pay", amount=1), run.call("pay", amount=2))


@pytest.mark.parametrize(
    ("pattern", "why"), [(pay_twice, "awaiting_approval"), (ask, "awaiting_answer"), (nap, "sleeping")]
)
@pytest.mark.heavy
def test_a_run_that_waits_holds_no_thread_task_lock_or_state(pattern, why):
    rules = policy("tools: {pay: {approve: {manager: 'True'}}}")
    agent = Agent(ScriptedModel(call("pay", amount=1)), tools=[pay], policy=rules, pattern=pattern)

    async def main():
        threads = set(threading.enumerate())
        outcomes = await asyncio.gather(*(agent.run("go", run_id=f"waiting-{n}") for n in range(20)))
        assert {outcome.why for outcome in outcomes} == {why}
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert set(threading.enumerate()) <= threads
        assert not any(agent.journal.is_locked(outcome.run_id) for outcome in outcomes)
        await asyncio.sleep(0)
        gc.collect()
        assert not [each for each in gc.get_objects() if type(each) is Ledger and each.run_id.startswith("waiting-")]

    asyncio.run(main())
