import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from endstop import Approve, Gate, Reject, Resolve, UsageError, Verdict, Waiting, tool
from tests.runtime.test_guards import guard
from tests.shop import Crash, Shop
from tests.support import POLICIES, policy


def gate_of(shop, **options):
    gate = Gate(POLICIES / "refunds.yaml", tools=shop.tools, journal="runs.db", **options)
    gate.call_sync("r", "in", "find_user", {"email": "ada"})
    gate.call_sync("r", "look", "get_order", {"order_id": "A"})
    return gate


def pay(gate, key, amount):
    return gate.call_sync("r", key, "refund", {"order_id": "A", "amount": amount})


def waits(gate, key, amount):
    with pytest.raises(Waiting) as raised:
        pay(gate, key, amount)
    return raised.value


def test_the_same_key_gives_the_recorded_result_in_any_process():
    shop = Shop()
    assert [pay(gate_of(shop), "k", 5).value for _ in range(2)] == ["refunded"] * 2 and shop.paid == [5]
    with pytest.raises(UsageError, match="was used for"):
        pay(gate_of(shop), "k", 6)


def test_parallel_tasks_and_threads_stay_under_the_cap():
    gate = gate_of(shop := Shop())

    async def crowd():
        args = {"order_id": "A", "amount": 100}
        return await asyncio.gather(*(gate.call("r", key, "refund", args) for key in "aabc"))

    assert all(result.ok for result in asyncio.run(crowd()))
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda key: pay(gate, key, 100), "defghi"))
    assert shop.paid == [100] * 5 and sorted(result.rules for result in results) == [()] * 2 + [("cap",)] * 4


@pytest.mark.parametrize(("decision", "paid"), [(Approve("ann"), [300]), (Reject("ann"), [])])
def test_a_call_waits_for_its_approval(decision, paid):
    gate = gate_of(shop := Shop())
    assert waits(gate, "k", 300).pending == (pending := waits(gate, "k", 300).pending)
    assert gate.runs.list()[0].status == "awaiting_approval"
    gate.runs.decide("r", pending[0].id, decision)
    assert pay(gate_of(shop), "k", 300).ok == bool(paid) and shop.paid == paid


def test_a_check_asks_and_denies_but_runs_nothing():
    gate = gate_of(shop := Shop())

    def check(key, amount):
        return gate.check_sync("r", key, "refund", {"order_id": "A", "amount": amount})

    with pytest.raises(Waiting):
        check("large", 300)
    assert check("huge", 900).rules == ("cap",) and check("small", 5) is None and not shop.paid
    assert pay(gate, "small", 5).ok and check("small", 5).ok and shop.paid == [5]


def test_without_keys_a_retry_uses_its_approval_up_once():
    gate = gate_of(shop := Shop())
    (pending,) = waits(gate, None, 201).pending
    assert waits(gate, None, 201).pending == (pending,)
    gate.runs.decide("r", pending.id, Approve("ann"))
    assert pay(gate, None, 201).ok and waits(gate, None, 201).pending != (pending,) and shop.paid == [201]


def test_a_crash_in_a_write_blocks_until_it_is_resolved():
    gate = gate_of(shop := Shop())
    shop.raise_once(Crash())
    with pytest.raises(Crash):
        pay(gate, "k", 5)
    waiting = waits(gate := gate_of(shop), "other", 6)
    assert waiting.why == "in_doubt"
    gate.runs.decide("r", waiting.pending[0].id, Resolve(done=True, result="found"))
    assert pay(gate, "other", 6).ok and pay(gate, "k", 5).value == "found" and shop.paid == [5, 6]


def test_after_a_restart_an_identical_write_under_a_new_key_asks():
    gate = gate_of(shop := Shop())
    assert pay(gate, "a", 5).ok and pay(gate, "b", 5).ok
    (pending,) = waits(gate := gate_of(shop), "c", 5.0).pending
    assert "identical" in pending.text and pay(gate, "d", 6).ok and shop.paid == [5, 5, 6]


