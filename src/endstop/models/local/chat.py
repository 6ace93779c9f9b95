"""What every chat format must give the engine: the prompt's turns, the grammar of a reply, and how to read one."""

import json
import secrets
from abc import ABC, abstractmethod

from endstop.core.codec import Json, dumps
from endstop.core.messages import Call, Image, system
from endstop.core.model import ModelError, ModelRequest, ToolSpec

Turn = tuple[str, str]  # a role, and what it said

_SYSTEM = "You are a helpful assistant."
_BY_NAME = ("properties", "$defs")
_SECRET = secrets.token_hex(16)
_LAYOUT = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,  # or a small model may pad for ever
    "coerce_one_of": True,
    "lenient": True,  # a keyword that no grammar can express is left to the tool's own check
}


def control(name: str) -> str:
    """The spelling of a control token in this process. No text from outside can know it."""
    return f"<{_SECRET}{name.strip('<>')}>"


class Chat(ABC):
    """One request, in the format of one family of models."""

    marks: tuple[str, ...] = ()  # tokens of the format that the model's tokenizer takes for plain text
    prefill = ""  # begins each of the assistant's turns, and is no part of a reply
    opening = ""  # begins a reply that is an answer

    def __init__(self, request: ModelRequest) -> None:
        self.request, self.messages = request, list(request.messages)
        if any(isinstance(part, Image) for message in self.messages for part in message.parts):
            raise ModelError("The embedded model reads only text, and a message holds an image. Use a vision model.")
        if not self.messages or self.messages[0].role != "system":
            self.messages.insert(0, system(_SYSTEM))

    @abstractmethod
    def turns(self) -> list[Turn]: ...

    @abstractmethod
    def grammar_with_tools(self) -> str: ...

    @abstractmethod
    def prose(self, reply: str, *, ended: bool) -> str:
        """The part of a reply, or of its beginning, that is sure to be text for the user."""

    @abstractmethod
    def call(self, reply: str) -> Call | None:
        """The call in a whole reply, if it makes one."""

    def grammar(self) -> str | None:
        """The reply's grammar in llguidance's Lark, or `None` if any text will do."""
        if self.request.tools:
            return self.grammar_with_tools()
        schema = self.request.options.schema
        return None if schema is None else f"start: {json_rule(schema)}"

    def schema_note(self) -> str:
        """Tells the model of the schema, unless a message has."""
        schema = self.request.options.schema
        if schema is None or any(dumps(schema) in message.text for message in self.messages):
            return ""
        return f"\n\nAnswer with JSON that fits this schema: {dumps(schema)}"


def arguments_rule(spec: ToolSpec) -> str:
    return json_rule({"type": "object", **spec.parameters})


def json_rule(schema: dict[str, Json]) -> str:
    return f"%json {spaced(_closed(schema) | {'x-guidance': _LAYOUT})}"


def _closed(schema: Json) -> Json:
    """A schema that allows no unnamed field.

    Where an object's fields are named, a small model is not left to invent more, which nobody would read.
    """
    if not isinstance(schema, dict) or "allOf" in schema:
        return schema
    inner = {key: {name: _closed(it) for name, it in schema[key].items()} for key in _BY_NAME if key in schema}
    closed = schema | inner | ({"items": _closed(schema["items"])} if "items" in schema else {})
    named = "properties" in schema and set(schema.get("required", ())) <= set(schema["properties"])
    return {"additionalProperties": False} | closed if named else closed


def spaced(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, default=float)
