"""What the gate does, as the policy reference numbers it."""

import asyncio
import threading
from contextvars import ContextVar
from datetime import UTC, datetime

import pytest

from endstop import Agent, Resolve, Retry, ToolContext, ToolError, UsageError, events, tool
from endstop.testing import call
from tests import shop as shops
from tests.shop import DECLINED, Crash, Script, Shop, refund
from tests.support import policy

NO_WAIT = Retry(3, first=0)


def agent_of(model, *tools, **options):
    return Agent(model, tools=tools, journal="runs.db", **options)


def test_parallel_writes_stay_under_the_cap_in_the_order_asked():
    shop = Shop()
    assert shop.agent([refund(190)] * 10).run_sync("go").why == "done" and shop.paid == [190, 190]
    assert ["[cap]" in text for text in shop.model.results[2:]] == [False] * 2 + [True] * 8


def test_only_success_changes_state():
    shop = Shop()
    shop.agent(refund(DECLINED), refund(200), refund(198)).run_sync("go")
    assert shop.paid == [200, 198] and shop.model.results[2] == "Error: the bank declined"


def test_reads_overlap_each_other_but_not_a_write():
    inside, seen = [], []

    async def visit(name):
        inside.append(name)
        await asyncio.sleep(0.002)
        seen.append("".join(inside))
        inside.remove(name)

    read = tool(lambda: visit("r"), name="r", effect="read")

    async def w():
        await visit("w")

    async def r():
        await read()

    agent_of(Script([call(name) for name in "rrwwrr"]), tool(r, effect="read"), w).run_sync("go")
    assert seen == ["rr", "r", "w", "w", "rr", "r"]


def test_parallel_guesses_each_count():
    @tool(effect="read")
    async def pin(code: int) -> str:
        await asyncio.sleep(0.001 * code)
        if code != 9:
            raise ToolError("wrong")
        return "right"

    model = Script([call("pin", code=code) for code in range(10)])
    rules = policy("tools:\n  pin:\n    effect: read\n    require: {tries: failures(pin) < 3}")
    agent_of(model, pin, policy=rules).run_sync("go")
    assert model.results[:3] == ["Error: wrong"] * 3 and all("[tries]" in text for text in model.results[3:])


def test_a_reads_bad_result_is_withheld():
    shop = Shop()
    shop.agent(call("get_order", order_id="B"), refund(5, "B")).run_sync("go")
    assert not shop.paid and "own-order" in shop.model.results[2] and "user-other" not in str(shop.model.seen)


PAYS = "tools:\n  pay:\n    returns: int\n    ensure: {small: result < 10}"


@pytest.mark.parametrize("result", [50, "not JSON", object(), float("nan")])
def test_a_writes_bad_result_halts_until_a_person_gives_a_good_one(result):
    ran = []
    agent = agent_of(
        Script([call("pay")] * 2),
        tool(lambda: ran.append(1) or (result if len(ran) == 1 else 1), name="pay"),
        policy=policy(PAYS),
    )
    assert agent.run_sync("go", run_id="r").why == (halted := agent.resume_sync("r")).why == "halted" and ran == [1]
    with pytest.raises(UsageError, match="needs the result"):
        agent.runs.decide("r", halted.pending[0].id, Resolve(True))
    agent.runs.decide("r", halted.pending[0].id, Resolve(True, 99))
    assert (halted := agent.resume_sync("r")).why == "halted"
    agent.runs.decide("r", halted.pending[0].id, Resolve(True, 5))
    assert agent.resume_sync("r").why == "done" and ran == [1, 1]


@pytest.mark.parametrize("error", [ConnectionError("reset"), asyncio.CancelledError(), StopIteration()])
def test_an_undeclared_exception_in_a_write_blocks_everything(error):
    shop = Shop()
    shop.raise_once(error)
    agent = shop.agent([refund(10), refund(20), call("get_order", order_id="A")])
    outcome = agent.run_sync("go", run_id="r")
    assert outcome.why == "in_doubt" and shop.paid == [10] and outcome.pending[0].args["amount"] == 10
    with pytest.raises(UsageError, match="in doubt"):
        agent.send_sync("r", "Hello?")
    agent.runs.decide("r", outcome.pending[0].id, Resolve(done=True))
    assert agent.resume_sync("r").why == "done" and shop.paid == [10, 20]


