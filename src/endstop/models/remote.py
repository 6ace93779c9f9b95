"""What every model behind a server shares: its settings, its price, and one attempt with a deadline."""

import asyncio
import math
import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar
from urllib.parse import urlsplit

from endstop.core.codec import Json, digest
from endstop.core.errors import CodecError, UsageError
from endstop.core.messages import CHARS_PER_TOKEN, Call, Message, Part, Reasoning, Text
from endstop.core.model import Model, ModelError, ModelRequest, Price, Reply
from endstop.core.outcome import Usage, Why
from endstop.models.dropped_context import DroppedContext
from endstop.models.failures import Unusable, brief
from endstop.models.profiles import Seller, context_window
from endstop.models.replies import CUT, parse_arguments
from endstop.models.transport import well_formed

_SHORTEST_SECRET = 8  # shorter keys are placeholders such as "none", and hiding those would garble a message
THINKING_TOKENS = 25_000  # what OpenAI's guide to reasoning advises to reserve


class Attempt:
    """One request's reply as it arrives. What it has cost so far is known even if it then fails."""

    def __init__(self, request: ModelRequest, source: str = "") -> None:
        self.request, self.source = request, source
        self.model, self.usage = "", Usage()
        self.hour_cache_tokens = 0  # those of the cache writes that are kept for an hour, at a higher price
        self.heard = 0  # characters generated, which stand in for a count that never comes
        self.logprobs: list[float] = []
        self.parts: list[Part] = []
        self.limit: int | None = None  # on the reply's tokens, as it was sent
        self.prompt = 0  # the prompt's checksum, if the model binds its thinking to it

    def show(self, text: str) -> None:
        if text and self.request.on_text:
            self.request.on_text(well_formed(text))


class _Window:
    """`context_tokens`: as given, or else looked up when it is first read, since the table is slow to import."""

    def __get__(self, model: "RemoteModel | None", owner: type) -> int | None:
        if model is None:
            return None
        if "window" not in vars(model):
            vars(model)["window"] = context_window(model._sellers())
        window: int | None = vars(model)["window"]
        return window

    def __set__(self, model: "RemoteModel", tokens: int | None) -> None:
        if tokens is not None:
            vars(model)["window"] = tokens


