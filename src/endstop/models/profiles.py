"""What a model accepts, from Pydantic AI's profiles, and who sells it with which window, from genai-prices.

Both are tables that ship with those packages. Nothing is fetched, and Pydantic AI is imported at the first request.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

Profile = Mapping[str, Any]
Seller = tuple[str, dict[str, str]]  # a model's name, and the arguments by which genai-prices finds its provider

# Makers whose rules follow their models to any host that is not itself known.
_MAKERS = ("deepseek", "google", "mistral", "moonshotai")


def context_window(sellers: Iterable[Seller]) -> int | None:
    from genai_prices.data_snapshot import get_snapshot

    for model, seller in sellers:
        with suppress(LookupError):
            where = seller.get("provider_id"), seller.get("provider_api_url")
            return get_snapshot().find_provider_model(model, None, *where)[1].context_window
    return None


@lru_cache(maxsize=256)
def vendor(model: str, url: str) -> str:
    """Whose rules a request must follow: the host's if it is known, or else the model's maker's, or else ""."""
    from genai_prices.data_snapshot import get_snapshot

    with suppress(LookupError):
        return get_snapshot().find_provider(None, None, url).id
    with suppress(LookupError):
        if (maker := get_snapshot().find_provider(model.lower(), None, None).id) in _MAKERS:
            return maker
    return "openai" if re.match(r"(ft:)?(o|gpt-)\d", model) else ""


@lru_cache(maxsize=256)
def openai_profile(model: str, vendor: str) -> Profile:
    """The profile of a model that is served through one of OpenAI's two APIs."""
    from pydantic_ai.profiles.google import google_model_profile
    from pydantic_ai.profiles.mistral import mistral_model_profile
    from pydantic_ai.providers import infer_provider_class
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    general: Profile = OpenAICompatibleProvider.model_profile(model) or {}
    if family := {"google": google_model_profile, "mistral": mistral_model_profile}.get(vendor):
        return {**general, **(family(model.rpartition("/")[2]) or {})}  # their providers need their own SDKs
    try:
        profile: Profile = infer_provider_class(vendor).model_profile(model) or general
    except (ValueError, ImportError):
        return general
    if vendor == "openai" and _is_newer_than_the_tables(model):
        newer = ("openai_supports_reasoning", "thinking_enabled_by_default")
        return {**profile, **dict.fromkeys((*newer, "openai_chat_function_tools_require_reasoning_off"), True)}
    return profile


def _is_newer_than_the_tables(model: str) -> bool:
    from pydantic_ai.profiles.openai import openai_model_profile

    known = openai_model_profile(model).get("openai_supports_reasoning")
    return not known and bool(re.match(r"gpt-([6-9]|\d\d(?!-turbo))", model))


@lru_cache(maxsize=256)
def anthropic_profile(model: str) -> Profile:
    from pydantic_ai.providers.anthropic import AnthropicProvider

    profile: Profile = AnthropicProvider.model_profile(model) or {}
    if model.startswith("claude") and not profile.get("anthropic_max_output_tokens"):
        # Every Claude that is still served has that figure, so this one is newer than the tables.
        newer = ("anthropic_binds_thinking_blocks", "anthropic_disallows_sampling_settings")
        return {**profile, **dict.fromkeys((*newer, "thinking_enabled_by_default"), True)}
    return profile


def thinks_by_default(profile: Profile) -> bool:
    return bool(profile.get("thinking_enabled_by_default") or profile.get("thinking_always_enabled"))


def retirement(profile: Profile) -> str:
    """A sentence on the model's retirement, if its provider has announced one."""
    if not (notice := profile.get("deprecation")) or not notice.retirement_date:
        return ""
    successor = f", and recommends {notice.replacement}" if notice.replacement else ""
    return f"Its provider retires this model on {notice.retirement_date}{successor}."