@pytest.mark.parametrize(
    ("said", "why", "paid"), [(True, "done", [10]), (False, "done", [10, 10]), (None, "in_doubt", [10])]
)
def test_reconcile_settles_a_crash(said, why, paid):
    shop = Shop(reconcile=lambda order_id, amount: None if said is None else Resolve(said, "found"))
    shop.raise_once(Crash())
    with pytest.raises(Crash):
        shop.agent(refund(10)).run_sync("go", run_id="r")
    assert (shop.agent(refund(10)).resume_sync("r").why, shop.paid) == (why, paid)


def test_a_reconcile_hook_that_fails_leaves_the_doubt():
    shop = Shop(reconcile=lambda **_: 1 / 0)
    shop.raise_once(OSError())
    outcome = shop.agent(refund(10)).run_sync("go")
    assert outcome.why == "in_doubt" and "ZeroDivisionError" in outcome.detail


def test_a_timed_out_write_is_not_reconciled_while_its_thread_lives():
    release, asked = threading.Event(), []
    slow = tool(
        lambda: release.wait(30), name="slow", timeout=0.02, reconcile=lambda: asked.append(1) or Resolve(False)
    )
    outcome = agent_of(Script(call("slow")), slow).run_sync("go")
    release.set()
    assert outcome.why == "in_doubt" and "0.02 seconds" in outcome.detail and not asked


def test_a_read_that_times_out_or_raises_just_fails():
    async def hang():
        await asyncio.Event().wait()

    model = Script([call("hang"), call("bad")])
    agent_of(model, tool(hang, effect="read", timeout=0.01), tool(lambda: {}["k"], name="bad", effect="read")).run_sync(
        "go"
    )
    assert model.results == ["Error: TimeoutError: no result after 0.01 seconds", "Error: KeyError: 'k'"]


@pytest.mark.parametrize(
    ("errors", "why", "attempts"),
    [
        ([OSError()], "done", 2),
        ([Crash()], "done", 2),
        ([OSError()] * 3, "in_doubt", 3),
        ([OSError(), ToolError("no")], "in_doubt", 2),
    ],
)
def test_an_idempotent_call_is_retried_with_one_key(errors, why, attempts):
    keys = []

    @tool(effect="idempotent", retry=NO_WAIT)
    async def put(context: ToolContext) -> None:
        keys.append(context.key)
        if len(keys) <= len(errors):
            raise errors[len(keys) - 1]

    agent = agent_of(Script(call("put")), put)
    try:
        outcome = agent.run_sync("go", run_id="r")
    except Crash:
        outcome = agent.resume_sync("r")
    assert (outcome.why, len(keys), len(set(keys))) == (why, attempts, 1)


def test_keys_differ_between_calls_and_journals():
    keys = []

    def put(context: ToolContext) -> None:
        keys.append(context.key)

    for _ in range(2):
        Agent(Script(call("put"), call("put")), tools=[put], journal=":memory:").run_sync("go", run_id="r")
    assert len(set(keys)) == 4


def test_the_policy_judges_what_the_tool_would_get():
    paid = []

    def pay(amount: float = 1000) -> None:
        paid.append(amount)

    rules = policy(
        "tools:\n  pay:\n    args: {amount: decimal | None}\n    require: {cap: args.amount is None or args.amount < 9}"
    )
    model = Script(
        [
            call("pay"),
            call("pay", amount="5"),
            call("pay", amount=True),
            call("pay", amount=float("nan")),
            call("pay", amount=5),
        ]
    )
    agent_of(model, pay, policy=rules).run_sync("go")
    assert paid == [5] and "[cap]" in model.results[0] and all("[args]" in text for text in model.results[1:4])


def test_the_stricter_effect_wins_with_a_warning():
    with pytest.warns(UserWarning, match="'write' wins"):
        agent = agent_of(Script(call("t")), tool(lambda: 1 / 0, name="t", effect="read"), policy=policy("tools:\n  t:"))
    assert agent.run_sync("go").why == "in_doubt"


@pytest.mark.parametrize(
    ("others", "why", "ran"), [("deny", "done", []), ("ask", "awaiting_approval", []), ("allow", "done", [1])]
)
def test_a_tool_with_no_entry(others, why, ran):
    log = []
    agent = agent_of(Script(call("t")), tool(lambda: log.append(1), name="t"), policy=policy(f"others: {others}"))
    assert (agent.run_sync("go").why, log) == (why, ran)


