"""One strict fake for each provider. Each refuses, with a 400, a request that breaks one of its provider's rules.

The rules are those in the providers' SDKs and in Pydantic AI's profiles and adapters, whose authors check them live.
What a fake says is scripted: `Strict` asks a function, and has the fake send that reply in its provider's format.
"""

import asyncio
import base64
import hashlib
import json
import re
from contextlib import contextmanager
from itertools import pairwise

import pytest

from endstop import Model
from endstop.core.codec import dumps
from endstop.core.model import ModelRequest
from endstop.models import Anthropic, Bridge, OpenAIChat
from endstop.testing import FunctionModel
from tests.models import fake_server
from tests.models.fake_server import KEY, chunk, fragment, serving, whole

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
SAMPLING = {"temperature", "top_p", "logprobs", "stop"}


def nodes(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from nodes(each)


def signature(*prefix):
    return base64.b64encode(hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).digest()).decode()


def check_parameters(schema):
    assert schema["type"] == "object" and not {"anyOf", "oneOf", "allOf", "not", "enum"} & schema.keys(), "tool's top"


def check_openai_tools(functions):
    assert len(functions) <= 128, "too many tools"
    for function in functions:
        assert NAME.fullmatch(function["name"]) and "properties" in function["parameters"], "tool"
        check_parameters(function["parameters"])
        arrays = [node for node in nodes(function["parameters"]) if node.get("type") == "array"]
        assert all(isinstance(node.get("items"), dict) for node in arrays), "array without items"


def check_openai_format(shape):
    assert shape["schema"].get("type") == "object", "the root of a format is an object"
    for node in nodes(shape["schema"]) if shape["strict"] else ():
        if node.get("type") == "object":
            assert node["additionalProperties"] is False and set(node["required"]) == node["properties"].keys(), "open"
        assert not isinstance(node.get("oneOf"), list) and ("$ref" not in node or len(node) == 1), "keyword"
        assert not re.search(r"\(\?<?[=!]", str(node.get("pattern"))), "look-around"


