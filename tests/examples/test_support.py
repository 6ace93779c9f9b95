import json
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from endstop.testing import FunctionModel, call
from examples.support.app import USERS, create_app, support_agent
from tests.models.strict_providers import strictly
from tests.shop import skip_ahead


def clerk(messages):
    """Reads "ORDER AMOUNT", looks the order up and refunds; hands off if the daily cap stops it."""
    at = max(at for at, message in enumerate(messages) if message.role == "user")
    (order, amount), last = messages[at].text.split(), messages[-1].text
    steps = [call("get_order", order_id=order), call("refund", order_id=order, amount=int(amount)), last]
    return call("hand_off", reason="Over the cap.") if "daily-cap" in last else steps[(len(messages) - at) // 2]


@pytest.fixture
def shop():
    agent = support_agent(FunctionModel(clerk), Path("state"))
    client = TestClient(create_app(agent, {user: user for user in USERS}))

    class Shop:
        def post(self, user, path, **body):
            return client.post(path, json=body, headers={"authorization": f"Bearer {user}"})

        def start(self, text):
            return self.post("customer-1", "/chats", text=text).json()

        def decide(self, user, chat, at=0, approve=True):
            return self.post(user, f"/chats/{chat['chat']}/decisions/{chat['waiting'][at]['id']}", approve=approve)

        def inbox(self):
            return client.get("/inbox", headers={"authorization": "Bearer manager"}).json()

        def paid(self):
            return [float(amount) for (amount,) in agent.deps.sql("select amount from refunds")]

    return Shop()


def test_a_small_refund_needs_the_customers_own_confirmation(shop):
    chat = shop.start("A1 30")
    assert [shop.decide(user, chat).status_code for user in ("customer-2", "manager", "nobody")] == [403, 403, 401]
    assert shop.decide("customer-1", chat).json()["answer"] == "refunded" and shop.paid() == [30]
    assert "within-order" in shop.post("customer-1", f"/chats/{chat['chat']}/messages", text="A1 60").json()["answer"]


def test_a_large_one_needs_the_manager_and_the_daily_cap_spans_chats(shop):
    chat = shop.decide("customer-1", shop.start("A2 250")).json()
    assert shop.decide("customer-1", chat).status_code == 403 and shop.inbox()[0]["pending"][0]["role"] == "manager"
    assert shop.decide("manager", chat).json()["status"] == "done"
    second = shop.start("A1 80")
    assert second["status"] == shop.inbox()[0]["status"] == "handed_off" and shop.paid() == [250]
    assert shop.post("customer-1", f"/chats/{second['chat']}/messages", text="A1 1").status_code == 409


def test_a_chat_goes_on_after_an_approval_has_expired(shop, monkeypatch):
    chat = shop.start("A1 30")
    skip_ahead(monkeypatch, 4 * 24 * 3600)
    assert shop.decide("customer-1", chat).status_code == 403 and not shop.paid()
    assert shop.post("customer-1", f"/chats/{chat['chat']}/messages", text="A1 20").json()["waiting"]


def test_another_customers_order_is_out_of_reach(shop):
    assert "looked-up" in shop.start("B1 5")["answer"] and not shop.paid()


def chatty(messages):
    """A clerk that also makes small talk, at a length that soon fills the window."""
    words = messages[messages.request].text
    if words.startswith("A2"):
        return clerk(messages)
    return f"You said: {words} " + "We are glad to help. " * 12


def streamed(client, path, **body):
    headers = {"authorization": "Bearer customer-1", "accept": "text/event-stream"}
    response = client.post(path, json=body, headers=headers)
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    *updates, done = (json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: "))
    return done["outcome"], "".join(each["text"] for each in updates if each["type"] == "text"), updates


@pytest.mark.parametrize("turns", [20, pytest.param(300, marks=pytest.mark.heavy)])
def test_a_long_streamed_chat_with_approvals_and_a_restart(turns):
    def started():
        agent = support_agent(fake.model(chatty), Path("state"))
        return agent, TestClient(create_app(agent, {user: user for user in USERS}))

    with strictly("openai") as fake:
        agent, client = started()
        chat = streamed(client, "/chats", text="Hello.")[0]["run_id"]
        for turn in range(2, turns + 1):
            words = f"Question {turn}." if turn % 10 else "A2 1"
            outcome, text, updates = streamed(client, f"/chats/{chat}/messages", text=words)
            if not turn % 10:
                assert [each["type"] for each in updates] == ["tool_call", "tool_result", "tool_call", "waits"]
                words, pending = "Is it done?", updates[-1]["pending"]
                assert streamed(client, f"/chats/{chat}/messages", text=words)[0]["pending"] == [pending]
                if turn == turns // 2:
                    agent, client = started()
                outcome, text, _ = streamed(client, f"/chats/{chat}/decisions/{pending['id']}", approve=True)
            assert outcome["why"] == "done" and text == outcome["value"] and text.startswith(f"You said: {words}")
    assert (
        agent.runs.get(chat).turns == turns + turns // 10
        and len(agent.deps.sql("select * from refunds")) == turns // 10
    )
    longest = max(sum(len(item.get("content", "")) for item in request["input"]) for request in fake.requests)
    assert longest < 16_000 * 3 and ("Hello." in json.dumps(fake.requests[-1])) == (turns == 20)


def test_a_stream_that_cannot_begin_is_an_error_and_not_an_empty_stream():
    client = TestClient(create_app(support_agent(FunctionModel(clerk), Path("state")), {"t": "customer-1"}))
    headers = {"authorization": "Bearer t", "accept": "text/event-stream"}
    assert client.post("/chats/customer-1.none/messages", json={"text": "Hi"}, headers=headers).status_code == 409
