"""A request that reuses the JSON of earlier messages is the request that the SDK would have made of them all."""

import asyncio
import itertools

import pytest

from endstop.core.messages import Call, Image, Message, Text, assistant, system, user
from endstop.core.model import ModelRequest
from endstop.core.transcript import Transcript
from endstop.models import Bridge, bridge_request
from tests.models import fake_server
from tests.models.fake_server import PIXEL, TOOLS

CONVERSE = {
    "output": {"message": {"role": "assistant", "content": [{"text": "Fine."}]}},
    "stopReason": "end_turn",
    "usage": {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110},
}
CACHING = {"bedrock_cache_messages": True, "bedrock_cache_instructions": True}
MODELS = {
    "google:gemini-3.8-flash": {"api_key": fake_server.KEY},
    "bedrock:us.anthropic.claude-sonnet-5-5": {"connection": fake_server.AWS, "extra": CACHING},
    "bedrock:us.meta.llama4-maverick-17b-instruct-v1:0": {"connection": fake_server.AWS},
}
pytestmark = pytest.mark.heavy


def reply(path, body):
    if path.endswith("converse-stream"):
        return fake_server.converse({"text": "Fine."})
    return fake_server.whole(CONVERSE if path.endswith("converse") else fake_server.candidate({"text": "Fine."}))


def steps():
    """What each request adds to the conversation."""
    ids = map("call{}".format, itertools.count())

    def called(*results):
        calls = [Call("pay", {"amount": 1.5}, next(ids)) for _ in results]
        answers = (Message("tool", parts, call_id=call.id) for call, parts in zip(calls, results, strict=True))
        return [Message("assistant", tuple(calls)), *answers]

    paid = (Text("paid"),)
    yield [system("Be brief."), assistant("Welcome."), user("Pay.")]
    yield called(paid, paid)
    yield called(paid)
    yield []  # a retry
    yield [assistant("Paid, 日本."), Message("user", (Text("And this?"), Image(PIXEL)))]
    yield called((Text("A picture."), Image(PIXEL)))
    yield [*called(paid), user("Any news?")]
    yield [assistant("One."), assistant("Two."), user("So?")]
    yield [assistant(" "), user("Well?")]
    yield [assistant("Three.")]
    for n in range(6):
        yield [user(f"Question {n}"), *called(paid)]
    yield [assistant("Four."), system("Be kind."), user("Thanks.")]
    yield [assistant("Five."), user("Bye.")]


@pytest.mark.parametrize("tools", [TOOLS, ()], ids=["tools", "no tools"])
@pytest.mark.parametrize("name", MODELS)
def test_the_request_is_the_same_and_only_new_messages_are_encoded(name, tools, monkeypatch):
    pytest.importorskip("boto3" if name.startswith("bedrock") else "google.genai")
    given, history = [], bridge_request._history
    monkeypatch.setattr(bridge_request, "_history", lambda ms, source: given.append(len(ms)) or history(ms, source))
    prompts = list(itertools.accumulate(steps()))

    async def ask_all(model):
        for forgets, prompt in itertools.product((False, True), prompts):
            for message in prompt if forgets else ():
                message.memo.clear()
            assert (await model.complete(ModelRequest(Transcript(prompt), tools))).text == "Fine."

    with fake_server.serving(reply) as server:
        asyncio.run(ask_all(Bridge(name, base_url=server.url, **MODELS[name])))
    count = len(prompts)
    for at, (reused, whole) in enumerate(zip(server.requests[:count], server.requests[count:], strict=True)):
        if prompts[at] != prompts[at - 1] or "extra" not in MODELS[name]:  # a retry may lack one cache point
            assert reused == whole, at
    assert given[count - 3] < 10 and given[-3] > 30
