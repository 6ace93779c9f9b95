"""The stream for a user interface."""

import asyncio
import json
from dataclasses import dataclass
from decimal import Decimal

import pytest

from endstop import Agent, Approve, Guard, ModelError, UsageError, Verdict, chat, tool
from endstop.core.messages import assistant
from endstop.core.model import ModelRequest, Reply
from endstop.patterns import working_memory
from endstop.testing import FunctionModel, ScriptedModel, call
from tests.support import policy


class Typing(ScriptedModel):
    """Streams each reply three characters at a time."""

    async def complete(self, request):
        reply = await super().complete(ModelRequest(request.messages))
        for at in range(0, len(reply.text) * bool(request.on_text), 3):
            request.on_text(reply.text[at : at + 3])
        return reply


def updates(method, *args, **kwargs):
    async def collected():
        return [update async for update in chat.stream(method, *args, **kwargs)]

    return asyncio.run(collected())


def screen(seen):
    """The messages that a user is left with."""
    messages = {}
    for update in seen:
        if isinstance(update, chat.TextPiece):
            messages[update.id] = messages.get(update.id, "") + update.text
        elif isinstance(update, chat.Retracted):
            del messages[update.id]
    return list(messages.values())


@tool
def pay(amount: Decimal) -> str:
    return "paid"


def test_text_tools_and_approvals_in_order():
    rules = policy("tools: {pay: {approve: {manager: 'True'}}}")
    agent = Agent(Typing(["One moment.", call("pay", amount=5)], "It is paid."), tools=[pay], policy=rules)
    *_, called, waits, done = first = updates(agent.run, "Pay", run_id="r")
    assert (screen(first), called.args, done.outcome.pending) == (["One moment."], {"amount": 5}, (waits.pending,))
    agent.runs.decide("r", waits.pending.id, Approve("Max"))
    returned, *pieces, done = updates(agent.resume, "r")
    assert returned == chat.ToolReturned(called.id, "pay", "ok", "paid", "")
    assert len(pieces) == 4 and screen(pieces) == [done.outcome.value]


def test_a_retried_or_cut_reply_is_taken_back():
    class Drops(Typing):
        dropped = False

        async def complete(self, request):
            if not self.dropped:
                self.dropped = True
                request.on_text("Lost")
                raise ModelError("Dropped.", retry=True, wait=0)
            return await super().complete(request)

    seen = updates(Agent(Drops(Reply(assistant("Cut sh"), problem="Cut."), "Whole.")).run, "Hi")
    assert screen(seen) == ["Whole."] and sum(isinstance(each, chat.Retracted) for each in seen) == 2


def test_inner_calls_are_not_shown():
    async def careful(run, task):
        await run.ask(f"INNER: plan for {task}")
        await run.sampled(1, 1).ask(task)
        await run.call("clerk", task="Help")
        return "The answer."

    clerk = Agent(Typing("INNER"), name="clerk").as_tool("Helps.")
    seen = updates(Agent(Typing("INNER"), tools=[clerk], pattern=careful).run, "Hi")
    assert [each.text for each in seen if isinstance(each, chat.TextPiece)] == ["The answer."]


def test_under_working_memory_the_answer_streams_and_the_summary_does_not():
    prompts = []

    def model(messages):
        prompts.append(messages[-1].text)
        return "For the user. " * 30 if messages[-1].text.endswith("More") else "INNER"

    agent = Agent(FunctionModel(model), pattern=working_memory(tokens=200))
    agent.run_sync("More", run_id="r")
    pieces = [each for _ in range(3) for each in updates(agent.send, "r", "More") if isinstance(each, chat.TextPiece)]
    assert len(prompts) > 4 and len(pieces) == 3 and all(p.id != "answer" and "INNER" not in p.text for p in pieces)


def test_text_waits_for_the_guards_of_the_output_and_a_result_for_its_review():
    class Careful(Guard):
        async def on_output(self, run, answer):
            return Verdict("redact", "A card.", answer.replace("4111", "####"))

        async def on_result(self, run, call, result):
            return Verdict("ask", "Look first.", role="manager")

    assert screen(seen := updates(Agent(Typing("Card 4111"), guards=[Careful()]).run, "Hi")) == ["Card ####"]
    seen += updates(Agent(Typing(call("pay", amount=1)), tools=[pay], guards=[Careful()]).run, "Hi")
    assert "4111" not in str(seen) and [each.value for each in seen if isinstance(each, chat.ToolReturned)] == [None]


def test_a_typed_answer_comes_in_parts():
    @dataclass
    class Trip:
        city: str
        days: list[int]

    model = Typing('{"city": 5}', '```json\n{"city": "Lisbon", "days": [1, 2, 3]}\n```')
    seen = updates(Agent(model, output=Trip).run, "Plan")
    (retracted,) = (at for at, each in enumerate(seen) if isinstance(each, chat.Retracted))
    values = [each.value for each in seen[retracted + 1 : -1]]
    assert {"city": "Lisb"} in values or {"city": "Lis"} in values or {"city": "Li"} in values
    assert values[-1]["days"][:2] == [1, 2] and seen[-1].outcome.value == Trip("Lisbon", [1, 2, 3])


def test_any_text_stays_inside_its_server_sent_event():
    text = "a\n\nevent: done\r\u2028\ud800"
    name, data, *rest = chat.sse(chat.TextPiece("1.1", text)).decode().splitlines()
    assert (name, rest) == ("event: text", [""])
    assert json.loads(data.removeprefix("data: ")) == {"type": "text", "id": "1.1", "text": text}


def test_a_number_is_shown_only_when_it_is_whole():
    seen = updates(Agent(Typing("[250000, 12.75]"), output=list[float]).run, "Go.")
    assert [each.value for each in seen[:-1]] == [[], [250000], [250000, 12.75]]


def test_a_stream_refuses_what_it_cannot_show_before_anything_runs():
    agent = Agent(Typing("Hello."))
    for wrong in (agent, agent.run_sync):
        with pytest.raises(UsageError, match="async method"):
            updates(wrong, "Hi.")
    assert not agent.runs.list()
    assert screen(updates(agent.run, "Hi.", on_event=(heard := []).append)) == ["Hello."] and heard
