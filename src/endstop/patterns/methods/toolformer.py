"""Toolformer's decoding (Schick et al., 2023): the model writes a call inside its text, and goes on from the result.

The text reads `She has [calculator(12 * 7) -> 84] 84 eggs.` Few chat APIs can continue a reply, so a reply is read up
to its first call, and `84]` comes as the next message. What the model wrote past that call is its own invention, and
is dropped. `endstop.training` tunes a model on conversations of that shape.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from endstop.core.codec import Json, dumps, loads
from endstop.core.errors import CodecError
from endstop.core.messages import Call, Message, Text, assistant, correction, user
from endstop.core.model import Options, ToolSpec
from endstop.core.reply_parsing import refuses
from endstop.core.transcript import Transcript
from endstop.kernel.run import Run
from endstop.patterns.prompts import TRIES, BadReply, Prompts, Wording, may_write, said

ARROW = "->"
GREEDY = Options(temperature=0)
PROMPTS = Prompts(
    tools="You can use a tool in the middle of a sentence. Write the call in square brackets, then an arrow, and stop "
    "there. The next message is the result: go on with your sentence from it. Never write a result yourself.\n"
    "The calls:\n{tools}\n\n{task}"
)

_UNCLEAR = (
    "That call would change something, and you may only be quoting it. "
    f"To make it, send it alone, followed by {ARROW}. To answer, leave it out."
)
_ARROWS = r"(?:--?>|=>|[→⟶⇒=])"
_OPENING = re.compile(r" ?\[([\w.-]+)\(")
_CLOSING = re.compile(rf"\)(\]|\s*({_ARROWS}|\Z))")
_WHOLE = re.compile(rf"( ?\[[\w.-]+\(.*?\)) {ARROW} (.*?)\]", re.DOTALL)
_MISSPELT = re.compile(rf"\[([\w.-]+)[: ][^\]\n]{{0,500}}?{_ARROWS}")
_WITH_RESULT = re.compile(rf"(\[?)(?<![\w.-])([\w.-]+)\([^\n]{{0,500}}?\)[`*]*\s*({_ARROWS})")


def _text_parameter(spec: ToolSpec) -> str | None:
    """The name of a tool's one text parameter, if that is all it has.

    A tool that takes one string is called with bare text, as in the paper. Any other takes a JSON object.
    """
    properties = spec.parameters.get("properties", {})
    names = [name for name, schema in properties.items() if isinstance(schema, dict) and schema.get("type") == "string"]
    return names[0] if len(properties) == 1 and names else None


def written(call: Call, tools: Iterable[ToolSpec]) -> str:
    """A call as it stands in text, up to the arrow."""
    name = next((_text_parameter(spec) for spec in tools if spec.name == call.tool), None)
    return f"[{call.tool}({call.args[name] if name else dumps(call.args)})"


def split_call(text: str, tools: Iterable[ToolSpec]) -> tuple[str, Call | None]:
    """The text before the first call, and that call. A malformed one, or a made-up result, raises `CodecError`."""
    specs = {name: spec for spec in tools for name in (spec.name.casefold(), spec.name)}
    opening = next((found for found in _OPENING.finditer(text) if found[1].casefold() in specs), None)
    before = text[: opening.start()] if opening else text
    for bracket, name, arrow in _WITH_RESULT.findall(before):
        if name.casefold() in specs:
            raise CodecError(f"a call begins with a square bracket, as in [{name}(...) {ARROW}")
        if bracket and arrow != "=":
            raise CodecError(f"there is no tool {name}")
    for name in _MISSPELT.findall(before):
        if name.casefold() in specs:
            raise CodecError(f"a call has its arguments in round brackets, as in [{name}(...) {ARROW}")
    if not opening:
        return text, None
    if not (closing := _CLOSING.search(text, opening.end())):
        raise CodecError(f"the call of {opening[1]} has no closing bracket")
    spec = specs.get(opening[1]) or specs[opening[1].casefold()]
    return before, Call(spec.name, _arguments(spec, text[opening.end() : closing.start()]))


def _arguments(spec: ToolSpec, inside: str) -> dict[str, Json]:
    if name := _text_parameter(spec):
        with suppress(CodecError):  # untuned models quote the text, or name it
            if isinstance(quoted := loads(inside.removeprefix(f"{name}=")), str):
                return {name: quoted}
        return {name: inside}
    if not isinstance(args := loads(inside or "{}"), dict):
        raise CodecError(f"the arguments of {spec.name} must be a JSON object")
    return args


def conversation(prompt: str, text: str) -> list[Message]:
    """The messages in which a model would write `text`, whose calls have their results."""
    messages, start = [user(prompt)], 0
    for found in _WHOLE.finditer(text):
        messages += [assistant(f"{text[start : found.end(1)]} {ARROW}".lstrip()), user(f"{found[2]}]")]
        start = found.end()
    return [*messages, assistant(text[start:].lstrip())]


async def toolformer(
    run: Run,
    task: str,
    *,
    examples: Sequence[tuple[str, str]] = (),
    tuned: bool = False,
    options: Options = GREEDY,
    prompts: Wording = None,
) -> Json:
    """The model's text, less its calls. Unless it is `tuned`, the model is told its tools and how to call them.

    `examples` are prompts with annotated replies.
    """
    say = PROMPTS.replaced(prompts)
    offer = "\n".join(map(_offer, run.tools))
    *earlier, asked = run.prompt(say("tools", tools=offer, task=task) if offer and not tuned else task)
    messages = Transcript([*earlier, *(message for shot in examples for message in conversation(*shot)), asked])
    so_far, results, failures = "", dict[str, str](), 0
    while True:
        reply = await run.ask(messages, options=options)
        try:
            before, call = split_call(fresh := _without_repeats(reply.text, results), run.tools)
            is_unclear = call and may_write(run, call.tool) and _may_be_quoted(before, fresh[len(before) :])
            problem = reply.problem or (_UNCLEAR if is_unclear else "")
        except CodecError as error:
            before, call, problem = "", None, f"That call cannot be read: {error}."
        before = f"{before.strip()} ".removeprefix(f"{so_far} ").strip()  # an untuned model may begin its text again
        if text := f"{so_far} {before}".strip():
            run.offer(text)
        if (failures := failures + 1 if problem else 0) == TRIES:
            raise BadReply(f"The model gave no usable reply in {TRIES} tries. The last time: {problem}")
        if problem:
            messages += [said(reply), correction(f"{problem} Nothing was run. Try again.")]
        elif call:
            result, so_far = await run.call(call), text
            results[written(call, run.tools)] = result.text
            messages += [
                assistant(f"{before} {written(call, run.tools)} {ARROW}".lstrip()),
                Message("user", (Text(f"{result.text}]", source=call.tool, trusted=False),)),
            ]
        elif objection := (checked := await run.finish(text)).objection:
            messages += [reply.message, correction(f"That answer was not accepted. {objection} Write it all again.")]
            so_far = ""
        else:
            return checked.value


def _may_be_quoted(before: str, rest: str) -> bool:
    """Whether the call that begins `rest` is refused, set off as a quotation or code, or passed over with no arrow."""
    closing, line = _CLOSING.search(rest), before.rpartition("\n")[2]
    is_passed_over = bool(closing and not re.match(rf"\s*(?:{_ARROWS}|\Z)", rest[closing.start() + 1 :].lstrip("]")))
    is_set_off = line.lstrip().startswith(">") or before.count("`") % 2 or line.count('"') % 2 or line.endswith("“")
    return bool(is_passed_over or is_set_off or refuses(before))


def _offer(spec: ToolSpec) -> str:
    name, about = _text_parameter(spec), " ".join(spec.description.split())
    if name or not spec.parameters.get("properties"):
        return f"[{spec.name}({f'<{name}>' if name else ''}) {ARROW}   {about}"
    return f"[{spec.name}(<JSON object>) {ARROW}   {about} The object's schema: {dumps(spec.parameters)}"


def _without_repeats(text: str, results: dict[str, str]) -> str:
    """Takes out the calls that the model only quotes, with their true results. Any other result raises `CodecError`."""
    for call, result in results.items():
        quoted = rf" ?{re.escape(call)}\s*{_ARROWS}\s*"
        text = re.sub(rf"{quoted}{re.escape(result)}\s*\]", "", text)
        if re.search(rf"{quoted}[^\]\s][^\]]*\]", text):
            raise CodecError(f"{call}] has been made, and you wrote another result than it gave")
    return text
