"""What OpenAI's two APIs share."""

import re
from types import ModuleType
from typing import Any

from endstop.core.codec import Json
from endstop.core.model import ToolSpec
from endstop.models.remote import wire_name
from endstop.models.schemas import closed
from endstop.models.sdk import SdkModel


class OpenAIModel(SdkModel):
    _DEFAULT_URL = "https://api.openai.com/v1"
    _URL_VARIABLE = "OPENAI_BASE_URL"
    _KEY_VARIABLE = "OPENAI_API_KEY"

    def _sdk(self) -> ModuleType:
        import openai

        return openai

    def _client(self, key: str, **settings: Any) -> tuple[Any, dict[str, Any]]:
        sdk = self._sdk()
        return sdk.AsyncOpenAI(api_key=key or "none", **settings), {} if key else {"Authorization": sdk.omit}


def is_reasoning_model(name: str) -> bool:
    """Whether this is one of OpenAI's models that refuse sampling settings."""
    return bool(re.match(r"o\d|gpt-([5-9]|\d\d(?!-turbo))(?!.*-chat)", name))


def json_format(schema: dict[str, Json]) -> dict[str, Json]:
    strict = closed(schema)
    return {"name": "answer", "schema": strict or schema, "strict": strict is not None}


def function(tool: ToolSpec) -> dict[str, Json]:
    return {"name": wire_name(tool.name), "description": tool.description, "parameters": tool.parameters}