def check_chat(body):
    assert body.get("tools") != [] and len(body.get("stop", ())) <= 4, "empty tools, or many stops"
    check_openai_tools([tool["function"] for tool in body.get("tools", ())])
    waiting = []
    for message in body["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] in waiting and isinstance(message["content"], str), "stray result"
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting and (message["content"] is not None or message["tool_calls"]), "call with no result"
            waiting = [call["id"] for call in message.get("tool_calls", ())]
    assert not waiting, "call with no result"
    return [message for message in body["messages"] if "tool_calls" in message]


def chat_reply(said, thought=(), **on_first_call):
    calls = [
        fragment(dumps(call.args), call.tool, id=call.id, index=at, **(on_first_call if not at else {}))
        for at, call in enumerate(said.calls)
    ]
    return fake_server.chat(chunk(content=said.text, **dict(thought)), *calls, usage={})


def openai(path, body, said):
    assert path.endswith("/responses"), "this model takes no tools on chat completions while it reasons"
    assert not SAMPLING & body.keys() and body.get("max_output_tokens", 16) >= 16, "settings"
    check_openai_tools(body.get("tools", ()))
    if "text" in body:
        check_openai_format(body["text"]["format"])
    items = body["input"]
    calls, results = (
        [item["call_id"] for item in items if item.get("type") == kind]
        for kind in ("function_call", "function_call_output")
    )
    assert sorted(calls) == sorted(results) and all(map(NAME.fullmatch, calls)), "unpaired call"
    for item, after in pairwise([*items, {}]):
        if item.get("type") == "reasoning":
            assert item["encrypted_content"] == "c2VjcmV0", "reasoning that is not ours"
            assert after.get("role") == "assistant" or after.get("type") == "function_call", "reasoning with no item"
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VjcmV0"}
    made = [{"type": "function_call", "call_id": c.id, "name": c.tool, "arguments": dumps(c.args)} for c in said.calls]
    return fake_server.responses(thought, *[fake_server.output_text(said.text)] * bool(said.text), *made, usage={})


def azure(path, body, said):
    assert not {"max_tokens", *SAMPLING} & body.keys(), "unsupported parameter"
    assert all(len(call["id"]) <= 40 for message in check_chat(body) for call in message["tool_calls"]), "long id"
    if body.get("response_format", {}).get("type") == "json_schema":
        check_openai_format(body["response_format"]["json_schema"])
    return chat_reply(said)


def gemini_chat(path, body, said):
    assert "seed" not in body, "unknown field"
    for message in check_chat(body):
        found = message["tool_calls"][0]["extra_content"]["google"]["thought_signature"]
        assert found in ("c2ln", "skip_thought_signature_validator"), "thought signature"
    return chat_reply(said, extra_content={"google": {"thought_signature": "c2ln"}})


def deepseek(path, body, said):
    assert all("reasoning_content" in message for message in check_chat(body)), "reasoning_content must come back"
    assert "max_completion_tokens" not in body, "a limit that would be ignored"
    if shape := body.get("response_format"):
        assert shape == {"type": "json_object"} and "json" in json.dumps(body["messages"]).lower(), "format"
    return chat_reply(said, {"reasoning_content": "Hm."})


def mistral(path, body, said):
    assert "seed" not in body and body["messages"][-1]["role"] in ("user", "tool"), "extra input, or last role"
    ids = [call["id"] for message in check_chat(body) for call in message["tool_calls"]]
    assert all(re.fullmatch("[A-Za-z0-9]{9}", id) for id in ids), "an id has nine letters or digits"
    roles = [message["role"] for message in body["messages"]]
    assert ("tool", "user") not in pairwise(roles), "user after tool"
    return chat_reply(said)


def vllm(path, body, said):
    check_chat(body)
    assert "system" not in [message["role"] for message in body["messages"][1:]], "the template takes one, first"
    assert len(json.dumps(body["messages"])) // 4 + body.get("max_tokens", 0) <= 8192, "maximum context length"
    return chat_reply(said)


def check_turns(turns, blocks, call_id, result_id):
    """Turns alternate from the user to the user, and each call is answered at the start of the next."""
    assert [turn["role"] == "user" for turn in turns] == [True, False] * (len(turns) // 2) + [True], "roles"
    for before, turn in pairwise([{blocks: []}, *turns]):
        asked = [id for block in before[blocks] if (id := call_id(block))]
        answered = [result_id(block) for block in turn[blocks]]
        assert sorted(filter(None, answered[: len(asked)])) == sorted(asked) == sorted(filter(None, answered)), "pairs"
        assert turn[blocks] and all(block.get("text", "x").strip() for block in turn[blocks]), "blank text"


def anthropic(path, body, said):
    turns, tools = body["messages"], body.get("tools", ())
    check_turns(turns, "content", lambda b: b["type"] == "tool_use" and b["id"], lambda b: b.get("tool_use_id"))
    assert "temperature" not in body and 0 < body["max_tokens"] <= 128_000, "settings"
    assert all(stop.strip() for stop in body.get("stop_sequences", ())), "blank stop sequence"
    for tool in tools:
        check_parameters(tool["input_schema"])
    schema = body.get("output_config", {}).get("format", {}).get("schema", {})
    assert sum("anyOf" in each for each in schema.get("properties", {}).values()) <= 16, "too many unions"
    assert not any("minimum" in node or "oneOf" in node for node in nodes(schema)), "keyword"
    for name, inner in schema.get("$defs", {}).items():
        assert all(node.get("$ref") != f"#/$defs/{name}" for node in nodes(inner)), "recursive"
    for at, turn in enumerate(turns):
        for block in turn["content"]:
            assert NAME.fullmatch(block.get("id", "x")), "id"
            if block["type"] == "thinking":
                assert block["signature"] == signature(body.get("system"), tools, turns[:at]), "bound to another prefix"
    thought = {"type": "thinking", "thinking": "", "signature": signature(body.get("system"), tools, turns)}
    made = [[{"type": "tool_use", "id": c.id, "name": c.tool}, {"partial_json": dumps(c.args)}] for c in said.calls]
    return fake_server.claude([thought], [{"type": "text", "text": said.text}], *made, usage={"input_tokens": 0})


def gemini(path, body, said):
    for turn in body["contents"]:
        calls = [part for part in turn["parts"] if "functionCall" in part]
        assert not calls or calls[0]["thoughtSignature"], "thought signature"
    asked, answered = (
        [[part[key]["name"] for part in turn["parts"] if key in part] for turn in body["contents"]]
        for key in ("functionCall", "functionResponse")
    )
    assert [[], *asked] == [*answered, []], "each call is answered in the next turn"
    assert body["contents"][0]["role"] == body["contents"][-1]["role"] == "user", "roles"
    parts = [{"text": said.text}] * bool(said.text)
    parts += [{"functionCall": {"name": c.tool, "args": c.args}, "thoughtSignature": "c2ln"} for c in said.calls]
    return whole(fake_server.candidate(*parts, promptTokenCount=0))


def bedrock(path, body, said):
    turns, tools = body["messages"], body.get("toolConfig", {}).get("tools", ())
    call_id, result_id = (lambda b, key=key: b.get(key, {}).get("toolUseId") for key in ("toolUse", "toolResult"))
    check_turns(turns, "content", call_id, result_id)
    assert tools or not any(call_id(block) for turn in turns for block in turn["content"]), "no toolConfig"
    assert "temperature" not in body.get("inferenceConfig", {}), "settings"
    assert all(stop.strip() for stop in body.get("inferenceConfig", {}).get("stopSequences", ())), "blank stop"
    for at, turn in enumerate(turns):
        for thought in (block["reasoningContent"] for block in turn["content"] if "reasoningContent" in block):
            assert thought["reasoningText"]["signature"] == signature(body.get("system"), tools, turns[:at]), "bound"
    thought, stop = {"text": "Hm.", "signature": signature(body.get("system"), tools, turns)}, "end_turn"
    text, uses = [{"text": said.text}] * bool(said.text), [({"toolUseId": c.id, "name": c.tool}, c) for c in said.calls]
    if path.endswith("stream"):
        made = [{"toolUse": {"input": dumps(call.args)}, "start": start} for start, call in uses]
        return fake_server.converse({"reasoningContent": thought}, *text, *made, stop=stop, inputTokens=0)
    made = [{"toolUse": start | {"input": call.args}} for start, call in uses]
    message = {"role": "assistant", "content": [{"reasoningContent": {"reasoningText": thought}}, *text, *made]}
    return whole({"output": {"message": message}, "stopReason": stop, "usage": {"inputTokens": 0, "outputTokens": 9}})


class OnAzure(OpenAIChat):
    def _vendor(self):
        return "azure"  # which is otherwise told from the URL


def at(kind, name, **settings):
    return lambda url: kind(name, base_url=url, **settings)


PROVIDERS = {
    "openai": (openai, at(OpenAIChat, "gpt-6.1-sol")),
    "azure": (azure, at(OnAzure, "gpt-5.5")),
    "anthropic": (anthropic, at(Anthropic, "claude-sonnet-5-5")),
    "gemini": (gemini, at(Bridge, "google:gemini-3.8-flash", api_key=KEY)),
    "gemini-chat": (gemini_chat, at(OpenAIChat, "gemini-3.8-flash")),
    "bedrock": (bedrock, at(Bridge, "bedrock:us.anthropic.claude-sonnet-5-5", connection=fake_server.AWS)),
    "deepseek": (deepseek, at(OpenAIChat, "deepseek-flash")),
    "mistral": (mistral, at(OpenAIChat, "mistral-large-latest")),
    "vllm": (vllm, at(OpenAIChat, "qwen3", context_tokens=8192)),
}
_SDKS = {"anthropic": "anthropic", "gemini": "google.genai", "bedrock": "boto3"}


class Fake:
    """`model(function)` is the provider's real adapter, and the fake replies with what `function` says."""

    def __init__(self, provider):
        self.rules, self.make = PROVIDERS[provider]
        self.refused, self.said, self.locks = [], None, {}

    def __call__(self, path, body):
        try:
            return self.rules(path, body, self.said)
        except (AssertionError, LookupError) as error:
            self.refused.append(repr(error))
            return whole({"error": {"message": repr(error)}}, 400)

    def model(self, function):
        return Strict(self, FunctionModel(function))


class Strict(Model):
    def __init__(self, fake, script):
        self.fake, self.script, self.name = fake, script, script.name
        self.context_tokens, self.reply_limit = fake.adapter.context_tokens, fake.adapter.reply_limit

    async def complete(self, request):
        said = await self.script.complete(ModelRequest(request.messages))
        async with self.fake.locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            self.fake.said = said
            return await self.fake.adapter.complete(request)


@contextmanager
def strictly(provider):
    pytest.importorskip(_SDKS.get(provider, "openai"))
    with serving(fake := Fake(provider)) as server:
        fake.adapter, fake.requests = fake.make(server.url), server.requests
        yield fake
    assert not fake.refused
