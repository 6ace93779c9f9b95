"""Generation and scoring. All of it blocks, and runs on one thread."""

import codecs
from collections.abc import Callable, Iterator

import numpy as np
from llguidance import LLMatcher
from numpy.typing import NDArray

from endstop.core.errors import CodecError, UsageError
from endstop.core.messages import Message, Part, Text
from endstop.core.model import ModelError, ModelRequest, Options, Reply
from endstop.core.outcome import Usage, Why
from endstop.models.local.cache import converted
from endstop.models.local.chat import Chat
from endstop.models.local.checkpoint import Checkpoint
from endstop.models.local.network import Logits, Network
from endstop.models.local.vocabulary import Vocabulary
from endstop.models.replies import CUT

Check = Callable[[], None]

_LONGEST_TOKEN = 100  # characters; text past this many for each position is refused without being tokenized
_SCORED_AT_ONCE = 128


class Engine:
    def __init__(self, checkpoint: Checkpoint, positions: int, check: Check) -> None:
        shape = checkpoint.shape
        self.positions = min(positions, shape.positions)
        self.vocabulary = Vocabulary(checkpoint)
        self._chat = checkpoint.chat
        self.network = Network(converted(checkpoint, self.positions, check), shape)

    def reply(self, request: ModelRequest, longest: int, check: Check) -> Reply:
        chat, options = self._chat(request), request.options
        prompt = self._prompt(chat)
        cached = min(self.network.known(prompt), len(prompt) - 1)
        reader = _Reader(chat)
        longest, whole = min(longest, self.positions - len(prompt)), False
        tokens: list[int] = []
        for token in self._generate(prompt, self._matcher(chat), options, check):
            whole = token == self.vocabulary.end
            if whole or len(tokens) == longest:
                break
            tokens.append(token)
            if whole := reader.add(self.vocabulary.decode([token])):
                break
        text = reader.finish()
        parts: list[Part] = [Text(text)] if text else []
        problem = "" if whole else CUT
        if whole:
            try:
                parts += filter(None, [chat.call(reader.text)])
            except CodecError as error:
                problem = f"The arguments of your call cannot be read: {error}."
        usage = Usage(input_tokens=len(prompt), output_tokens=len(tokens), cache_read_tokens=cached)
        logprobs = self._logprobs(prompt, tokens, check) if options.logprobs else ()
        return Reply(Message("assistant", tuple(parts)), usage=usage, problem=problem, logprobs=logprobs)

    def score(self, request: ModelRequest, continuation: str, check: Check) -> tuple[float, ...]:
        prompt = self._prompt(self._chat(request))
        self._check_fit(len(continuation) // _LONGEST_TOKEN)
        tokens = self.vocabulary.encode(continuation)
        self._check_fit(len(prompt) + len(tokens) - 1)
        return self._logprobs(prompt, tokens, check)

    def _prompt(self, chat: Chat) -> list[int]:
        turns = chat.turns()
        self._check_fit(sum(len(text) for _, text in turns) // _LONGEST_TOKEN)
        prompt = self.vocabulary.chat(turns)
        self._check_fit(len(prompt))
        return prompt

    def _check_fit(self, tokens: int) -> None:
        if tokens >= self.positions:
            raise ModelError(
                f"The prompt has at least {tokens} tokens, and the embedded model holds {self.positions} with its "
                "reply. Shorten the task or the tools' results, or give the agent a smaller `window`.",
                why=Why.CONTEXT_TOO_LONG,
            )

    def _matcher(self, chat: Chat) -> LLMatcher | None:
        if (grammar := chat.grammar()) is None:
            return None
        matcher = LLMatcher(self.vocabulary.tokenizer, grammar.encode(errors="replace").decode(), log_level=0)
        if matcher.is_error():
            raise UsageError(f"The embedded model cannot follow a tool's or an answer's schema: {_reason(matcher)}")
        return matcher

    def _generate(self, prompt: list[int], matcher: LLMatcher | None, options: Options, check: Check) -> Iterator[int]:
        """Generate a reply's tokens.

        Tokens that the grammar forces are not sampled, and go through the network together with the next.
        """
        tokens, random = list(prompt), np.random.default_rng(None if options.seed is None else options.seed % 2**64)
        while not (matcher and matcher.is_stopped()):
            if not (new := matcher.compute_ff_tokens() if matcher else []):
                logits = self.network.logits(tokens, 1, check)[0]
                if not matcher:
                    logits[self.vocabulary.controls] = -np.inf
                else:  # a grammar allows only the control tokens that it names
                    logits[np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: len(logits)] == 0] = -np.inf
                new = [_sample(logits, options.temperature, random)]
            if matcher and not matcher.consume_tokens(new):
                raise ModelError(f"The embedded model's reply could not be held to its schema: {_reason(matcher)}")
            tokens += new
            yield from new
        yield self.vocabulary.end

    def _logprobs(self, prompt: list[int], tokens: list[int], check: Check) -> tuple[float, ...]:
        found: list[float] = []
        for start in range(0, len(tokens), _SCORED_AT_ONCE):
            part = tokens[start : start + _SCORED_AT_ONCE]
            logits = self.network.logits(prompt + tokens[: start + len(part) - 1], len(part), check)
            found += _log_softmax(logits)[range(len(part)), part].tolist()
        return tuple(found)


def _reason(matcher: LLMatcher) -> str:
    return matcher.get_error().partition("\n")[0][:500]


def _log_softmax(logits: Logits) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def _sample(logits: Logits, temperature: float | None, random: np.random.Generator) -> int:
    """Sample a token. The largest of the logits plus Gumbel noise is a draw from their softmax."""
    return int(np.argmax(logits + temperature * random.gumbel(size=len(logits)) if temperature else logits))


class _Reader:
    """Turns a reply's bytes into text, and shows its prose as soon as that cannot be part of a stop sequence."""

    def __init__(self, chat: Chat) -> None:
        options = chat.request.options
        self.text, self._chat, self._shown = "", chat, 0
        self._stops = [stop for stop in options.stop if stop and options.schema is None]
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, piece: bytes) -> bool:
        """Take in more of the reply. Whether a stop sequence has ended the reply."""
        self.text += self._decoder.decode(piece)
        prose = self._chat.prose(self.text, ended=False)
        if ends := [at for stop in self._stops if (at := prose.find(stop, self._shown)) >= 0]:
            self.text = self._chat.opening + prose[: min(ends)]
            return True
        self._show(prose, len(prose) - max(map(len, self._stops), default=1) + 1)
        return False

    def finish(self) -> str:
        prose = self._chat.prose(self.text, ended=True)
        self._show(prose, len(prose))
        return prose

    def _show(self, prose: str, end: int) -> None:
        if end > self._shown:
            if on_text := self._chat.request.on_text:
                on_text(prose[self._shown : end])
            self._shown = end
