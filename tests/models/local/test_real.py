"""The real models. The first run downloads them."""

import asyncio
import json
import os
import re

import numpy as np
import pytest

from endstop import Agent, Options, tool
from endstop.core.messages import system, user
from endstop.core.model import ModelRequest, ToolSpec
from endstop.core.transcript import Transcript
from endstop.models.local import LocalModel
from endstop.models.local.checkpoint import find
from endstop.models.local.engine import Engine
from endstop.models.local.model import DEFAULT
from endstop.models.local.network import Network
from tests.models.local.tiny import SMOLLM3, save

pytestmark = pytest.mark.heavy

LARGE = "HuggingFaceTB/SmolLM3-3B"
ON_REQUEST = pytest.mark.skipif(not os.environ.get("ENDSTOP_TEST_3B"), reason="needs 9 GB; set ENDSTOP_TEST_3B=1")


def test_an_agent_calls_a_tool_and_answers_from_its_result():
    asked = []

    @tool(effect="read")
    def get_temperature(city: str) -> str:
        """Get the current temperature in a city."""
        asked.append(city)
        return "17 degrees"

    # The result holds one fact. Of two, the model may report either, as the processor happens to round.
    agent = Agent("local", tools=[get_temperature], journal=":memory:")
    outcome = agent.run_sync("Get the current temperature in Oslo.")
    assert asked == ["Oslo"] and outcome.why == "done" and "17" in outcome.value
    assert outcome.usage.cache_read_tokens > 0 and outcome.usage.cost == 0


def test_it_scores_the_true_continuation_higher():
    question, model = "What is the capital of France?", LocalModel()
    paris, rome = (sum(asyncio.run(model.score(question, f"The capital of France is {x}"))) for x in ("Paris", "Rome"))
    assert paris > rome + 3


def test_cancelling_stops_the_work(monkeypatch):
    model, pieces, passes, run = LocalModel(), [], [], Network._run
    monkeypatch.setattr(Network, "_run", lambda *args: passes.append(1) or run(*args))

    async def cancel_midway():
        def on_text(text):
            pieces.append(text)
            task.cancel()

        endless = Options(schema={"type": "string", "minLength": 9000}, max_tokens=2000)
        task = asyncio.create_task(model.complete(ModelRequest(Transcript([user("Go on.")]), (), endless, on_text)))
        with pytest.raises(asyncio.CancelledError):
            await task
        return await model.complete(ModelRequest(Transcript([user("Say hi.")]), options=Options(max_tokens=1)))

    assert asyncio.run(cancel_midway()).text
    assert pieces and len(passes) < 100


@pytest.mark.parametrize(
    "source",
    ["random", "random SmolLM3", "HuggingFaceTB/SmolLM2-135M-Instruct", DEFAULT, pytest.param(LARGE, marks=ON_REQUEST)],
)
def test_tokens_and_logits_match_transformers(source, tmp_path, monkeypatch):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    text = " ".join(f"Flight {n} to Zürich leaves at {n % 24}:15, and it is usually on time." for n in range(8))
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
    tool = {"name": "book", "description": "Book a flight.", "parameters": {"type": "object"}}
    tools = (ToolSpec(**tool),) if source == LARGE else ()
    if source.startswith("random"):  # untied embeddings, shards, and the newer form of the rotary settings
        monkeypatch.setenv("ENDSTOP_CACHE", str(tmp_path))
        changes = (SMOLLM3 if "3" in source else {}) | {
            "rope_parameters": {"rope_type": "default", "rope_theta": 500.0}
        }
        source = str(save(tmp_path / "tiny", shards=2, **changes))
    checkpoint = find(source)
    engine, folder = Engine(checkpoint, 8192, lambda: None), checkpoint.tokenizer.parent
    tokens = engine._prompt(checkpoint.chat(ModelRequest(Transcript([system("Be brief."), user(text)]), tools)))
    if source.startswith("HuggingFaceTB"):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        options = {"xml_tools": [json.dumps(tool)], "enable_thinking": False, "add_generation_prompt": True}
        made = tokenizer.apply_chat_template(chat, tokenize=False, **options)
        assert tokens == tokenizer(re.sub("Today Date: .*\n", "", made))["input_ids"]
    # In chunks at first, and then a token at a time from the cache.
    rows = [engine.network.logits(tokens[:-8], len(tokens) - 8, lambda: None)]
    rows += [engine.network.logits(tokens[: at + 1], 1, lambda: None) for at in range(len(tokens) - 8, len(tokens))]
    found = torch.from_numpy(np.concatenate(rows)).log_softmax(-1)
    del engine
    with torch.no_grad():  # in 32 bits the large model would take 12 GB
        oracle = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16 if tools else torch.float32)
        expected = oracle(torch.tensor([tokens])).logits[0].float().log_softmax(-1)
    divergence = (expected.exp() * (expected - found)).sum(-1)
    agreement = (expected.argmax(-1) == found.argmax(-1)).float().mean()
    worst = divergence[1:].max()  # the first token alone is never a prompt, and in 8 bits its logits are far off
    print(f"{len(tokens)} tokens: mean KL {divergence.mean():.4f}, most {worst:.4f}, top-1 {agreement:.3f}")
    assert divergence.mean() < 0.01 and worst < 0.2 and agreement > 0.93
