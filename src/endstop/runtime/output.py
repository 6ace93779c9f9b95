"""An agent's output type."""

import re
from typing import Any

from endstop.core.codec import Json, dumps, loads
from endstop.core.errors import CodecError, UsageError
from endstop.tools.arguments import describe_errors

_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL)


class Output:
    def __init__(self, kind: Any) -> None:
        import pydantic

        try:
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(kind)
            self.schema: dict[str, Json] = self._adapter.json_schema()
        except pydantic.PydanticUserError:
            raise UsageError(f"{kind!r} has no JSON form. Use a dataclass, a pydantic model or a plain type.") from None
        self.instructions = f"Give your final answer as JSON alone, fitting this schema: {dumps(self.schema)}"

    def read(self, answer: Json) -> Json:
        """The JSON in an answer that is text. Other answers, and text that is not JSON, stand as they are."""
        if not isinstance(answer, str):
            return answer
        fenced = _FENCED.fullmatch(answer.strip())
        try:
            return loads(fenced[1] if fenced else answer)
        except CodecError:
            return answer.strip()

    def restore(self, run_id: str, accepted: Json) -> Any:
        try:
            return self.parse(accepted)
        except UsageError:
            raise UsageError(
                f"Run {run_id!r} was answered under another output type, and its answer does not fit this one. "
                "Use the agent that made it, or send it a new message."
            ) from None

    def parse(self, value: Json) -> Any:
        import pydantic

        try:
            return self._adapter.validate_json(dumps(value, exact_as_text=True))
        except pydantic.ValidationError as error:
            found = describe_errors([(each["loc"], each["msg"]) for each in error.errors()])
            raise UsageError(f"The answer does not fit the output type: {found} {self.instructions}") from None
