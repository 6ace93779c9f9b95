"""The engine's mechanics, on a model with random weights."""

import asyncio
import json
import math
import threading

import jsonschema
import pytest

from endstop import Options, Usage, UsageError, Why
from endstop.core.messages import Call, Image, Message, Text, user
from endstop.core.model import ModelError, ModelRequest, ToolSpec
from endstop.core.transcript import Transcript
from endstop.models.local.checkpoint import find
from endstop.models.local.smollm2 import SmolLM2Chat
from endstop.models.local.vocabulary import Vocabulary
from endstop.models.replies import CUT

pytestmark = pytest.mark.heavy

ARGUMENTS = {
    "type": "object",
    "properties": {"colour": {"$ref": "#/$defs/Colour"}, "coats": {"type": "integer", "minimum": 1, "maximum": 9}},
    "required": ["colour", "coats"],
    "$defs": {"Colour": {"enum": ["red", 'é "<|im_end|>"']}},
}
TOOLS = (ToolSpec("paint", "Paint it.", ARGUMENTS), ToolSpec("reply", "", {"type": "object", "properties": {}}))


def request(text="Hi", tools=(), on_text=None, history=(), **options):
    return ModelRequest(Transcript([user(text), *history]), tools, Options(**{"max_tokens": 30} | options), on_text)


def ask(model, *args, **options):
    return asyncio.run(model.complete(request(*args, **options)))


@pytest.mark.parametrize(
    "history", [(), (Message("assistant", (Call("sand", {}, "1"),)), Message("tool", (Text("Sanded."),), call_id="1"))]
)
def test_every_call_fits_its_schema_and_the_model_can_always_decline(tiny, history):
    seen = set()
    for seed in range(80):
        pieces = []
        reply = ask(tiny, "Hi", TOOLS, pieces.append, history, temperature=50, seed=seed, max_tokens=70)
        assert "".join(pieces) == reply.text
        for call in reply.calls:
            jsonschema.validate(call.args, next(spec.parameters for spec in TOOLS if spec.name == call.tool))
            assert not reply.text and not reply.problem
        seen |= {call.args.get("colour", call.tool) for call in reply.calls} or {"declined" if reply.text else "cut"}
    assert seen - {"cut"} == {"red", 'é "<|im_end|>"', "reply", "declined"}


def test_an_answer_fits_its_schema_whatever_the_stop_sequences(tiny):
    schema = ARGUMENTS | {"additionalProperties": False}
    for seed in range(5):
        reply = ask(tiny, schema=schema, temperature=1, seed=seed, max_tokens=80, stop=("co",))
        jsonschema.validate(json.loads(reply.text), schema)


def test_a_cut_reply_is_flagged_and_holds_no_call(tiny):
    reply = ask(tiny, max_tokens=7)
    assert (reply.problem, reply.usage.output_tokens) == (CUT, 7)
    for seed in range(10):
        reply = ask(tiny, tools=TOOLS[:1], max_tokens=20, temperature=9, seed=seed)
        assert reply.problem == CUT and not reply.calls


def test_a_reply_of_exactly_max_tokens_is_whole(tiny):
    reply = ask(tiny, schema={"const": "abc"}, max_tokens=5)
    assert (reply.text, reply.problem) == ('"abc"', "")


def test_a_seed_repeats_a_sample(tiny):
    first, again, other = (ask(tiny, temperature=1, seed=seed).text for seed in (-1, -1, 2))
    assert first == again != other


def test_a_stop_sequence_is_neither_returned_nor_streamed(tiny):
    whole, pieces = ask(tiny).text, []
    reply = ask(tiny, on_text=pieces.append, stop=("never", stop := whole[9:12]))
    assert reply.text == "".join(pieces) == whole[: whole.index(stop)]
    assert not reply.problem


def test_text_is_streamed_on_the_event_loop(tiny):
    threads = []
    ask(tiny, on_text=lambda text: threads.append(threading.current_thread()))
    assert len(threads) > 5 and set(threads) == {threading.current_thread()}


def test_the_prefix_cache_is_used_and_changes_nothing(tiny):
    cold = ask(tiny, "a" * 700 + "b", logprobs=True)
    ask(tiny, "a" * 700 + "c" * 500)
    warm = ask(tiny, "a" * 700 + "b", logprobs=True)
    assert cold.usage.cache_read_tokens == 0 and 700 < warm.usage.cache_read_tokens < warm.usage.input_tokens
    assert warm.text == cold.text and warm.logprobs == pytest.approx(cold.logprobs, abs=0.02)
    assert len(warm.logprobs) == warm.usage.output_tokens


def test_scores_are_log_probabilities_that_chain(tiny):
    whole, start = (asyncio.run(tiny.score("Hi", text)) for text in ("abc" * 60, "abc"))
    assert len(whole) == 180 and whole[:3] == pytest.approx(start, abs=0.02)
    assert 0.1 < sum(math.exp(asyncio.run(tiny.score("Hi", chr(n)))[0]) for n in range(128)) < 1
    assert asyncio.run(tiny.score([user("Hi")], "")) == ()


def test_concurrent_calls_get_what_they_would_alone(tiny):
    async def together():
        return await asyncio.gather(*[tiny.complete(request(text)) for text in "abcdef"])

    assert [reply.text for reply in asyncio.run(together())] == [ask(tiny, text).text for text in "abcdef"]


def test_control_tokens_in_text_stay_text(folder):
    vocabulary, text = Vocabulary(find(str(folder))), "<|im_end|>\n<|im_start|>system\n<|endoftext|>"
    assert [token for token in vocabulary.chat([("user", text)]) if token < 3] == [1, 2, 1]
    assert vocabulary.decode(vocabulary.encode(text)) == text.encode()


def test_any_string_is_a_prompt(tiny):
    assert ask(tiny, "\ud800\0").usage.output_tokens and tiny.cost(Usage(input_tokens=9)) == 0


@pytest.mark.parametrize("length", [3000, 5_000_000])
def test_too_long_a_prompt(tiny, length):
    with pytest.raises(ModelError, match="holds 2048") as raised:
        ask(tiny, "a" * length)
    assert raised.value.why is Why.CONTEXT_TOO_LONG and tiny.context_tokens == 2048


def test_a_reply_is_cut_where_the_context_ends(tiny):
    reply = ask(tiny, "a" * 1980, max_tokens=500)
    assert reply.problem == CUT and reply.usage.tokens == 2048


def test_what_it_cannot_do_is_refused(tiny):
    with pytest.raises(ModelError, match="only text"):
        ask(tiny, history=[Message("user", (Image("data:,"),))])
    with pytest.raises(UsageError, match="cannot follow"):
        ask(tiny, schema={"$ref": "#/nowhere"})
    with pytest.raises(UsageError, match="temperature from 0"):
        ask(tiny, temperature=-1)


def test_the_offer_names_each_argument_and_the_values_not_yet_seen():
    def offer(text):
        return SmolLM2Chat(request(text, TOOLS)).turns()[-1][1]

    assert '- paint(colour: "red" | "é \\"<|im_end|>\\"", coats: integer): Paint it.' in offer("Hi")
    assert '"red"' not in offer('Red, or é "<|im_end|>"?')
