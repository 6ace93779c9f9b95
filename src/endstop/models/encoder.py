"""One small English sentence encoder, on onnxruntime. Guards and memory share it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from endstop.core.errors import UsageError, missing_extra
from endstop.models.onnx_sessions import open_session

if TYPE_CHECKING:
    from numpy.typing import NDArray

ENCODER = "Xenova/all-MiniLM-L6-v2"
ENCODER_VARIABLE = "ENDSTOP_ENCODER"

_BATCH = 32


def embed(sentences: Sequence[str]) -> NDArray[Any]:
    """A unit vector for each: the mean of its tokens' vectors."""
    import numpy as np

    tokenizer, session = _encoder(os.environ.get(ENCODER_VARIABLE, ""))
    encoded = [tokenizer.encode(sentence).ids for sentence in sentences]
    by_length = sorted(range(len(encoded)), key=lambda at: len(encoded[at]))  # so that little is padding
    vectors: dict[int, NDArray[Any]] = {}
    for start in range(0, len(encoded), _BATCH):
        batch = by_length[start : start + _BATCH]
        ids, mask = np.zeros((2, len(batch), len(encoded[batch[-1]])), np.int64)
        for row, at in enumerate(batch):
            ids[row, : len(encoded[at])], mask[row, : len(encoded[at])] = encoded[at], 1
        tokens = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})[0]
        vectors.update(zip(batch, unit((tokens * mask[..., None]).sum(1)), strict=True))
    return np.array([vectors[at] for at in range(len(encoded))])


def unit(vectors: NDArray[Any]) -> NDArray[Any]:
    return vectors / (vectors**2).sum(-1, keepdims=True) ** 0.5  # type: ignore[no-any-return]


def check_installed(extra: str, feature: str) -> None:
    if not all(map(find_spec, ("huggingface_hub", "numpy", "onnxruntime", "tokenizers"))):
        raise missing_extra(extra, feature)


@cache
def _encoder(folder: str) -> tuple[Any, Any]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(_file(folder, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(512)
    return tokenizer, open_session(_file(folder, "onnx/model.onnx"))


def _file(folder: str, name: str) -> str:
    import huggingface_hub as hub

    if folder:
        if not (path := Path(os.path.expanduser(folder), name)).is_file():
            raise UsageError(f"{ENCODER_VARIABLE} must be a folder that holds {ENCODER}, but there is no {path}.")
        return str(path)
    try:
        cached = hub.try_to_load_from_cache(ENCODER, name)
        return cached if isinstance(cached, str) else str(hub.hf_hub_download(ENCODER, name))
    except Exception as error:  # the HTTP client's errors have no common base with the Hub's
        raise UsageError(
            f"Cannot download {ENCODER} from Hugging Face ({type(error).__name__}). The first use needs the network. "
            f"Offline, copy the model to a folder and set {ENCODER_VARIABLE} to it."
        ) from error
