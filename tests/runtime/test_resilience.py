import time

import pytest

from endstop import Agent, Approve, Breaker, RateLimit, Retry, ToolError, UsageError, events, tool
from endstop.testing import call
from tests import shop as shops
from tests.shop import Script, Shop, refund


def flaky(errors, **options):
    ran = []

    async def send(n: int = 0) -> str:
        ran.append(n)
        if errors:
            raise errors.pop(0)
        return "sent"

    return tool(send, **options), ran


def run(*tools, replies, run_id="r"):
    model = Script(*replies)
    return Agent(model, tools=tools, journal="runs.db").run_sync("go", run_id=run_id), model


@pytest.mark.parametrize(
    ("error", "why", "attempts"),
    [(ToolError("busy", retry=True), "done", 3), (ToolError("no"), "done", 1), (OSError(), "in_doubt", 1)],
)
def test_a_write_is_only_retried_when_nothing_happened(error, why, attempts):
    send, ran = flaky([error] * 2, retry=Retry(5, first=0.001))
    assert (run(send, replies=[call("send")])[0].why, len(ran)) == (why, attempts)
    assert len(shops.events("r", events.Retried)) == attempts - 1


def test_waits_are_jittered_under_a_doubling_ceiling():
    waits = [[Retry(first=1, longest=5).wait(failures) for _ in range(200)] for failures in (1, 2, 9)]
    assert all(min(each) < top / 2 < max(each) <= top for each, top in zip(waits, (1, 2, 5), strict=True))


def test_a_breaker_opens_for_every_run_and_closes_after_a_good_trial(monkeypatch):
    send, ran = flaky([OSError(), ToolError("no"), OSError(), OSError()], effect="read", breaker=Breaker(2, 1000))
    _, model = run(send, replies=[call("send", n=n) for n in range(6)])
    assert len(ran) == 4 and "[breaker]" in model.results[-1] and shops.events("r", events.Tripped)
    assert "[breaker]" in run(send, replies=[call("send")], run_id="other")[1].results[0]
    monkeypatch.setattr(send.breaker, "_until", time.monotonic())
    assert run(send, replies=[call("send", n=1), call("send")], run_id="later")[1].results == ["sent"] * 2


def test_an_open_breaker_can_degrade_the_turn_to_advice():
    shop = Shop()
    send, _ = flaky([ToolError("down", retry=True)], breaker=Breaker(1, degrade=True))
    replies = call("send"), refund(5), call("get_order", order_id="A"), "Try tomorrow.", refund(6)
    agent = shop.agent(*replies, tools=[*shop.tools, send], policy=None)
    outcome = agent.run_sync("go", run_id="r")
    assert (outcome.why, outcome.value, shop.paid) == ("degraded", "Try tomorrow.", [])
    assert "advise" in shop.model.results[3] and "user-ada" in shop.model.results[4]
    assert agent.replay_sync("r").why == "degraded" and agent.send_sync("r", "Again").why == "done" and shop.paid == [6]


def test_a_rate_limit_waits_or_denies():
    send, ran = flaky([], rate=RateLimit(2, 1000, longest=1))
    assert "[rate]" in run(send, replies=[[call("send")] * 3])[1].results[2] and len(ran) == 2
    send, ran = flaky([], rate=RateLimit(1, 0.3))
    assert run(send, replies=[[call("send")] * 2], run_id="slow")[1].results == ["sent"] * 2
    assert shops.events("slow", events.Throttled)


def test_a_verifier_stops_a_call_on_its_prediction():
    simulated = []

    def simulate(order_id, amount):
        simulated.append(amount)
        return {"left": 100 - amount}

    shop = Shop(simulate=simulate, verify=lambda prediction, **_: prediction["left"] >= 0 or "Overdrawn.")
    shop.agent(refund(150), refund(900), refund(50)).run_sync("go", run_id="r")
    assert shop.paid == [50] and simulated == [150, 50] and "Overdrawn." in shop.model.results[2]
    assert (
        "not the result that was predicted" in shop.model.results[-1] and len(shops.events("r", events.Surprised)) == 1
    )


@pytest.mark.parametrize(
    "hooks", [{"simulate": lambda **_: 1 / 0}, {"simulate": lambda **_: 1, "verify": lambda p, **_: None}]
)
def test_a_broken_simulation_denies(hooks):
    shop = Shop(**hooks)
    assert shop.agent(refund(5)).run_sync("go").why == "done" and not shop.paid


def test_an_approval_holds_only_while_its_prediction_does():
    predictions = ["declined", "refunded", "refunded"]
    shop = Shop(simulate=lambda **_: predictions.pop(0))
    agent = shop.agent(refund(300))
    outcome = agent.run_sync("go", run_id="r")
    for expected in ("declined", "refunded"):
        assert outcome.pending[0].prediction == expected and not shop.paid
        agent.runs.decide("r", outcome.pending[0].id, Approve("ann"))
        outcome = agent.resume_sync("r")
    assert shop.paid == [300] and shop.model.results[-1] == "refunded"


@pytest.mark.parametrize(
    "options", [{"efect": "read"}, {"effect": "raed"}, {"timeout": 0}, {"verify": print}, {"name": "a b"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError):
        flaky([], **options)