@dataclass(eq=False)
class RemoteModel(Model):
    """A model behind a server.

    The settings are described in docs/models.md. Making a model reads no key and opens no connection.
    """

    _USUAL_TOKENS: ClassVar[int] = Model.max_tokens

    model: str
    _: KW_ONLY
    base_url: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout: float = 600.0
    price: Price | None = None
    max_tokens: int = 0  # 0 leaves the length to the server, unless a budget limits it
    context_tokens: int | None = _Window()  # type: ignore[assignment]
    stream: bool = True
    structured: bool = True
    extra: Mapping[str, Json] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        self._check_settings()
        self._always_limited = bool(self.max_tokens)
        self.max_tokens = self.max_tokens or self._USUAL_TOKENS
        self._dropped = DroppedContext()
        self._was_cut_thinking = False  # tells of a model that no table knows, such as an Azure deployment

    @abstractmethod
    def _attempt(self, request: ModelRequest) -> Attempt: ...

    @abstractmethod
    async def _ask(self, attempt: Attempt) -> None:
        """Fill in `attempt`, or raise `Unusable`, or a `ModelError` whose text can follow the model's name."""

    @abstractmethod
    def _sellers(self) -> Iterable[Seller]:
        """Where to look for the price and the context window, best first."""

    @abstractmethod
    def _thinks(self) -> bool:
        """Whether the model, as it is set up, thinks before it answers."""

    def _key(self) -> str:
        return (self.api_key or "").strip()

    def reply_limit(self, answer: int | None) -> int:
        if not (self._was_cut_thinking or self._thinks()):
            return super().reply_limit(answer)
        if self._always_limited:
            return max(self.max_tokens, answer or 0)
        return (answer or self.max_tokens) + THINKING_TOKENS

    def _limit(self, request: ModelRequest, default: int | None = None) -> int | None:
        """The reply's limit, lowered to what the prompt leaves of the window, since some servers refuse more."""
        limit = request.options.max_tokens or (self.max_tokens if self._always_limited else default)
        if not limit or not self.context_tokens:
            return limit
        room = self.context_tokens - request.messages.tokens - sum(tool.tokens for tool in request.tools)
        return min(limit, room) if room > 0 else limit

    async def complete(self, request: ModelRequest) -> Reply:
        attempt, problem = self._attempt(request), ""
        try:
            async with asyncio.timeout(self.timeout):
                await self._ask(attempt)
            if attempt.limit and attempt.usage.output_tokens == attempt.limit:  # whatever reason the server gave
                attempt.parts = [part for part in attempt.parts if not isinstance(part, Call)]
                raise Unusable(CUT)
        except Unusable as unusable:
            problem = self._without_secrets(str(unusable))
        except TimeoutError:
            text = f"{self.name} did not finish in {self.timeout:g} seconds. If it is just slow, raise its timeout=."
            raise ModelError(text, retry=True, usage=self._billed(attempt)) from None
        except ModelError as error:
            self._was_cut_thinking &= error.why is not Why.CONTEXT_TOO_LONG  # its window has no room for that
            text, usage = self._without_secrets(f"{self.name} {error}"), self._billed(attempt)
            raise ModelError(text, retry=error.retry, wait=error.wait, why=error.why, usage=usage) from None
        parts = [replace(p, prompt=attempt.prompt) if isinstance(p, Reasoning) else p for p in attempt.parts]
        message = Message("assistant", tuple(parts))
        has_thought = not attempt.heard or any(isinstance(part, Reasoning) for part in parts)
        self._was_cut_thinking |= problem == CUT and has_thought and not message.text.strip()
        if ends := [
            at for stop in request.options.stop if stop and not message.calls and (at := message.text.find(stop)) >= 0
        ]:
            # Not every API has stop sequences. What came after one does not count, even if that was cut.
            message, problem = Message("assistant", (Text(message.text[: min(ends)]),)), ""
        return Reply(
            message,
            usage=self._billed(attempt),
            problem=problem,
            model=attempt.model or self.model,
            logprobs=tuple(attempt.logprobs),
            warnings=self._dropped.warnings(request, attempt.usage.input_tokens),
        )

    def cost(self, usage: Usage) -> float | None:
        return self._cost(usage, 0)

    def _cost(self, usage: Usage, hour_cache_tokens: int) -> float | None:
        if self.price is not None:
            return super().cost(usage)
        import genai_prices  # its bundled table: nothing is fetched

        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            cache_write_1h_tokens=min(hour_cache_tokens, usage.cache_write_tokens),
        )
        for model, seller in self._sellers():
            try:
                return float(genai_prices.calc_price(tokens, model, **seller).total_price)  # type: ignore[call-overload]
            except LookupError:
                continue
        return None

    def _billed(self, attempt: Attempt) -> Usage:
        usage, request = attempt.usage, attempt.request
        if attempt.heard:  # a stream that breaks is still billed, so a budget has to allow for it
            prompt = request.messages.tokens + sum(tool.tokens for tool in request.tools)
            reply = math.ceil(attempt.heard / CHARS_PER_TOKEN)
            usage = replace(
                usage, input_tokens=usage.input_tokens or prompt, output_tokens=usage.output_tokens or reply
            )
        if not usage.tokens:
            return usage
        cached = usage.cache_read_tokens + usage.cache_write_tokens
        if cached > usage.input_tokens:  # this server leaves cached tokens out of its total
            usage = replace(usage, input_tokens=usage.input_tokens + cached)
        return replace(usage, cost=self._cost(usage, attempt.hour_cache_tokens) or 0.0)

    def _without_secrets(self, text: str) -> str:
        for secret in (self._key(), *self.headers.values()):
            text = text.replace(secret, "[hidden]") if len(secret) >= _SHORTEST_SECRET else text
        return text

    def _check_settings(self) -> None:
        def expect(name: str, holds: bool, what: str) -> None:
            if not holds:
                found = "something else" if name in ("api_key", "headers") else repr(getattr(self, name))
                raise UsageError(f"{type(self).__name__}: expected `{name}` to be {what}, found {found}.")

        tokens, headers = vars(self).get("window"), self.headers
        expect("model", isinstance(self.model, str) and bool(self.model.strip()), "a model's name")
        expect("base_url", self.base_url is None or is_url(self.base_url), "a URL such as http://localhost:8000/v1")
        expect("api_key", isinstance(self.api_key, str | None), "text")
        plain = isinstance(headers, Mapping) and all(map(fits_a_header, [*headers, *headers.values()]))
        expect("headers", plain, "a dict of printable ASCII text")
        expect("timeout", isinstance(self.timeout, int | float) and 0 < self.timeout < math.inf, "seconds above 0")
        expect("price", isinstance(self.price, Price | None), "a Price, such as Price(input=1.25, output=10)")
        expect("max_tokens", isinstance(self.max_tokens, int) and self.max_tokens >= 0, "a number of tokens")
        expect("context_tokens", tokens is None or (isinstance(tokens, int) and tokens > 0), "a number of tokens")
        expect("extra", isinstance(self.extra, Mapping), "a dict")


def is_url(text: object) -> bool:
    try:
        url = urlsplit(text) if isinstance(text, str) and text.isprintable() else None
        return bool(url and url.scheme in ("http", "https") and url.hostname and url.port != 0)
    except ValueError:
        return False


def fits_a_header(text: object) -> bool:
    return isinstance(text, str) and text.isascii() and text.isprintable()


def count(value: Json) -> int:
    """A token count. A server's nonsense is no count, and must never give budget back."""
    return int(value) if type(value) in (int, float) and 0 < value < 2**40 else 0


def proposed(name: Json, arguments: Json, id: Json) -> Call:
    """The call that a server describes, or `Unusable`."""
    if not isinstance(name, str) or not name.strip():
        raise Unusable("Your tool call named no tool.")
    try:
        return Call(name, parse_arguments(arguments), str(id or ""))
    except CodecError as error:
        raise Unusable(f"The arguments of your call to {brief(name)} could not be read: {error}.") from None


def wire_name(name: str) -> str:
    """A name or id that every provider accepts. A history can hold any, made up by a model or by another provider."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:30]}_{digest(name)[:8]}"