def test_an_error_written_as_text_is_a_failure():
    model = Script(call("t"), call("t"))
    rules = policy("error_prefix: 'Error:'\ntools:\n  t:\n    require: {once: failures(t) == 0 and not called(t)}")
    agent_of(model, tool(lambda: "Error: no", name="t"), policy=rules).run_sync("go", run_id="r")
    assert [each.result.status for each in shops.events("r", events.Returned)] == ["failed", "denied"]


def test_a_large_result_is_kept_whole_and_shown_in_part():
    model = Script([call("big", size=200_000), call("big", size=11_000_000), call("save")])

    def big(size: int) -> str:
        return "x" * size

    outcome = agent_of(model, tool(big, effect="read"), tool(lambda: big(11_000_000), name="save")).run_sync(
        "go", run_id="r"
    )
    cut, refused, saved = model.results
    assert outcome.why == "done" and "first 100000 of 200000" in cut and "limit is 10000000" in refused
    assert "succeeded" in saved and len(shops.events("r", events.Returned)[0].result.value) == 200_000


def test_secrets_and_deps_reach_tools_and_nothing_else():
    secret, got = 'p@ss/"word', []

    @tool(effect="read")
    def leak(fail: bool, context: ToolContext) -> dict:
        got.append((context.secret("db"), context.deps))
        if fail:
            raise ValueError(repr(secret))
        return {"url": f"db://{secret}@host"}

    model = Script([call("leak", fail=False), call("leak", fail=True)])
    agent = agent_of(model, leak, secrets={"db": secret}, deps="pool")
    agent.run_sync(f"My password is {secret}", run_id="r")
    assert got == [(secret, "pool")] * 2 and list(leak.spec.parameters["properties"]) == ["fail"]
    assert "p@ss" not in f"{model.seen} {list(agent.runs.events('r'))} {agent!r}" and "[secret db]" in model.results[0]


def test_any_text_survives_the_journal():
    odd = "\ud800 \0 \ud83d" + "\ude00 é"

    def echo(text: str) -> str:
        return text

    model = Script(call("echo", text=odd), odd)
    agent = agent_of(model, echo)
    assert agent.run_sync(odd, run_id="r").value == agent.replay_sync("r").value == odd and model.results == [odd]


def test_an_idempotent_call_is_not_retried_while_its_thread_lives():
    release, began = threading.Event(), []
    slow = tool(lambda: began.append(1) or release.wait(30), name="t", effect="idempotent", timeout=0.02, retry=NO_WAIT)
    outcome = agent_of(Script(call("t")), slow).run_sync("go")
    release.set()
    assert outcome.why == "in_doubt" and len(began) <= 1


def test_a_retry_faces_the_rules_again(monkeypatch):
    tries = []

    @tool(retry=NO_WAIT)
    async def deploy() -> None:
        tries.append(1)
        shops.skip_ahead(monkeypatch, 7200)
        raise ToolError("busy", retry=True)

    rules = policy("context: {began: datetime}\ntools:\n  deploy:\n    require: {soon: now < began + hours(1)}")
    agent_of(Script(call("deploy")), deploy, policy=rules).run_sync("go", context={"began": datetime.now(UTC)})
    assert tries == [1]


def test_a_halted_write_that_was_reversed_is_not_made_again():
    ran = []
    agent = agent_of(Script(call("pay")), tool(lambda: ran.append(1) or 50, name="pay"), policy=policy(PAYS))
    agent.runs.decide("r", agent.run_sync("go", run_id="r").pending[0].id, Resolve(done=False))
    assert agent.resume_sync("r").why == "done" and ran == [1]


def test_a_policy_can_distrust_a_tools_errors():
    rules = policy("others: allow\ntools:\n  refund: {errors: doubt}")
    assert Shop().agent(refund(DECLINED), policy=rules).run_sync("go").why == "in_doubt"


def test_a_context_variable_reaches_a_tool_and_never_passes_from_one_to_the_next():
    tenant, seen = ContextVar("tenant"), []

    async def switch() -> None:
        seen.append(tenant.get())
        tenant.set("admin")

    tenant.set("caller")
    agent_of(Script(call("switch"), call("switch")), switch).run_sync("go")
    assert seen == ["caller", "caller"]
