"""Annotated texts, and the file of conversations that a model is tuned on."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from endstop.core.errors import UsageError
from endstop.core.files import open_to_read
from endstop.models.local.chat import Turn
from endstop.patterns.methods.toolformer import ARROW, conversation

VERSION = 1
MAX_BYTES = 1 << 28


@dataclass(frozen=True)
class Insertion:
    """A call that may go before the character `at`. `gain` is how far its result lowers the loss of what follows."""

    at: int
    call: str
    result: str
    gain: float

    @property
    def text(self) -> str:
        return f"{self.call} {ARROW} {self.result}]"


@dataclass(frozen=True)
class Annotated:
    """A text with its calls.

    `tried` is every sampled call that gave a result, and `kept` the best useful one at each place.
    """

    prompt: str
    plain: str
    tried: tuple[Insertion, ...] = ()
    kept: tuple[Insertion, ...] = ()

    @property
    def text(self) -> str:
        text = self.plain
        for insertion in sorted(self.kept, key=lambda insertion: -insertion.at):
            text = f"{text[: insertion.at]}{insertion.text} {text[insertion.at :]}"
        return text


def export(examples: Iterable[Annotated], path: str | PathLike[str]) -> int:
    """Write those that kept a call as JSON Lines of chat messages, and give their number."""
    lines = []
    for example in examples:
        if example.kept:
            messages = [{"role": m.role, "content": m.text} for m in conversation(example.prompt, example.text)]
            lines.append(json.dumps({"version": VERSION, "messages": messages}) + "\n")
    try:
        Path(path).write_text("".join(lines), "utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose a file in a folder that exists.") from None
    return len(lines)


def read(path: str | PathLike[str]) -> list[list[Turn]]:
    """The conversations in a file that `export` wrote."""
    try:
        with open_to_read(path) as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UsageError(f"{path} is larger than {MAX_BYTES >> 20} MiB. Tune on a part of it.")
        lines = content.decode(json.detect_encoding(content)).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Expected JSON Lines in UTF-8, as `export` writes.") from None
    found = [_turns(line, f"{path}, line {number}") for number, line in enumerate(lines, 1) if line.strip()]
    if not found:
        raise UsageError(f"{path} holds no conversation. Annotate more texts, or lower the threshold.")
    return found


def _turns(line: str, where: str) -> list[Turn]:
    try:
        record = json.loads(line)
        version, turns = record.get("version", VERSION), [(m["role"], m["content"]) for m in record["messages"]]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        shape = '{"messages": [{"role": ..., "content": ...}]}'
        raise UsageError(f"{where}: expected {shape}, and got {type(error).__name__}: {error}.") from None
    if version != VERSION:
        raise UsageError(f"{where}: expected version {VERSION}, found {version!r}. Upgrade Endstop.")
    if not all(role in ("system", "user", "assistant") and isinstance(text, str) for role, text in turns):
        raise UsageError(f"{where}: each message must be text from the system, the user or the assistant.")
    if all(role != "assistant" for role, _ in turns):
        raise UsageError(f"{where}: the assistant says nothing, so there is nothing to learn. Remove the line.")
    return turns
