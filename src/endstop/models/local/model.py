"""The embedded model's side on the event loop. The work is done on one thread, a request at a time."""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from os import PathLike, fspath
from typing import TYPE_CHECKING, TypeVar

from endstop.core.errors import UsageError, missing_extra
from endstop.core.messages import Message, user
from endstop.core.model import Model, ModelRequest, Price, Reply
from endstop.core.transcript import Transcript
from endstop.models.local.checkpoint import Checkpoint, find

if TYPE_CHECKING:
    from endstop.models.local.engine import Check, Engine

T = TypeVar("T")

DEFAULT = "HuggingFaceTB/SmolLM2-360M-Instruct"
POSITIONS = 8192

_LIBRARIES = ("filelock", "huggingface_hub", "llguidance", "numpy", "onnx", "onnxruntime", "safetensors")
_KEPT_ENGINES = 2

# One request already uses every core. Agents that name the same model share its memory and its prefix cache.
_worker = ThreadPoolExecutor(1, "endstop-local")
_engines: dict[Checkpoint, Engine] = {}


class LocalModel(Model):
    """A model that runs in this process.

    `source` is a folder, or a name on the Hugging Face Hub. Nothing is read or downloaded until it is needed.
    """

    price = Price(0, 0)
    context_tokens = POSITIONS
    max_tokens = 512
    guided = True

    def __init__(self, source: str | PathLike[str] = DEFAULT) -> None:
        self.source = fspath(source)
        self.name = f"local:{self.source}"
        self._checkpoint: Checkpoint | None = None

    async def load(self) -> None:
        """Download, convert and load the model now, so that the first request does not have to."""
        await self._work(lambda engine, check: None)

    async def complete(self, request: ModelRequest) -> Reply:
        options, loop, listener, waiting = request.options, asyncio.get_running_loop(), request.on_text, True
        longest = self.max_tokens if options.max_tokens is None else options.max_tokens
        if longest < 1 or not 0 <= (options.temperature or 0) < math.inf:
            raise UsageError(f"Expected max_tokens from 1 and a temperature from 0, found {options}.")

        def show(text: str) -> None:
            if waiting and listener:
                listener(text)

        def hand_over(text: str) -> None:
            loop.call_soon_threadsafe(show, text)

        relayed = replace(request, on_text=hand_over if listener else None)
        try:
            reply = await self._work(lambda engine, check: engine.reply(relayed, longest, check))
        finally:
            waiting = False
        return replace(reply, model=self.source)

    async def score(self, prompt: str | Iterable[Message], continuation: str) -> tuple[float, ...]:
        """The natural log of each token's probability, if the reply to `prompt` were to begin with `continuation`."""
        request = ModelRequest(Transcript([user(prompt)] if isinstance(prompt, str) else prompt))
        return await self._work(lambda engine, check: engine.score(request, continuation, check))

    async def _work(self, job: Callable[[Engine, Check], T]) -> T:
        if (checkpoint := self._checkpoint) is None:
            if not all(map(find_spec, _LIBRARIES)):
                raise missing_extra("local", "The embedded model")
            checkpoint = self._checkpoint = await asyncio.wrap_future(_find_in_background(self.source))
            self.context_tokens = min(POSITIONS, checkpoint.shape.positions)
        abandoned = threading.Event()

        def check() -> None:
            if abandoned.is_set():
                raise CancelledError

        try:
            return await asyncio.wrap_future(_worker.submit(lambda: job(_engine(checkpoint, check), check)))
        finally:
            abandoned.set()


def _engine(checkpoint: Checkpoint, check: Check) -> Engine:
    from endstop.models.local.engine import Engine

    _engines[checkpoint] = engine = _engines.pop(checkpoint, None) or Engine(checkpoint, POSITIONS, check)
    if len(_engines) > _KEPT_ENGINES:
        del _engines[next(iter(_engines))]
    return engine


def _find_in_background(source: str) -> Future[Checkpoint]:
    """Find the checkpoint.

    On a daemon thread, because a download cannot be interrupted and must not keep the process alive.
    """
    found: Future[Checkpoint] = Future()

    def work() -> None:
        if found.set_running_or_notify_cancel():
            try:
                found.set_result(find(source))
            except BaseException as error:
                found.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return found
