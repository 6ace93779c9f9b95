"""Adapters to models. Each is imported when it is first named."""

from importlib import import_module
from typing import TYPE_CHECKING

from endstop.core.errors import UsageError, suggestion
from endstop.core.lazy import lazy_exports
from endstop.core.model import Model

if TYPE_CHECKING:
    from endstop.models.anthropic import Anthropic
    from endstop.models.bridge import Bridge
    from endstop.models.local import LocalModel
    from endstop.models.ollama import Ollama
    from endstop.models.openai_chat import OpenAIChat
    from endstop.models.openai_responses import OpenAIResponses
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "anthropic": "Anthropic",
            "bridge": "Bridge",
            "local": "LocalModel",
            "ollama": "Ollama",
            "openai_chat": "OpenAIChat",
            "openai_responses": "OpenAIResponses",
        },
    )

__all__ = ["Anthropic", "Bridge", "LocalModel", "Ollama", "OpenAIChat", "OpenAIResponses"]

RECOMMENDED = "openai:gpt-6.1-sol"  # for messages and help texts; a test fails once it is to be retired

# Each module has `def from_name(provider: str, name: str) -> Model`, which must not import its SDK or do I/O.
_PROVIDERS = {
    "openai": "openai_chat",
    "ollama": "ollama",
    "openai-responses": "openai_responses",
    "anthropic": "anthropic",
    "google": "bridge",
    "bedrock": "bridge",
    "providers": "bridge",
    "local": "local",
}


def resolve_model(model: Model | str) -> Model:
    """The model that a name such as `openai:NAME` or `local` stands for."""
    if isinstance(model, Model):
        return model
    if not isinstance(model, str):
        raise UsageError(f"Expected a Model or a name such as {RECOMMENDED!r}, found {model!r}.")
    provider, _, name = model.partition(":")
    if provider not in _PROVIDERS:
        others = " For any other that Pydantic AI knows, write 'providers:PROVIDER:NAME'." if name else ""
        raise UsageError(
            f"A model is named PROVIDER:NAME, and {provider!r} is no provider. "
            f"{suggestion(provider, _PROVIDERS)}{others}"
        )
    if not name and provider != "local":
        raise UsageError(f"Say which model, as in '{provider}:NAME'.")
    found: Model = import_module(f"{__name__}.{_PROVIDERS[provider]}").from_name(provider, name)
    return found
