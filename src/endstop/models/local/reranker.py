"""A cross-encoder (Nogueira and Cho, 2019), which reads a query and a passage together and scores how well they match.

It is a small BERT, run with numpy straight from its safetensors file, since not every mirror has an ONNX export.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from endstop.core.errors import UsageError, missing_extra
from endstop.models.local.checkpoint import read_json, required_file

if TYPE_CHECKING:
    from numpy.typing import NDArray

DEFAULT = "cross-encoder/ms-marco-MiniLM-L6-v2"


class CrossEncoder:
    """A reranker that runs in this process.

    `source` is a folder, or a name on the Hugging Face Hub. Nothing is read or downloaded until it is needed.
    """

    def __init__(self, source: str | PathLike[str] = DEFAULT) -> None:
        if not all(map(find_spec, ("huggingface_hub", "numpy", "safetensors", "tokenizers"))):
            raise missing_extra("local", "Re-ranking")
        self.source = fspath(source)

    def __call__(self, query: str, passages: Sequence[str]) -> list[float]:
        """A score for each passage, the higher the better. Past 512 tokens, the longer of the two texts is cut."""
        bert = _load(self.source)
        return [bert.score(query, passage) for passage in passages]


class _Bert:
    def __init__(self, source: str) -> None:
        from safetensors.numpy import load_file
        from tokenizers import Tokenizer

        self.config = config = read_json(required_file(source, "config.json"))
        kind = config.get("architectures"), config.get("hidden_act"), len(config.get("id2label", ()))
        if kind != (["BertForSequenceClassification"], "gelu", 1):
            raise UsageError(f"Expected a BERT cross-encoder with one output, such as {DEFAULT}. {source} is not one.")
        tokenizer, weights = (required_file(source, name) for name in ("tokenizer.json", "model.safetensors"))
        try:
            self.tokenizer, self.weights = Tokenizer.from_file(str(tokenizer)), load_file(weights)
        except Exception as error:  # neither library has a base for its errors
            raise UsageError(f"Cannot load {source}: {error}. Restore its files, or download it again.") from None
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(config["max_position_embeddings"])

    def score(self, query: str, passage: str) -> float:
        import numpy as np

        query, passage = (text.encode(errors="replace").decode() for text in (query, passage))
        pair = self.tokenizer.encode(query, passage)
        rows = {"word": pair.ids, "position": list(range(len(pair.ids))), "token_type": pair.type_ids}
        state = sum(self.weights[f"bert.embeddings.{name}_embeddings.weight"][ids] for name, ids in rows.items())
        state = self._norm("bert.embeddings", state)
        for number in range(self.config["num_hidden_layers"]):
            layer = f"bert.encoder.layer.{number}"
            attended = self._linear(f"{layer}.attention.output.dense", self._attention(layer, state))
            state = self._norm(f"{layer}.attention.output", state + attended)
            inner = self._linear(f"{layer}.intermediate.dense", state)
            inner *= 0.5 + 0.5 * np.tanh(0.7978846 * inner * (1 + 0.044715 * inner * inner))  # GELU, as numpy lacks erf
            state = self._norm(f"{layer}.output", state + self._linear(f"{layer}.output.dense", inner))
        return float(self._linear("classifier", np.tanh(self._linear("bert.pooler.dense", state[0])))[0])

    def _attention(self, layer: str, state: NDArray[Any]) -> Any:
        import numpy as np

        shape = len(state), self.config["num_attention_heads"], -1
        queries, keys, values = (
            self._linear(f"{layer}.attention.self.{part}", state).reshape(shape).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        logits = queries @ keys.swapaxes(1, 2) / keys.shape[2] ** 0.5
        shares = np.exp(logits - logits.max(-1, keepdims=True))
        return (shares / shares.sum(-1, keepdims=True) @ values).swapaxes(0, 1).reshape(state.shape)

    def _linear(self, name: str, state: Any) -> Any:
        return state @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def _norm(self, name: str, state: Any) -> Any:
        spread = (state.var(-1, keepdims=True) + self.config["layer_norm_eps"]) ** 0.5
        scaled = (state - state.mean(-1, keepdims=True)) / spread * self.weights[f"{name}.LayerNorm.weight"]
        return scaled + self.weights[f"{name}.LayerNorm.bias"]


_load = lru_cache(maxsize=2)(_Bert)
