"""Gemini, Bedrock and the rest, through Pydantic AI's direct request API. None of its agent loop is used."""

import weakref
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from inspect import signature
from typing import Any

from endstop.core.errors import UsageError, missing_extra
from endstop.core.model import Model, ModelError, ModelRequest
from endstop.models.bridge_history import complete_for_bedrock, complete_for_google
from endstop.models.failures import brief
from endstop.models.profiles import Seller, thinks_by_default
from endstop.models.remote import Attempt, RemoteModel
from endstop.models.transport import per_loop

_SHORTEST_TIMEOUT = 10  # Google refuses less


@dataclass(eq=False)
class Bridge(RemoteModel):
    """A model reached through Pydantic AI. `model` is a name that Pydantic AI knows, such as `google:gemini-3.5-flash`.

    `connection` holds further arguments for its provider class, and `extra` its model settings.
    """

    _: KW_ONLY
    connection: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        self.name, (self._provider, _, self._bare) = self.model, str(self.model).partition(":")
        self._lasting: Any = None  # a boto3 client is tied to no event loop, and is slow to make
        super().__post_init__()
        if not self._provider or not self._bare:
            raise UsageError(f"Expected PROVIDER:NAME, such as 'google:gemini-3.5-flash', found {self.model!r}.")
        if "max_tokens" in self.extra:
            raise UsageError("`extra` cannot set max_tokens, which budgets rest on. Give the model max_tokens=.")

    def _sellers(self) -> Iterable[Seller]:
        yield self._bare, {"provider_id": self._provider}

    def _thinks(self) -> bool:
        from pydantic_ai.providers import infer_provider_class

        if asked := [value for name, value in self.extra.items() if "thinking" in name or "reasoning" in name]:
            return any(asked)
        try:
            return thinks_by_default(infer_provider_class(self._provider).model_profile(self._bare) or {})
        except (ValueError, ImportError):  # the request says what is wrong
            return False

    def _attempt(self, request: ModelRequest) -> Attempt:
        return Attempt(request, self._provider)

    async def _ask(self, attempt: Attempt) -> None:
        try:
            from endstop.models import bridge_request
        except ImportError:
            raise missing_extra("providers", self.name) from None
        options, attempt.limit = attempt.request.options, self._limit(attempt.request)
        settings = {
            "max_tokens": attempt.limit,
            "temperature": options.temperature,
            # Or an SDK's own, shorter default would apply. Bedrock's is set on its client.
            "timeout": None if self._provider == "bedrock" else max(self.timeout, _SHORTEST_TIMEOUT),
            "seed": options.seed,
            "stop_sequences": [stop for stop in options.stop if stop.strip()] or None,  # Claude refuses blank ones
            "extra_headers": dict(self.headers) or None,
            **self.extra,
        }
        chosen = {key: value for key, value in settings.items() if value is not None}
        model = self._lasting or await per_loop(self, self._connect)
        await bridge_request.ask(model, attempt, chosen, stream=self.stream, structured=self.structured, owner=self)

    async def _connect(self, stack: AsyncExitStack) -> Any:
        from pydantic_ai.exceptions import UserError
        from pydantic_ai.models import infer_model

        try:
            model = infer_model(self.model, partial(self._make_provider, stack))
        except ImportError as error:
            raise UsageError(f"{self.name} needs its provider's SDK. {error}") from None
        except UserError as error:  # a missing key or region
            raise ModelError(f"cannot connect: {brief(str(error))}") from None
        # The runtime retries, and records it. Google's client does not retry unless it is told to.
        client: Any = getattr(model, "client", None)
        if hasattr(client, "max_retries"):
            client.max_retries = 0
        elif hasattr(getattr(client, "meta", None), "events"):  # boto3
            client.meta.events.unregister("needs-retry.bedrock-runtime", unique_id="retry-config-bedrock-runtime")
            if "bedrock_client" not in self.connection:  # which is the user's, and may serve other models
                for operation in ("Converse", "ConverseStream"):
                    client.meta.events.register(f"before-call.bedrock-runtime.{operation}", complete_for_bedrock)
                weakref.finalize(self, client.close)
            self._lasting = model
            return model
        return await stack.enter_async_context(model)

    def _make_provider(self, stack: AsyncExitStack, name: str) -> Any:
        from pydantic_ai.providers import infer_provider_class

        try:
            provider = infer_provider_class(name)
        except ValueError:
            raise UsageError(f"Pydantic AI knows no provider {name!r}. Check the name {self.model!r}.") from None
        given: dict[str, Any] = {"api_key": self._key(), "base_url": self.base_url}
        if "aws_read_timeout" in signature(provider).parameters:  # boto3 has no time-out for a single request
            given["aws_read_timeout"] = self.timeout
        if name.startswith("google") and not {"client", "http_client"} & self.connection.keys():
            given["http_client"] = _google_client(self.timeout)
            stack.push_async_callback(given["http_client"].aclose)
        arguments = {key: value for key, value in given.items() if value} | dict(self.connection)
        try:
            signature(provider).bind(**arguments)
        except TypeError as error:
            takes = ", ".join(signature(provider).parameters)
            raise UsageError(f"{provider.__name__} {error}. In `connection` it takes: {takes}.") from None
        return provider(**arguments)


def _google_client(timeout: float) -> Any:
    from pydantic_ai.models import create_async_httpx2_client

    client = create_async_httpx2_client(timeout=max(timeout, _SHORTEST_TIMEOUT))
    client.auth = complete_for_google
    return client


def from_name(provider: str, name: str) -> Model:
    return Bridge(name if provider == "providers" else f"{provider}:{name}")
