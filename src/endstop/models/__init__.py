"""Adapters to models. Each is imported when it is first named."""

from importlib import import_module

from endstop.core.errors import UsageError, suggestion
from endstop.core.model import Model

# Each module has `def from_name(provider: str, name: str) -> Model`, which must not import its SDK or do I/O.
_PROVIDERS = {
    "openai": "openai_chat",
    "ollama": "openai_chat",
    "openai-responses": "openai_responses",
    "anthropic": "anthropic",
    "local": "local",
}


def resolve_model(model: Model | str) -> Model:
    """The model that a name such as `openai:gpt-5` or `local` stands for."""
    if isinstance(model, Model):
        return model
    if not isinstance(model, str):
        raise UsageError(f"Expected a Model or a name such as 'openai:gpt-5', found {model!r}.")
    provider, _, name = model.partition(":")
    if provider not in _PROVIDERS:
        raise UsageError(
            f"A model is named PROVIDER:NAME, and {provider!r} is no provider. {suggestion(provider, _PROVIDERS)}"
        )
    if not name and provider != "local":
        raise UsageError(f"Say which model, as in '{provider}:NAME'.")
    found: Model = import_module(f"{__name__}.{_PROVIDERS[provider]}").from_name(provider, name)
    return found
