"""Ollama, which drops the part of a prompt that does not fit its context, and answers as if it had read it all."""

import asyncio
from contextlib import suppress
from functools import cached_property
from urllib.parse import urlsplit

from endstop.core.messages import CHARS_PER_TOKEN
from endstop.core.model import Model, ModelError, ModelRequest, Reply
from endstop.core.outcome import Usage, Why
from endstop.models.openai_chat import OpenAIChat
from endstop.models.remote import count, is_url

_ALWAYS_FITS = 2048 // CHARS_PER_TOKEN  # in the smallest context that Ollama has had by default, at a token a byte
_ASK_SECONDS = 5


class Ollama(OpenAIChat):
    """`ollama:NAME`: Ollama's chat completions, at `OLLAMA_HOST`."""

    provider = "ollama"
    _DEFAULT_URL = "http://127.0.0.1:11434/v1"
    _URL_VARIABLE = "OLLAMA_HOST"
    _KEY_VARIABLE = "OLLAMA_API_KEY"

    _has_asked = False
    _served = 0  # the context that the server has given this model, in tokens, if it has said

    @cached_property
    def _own_context(self) -> int | None:
        """`context_tokens`, as it was before the server's took its place."""
        return self.context_tokens

    async def complete(self, request: ModelRequest) -> Reply:
        was_fitted = self._has_asked
        reply = await super().complete(request)
        estimate = request.messages.tokens + sum(tool.tokens for tool in request.tools)
        if not self._has_asked and (estimate > _ALWAYS_FITS or reply.warnings):
            self._served, self._has_asked = await self._served_context(), True
            self.context_tokens = min(filter(None, [self._own_context, self._served]), default=None)
        if not self._served or estimate * CHARS_PER_TOKEN < self._served:
            return reply
        text = f"{self.name} has a context of {self._served} tokens, and may have dropped part of this prompt."
        if not was_fitted and estimate > self._served:
            raise ModelError(f"{text} The next attempt is fitted to it.", retry=True, wait=0, usage=reply.usage)
        if reply.warnings or reply.usage.input_tokens >= self._served:
            self._has_asked = False  # the server may have a larger one by the time that the run is resumed
            advice = "Raise OLLAMA_CONTEXT_LENGTH or, for dense text, give the model a lower context_tokens=."
            raise ModelError(f"{text} {advice}", why=Why.CONTEXT_TOO_LONG, usage=reply.usage)
        return reply

    async def _served_context(self) -> int:
        """The context of the loaded model. It is the server's setting, and often far below what the model can take."""
        import httpx2

        client, options = await self._connected()
        with suppress(self._sdk().APIError, TimeoutError, ValueError, LookupError, TypeError, AttributeError):
            async with asyncio.timeout(_ASK_SECONDS):
                url = f"{self._url().removesuffix('/v1')}/api/ps"
                loaded = (await client.get(url, cast_to=httpx2.Response, options=options)).json()["models"]
            names = self.model.lower(), f"{self.model.lower()}:latest"
            return next((count(each["context_length"]) for each in loaded if each["name"].lower() in names), 0)
        return 0

    def _vendor(self) -> str:
        return "ollama"

    def _ambient_url(self) -> str:
        given = super()._ambient_url().rstrip("/")  # Ollama's own variable, which may be a bare host or a bare port
        url = given if "://" in given else f"http://{'127.0.0.1' if given.startswith(':') else ''}{given}"
        if "://" not in given and is_url(url) and urlsplit(url).port is None:
            url += ":11434"
        return url.removesuffix("/v1") + "/v1"

    def _cost(self, usage: Usage, hour_cache_tokens: int) -> float | None:
        hosted = self._host().endswith("ollama.com") or self.model.endswith("cloud")
        return Model.cost(self, usage) if self.price or hosted else 0.0


def from_name(provider: str, name: str) -> Model:
    return Ollama(name)
