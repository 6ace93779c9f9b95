import asyncio
import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from endstop import Agent
from endstop.core.errors import UsageError
from endstop.core.messages import assistant
from endstop.core.model import Reply
from endstop.models.local import LocalModel
from endstop.patterns.methods.toolformer import toolformer
from endstop.tools.ready import calculator
from endstop.training import Annotated, Insertion, annotate, export, tune
from endstop.training.dataset import read
from tests.patterns.suite import World
from tests.support import policy

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHOTS = [
    ("What is 18 times 45?", "It is [calculator(18 * 45) -> 810] 810."),
    ("What is 412 plus 87?", "It is [calculator(412 + 87) -> 499] 499."),
]
TEXT = ("What is 6 times 7?", "It is 42 indeed.")


class Known(LocalModel):
    """Its tokens are words. It opens a call before a number, and expects a word that it has read as a result."""

    async def complete(self, request):
        return Reply(
            assistant(["[calculator(6 * 7)", "[calculator(6 + 7)", "[calculator(6 /", "No."][request.options.seed])
        )

    async def score(self, prompt, continuation):
        if continuation.endswith("["):
            return (-1.0 if continuation == "It is [" else -9.0,)
        return tuple(0.0 if f"-> {word}]" in continuation else -6.0 for word in continuation.split())


def annotated(**options):
    settings = {"tools": [calculator], "examples": SHOTS, "places": 1, "samples": 4} | options
    return asyncio.run(annotate(Known(), [TEXT], **settings))[0]


def test_a_call_is_kept_if_its_result_lowers_the_weighted_loss():
    example = annotated()
    assert [(one.result, round(one.gain, 6)) for one in example.tried] == [("42", 6 * 5 / 15), ("13", 0)]
    assert example.text == "It is [calculator(6 * 7) -> 42] 42 indeed."
    assert not annotated(threshold=2.1).kept


def test_sampled_calls_pass_the_gate_and_none_is_a_write():
    rules = policy(
        "tools: {calculator: {effect: read, args: {expression: str}, require: {a: \"'+' in args.expression\"}}}"
    )
    assert [one.result for one in annotated(policy=rules).tried] == ["13"]
    with pytest.raises(UsageError, match="must be a read, unlike record"):
        annotated(tools=World().tools)


def test_only_texts_with_a_call_are_exported():
    assert export([annotated(), Annotated(*TEXT)], "data.jsonl") == 1
    turns = [("user", TEXT[0]), ("assistant", "It is [calculator(6 * 7) ->"), ("user", "42]")]
    assert read("data.jsonl") == [[*turns, ("assistant", "42 indeed.")]]


LINE = json.dumps({"messages": [{"role": "assistant", "content": "é\u2028"}]}, ensure_ascii=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_data_is_read_however_it_was_saved(encoding):
    Path("data.jsonl").write_bytes(f"{LINE}\r\n\r\n{LINE}".encode(encoding))
    assert read("data.jsonl") == [[("assistant", "é\u2028")]] * 2


@pytest.mark.parametrize("line", ["{", "[]", '{"messages": [1]}', '{"version": 2, "messages": []}', '{"messages": []}'])
def test_bad_data_is_refused_by_its_line_before_any_work(line):
    Path("data.jsonl").write_text(f"{LINE}\n{line}\n")
    with pytest.raises(UsageError, match="line 2"):
        tune("no/model", "data.jsonl", "tuned")


def test_a_folder_is_never_overwritten():
    Path("data.jsonl").write_text(LINE)
    with pytest.raises(UsageError, match="new folder"):
        tune("no/model", "data.jsonl", ".")


@pytest.mark.heavy
def test_the_real_models_loss_tells_a_useful_call_from_a_useless_one():
    texts = [("What is 54 times 43?", "It is 2322."), ("What is 886 plus 149?", "It was in 1914.")]
    options = {"tools": [calculator], "examples": SHOTS, "where": r"\d", "samples": 1, "threshold": 0.5}
    useful, useless = asyncio.run(annotate(LocalModel(SMALL), texts, **options))
    assert useful.text == "It is [calculator(54 * 43) -> 2322] 2322." and useless.tried and not useless.kept


@pytest.mark.heavy
@pytest.mark.skipif(not find_spec("peft"), reason="needs the train extra")
@pytest.mark.slow
def test_a_tuned_model_makes_its_call_on_the_embedded_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("ENDSTOP_CACHE", str(tmp_path / "cache"))
    export([Annotated(*TEXT, kept=(Insertion(6, "[calculator(6 * 7)", "42", 1.0),))], "data.jsonl")
    losses = tune(SMALL, "data.jsonl", "tuned", epochs=12, rate=2e-3)
    agent = Agent("local:tuned", tools=[calculator], pattern=toolformer, journal=":memory:")
    assert agent.run_sync(TEXT[0], run_id="r").value == TEXT[1] and losses[-1] < losses[0] / 10
    assert any(getattr(entry.event, "tool", "") == "calculator" for entry in agent.runs.events("r"))
