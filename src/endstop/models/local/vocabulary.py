"""Text to tokens and back. No text, whoever wrote it, turns into a control token."""

import json
import secrets
from collections.abc import Iterable
from pathlib import Path

from llguidance import LLTokenizer

from endstop.core.errors import UsageError
from endstop.models.local.checkpoint import read_json
from endstop.models.local.dialogue import Turn


class Vocabulary:
    def __init__(self, path: Path, size: int) -> None:
        described = read_json(path)
        try:
            # The tokenizer finds control tokens by their spelling, so they get spellings that no text can know.
            ids, secret, words = {}, secrets.token_hex(16), described["model"]["vocab"]
            for token in described["added_tokens"]:
                if token["special"]:
                    name, token["content"] = token["content"], f"<{secret}{token['id']}>"
                    ids[name] = words[token["content"]] = token["id"]
                    words.pop(name, None)
            self.start: int = ids["<|im_start|>"]
            self.end: int = ids["<|im_end|>"]
            self.controls: list[int] = [token for token in ids.values() if token != self.end]
            self.tokenizer = LLTokenizer(json.dumps(described), n_vocab=size, eos_token=self.end)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UsageError(f"Expected a BPE tokenizer with ChatML's tokens in {path}: {error!r}.") from None

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.tokenize_bytes(text.encode(errors="replace"))

    def decode(self, tokens: list[int]) -> bytes:
        return self.tokenizer.decode_bytes(tokens)

    def chat(self, turns: Iterable[Turn]) -> list[int]:
        """The turns in ChatML, and the opening of the assistant's next."""
        tokens = []
        for role, text in turns:
            tokens += [self.start, *self.encode(f"{role}\n{text}"), self.end, *self.encode("\n")]
        return [*tokens, self.start, *self.encode("assistant\n")]
