"""SmolLM3's format, on a model of its kind with random weights."""

import json

import jsonschema
import pytest

from endstop.core.messages import Call, Message, Text
from endstop.core.model import ModelError
from endstop.models.local import LocalModel, checkpoint
from endstop.models.local.chat import control
from endstop.models.local.engine import Engine
from endstop.models.local.smollm3 import SmolLM3Chat
from tests.models.local.test_generation import TOOLS, ask, request
from tests.models.local.tiny import MARKS, SMOLLM3, save

pytestmark = pytest.mark.heavy

PAINT = '{"name": "paint", "arguments": {"colour": "red", "coats": 2}}'
TAGGED = f"{control('<tool_call>')}\n{PAINT}\n{control('</tool_call>')}"


@pytest.fixture
def source(folder):
    return save(folder.parent / "three", **SMOLLM3)


@pytest.fixture
def engine(source):
    return Engine(checkpoint.find(str(source)), 2048, lambda: None)


def test_whatever_is_sampled_is_prose_or_a_call_that_fits(source):
    model, kinds = LocalModel(source), set()
    for seed in range(12):
        pieces = []
        reply = ask(model, "Hi", TOOLS, pieces.append, temperature=50, seed=seed, max_tokens=200)
        assert "".join(pieces) == reply.text and control("<>")[:-1] not in reply.text
        for call in reply.calls:
            jsonschema.validate(call.args, next(spec.parameters for spec in TOOLS if spec.name == call.tool))
        kinds.add(bool(reply.calls))
    assert kinds == {True, False}


@pytest.mark.parametrize(
    ("written", "prose", "calls"),
    [
        (TAGGED, "", True),
        (f"I will paint.\n{TAGGED}", "I will paint.\n", True),
        (PAINT, "", True),
        ('{"name": "Ann"}', '{"name": "Ann"}', False),
        (f"<tool_call>{PAINT}</tool_call>", f"<tool_call>{PAINT}</tool_call>", False),
    ],
)
def test_the_grammar_and_the_reader_agree_on_what_is_a_call(engine, written, prose, calls):
    chat = SmolLM3Chat(request(tools=TOOLS))
    matcher = engine._matcher(chat)
    assert matcher.consume_tokens(engine.vocabulary.encode(written)) and matcher.is_accepting()
    assert chat.prose(written, ended=True) == prose
    assert chat.call(written) == (Call("paint", {"colour": "red", "coats": 2}) if calls else None)


def test_a_call_without_its_tags_is_held_to_the_schema_too(engine):
    matcher = engine._matcher(SmolLM3Chat(request(tools=TOOLS)))
    assert not matcher.consume_tokens(engine.vocabulary.encode(PAINT.replace("red", "tan")))


def test_no_field_is_invented_at_any_depth(engine):
    step = {"type": "object", "properties": {"a": {"type": "integer"}}}
    schema = {"type": "object", "properties": {"steps": {"type": "array", "items": step}}}

    def allowed(text):
        return engine._matcher(SmolLM3Chat(request(schema=schema))).consume_tokens(engine.vocabulary.encode(text))

    assert allowed('{"steps": [{"a": 1}]}') and not allowed('{"steps": [], "') and not allowed('{"steps": [{"b')


@pytest.mark.parametrize("schema", [{"enum": [1, 22]}, {"const": [{"a": 1}]}])
def test_an_answer_that_is_no_object_comes_bare(source, schema):
    pieces = []
    reply = ask(LocalModel(source), on_text=pieces.append, schema=schema)
    jsonschema.validate(json.loads(reply.text), schema)
    assert "".join(pieces) == reply.text


def test_a_result_cannot_spell_the_tags(engine):
    def marks(result):
        history = [Message("assistant", (Call("reply", {}, "1"),)), Message("tool", (Text(result),), call_id="1")]
        return [token for token in engine._prompt(SmolLM3Chat(request(history=history))) if token >= 259]

    assert marks(" ".join(MARKS)) == marks("") == [259, 260, 261, 262, 263, 264, 259, 260]


@pytest.mark.parametrize("shards", [1, 2])
def test_weights_are_found_on_a_mirror_that_gives_no_404(folder, monkeypatch, shards):
    mirror = save(folder.parent / "mirror", shards=shards)

    def from_hub(repo, name, download=True):
        if download and not (mirror / name).exists():
            raise ModelError("403")
        return mirror / name if download else None

    monkeypatch.setattr(checkpoint, "_from_hub", from_hub)
    assert len(checkpoint.find("some/model").weights) == shards
