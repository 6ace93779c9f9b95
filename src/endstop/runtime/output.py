"""An agent's output type."""

import math
from collections.abc import Iterator
from typing import Any

from endstop.core.codec import Json, dumps, jsonable
from endstop.core.errors import UsageError
from endstop.core.reply_parsing import UnreadableReply, read_json
from endstop.tools.arguments import describe_errors, members


class Output:
    def __init__(self, kind: Any) -> None:
        import pydantic

        try:
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(kind)
            self.schema: dict[str, Json] = jsonable(self._adapter.json_schema())  # a default may be infinite
        except pydantic.PydanticUserError:
            raise UsageError(f"{kind!r} has no JSON form. Use a dataclass, a pydantic model or a plain type.") from None
        self.instructions = f"Give your final answer as JSON alone, fitting this schema: {dumps(self.schema)}"

    def read(self, answer: Json) -> Json:
        """The JSON in an answer that is text. Other answers, and text that is not JSON, stand as they are."""
        if not isinstance(answer, str):
            return answer
        try:
            return read_json(answer, self.schema)
        except UnreadableReply:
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
            parsed = self._adapter.validate_json(dumps(value, exact_as_text=True))
        except pydantic.ValidationError as error:
            found = [(each["loc"], each["msg"]) for each in error.errors()]
        else:
            found = [(at, "Input should be a finite number") for at in _not_finite(value, parsed)]
        if found:
            raise UsageError(f"The answer does not fit the output type: {describe_errors(found)} {self.instructions}")
        return parsed


def _not_finite(given: Json, parsed: Any, at: tuple[int | str, ...] = ()) -> Iterator[tuple[int | str, ...]]:
    """Where pydantic has read "NaN", "inf" or 1e999 as a float. The type's own defaults may be anything."""
    held = members(parsed)
    if isinstance(held, float) and not math.isfinite(held):
        yield at
    elif isinstance(held, dict) and isinstance(given, dict):
        for key in (key for key in held if str(key) in given):
            yield from _not_finite(given[str(key)], held[key], (*at, str(key)))
    elif isinstance(held, list | set | frozenset) and isinstance(given, list):
        for place, pair in enumerate(zip(given, held, strict=False)):
            yield from _not_finite(*pair, (*at, place))