def test_a_cancelled_caller_does_not_abandon_its_write():
    gate = gate_of(shop := Shop())

    async def impatient():
        task = asyncio.ensure_future(gate.call("r", "k", "refund", {"order_id": "A", "amount": 5}))

        async def cancel():
            task.cancel()
            await asyncio.sleep(0.01)

        shop.after_paying = cancel
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(impatient()) and pay(gate, "k", 5).ok and shop.paid == [5]


def test_a_result_under_review_is_not_handed_over():
    gate = gate_of(Shop(), guards=[guard("result", Verdict("ask", "Look."))])
    gate.runs.decide("r", waits(gate, "k", 5).pending[0].id, Reject("ann"))
    assert [(r.status, r.value) for r in (pay(gate, "k", 5), pay(gate, "k", 5))] == [("withheld", None)] * 2


def test_finish_rules_and_context():
    rules = policy("context: {most: int}\ntools:\n  refund:\nfinish: {enough: count(refund) == most}")
    gate = Gate(rules, tools=Shop().tools, journal="runs.db")
    assert "enough" in gate.finish_sync("r", context={"most": 1}).objection
    assert pay(gate, "k", 5).ok and not gate.finish_sync("r").objection
    with pytest.raises(UsageError, match="another context"):
        gate.finish_sync("r", context={"most": 2})


def test_gates_and_agents_keep_to_their_own_runs():
    gate = gate_of(shop := Shop())
    shop.agent().run_sync("go", run_id="mine")
    with pytest.raises(UsageError, match="kept by a Gate"):
        shop.agent().resume_sync("r")
    with pytest.raises(UsageError, match="belongs to the agent"):
        gate.call_sync("mine", "k", "refund", {})


def test_a_cancelled_caller_drops_a_read_and_a_write_that_has_not_begun():
    shop = Shop()
    hang = tool(lambda: asyncio.Event().wait(), name="hang", effect="read")
    gate = Gate(None, tools=[*shop.tools, hang], journal="runs.db")

    async def impatient():
        calls = gate.call("r", "a", "hang", {}), gate.call("r", "b", "refund", {"order_id": "A", "amount": 5})
        read, write = map(asyncio.ensure_future, calls)
        await asyncio.sleep(0.05)
        for task in (write, read):
            task.cancel()
            await asyncio.wait([task])

    asyncio.run(impatient())
    assert not shop.paid and pay(gate, "c", 5).ok and shop.paid == [5]


def test_a_forked_process_counts_as_a_restart(monkeypatch):
    gate = gate_of(Shop())
    assert pay(gate, "a", 5).ok
    monkeypatch.setattr("os.getpid", lambda: 1)
    assert waits(gate, "b", 5).why == "awaiting_approval"


def test_what_a_guard_redacts_stays_out_of_the_journal():
    card, sent = "4242 4242 4242 4242", []

    def send(text: str) -> None:
        sent.append(text)
        if len(sent) > 1:
            raise OSError(f"could not charge {card}")

    gate = Gate(policy("others: allow\nguards:\n  cards: {find: card, action: redact}"), tools=[send])
    assert gate.call_sync("r", "a", "send", {"text": card}).ok and gate.call_sync("r", "a", "send", {"text": card}).ok
    with pytest.raises(Waiting, match="could not charge"):
        gate.call_sync("r", "b", "send", {"text": "again"})
    assert len(sent) == 2 and "4242 4242" not in f"{sent} {list(gate.runs.events('r'))}"


def test_without_keys_a_retry_finds_the_twin_that_was_approved():
    gate = gate_of(shop := Shop())
    _, (second,) = (waits(gate, key, 201).pending for key in "ab")
    gate.runs.decide("r", second.id, Approve("ann"))
    assert pay(gate, None, 201).ok and shop.paid == [201]


def test_a_wait_can_be_sent_to_another_process():
    with pytest.raises(Waiting) as raised:
        pay(gate_of(Shop()), "large", 300)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.why, copy.pending, str(copy)) == ("awaiting_approval", raised.value.pending, str(raised.value))
