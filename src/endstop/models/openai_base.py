"""What OpenAI's two APIs share."""

from types import ModuleType
from typing import Any

from endstop.core.codec import Json
from endstop.core.model import ToolSpec
from endstop.models.profiles import Profile, openai_profile, thinks_by_default, vendor
from endstop.models.remote import wire_name
from endstop.models.schemas import portable, strict, tool_parameters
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

    def _vendor(self) -> str:
        return vendor(self.model, self._url())

    def _profile(self) -> Profile:
        return openai_profile(self.model, self._vendor())

    def _thinks(self) -> bool:
        effort = self.extra.get("reasoning_effort") or (self.extra.get("reasoning") or {}).get("effort")
        return effort != "none" if effort else thinks_by_default(self._profile())

    def _samples(self) -> bool:
        """Whether the model takes sampling settings. OpenAI's do not while they reason."""
        return not (self._profile().get("openai_supports_reasoning") and self._thinks())

    def _json_format(self, schema: dict[str, Json]) -> dict[str, Json]:
        closed = strict(schema, self._profile())
        return {"name": "answer", "schema": closed or portable(schema, self._profile()), "strict": closed is not None}

    def _function(self, tool: ToolSpec) -> dict[str, Json]:
        parameters = tool_parameters(tool.parameters, self._profile())
        return {"name": wire_name(tool.name), "description": tool.description, "parameters": parameters}
