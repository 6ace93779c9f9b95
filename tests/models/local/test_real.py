"""SmolLM2 itself. The first run downloads it."""

import asyncio

import numpy as np
import pytest

from endstop import Agent, Options, tool
from endstop.core.messages import user
from endstop.core.model import ModelRequest
from endstop.core.transcript import Transcript
from endstop.models.local import LocalModel
from endstop.models.local.checkpoint import find
from endstop.models.local.engine import Engine
from endstop.models.local.model import DEFAULT
from endstop.models.local.network import Network
from tests.models.local.tiny import save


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


@pytest.mark.heavy
@pytest.mark.parametrize("source", ["random", "HuggingFaceTB/SmolLM2-135M-Instruct", DEFAULT])
def test_tokens_and_logits_match_transformers(source, tmp_path, monkeypatch):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    text = " ".join(f"Flight {n} to Zürich leaves at {n % 24}:15, and it is usually on time." for n in range(8))
    turns = [("system", "Be brief."), ("user", text)]
    if source == "random":  # untied embeddings, shards, and the newer form of the rotary settings
        monkeypatch.setenv("ENDSTOP_CACHE", str(tmp_path))
        source = str(save(tmp_path / "tiny", shards=2, rope_parameters={"rope_type": "default", "rope_theta": 500.0}))
    checkpoint = find(source)
    engine, folder = Engine(checkpoint, 8192, lambda: None), checkpoint.tokenizer.parent
    tokens = engine.vocabulary.chat(turns)
    if "SmolLM2" in source:
        chat = [{"role": role, "content": said} for role, said in turns]
        made = AutoTokenizer.from_pretrained(folder).apply_chat_template(chat, add_generation_prompt=True)
        assert tokens == made["input_ids"]
    with torch.no_grad():
        oracle = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        expected = oracle(torch.tensor([tokens])).logits[0].log_softmax(-1)
    # In chunks at first, and then a token at a time from the cache.
    rows = [engine.network.logits(tokens[:-8], len(tokens) - 8, lambda: None)]
    rows += [engine.network.logits(tokens[: at + 1], 1, lambda: None) for at in range(len(tokens) - 8, len(tokens))]
    found = torch.from_numpy(np.concatenate(rows)).log_softmax(-1)
    divergence = (expected.exp() * (expected - found)).sum(-1)
    agreement = (expected.argmax(-1) == found.argmax(-1)).float().mean()
    worst = divergence[1:].max()  # the first token alone is never a prompt, and in 8 bits its logits are far off
    print(f"{len(tokens)} tokens: mean KL {divergence.mean():.4f}, most {worst:.4f}, top-1 {agreement:.3f}")
    assert divergence.mean() < 0.01 and worst < 0.2 and agreement > 0.93
