"""A run for each connection, and what outlasts one: limits, lost answers and approvals."""

import asyncio
import json
import signal
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from endstop import Approve, Reject, Resolve, Runs
from endstop.integrations.mcp import connections
from tests import servers
from tests.integrations.mcp.harness import ENDSTOP, ERAS, SHOP, refund, sign_in, synchronous, text, through
from tests.integrations.mcp.shop import BROKEN, SLOW, paid, until
from tests.support import policy

OPEN = policy("others: allow")
SIGNED = policy("""
    tools:
      find_user: {effect: read}
      refund:
        require: {known: called(find_user)}
        approve: {manager: "True"}
""")


def connection(rules=OPEN, settings=None, **options):
    return through(policy=rules, settings={"run_id": None, **(settings or {})}, **options)


def waiting():
    runs = Runs("runs.db")
    return [pending for run in runs.list() for pending in runs.get(run.run_id).pending]


def decide(decision):
    (pending,) = waiting()
    Runs("runs.db").decide(pending.run_id, pending.id, decision)


def statuses():
    return [run.status for run in reversed(Runs("runs.db").list())]


async def give_up_on_a_slow_refund(client):
    before = len(paid())
    call = asyncio.create_task(refund(client, SLOW))
    await until(lambda: len(paid()) > before)
    call.cancel()
    await asyncio.wait([call])
    await client.list_tools()  # so the proxy has read the cancellation
    Path("go").touch()


@synchronous
async def test_each_connection_is_a_run_that_ends_with_it_and_can_be_pruned():
    for _ in range(2):
        async with connection(None) as client:
            assert "[looked-up]" in text(await refund(client, 200))
            await sign_in(client)
            assert not (await refund(client, 200)).is_error
    async with connection(None) as client:
        await client.list_tools()
    assert paid() == [200, 200] and statuses() == ["done", "done"]
    runs = Runs("runs.db")
    assert len(runs.prune(datetime.now(UTC) + timedelta(1)).runs) == 2 and not runs.store.records.list("mcp-")


@pytest.mark.parametrize(
    "rules",
    [
        "limits: {cap: {sum: refund.amount, max: 500}}\ntools: {refund: {args: {amount: decimal}}}",
        """
        shared: {key: '"all"', state: {spent: decimal = 0}}
        tools:
          refund: {args: {amount: decimal}, require: {cap: spent + args.amount <= 500}, after: spent += args.amount}
        """,
    ],
    ids=["limits", "shared"],
)
@synchronous
async def test_a_cap_spans_connections(rules):
    for _ in range(2):
        async with connection(policy(rules)) as client:
            result = await refund(client, 300)
    assert "[cap]" in text(result) and paid() == [300]


@synchronous
async def test_a_named_run_asks_nothing_about_a_repeat_whose_first_answer_arrived():
    for _ in range(2):
        async with through(policy=OPEN) as client:
            assert not (await refund(client, 5)).is_error


@pytest.mark.parametrize("mode", ERAS)
@synchronous
async def test_a_payment_whose_answer_was_lost_asks_until_a_repeat_is_approved(mode):
    async with connection(mode=mode) as client:
        await give_up_on_a_slow_refund(client)
    async with connection(mode=mode) as client:
        assert "never reached the client" in text(await refund(client, float(SLOW)))
        decide(Reject(by="operator-1"))
        assert "rejected" in text(await refund(client, SLOW))
        assert "never reached the client" in text(await refund(client, SLOW)) and paid() == [SLOW]
        decide(Approve(by="operator-1"))
        assert not (await refund(client, SLOW)).is_error and not (await refund(client, SLOW)).is_error
    assert paid() == [SLOW] * 3


@synchronous
async def test_an_idempotent_call_whose_answer_was_lost_is_just_repeated():
    rules = policy("tools: {refund: {effect: idempotent}}")
    async with connection(rules) as client:
        await give_up_on_a_slow_refund(client)
    async with connection(rules) as client:
        assert not (await refund(client, SLOW)).is_error


@synchronous
async def test_a_lost_answer_is_not_given_after_another_write():
    async with connection() as client:
        await give_up_on_a_slow_refund(client)
        await client.call_tool("close_shop")
        assert "never reached the client" in text(await refund(client, SLOW)) and paid() == [SLOW]


@synchronous
async def test_a_client_that_was_told_of_a_lost_call_may_repeat_it():
    async with connection() as client:
        await give_up_on_a_slow_refund(client)
        assert f'"amount":{SLOW}}}) was cancelled too late, and happened' in text(await refund(client, 7))
        assert text(await refund(client, SLOW)) == "refunded"
    assert paid() == [SLOW, 7, SLOW]


@pytest.mark.parametrize(("done", "told"), [(None, "never reached"), (True, "never reached"), (False, "in doubt")])
@synchronous
async def test_a_doubt_holds_up_only_the_same_call_on_a_later_connection(done, told):
    async with connection() as client:
        assert "in doubt" in text(await refund(client, BROKEN))
    assert statuses() == ["in_doubt"]
    if done is not None:
        decide(Resolve(done=done))
    async with connection() as client:
        assert not (await refund(client, 5)).is_error
        assert told in text(await refund(client, BROKEN))
    assert paid() == [BROKEN, 5] + [BROKEN] * (done is False)


