import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from endstop import PolicyError, Resolve, UsageError
from tests.shop import Crash, Shop, refund
from tests.support import ROOT, policy

SOURCE = """
others: allow
context: {customer: str}
shared:
  key: customer
  state: {spent: decimal = 0, looks: int = 0}
tools:
  get_order:
    effect: read
    after: looks += 1
  refund:
    args: {amount: decimal}
    require: {cap: spent + args.amount <= 100}
    after: spent += args.amount
"""
RULES = policy(SOURCE)
ADA = {"customer": "ada"}


def test_runs_with_one_key_share_a_cap_and_others_do_not():
    shop = Shop()
    agent = shop.agent(refund(30), policy=RULES)

    async def crowd():
        await asyncio.gather(*(agent.run("go", run_id=f"r{n}", context=ADA) for n in range(8)))

    asyncio.run(crowd())
    assert shop.paid == [30] * 3 and all(agent.replay_sync(f"r{n}").why == "done" for n in range(8))
    assert {each.name: each.value for each in agent.runs.state.show(key="ada")} == {"spent": 90, "looks": 8}
    agent.run_sync("go", context={"customer": "bob"})
    assert shop.paid == [30] * 4 and not any(each.problem for each in agent.runs.verify())


WORKER = f"""
import sys; sys.path.insert(0, {str(ROOT)!r})
import asyncio, random
from tests.runtime.test_shared import *

rng, shop = random.Random(sys.argv[1]), Shop()

async def record():
    await asyncio.sleep(rng.random() / 200)
    with open("paid", "a") as file:
        print(shop.paid[-1], file=file)

shop.after_paying = record
print(flush=True)
sys.stdin.read()
for _ in range(6):
    replies = [refund(rng.randrange(1, 9)) for _ in range(2)], refund(1)
    assert shop.agent(*replies, policy=RULES).run_sync("go", context=ADA).why == "done"
"""


@pytest.mark.heavy
def test_several_processes_never_exceed_a_shared_cap():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, str(seed)], **pipes) for seed in range(4)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    for worker in workers:
        with worker:
            assert worker.wait(120) == 0
    assert sum(map(float, Path("paid").read_text().split())) == 100


def test_a_write_in_doubt_blocks_every_run_with_its_key():
    shop = Shop()
    agent = shop.agent(refund(60), policy=RULES)
    shop.raise_once(Crash())
    with pytest.raises(Crash):
        agent.run_sync("go", run_id="first", context=ADA)
    (doubt,) = (blocked := agent.run_sync("go", run_id="second", context=ADA)).pending
    assert (blocked.why, doubt.run_id, shop.paid) == ("in_doubt", "first", [60])
    agent.runs.decide("first", doubt.id, Resolve(done=True))
    assert agent.resume_sync("first").why == agent.resume_sync("second").why == "done" and shop.paid == [60]


def test_a_missing_context_is_refused_before_anything_is_journalled():
    agent = Shop().agent(policy=RULES)
    for context in ({}, {"customer": 5}):
        with pytest.raises(UsageError, match="customer"):
            agent.run_sync("go", context=context)
    assert not agent.runs.list()


def test_stored_state_of_another_type_is_refused():
    Shop().agent(refund(1.5), policy=RULES).run_sync("go", context=ADA)
    with pytest.raises(PolicyError, match=r"shared\.spent"):
        Shop().agent(refund(1), policy=policy(SOURCE.replace("decimal", "int"))).run_sync("go", context=ADA)
