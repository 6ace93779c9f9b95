"""The chat format for SmolLM2, and for other models that know ChatML but no way to call tools.

With tools on offer, a reply is `Call: NAME {...}` or `Answer: TEXT`, as the model chooses. A small model answers as
soon as it has one result. So where the work is plainly not over, an answer is listed as one more call, beside the
tools. The list stands late in the prompt: such a model attends best to what is near, and earlier turns stay cached.
"""

import json

from endstop.core.codec import Json, loads
from endstop.core.messages import Call, Message, is_correction
from endstop.core.model import ModelRequest, ToolSpec
from endstop.models.local.chat import Chat, Turn, arguments_rule, json_rule, spaced

_CALL, _ANSWER = "Call: ", "Answer: "
_DECLINE = "reply: "  # no tool's name holds a colon
_PROTOCOL = (
    "To use a tool, write Call: with its name and arguments. "
    "When you have what you need, or no tool fits, write Answer: and your reply."
)
_REPORT = "What was the final result?"


class SmolLM2Chat(Chat):
    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._asked = max((at for at, message in enumerate(self.messages) if message.role == "user"), default=0)
        self._midway = bool(request.tools) and self._is_midway()
        self.opening = f"{_CALL}{_DECLINE}" if self._midway else _ANSWER if request.tools else ""

    def _is_midway(self) -> bool:
        """Whether the last reply was sent back, or the offer has moved on from the tool that was last called."""
        if is_correction(self.messages[-1]):
            return True
        called = [call.tool for message in self.messages[self._asked :] for call in message.calls]
        return bool(called) and all(spec.name != called[-1] for spec in self.request.tools)

    def turns(self) -> list[Turn]:
        messages, tools = self.messages, self.request.tools
        roles = ["user" if message.role == "tool" else message.role for message in messages]
        texts = list(map(self._text, messages))
        if tools:
            said = "\n".join(message.text for message in messages).lower()
            offer = "\n".join(["Tools:", *[_offer(spec, said) for spec in tools]])
            texts[0] += f" {_PROTOCOL}"
            if self._midway:
                texts[-1] += f"\n\n{offer}\n- {_DECLINE}Stop here, and say why."
            else:
                texts[self._asked] = f"{offer}\n\nRequest: {texts[self._asked]}"
        texts[0] += self.schema_note()
        turns: list[Turn] = list(zip(roles, texts, strict=True))
        return turns if tools else _without_calls(turns, messages)

    def _text(self, message: Message) -> str:
        if message.role == "tool":
            return f"Result: {message.text}"
        if message.calls:
            return "\n".join(f"{_CALL}{call.tool} {spaced(call.args)}" for call in message.calls)
        return _ANSWER + message.text if message.role == "assistant" and self.request.tools else message.text

    def grammar_with_tools(self) -> str:
        tools, schema = self.request.tools, self.request.options.schema
        # A small model often begins an answer and then writes a call, so the grammar makes that a call too.
        rules = [
            f'start: "{self.opening}" answer | "{_ANSWER}"? "{_CALL}" call',
            f"answer: {'TEXT' if schema is None else json_rule(schema)}",
            rf"TEXT: /\S(.|\n)*/ & ~/{_CALL.strip()}(.|\n)*/",
            "call: " + " | ".join(f"{json.dumps(f'{spec.name} ')} call_{at}" for at, spec in enumerate(tools)),
            *[f"call_{at}: {arguments_rule(spec)}" for at, spec in enumerate(tools)],
        ]
        return "\n".join(rules)

    def prose(self, reply: str, *, ended: bool) -> str:
        return reply.removeprefix(self.opening) if self._is_answer(reply, ended=ended) else ""

    def _is_answer(self, text: str, *, ended: bool) -> bool:
        """Whether a reply that begins with `text` is sure to be an answer."""
        if not self.request.tools:
            return True
        rest = text.removeprefix(self.opening)
        return rest != text and not rest.startswith(_CALL.strip()) and (ended or not _CALL.startswith(rest))

    def call(self, reply: str) -> Call | None:
        if self._is_answer(reply, ended=True):
            return None
        name, _, arguments = reply.removeprefix(_ANSWER).removeprefix(_CALL).partition(" ")
        return Call(name, loads(arguments))


def _without_calls(turns: list[Turn], messages: list[Message]) -> list[Turn]:
    """The messages with no calls in them.

    A model that can make no call is shown only the results, or it would write a call as its answer.
    """
    kept: list[Turn] = []
    previous = ""
    for (role, text), message in zip(turns, messages, strict=True):
        if message.role == "tool" and message is messages[-1]:
            text = f"Final result: {message.text}\n\n{_REPORT}"
        if message.role == "tool" and kept[-1][0] == role:
            kept[-1] = role, f"{kept[-1][1]}\n{text}"
        elif not message.calls:
            kept.append((role, text))
        elif previous != "tool":
            kept.append(("assistant", "One moment."))
        previous = message.role
    return kept


def _offer(spec: ToolSpec, said: str) -> str:
    properties = spec.parameters.get("properties", {})
    named = {f"#/$defs/{name}": schema for name, schema in spec.parameters.get("$defs", {}).items()}
    arguments = ", ".join(f"{name}: {_kind(schema, named, said)}" for name, schema in properties.items())
    notes = [f" {n}: {s['description']}" for n, s in properties.items() if isinstance(s, dict) and "description" in s]
    return f"- {spec.name}({arguments}): {' '.join(spec.description.split())}{''.join(notes)}"


def _kind(schema: Json, named: dict[str, Json], said: str) -> str:
    if not isinstance(schema, dict):
        return "any"
    if isinstance(target := named.get(schema.get("$ref", "")), dict):
        schema, named = target | schema, {}  # once, since a definition may refer to itself
    # A small model copies the first value of a list. So those that it has read are left to the grammar to enforce.
    if any(str(value).lower() not in said for value in schema.get("enum", ())):
        return " | ".join(map(spaced, schema["enum"]))
    if "anyOf" in schema:
        return " | ".join(_kind(option, named, said) for option in schema["anyOf"])
    kind = schema.get("type", "any")
    return kind if isinstance(kind, str) else " | ".join(kind)
