"""How a conversation with tools is put to the model, and the grammar that its reply must follow.

With tools on offer, a reply is one JSON call or, under a name of its own, an answer. The tools are listed last:
a small model attends best to what is near, and an offer that changes at each step then spoils no cached prefix.
"""

import json
from dataclasses import dataclass

from endstop.core.codec import Json, dumps, loads
from endstop.core.messages import Call, Image, Message
from endstop.core.model import ModelError, ModelRequest, ToolSpec

_ACTION = "Action: "
_SYSTEM = "You are a helpful AI assistant."
_LAYOUT = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,  # or a small model may pad for ever
    "coerce_one_of": True,
    "lenient": True,  # a keyword that no grammar can express is left to the tool's own check
}


@dataclass(frozen=True)
class Dialogue:
    request: ModelRequest

    @property
    def opening(self) -> str:
        """What comes before the text of an answer."""
        return f"{_ACTION}{self._answer}\n" if self.request.tools else ""

    @property
    def _answer(self) -> str:
        name = "reply"
        while any(spec.name == name for spec in self.request.tools):
            name += "_"
        return name

    def turns(self) -> list[tuple[str, str]]:
        turns = [self._turn(message) for message in self.request.messages]
        if not turns or turns[0][0] != "system":
            turns.insert(0, ("system", _SYSTEM))
        notes = []
        if self.request.tools:
            offers = [*map(_offer, self.request.tools), f"{self._answer}: Answer the user, if no other action fits."]
            notes.append("Choose the next action:\n" + "\n".join(offers))
        if (schema := self.request.options.schema) is not None and not any(dumps(schema) in t for _, t in turns):
            notes.append(f"Answer with JSON that fits this schema: {dumps(schema)}")
        if notes:
            said = [turns.pop()[1]] if turns[-1][0] == "user" else []
            turns.append(("user", "\n\n".join(said + notes)))
        return turns

    def _turn(self, message: Message) -> tuple[str, str]:
        if any(isinstance(part, Image) for part in message.parts):
            raise ModelError("The embedded model reads only text, and a message holds an image. Use a vision model.")
        if message.role == "tool":
            return "user", f"Result: {message.text}"
        calls = [f"{_ACTION}{call.tool}\n{_spaced(call.args)}" for call in message.calls]
        return message.role, "\n".join(filter(None, [message.text, *calls]))

    def grammar(self) -> str | None:
        """In llguidance's Lark, or `None` if any text will do."""
        tools, schema = self.request.tools, self.request.options.schema
        if not tools and schema is None:
            return None
        answer = r"/\S(.|\n)*/" if schema is None else _json_rule(schema)
        rules = [f"{json.dumps(self.opening)} answer" if tools else "answer"]
        rules += [f"{json.dumps(f'{_ACTION}{spec.name}{chr(10)}')} call_{at}" for at, spec in enumerate(tools)]
        calls = [f"call_{at}: {_json_rule(_closed(spec.parameters))}" for at, spec in enumerate(tools)]
        return "\n".join([f"start: {' | '.join(rules)}", f"answer: {answer}", *calls])

    def call(self, text: str) -> Call:
        """The call in a whole reply that is no answer."""
        name, _, arguments = text.removeprefix(_ACTION).partition("\n")
        return Call(name, loads(arguments))


def _closed(parameters: dict[str, Json]) -> dict[str, Json]:
    """Where arguments are named, a small model is not left to invent more."""
    named = set(parameters.get("required", ())) <= set(parameters.get("properties", ())) and "properties" in parameters
    return {"type": "object", **({"additionalProperties": False} if named else {}), **parameters}


def _json_rule(schema: dict[str, Json]) -> str:
    return f"%json {_spaced(schema | {'x-guidance': _LAYOUT})}"


def _spaced(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, default=float)


def _offer(spec: ToolSpec) -> str:
    properties = spec.parameters.get("properties", {})
    arguments = ", ".join(f"{name}: {_kind(schema)}" for name, schema in properties.items())
    notes = [f" {n}: {s['description']}" for n, s in properties.items() if isinstance(s, dict) and "description" in s]
    return f"{spec.name}({arguments}): {' '.join(spec.description.split())}{''.join(notes)}"


def _kind(schema: Json) -> str:
    if not isinstance(schema, dict):
        return "any"
    if "enum" in schema:
        return " | ".join(map(_spaced, schema["enum"]))
    if "anyOf" in schema:
        return " | ".join(map(_kind, schema["anyOf"]))
    kind = schema.get("type", "object" if "$ref" in schema else "any")
    return kind if isinstance(kind, str) else " | ".join(kind)
