"""One exchange through OpenAI's or Anthropic's SDK, which are built alike.

The SDK authenticates and sends. Bodies are written and read as plain JSON, because compatible servers stray from the
SDK's types, and because its encoder can carry neither an exact decimal nor a lone surrogate.
"""

import asyncio
import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import urlsplit

from endstop.core.codec import Json, digest, jsonable
from endstop.core.errors import UsageError
from endstop.core.messages import Call
from endstop.core.model import ModelError, ModelRequest
from endstop.core.outcome import Why
from endstop.models.failures import blames_output_schema, brief, failure, unsupported_fields
from endstop.models.profiles import Profile, Seller, retirement
from endstop.models.remote import Attempt, RemoteModel, fits_a_header, is_url, wire_name
from endstop.models.request_json import encode_body
from endstop.models.transport import DONE, per_loop, read_events

if TYPE_CHECKING:
    import ssl

    import httpx2

_CONNECT_SECONDS = 10
_DRAIN_SECONDS = 0.2
_REMEMBERED_REFUSALS = 256

# A request is still right without these, so one that a server refuses is left out from then on.
_OPTIONAL_FIELDS = frozenset(
    {"temperature", "seed", "stop", "stop_sequences", "logprobs", "include", "stream_options", "cache_control"}
)
_SCHEMA_FIELDS = frozenset({"response_format", "text", "output_config"})

