"""Tunes a model with LoRA (Hu et al., 2022) on the assistant's turns, and saves it whole, for `local:FOLDER`."""

import random
import shutil
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from endstop.core.errors import UsageError, missing_extra
from endstop.core.messages import Message, Text
from endstop.core.model import ModelRequest
from endstop.core.transcript import Transcript
from endstop.models.local.chat import Chat, Turn
from endstop.models.local.checkpoint import Checkpoint, find
from endstop.training.dataset import read

if TYPE_CHECKING:
    from endstop.models.local.vocabulary import Vocabulary

Example = list[tuple[int, bool]]  # each token, and whether it is to be learnt

_LIBRARIES = ("torch", "transformers", "peft", "llguidance", "huggingface_hub")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


def tune(
    source: str | PathLike[str],
    data: str | PathLike[str],
    folder: str | PathLike[str],
    *,
    epochs: int = 2,
    rank: int = 8,
    rate: float = 1e-3,
    batch: int = 8,
    seed: int = 0,
    on_step: Callable[[int, int, float], None] | None = None,
) -> list[float]:
    """Tune the model `source` on the conversations in `data`, save it in the new `folder`, and give each step's loss.

    `on_step` is told the step, the number of steps and the loss.
    """
    conversations, target = read(data), Path(folder)
    if min(epochs, rank, batch) < 1 or not rate > 0:
        raise UsageError(f"Expected epochs, rank, batch and rate above 0, found {epochs}, {rank}, {batch} and {rate}.")
    if target.exists() or not target.absolute().parent.is_dir():
        raise UsageError(f"Expected a new folder inside one that exists, found {target}. Choose another.")
    if not all(map(find_spec, _LIBRARIES)):
        raise missing_extra("train", "Tuning")
    import torch

    from endstop.models.local.vocabulary import Vocabulary

    checkpoint = find(fspath(source))
    vocabulary = Vocabulary(checkpoint)
    examples = [_encode(turns, vocabulary, checkpoint.chat) for turns in conversations]
    if (longest := max(map(len, examples))) > checkpoint.shape.positions:
        raise UsageError(f"A conversation in {data} has {longest} tokens, more than {source} holds. Shorten it.")
    torch.manual_seed(seed)
    network = _adapted(checkpoint, rank)
    order = [random.Random(seed + epoch).sample(examples, len(examples)) for epoch in range(epochs)]
    batches = [shuffled[at : at + batch] for shuffled in order for at in range(0, len(shuffled), batch)]
    optimiser = torch.optim.AdamW([weight for weight in network.parameters() if weight.requires_grad], lr=rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, len(batches))
    losses = []
    for step, part in enumerate(batches, 1):
        loss = _loss(network.get_base_model(), part)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        losses.append(loss.item())
        if on_step:
            on_step(step, len(batches), losses[-1])
    _save(network.merge_and_unload(), checkpoint, target)
    return losses


def _encode(turns: list[Turn], vocabulary: "Vocabulary", chat: type[Chat]) -> Example:
    """The very tokens that the embedded engine would give the model, its default instructions included."""
    messages = Transcript([Message(role, (Text(text),)) for role, text in turns])  # type: ignore[arg-type]
    opening, example = vocabulary.chat([]), []
    for role, text in chat(ModelRequest(messages)).turns():
        tokens = vocabulary.chat([(role, text)])[: -len(opening)]
        example += [(t, role == "assistant" and len(opening) <= at < len(tokens) - 1) for at, t in enumerate(tokens)]
    return example


def _adapted(checkpoint: Checkpoint, rank: int) -> Any:
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    network = AutoModelForCausalLM.from_pretrained(checkpoint.weights[0].parent, dtype=torch.float32)
    return get_peft_model(network, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")).train()


def _loss(network: Any, examples: list[Example]) -> Any:
    """A batch's loss.

    Padding follows the text, so causal attention needs no mask. Logits are made only where there is a label.
    """
    import torch

    width = max(map(len, examples))
    tokens, learnt = torch.tensor([example + [(0, False)] * (width - len(example)) for example in examples]).unbind(2)
    wanted = learnt[:, 1:].bool()
    states = network.model(input_ids=tokens[:, :-1], use_cache=False).last_hidden_state
    return torch.nn.functional.cross_entropy(network.lm_head(states[wanted]), tokens[:, 1:][wanted])


def _save(network: Any, checkpoint: Checkpoint, target: Path) -> None:
    """Save the tuned model. The folder appears by one rename, so it is whole or absent."""
    with tempfile.TemporaryDirectory(dir=target.absolute().parent) as scratch:
        network.save_pretrained(draft := Path(scratch) / "model")
        for name in _TOKENIZER_FILES:
            if (path := checkpoint.tokenizer.with_name(name)).is_file():
                shutil.copyfile(path, draft / name)
        draft.rename(target)