@synchronous
async def test_a_halted_write_is_refused_and_can_be_made_again_with_no_question():
    async with connection(policy("tools: {find_user: {effect: read}, refund: {}}")) as client:
        await client.call_tool("find_user", {"email": "ada"})
        Runs("runs.db").halt(by="operator-1", reason="The bank is down.")
        assert "The bank is down." in text(await refund(client, 5)) and not paid()
        assert not (await client.call_tool("find_user", {"email": "ada"})).is_error
        Runs("runs.db").unhalt(by="operator-1")
        assert not (await refund(client, 5)).is_error
    assert paid() == [5] and statuses() == ["done"]


async def ask_for_a_refund(**settings):
    async with connection(SIGNED, settings) as client:
        await client.call_tool("find_user", {"email": "ada"})
        return await refund(client, 300)


@synchronous
async def test_an_approval_outlasts_its_connection_faces_the_new_runs_rules_and_is_used_once():
    assert text(await ask_for_a_refund()) == text(await ask_for_a_refund())
    decide(Approve(by="manager-1", args={"amount": 250}))
    async with connection(SIGNED) as client:
        assert "[known]" in text(await refund(client, 300))
    assert not (await ask_for_a_refund()).is_error
    assert "waiting for approval" in text(await ask_for_a_refund())
    assert paid() == [250] and statuses() == ["done"] * 4 + ["awaiting_approval"]


@synchronous
async def test_a_rejection_outlasts_its_connection():
    await ask_for_a_refund()
    decide(Reject(by="manager-1", reason="Too much."))
    assert "Too much." in text(await ask_for_a_refund())


@synchronous
async def test_an_approval_stays_with_a_connection_that_is_still_open():
    async with connection(SIGNED) as client:
        await client.call_tool("find_user", {"email": "ada"})
        await refund(client, 300)
        decide(Approve(by="manager-1"))
        assert "waiting for approval" in text(await ask_for_a_refund()) and not paid()
        assert text(await refund(client, 300)) == "refunded"


@synchronous
async def test_a_request_that_nobody_comes_back_for_is_withdrawn(monkeypatch):
    monkeypatch.setattr(connections, "KEEP_SECONDS", 0)
    await ask_for_a_refund()
    async with connection(SIGNED):
        await until(lambda: statuses() == ["done"])
    assert not waiting()


@pytest.fixture
def postgres():
    yield from servers.for_fixture(servers.postgres)


@pytest.mark.heavy
@synchronous
async def test_lost_answers_and_ended_runs_on_postgresql(postgres):
    database = postgres.new_database()
    async with connection(settings={"journal": database}) as client:
        await refund(client, 5)
        await give_up_on_a_slow_refund(client)
    async with connection(settings={"journal": database}) as client:
        assert not (await refund(client, 5)).is_error
        assert "never reached the client" in text(await refund(client, SLOW))
    assert Runs(database).counts() == {"done": 1, "awaiting_approval": 1}


@contextmanager
def editor():
    """A real proxy on pipes. Gives the process, and a function that sends a refund."""
    Path("open.yaml").write_text("endstop: 1\nname: open\nothers: allow\n")
    words = [ENDSTOP, "proxy", "open.yaml", "--journal", "runs.db", "--", *SHOP]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as proxy:

        def send(method, params, wait=True):
            print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=proxy.stdin)
            proxy.stdin.flush()
            return wait and proxy.stdout.readline()

        def pay(amount, wait=True):
            return send("tools/call", {"name": "refund", "arguments": {"order_id": "A", "amount": amount}}, wait)

        client = {"name": "editor", "version": "1"}
        send("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client})
        yield proxy, pay


@pytest.mark.heavy
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, "in_doubt"), (signal.SIGTERM, "done")])
def test_after_a_proxy_is_stopped_in_a_payment_only_that_one_asks(stop, status):
    with editor() as (proxy, pay):
        assert "refunded" in pay(5)
        pay(SLOW, wait=False)
        asyncio.run(until(lambda: SLOW in paid()))
        proxy.send_signal(stop)
        if stop == signal.SIGTERM:
            proxy.stdout.readline()  # the request is cancelled, while its write goes on
        Path("go").touch()
    with editor() as (proxy, pay):
        assert "refunded" in pay(5) and "never reached the client" in pay(SLOW)
    assert paid() == [5, SLOW, 5] and statuses()[0] == status


@pytest.mark.parametrize("is_named", [False, True])
@synchronous
async def test_a_lost_answer_is_still_known_after_an_export(is_named):
    async with connection() as client:
        await give_up_on_a_slow_refund(client)
    runs = Runs("runs.db")
    runs.export("runs.jsonl", [run.run_id for run in runs.list() if is_named])
    Runs("other.db").import_from("runs.jsonl")
    async with connection(settings={"journal": "other.db"}) as client:
        assert "never reached the client" in text(await refund(client, SLOW)) and paid() == [SLOW]
