"""Text to tokens and back. No text, whoever wrote it, turns into a control token."""

import json
from collections.abc import Iterable

from llguidance import LLTokenizer

from endstop.core.errors import UsageError
from endstop.models.local.chat import Turn, control
from endstop.models.local.checkpoint import Checkpoint, read_json


class Vocabulary:
    def __init__(self, checkpoint: Checkpoint) -> None:
        path, size, self._prefill = checkpoint.tokenizer, checkpoint.shape.vocabulary, checkpoint.chat.prefill
        described = read_json(path)
        try:
            # The tokenizer finds control tokens by their spelling, so they get spellings that no text can know.
            ids, words = {}, described["model"]["vocab"]
            for token in described["added_tokens"]:
                if token["special"] or token["content"] in checkpoint.chat.marks:
                    name = token["content"]
                    token.update(content=control(name), special=True)
                    ids[name] = words[token["content"]] = token["id"]
                    words.pop(name, None)
            self.start: int = ids["<|im_start|>"]
            self.end: int = ids["<|im_end|>"]
            self.controls: list[int] = [token for token in ids.values() if token != self.end]
            self._marks = {ids[name]: control(name).encode() for name in checkpoint.chat.marks}
            self.tokenizer = LLTokenizer(json.dumps(described), n_vocab=size, eos_token=self.end)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UsageError(f"Expected a BPE tokenizer with ChatML's tokens in {path}: {error!r}.") from None

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.tokenize_bytes(text.encode(errors="replace"))

    def decode(self, tokens: list[int]) -> bytes:
        return b"".join(self._marks.get(token) or self.tokenizer.decode_bytes([token]) for token in tokens)

    def chat(self, turns: Iterable[Turn]) -> list[int]:
        """The turns in ChatML, and the opening of the assistant's next."""
        tokens = []
        for role, text in turns:
            tokens += [self.start, *self.encode(f"{role}\n{text}"), self.end, *self.encode("\n")]
        return [*tokens, self.start, *self.encode(f"assistant\n{self._prefill}")]