# The runtime's budgets and checks rest on these fields.
_OWN_FIELDS = frozenset(
    {"model", "messages", "input", "system", "tools", "stream", "n", "background", "previous_response_id"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens"}
)


class Reader(Attempt):
    """Folds a response's JSON into a reply."""

    done = False  # the stream's last event has come

    @abstractmethod
    def take_event(self, event: dict[str, Json]) -> None: ...

    @abstractmethod
    def take_whole(self, body: dict[str, Json]) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Set `parts`, or raise."""

    def take_logprobs(self, tokens: Json) -> None:
        if self.request.options.logprobs:  # some servers send them unasked, with nulls
            self.logprobs += [float(each["logprob"]) for each in tokens or ()]

    def piece(self, text: Json) -> str:
        if not isinstance(text, str | None):
            raise TypeError(f"expected text, found {type(text).__name__}")
        self.heard += len(text or "")
        return text or ""


@dataclass(eq=False)
class SdkModel(RemoteModel):
    provider: ClassVar[str]
    _PATH: ClassVar[str]
    _DEFAULT_URL: ClassVar[str]
    _URL_VARIABLE: ClassVar[str]
    _KEY_VARIABLE: ClassVar[str]
    _READER: ClassVar[type[Reader]]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.name, self.extra = f"{self.provider}:{self.model}", jsonable(self.extra)
        self._refused: set[str] = set()  # fields, and digests of output schemas, that the server has turned down
        if taken := sorted(_OWN_FIELDS & self.extra.keys()):
            raise UsageError(
                f"`extra` cannot set {', '.join(taken)}, which Endstop manages. "
                "For the reply's length use max_tokens=, and for streaming use stream=."
            )

    @abstractmethod
    def _body(self, attempt: Attempt) -> dict[str, Json]:
        """The request's fields. Those that hold `None` are left out, and bytes are JSON already."""

    @abstractmethod
    def _profile(self) -> Profile: ...

    @abstractmethod
    def _sdk(self) -> ModuleType: ...

    @abstractmethod
    def _client(self, key: str, **settings: Any) -> tuple[Any, dict[str, Any]]:
        """The SDK's client, and headers for the request."""

    def _ambient_url(self) -> str:
        return os.environ.get(self._URL_VARIABLE, "").strip() or self._DEFAULT_URL

    def _url(self) -> str:
        return (self.base_url or self._ambient_url()).rstrip("/")

    def _host(self) -> str:
        return urlsplit(self._url()).hostname or "" if is_url(self._url()) else ""

    def _key(self) -> str:
        # The environment's key belongs to the environment's server, and goes to no other.
        ambient = self._url() == self._ambient_url().rstrip("/")
        return super()._key() or (os.environ.get(self._KEY_VARIABLE, "").strip() if ambient else "")

    def _source(self) -> str:
        return f"{self.provider}@{self._host()}"

    def _sellers(self) -> Iterable[Seller]:
        yield self.model, {"provider_api_url": self._url()}
        yield self.model, {"provider_id": self.provider.removesuffix("-responses")}

    def _attempt(self, request: ModelRequest) -> Reader:
        self._sdk(), self._profile()  # the first imports are slow, and must not count against the time-out
        return self._READER(request, self._source())

    def _extra(self, body: dict[str, Json]) -> Mapping[str, Json]:
        """The user's own fields, to go with `body`."""
        return self.extra

    def _may_enforce(self, schema: dict[str, Json]) -> bool:
        return self.structured and digest(schema) not in self._refused

    def _adjust(self, error: Json, sent: dict[str, Json], request: ModelRequest) -> str:
        """Learn from a refusal of something that the next attempt can do without. Gives its name, or ""."""
        if len(self._refused) > _REMEMBERED_REFUSALS:
            self._refused.clear()
        if fields := unsupported_fields(error, sorted(_OPTIONAL_FIELDS & sent.keys() - self.extra.keys())):
            self._refused.update(fields)
        elif request.options.schema and _SCHEMA_FIELDS & sent.keys() and blames_output_schema(error):
            self._refused.add(digest(request.options.schema))
            return "an enforced output schema"
        return ", ".join(fields)

    async def _ask(self, attempt: Attempt) -> None:
        assert isinstance(attempt, Reader)
        self._check_destination()
        try:
            await self._exchange(attempt)
            attempt.finish()
        except (AttributeError, LookupError, TypeError) as error:
            raise ModelError(f"sent a reply of an unexpected shape ({error!r}).", retry=True) from None
        real = {wire_name(tool.name): tool.name for tool in attempt.request.tools}
        attempt.parts = [replace(p, tool=real.get(p.tool, p.tool)) if isinstance(p, Call) else p for p in attempt.parts]

    def _check_destination(self) -> None:
        if not is_url(self._url()):
            raise ModelError(f"has no server: {self._URL_VARIABLE} must be a URL such as {self._DEFAULT_URL}.")
        if not fits_a_header(self._key()):
            raise ModelError("has an API key with a line break or a non-ASCII character in it. Copy the key again.")
        if not self._key() and not self.headers and self._url() == self._DEFAULT_URL and "https:" in self._DEFAULT_URL:
            raise ModelError(f"needs an API key. Set {self._KEY_VARIABLE}, or give the model api_key=, then resume.")

    async def _connected(self) -> tuple[Any, dict[str, Any]]:
        """The SDK's client on this loop's connections, and the options for a request."""
        import httpx2

        sdk = self._sdk()
        client, headers = self._client(
            self._key(),
            base_url=self._url(),
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            http_client=await per_loop(sdk, partial(_connect, sdk)),
        )
        return client, {"headers": {**headers, **self.headers}}

    async def _exchange(self, reader: Reader) -> None:
        sdk = self._sdk()
        import httpx2

        dropped = self._refused & _OPTIONAL_FIELDS
        own = {name: value for name, value in self._body(reader).items() if value is not None and name not in dropped}
        content = encode_body(_merged(own, self._extra(own)))
        client, options = await self._connected()
        try:
            response = await client.post(
                self._PATH, cast_to=httpx2.Response, content=content, options=options, stream=True
            )
            async with aclosing(response):
                await _read(response, reader)
        except sdk.APIStatusError as error:
            found = failure(error.body, error.status_code, error.response.headers)
            if isinstance(found, ModelError) and found.why is Why.MODEL_ERROR:
                if error.status_code in (400, 422) and (what := self._adjust(error.body, own, reader.request)):
                    found = ModelError(f"{found} The next attempt goes without {what}.", retry=True, wait=0)
                elif error.status_code == 404 and (notice := retirement(self._profile())):
                    found = ModelError(f"{found} {notice}")
            raise found from None
        except (sdk.APIConnectionError, httpx2.RequestError) as error:
            cause = error.__cause__ if isinstance(error, sdk.APIError) and error.__cause__ else error
            where = urlsplit(self._url()).netloc.rpartition("@")[2]
            text = f"has no working connection to {where} ({brief(str(cause)) or type(cause).__name__})."
            raise ModelError(f"{text} Check that the server is up, and the base URL.", retry=True) from None


async def _connect(sdk: ModuleType, stack: AsyncExitStack) -> Any:
    # A redirect would carry the prompt, and some kinds of key, to a host that nobody chose.
    return await stack.enter_async_context(sdk.DefaultAsyncHttpxClient(follow_redirects=False, verify=_certificates()))


@cache
def _certificates() -> "ssl.SSLContext":
    """The TLS context, made once. Loading them is slow, and every `run_sync` has a new loop and so a new client."""
    import httpx2

    return httpx2.create_ssl_context()


async def _read(response: "httpx2.Response", reader: Reader) -> None:
    import httpx2

    empty = True
    async with aclosing(read_events(response.aiter_bytes())) as events:
        async for value, whole in events:
            empty = False
            if value is DONE:
                break
            if (value.get("error") and "output" not in value) or "error" in (value.get("type"), value.get("object")):
                raise failure(value, headers=response.headers)
            reader.take_whole(value) if whole else reader.take_event(value)
            if reader.done:
                break
        # Reading to the end frees the connection for the next request, but is not worth a wait.
        with suppress(TimeoutError, ModelError, httpx2.RequestError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await anext(events, None)
    if empty:
        raise ModelError("sent an empty response.", retry=True)


def _merged(body: dict[str, Json], extra: Mapping[str, Json]) -> dict[str, Json]:
    body = dict(body)
    for key, value in extra.items():
        body[key] = body[key] | value if isinstance(value, dict) and isinstance(body.get(key), dict) else value
    return {key: value for key, value in body.items() if value is not None}
