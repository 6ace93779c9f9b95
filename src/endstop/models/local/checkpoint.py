"""Finds a model's files, in a folder or on the Hugging Face Hub, and refuses what the engine would run wrongly."""

import json
import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from endstop.core.errors import UsageError
from endstop.core.model import ModelError
from endstop.models.local.chat import Chat
from endstop.models.local.smollm2 import SmolLM2Chat
from endstop.models.local.smollm3 import SmolLM3Chat

BLOCK = 32  # weights that share one scale

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_CHATS: dict[str, type[Chat]] = {"llama": SmolLM2Chat, "smollm3": SmolLM3Chat}  # by `model_type`
# Settings that change the arithmetic, each with the one value that the graph implements.
_SUPPORTED = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_type": "default",
    "rope_interleaved": False,
    "partial_rotary_factor": 1,
    "quantization_config": None,
    "use_sliding_window": False,
}
_INSTEAD = "Use SmolLM2 or SmolLM3, or serve this one with Ollama, vLLM or llama.cpp and name it as ollama: or openai:."


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    inner: int
    heads: int
    kv_heads: int
    head_width: int
    vocabulary: int
    positions: int
    epsilon: float
    rope_base: float
    tied: bool
    unrotated: tuple[int, ...] = field(repr=False)  # the layers that have no rotary positions


@dataclass(frozen=True)
class Checkpoint:
    source: str
    shape: Shape
    tokenizer: Path
    weights: tuple[Path, ...]
    chat: type[Chat]


class Finder(Protocol):
    """Gives the path of one of a model's files, or `None` if there is no such file."""

    def __call__(self, name: str, *, download: bool = True) -> Path | None: ...


def find(source: str) -> Checkpoint:
    """Find a checkpoint's files.

    The small files come first, so that an unsupported model is refused before its weights are downloaded.
    """
    file, needed = _finder(source), partial(required_file, source)
    config = read_json(needed("config.json"))
    if not (chat := _CHATS.get(str(kind := config.get("model_type")))):
        wanted = " or ".join(map(repr, _CHATS))
        raise UsageError(
            f"The embedded engine needs model_type to be {wanted}, and in {source} it is {kind!r}. {_INSTEAD}"
        )
    shape = _shape(source, config)
    tokenizer, template = needed("tokenizer.json"), read_json(needed("tokenizer_config.json")).get("chat_template")
    if not template and (separate := file("chat_template.jinja")):
        template = separate.read_text("utf-8", errors="replace")
    if "<|im_start|>" not in str(template):
        raise UsageError(f"The embedded engine runs chat models that use ChatML, and {source} is not one. {_INSTEAD}")
    return Checkpoint(source, shape, tokenizer, tuple(map(needed, _weight_files(file))), chat)


def required_file(source: str, name: str) -> Path:
    if (path := _finder(source)(name)) is None:
        raise UsageError(f"The model {source} has no {name}. It must be saved by transformers, as safetensors.")
    return path


def _weight_files(file: Finder) -> list[str]:
    """The files that hold the weights.

    A mirror of the Hub may answer for a missing file with any error, so an error counts only if both files fail.
    """
    failure = None
    for name in sorted([_INDEX, _SINGLE], key=lambda name: not file(name, download=False)):
        try:
            if path := file(name):
                shards = read_json(path).get("weight_map", {}).values() if name == _INDEX else [name]
                return sorted({Path(shard).name for shard in shards})
        except (ModelError, UsageError) as error:
            failure = error
    if failure:
        raise failure
    return [_SINGLE]


def read_json(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path} as JSON: {error}. Restore it, or download the model again.") from None
    if not isinstance(found, dict):
        raise UsageError(f"Expected a JSON object in {path}, found a {type(found).__name__}.")
    return found


def _finder(source: str) -> Finder:
    folder = Path(os.path.expanduser(source))
    if folder.is_dir():
        return lambda name, download=True: folder / name if (folder / name).is_file() else None
    if source.count("/") != 1 or source.startswith((".", "/", "~")) or folder.exists():
        raise UsageError(f"Expected a model's folder or a Hugging Face name such as OWNER/NAME, found {source!r}.")
    return partial(_from_hub, source)


def _from_hub(repo: str, name: str, *, download: bool = True) -> Path | None:
    """The local path of a file on the Hub.

    A file that is already here costs no request, so a model that has run once runs offline.
    """
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        if (cached := hub.try_to_load_from_cache(repo, name)) or not download:
            return Path(cached) if isinstance(cached, str) else None  # the Hub has said that there is no such file
        # A later file must come from the same commit as the configuration, even if the repository has moved on.
        config = hub.try_to_load_from_cache(repo, "config.json")
        revision = Path(config).parent.name if isinstance(config, str) else None
        return Path(hub.hf_hub_download(repo, name, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise UsageError(
            f"{repo} is no folder, and no model that Hugging Face lets you read. "
            "Check the name or, for a private model, run: hf auth login"
        ) from None
    except Exception as error:  # the HTTP client's errors have no common base with the Hub's
        raise ModelError(
            f"Cannot download {name} of {repo} from Hugging Face ({type(error).__name__}: {error}) "
            "The first run needs the network and free disk space. Offline, copy the model here and use local:FOLDER."
        ) from error


def _shape(source: str, config: dict[str, Any]) -> Shape:
    try:
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        settings = {**config, "rope_type": rope.get("type", "default"), **rope}
        for key, wanted in _SUPPORTED.items():
            if (found := settings.get(key, wanted)) != wanted:
                raise UsageError(
                    f"The embedded engine needs {key} to be {wanted!r}, and in {source} it is {found!r}. {_INSTEAD}"
                )
        width, heads = int(config["hidden_size"]), int(config["num_attention_heads"])
        shape = Shape(
            layers=int(config["num_hidden_layers"]),
            width=width,
            inner=int(config["intermediate_size"]),
            heads=heads,
            kv_heads=int(config.get("num_key_value_heads") or heads),
            head_width=int(config.get("head_dim") or width // heads),
            vocabulary=int(config["vocab_size"]),
            positions=int(config["max_position_embeddings"]),
            epsilon=float(config.get("rms_norm_eps", 1e-6)),
            rope_base=float(settings.get("rope_theta", 10_000)),
            tied=bool(config.get("tie_word_embeddings")),
            unrotated=tuple(at for at, rotates in enumerate(config.get("no_rope_layers") or ()) if not rotates),
        )
    except UsageError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise UsageError(f"The config.json of {source} has a missing or wrong setting: {error!r}.") from None
    if any(size <= 0 or size % BLOCK for size in (shape.width, shape.inner, shape.head_width)):
        raise UsageError(f"The embedded engine needs layer widths that {BLOCK} divides, unlike {source}. {_INSTEAD}")
    return shape
