"""Toolformer's decoding (Schick et al., 2023): the model writes a call inside its text, and goes on from the result.

The text reads `She has [calculator(12 * 7) -> 84] 84 eggs.` Few chat APIs can continue a reply, so the model stops at
the arrow, and `84]` comes as the next message. `endstop.training` tunes a model on conversations of that shape.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from endstop.core.codec import Json, dumps, loads
from endstop.core.errors import CodecError
from endstop.core.messages import Call, Message, Text, assistant, correction, user
from endstop.core.model import Options, ToolSpec
from endstop.core.transcript import Transcript
from endstop.kernel.run import Run
from endstop.patterns.prompts import said

ARROW = "->"
GREEDY = Options(temperature=0)

_OPENING = re.compile(r" ?\[([\w.-]+)\(")
_CLOSING = re.compile(rf"\)(\]|\s*({ARROW}|\Z))")  # some APIs take no stop, and the model makes a result up
_WHOLE = re.compile(rf"( ?\[[\w.-]+\(.*?\)) {ARROW} (.*?)\]", re.DOTALL)


def _text_parameter(spec: ToolSpec) -> str | None:
    """A tool that takes one string is called with bare text, as in the paper. Any other takes a JSON object."""
    properties = spec.parameters.get("properties", {})
    names = [name for name, schema in properties.items() if isinstance(schema, dict) and schema.get("type") == "string"]
    return names[0] if len(properties) == 1 and names else None


def written(call: Call, tools: Iterable[ToolSpec]) -> str:
    """A call as it stands in text, up to the arrow."""
    name = next((_text_parameter(spec) for spec in tools if spec.name == call.tool), None)
    return f"[{call.tool}({call.args[name] if name else dumps(call.args)})"


def split_call(text: str, tools: Iterable[ToolSpec]) -> tuple[str, Call | None]:
    """The text before the call with which `text` ends, and that call. A malformed one raises `CodecError`."""
    specs = {spec.name: spec for spec in tools}
    if not (opening := next((found for found in _OPENING.finditer(text) if found[1] in specs), None)):
        return text, None
    if not (closing := _CLOSING.search(text, opening.end())):
        raise CodecError(f"the call of {opening[1]} has no closing bracket")
    name, inside = _text_parameter(specs[opening[1]]), text[opening.end() : closing.start()]
    args = {name: inside} if name else loads(inside or "{}")
    if not isinstance(args, dict):
        raise CodecError(f"the arguments of {opening[1]} must be a JSON object")
    return text[: opening.start()], Call(opening[1], args)


def conversation(prompt: str, text: str) -> list[Message]:
    """The messages in which a model would write `text`, whose calls have their results."""
    messages, start = [user(prompt)], 0
    for found in _WHOLE.finditer(text):
        messages += [assistant(f"{text[start : found.end(1)]} {ARROW}".lstrip()), user(f"{found[2]}]")]
        start = found.end()
    return [*messages, assistant(text[start:].lstrip())]


async def toolformer(
    run: Run, task: str, *, examples: Sequence[tuple[str, str]] = (), options: Options = GREEDY
) -> Json:
    """The model's text, less its calls. `examples` are prompts with annotated replies, for an untuned model."""
    *earlier, asked = run.prompt(task)
    messages = Transcript([*earlier, *(message for shot in examples for message in conversation(*shot)), asked])
    options, so_far = replace(options, stop=(*options.stop, ARROW)), ""
    while True:
        reply = await run.ask(messages, options=options)
        try:
            before, call = split_call(reply.text, run.tools)
            problem = reply.problem
        except CodecError as error:
            before, call, problem = "", None, f"That call cannot be read: {error}."
        if text := f"{so_far} {before.strip()}".strip():
            run.offer(text)
        if problem:
            messages += [said(reply), correction(f"{problem} Nothing was run. Try again.")]
        elif call:
            result, so_far = await run.call(call), text
            messages += [
                assistant(f"{before} {written(call, run.tools)} {ARROW}".lstrip()),
                Message("user", (Text(f"{result.text}]", source=call.tool, trusted=False),)),
            ]
        elif objection := (checked := await run.finish(text)).objection:
            messages += [reply.message, correction(f"That answer was not accepted. {objection} Write it all again.")]
            so_far = ""
        else:
            return checked.value
