"""SmolLM3's own chat format, with thinking off: tools are listed as JSON, and a call stands in `<tool_call>` tags."""

import json

from endstop.core.codec import loads
from endstop.core.messages import Call, Message
from endstop.core.model import ModelRequest
from endstop.models.local.chat import Chat, Turn, arguments_rule, control, json_rule, spaced

_MARKS = ("<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>")
_THINK, _END_THINK, _CALL, _END_CALL, _RESULT, _END_RESULT = map(control, _MARKS)
# The wording is that of the model's template, less today's date, which would make no two days' prompts the same.
_HEADER = "## Metadata\n\nKnowledge Cutoff Date: June 2025\nReasoning Mode: /no_think\n\n## Custom Instructions\n\n"
_BEFORE_TOOLS = (
    "\n\n### Tools\n\nYou may call one or more functions to assist with the user query.\n"
    "You are provided with function signatures within <tools></tools> XML tags:\n\n<tools>\n"
)
_AFTER_TOOLS = (
    "</tools>\n\nFor each function call, return a json object with function name and arguments within "
    f'{_CALL}{_END_CALL} XML tags:\n{_CALL}\n{{"name": <function-name>, "arguments": <args-json-object>}}\n'
    f"{_END_CALL}\n\n"
)


class SmolLM3Chat(Chat):
    marks = _MARKS
    prefill = f"{_THINK}\n\n{_END_THINK}\n"

    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        schema = request.options.schema
        # Asked for JSON, the model means to open a brace. Held to a bare number at that point, it writes any number.
        if schema is not None and not request.tools and schema.get("type") != "object":
            self.opening = '{"value": '
        self._heads = [f'{{"name": {spaced(spec.name)}, "arguments": ' for spec in request.tools]

    def turns(self) -> list[Turn]:
        first, *rest = self.messages
        head = _HEADER + first.text.rstrip() + self.schema_note()
        if tools := self.request.tools:
            listed = ({"name": it.name, "description": it.description, "parameters": it.parameters} for it in tools)
            head += _BEFORE_TOOLS + "".join(f"{spaced(each)}\n" for each in listed) + _AFTER_TOOLS
        return [("system", head), *map(self._turn, rest)]

    def _turn(self, message: Message) -> Turn:
        if message.role == "tool":
            return "user", f"{_RESULT}\n{message.text}\n{_END_RESULT}"
        if message.role != "assistant":
            return message.role, message.text
        calls = (f"{_CALL}\n{spaced({'name': it.tool, 'arguments': it.args})}\n{_END_CALL}" for it in message.calls)
        return "assistant", self.prefill + message.text.lstrip("\n") + "\n".join(calls)

    def grammar(self) -> str | None:
        if self.opening:
            return (
                f'start: {json.dumps(self.opening)} value "}}"\nvalue: {json_rule(self.request.options.schema or {})}'
            )
        return super().grammar()

    def grammar_with_tools(self) -> str:
        """The grammar of a reply that may call a tool.

        One call at most: given several, a small model makes up the results that the later ones need.

        Told to answer in JSON, the model often leaves a call's tags out, so the grammar makes that a call too.
        """
        schema, heads = self.request.options.schema, list(map(json.dumps, self._heads))
        tagged = f'{_CALL} "\\n" call "\\n" {_END_CALL}'
        rules = [
            f"start: TEXT | TEXT? {tagged} | call" if schema is None else f"start: {tagged} | {json_rule(schema)}",
            rf"TEXT: /(.|\n)+/ & ~(({' | '.join(heads)}) /(.|\n)*/)",
            "call: " + " | ".join(f'HEAD_{at} arguments_{at} "}}"' for at in range(len(heads))),
            *[f"HEAD_{at}: {head}" for at, head in enumerate(heads)],
            *[f"arguments_{at}: {arguments_rule(spec)}" for at, spec in enumerate(self.request.tools)],
        ]
        return "\n".join(rules)

    def prose(self, reply: str, *, ended: bool) -> str:
        if self.opening:
            return reply[len(self.opening) :].removesuffix("}")
        if self._is_bare_call(reply) or (not ended and any(head.startswith(reply) for head in self._heads)):
            return ""
        return reply.partition(_CALL)[0]

    def call(self, reply: str) -> Call | None:
        if not (written := reply if self._is_bare_call(reply) else reply.partition(_CALL)[2]):
            return None
        made = loads(written.removesuffix(_END_CALL))
        return Call(made["name"], made["arguments"])

    def _is_bare_call(self, reply: str) -> bool:
        return self.request.options.schema is None and reply.startswith(tuple(self._heads))
