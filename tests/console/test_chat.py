"""A chat over HTTP: its stream, and what a run is given."""

import json

from endstop import Agent
from endstop.console.dispatch import InProcess
from endstop.testing import FunctionModel
from tests.console import shop
from tests.console.server import serving


def updates(console, path, who="operator-1", **body):
    response = console.request("POST", path, who, {"Accept": "text/event-stream"}, json=body)
    assert response.is_success, response.text
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")]


def text_of(found):
    return "".join(each["text"] for each in found if each["type"] == "text")


def test_a_chat_streams_waits_takes_a_message_and_goes_on(console):
    *first, waits, done = updates(console, "/api/runs", agent="support", task="Refund $300", run_id="r")
    assert [it["tool"] for it in first if it["type"] == "tool_call"] == ["get_order", "refund"]
    assert done["outcome"]["why"] == "awaiting_approval"
    assert updates(console, "/api/runs/r/turns", text="Hurry")[-2] == waits
    last = updates(console, f"/api/runs/r/pending/{waits['pending']['id']}", "manager-1", decision="approve")
    assert (text_of(last), last[-1]["outcome"]["why"], shop.paid()) == ("The refund is on its way.", "done", ["300"])


def test_work_that_is_done_elsewhere_streams_from_the_journal():
    agent = shop.support()
    with serving(agent, carrier=InProcess({"support": agent})) as console:
        found = updates(console, "/api/runs", agent="support", task="Refund $10")
    assert [it["type"] for it in found] == [*["tool_call", "tool_result"] * 2, "text", "done"]


def test_a_run_keeps_its_own_settings():
    earlier = [{"role": "user", "content": "I am Ada."}, {"role": "assistant", "content": "Hello."}]
    with serving(
        Agent(FunctionModel(lambda messages: "|".join(it.text for it in messages)), name="support")
    ) as console:
        given = {"instructions": "Be brief.", "options": {"temperature": 0.2}, "budget": {"tokens": 9000}}
        done = updates(console, "/api/runs", agent="support", task="Who?", run_id="r", messages=earlier, **given)[-1]
        assert done["outcome"]["value"] == "Be brief.|I am Ada.|Hello.|Who?"
        opened = console.get("/api/runs/r/events").json()[0]["data"]
        assert (opened["settings"]["options"], opened["budget"]["tokens"]) == ({"temperature": 0.2}, 9000)
        assert (
            updates(console, "/api/runs/r/turns", text="More", budget={"steps": 0})[-1]["outcome"]["why"]
            == "budget_steps"
        )
        assert "given by operator-1" in console.page("/runs/r")
        assert "earlier messages: 2" in console.page("/runs/r")
        assert console.post("/api/runs", agent="support", task="Hi", messages=[{"role": "cat"}]).status_code == 422


def test_a_carrier_that_takes_no_settings_says_so():
    class Plain:
        async def start(self, agent, task, /, *, run_id, context): ...

    with serving(shop.support(), carrier=Plain()) as console:
        assert "instructions" in console.post("/api/runs", agent="support", task="Hi", instructions="Be brief.").text
