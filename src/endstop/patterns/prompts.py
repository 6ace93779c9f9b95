"""How a pattern words its requests, and how it gets a reply that it can use.

A pattern keeps its wording in one `Prompts`, and takes `prompts={"name": "text"}` to replace any of it:

    PROMPTS = Prompts(critique="What is wrong with this answer to {task}? {answer}")

    async def pattern(run, task, *, prompts: Wording = None):
        say = PROMPTS.replaced(prompts)
        critique = await ask_text(run, say("critique", task=task, answer=...))
"""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import make_dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar, cast

from endstop.core.codec import Json, as_text, dumps, jsonable
from endstop.core.errors import UsageError, suggestion
from endstop.core.messages import Call, Message, assistant, correction, system
from endstop.core.model import DEFAULT_OPTIONS, Options, Reply
from endstop.core.outcome import Stop, Why
from endstop.core.reply_parsing import UnreadableReply, read_json
from endstop.core.transcript import Transcript
from endstop.kernel.run import Run
from endstop.tools.arguments import describe_errors

T = TypeVar("T")
Wording = Mapping[str, str] | None
Prompt = str | Iterable[Message]

TRIES = 3
# How a pattern ends when its own line of work led nowhere. One around it may try another.
DEAD_ENDS = (Why.NO_ANSWER, Why.ANSWER_REJECTED, Why.BLOCKED, Why.DEADLOCK, Why.FIXED_POINT, Why.REPEATED_PROPOSALS)

_FIELD = re.compile(r"\{\{(\w+)\}\}|\{([A-Za-z_]\w*)\}")
_UNUSABLE = assistant("(no usable reply)")  # providers refuse an empty message, and some need roles to alternate


class Prompts:
    """Named templates. `{word}` is a field, `{{word}}` is that text with single braces, and other braces are text."""

    def __init__(self, **templates: str) -> None:
        self.templates: Mapping[str, str] = templates

    def replaced(self, wording: Wording) -> "Prompts":
        if not isinstance(wording, Mapping | None):
            raise UsageError(f"`prompts` maps names to text. {suggestion('', self.templates)}")
        for name, text in (wording or {}).items():
            if name not in self.templates:
                raise UsageError(f"This pattern has no prompt {name!r}. {suggestion(str(name), self.templates)}")
            if not isinstance(text, str):
                raise UsageError(f"The prompt {name!r} must be text, not {text!r}.")
        return Prompts(**{**self.templates, **wording}) if wording else self

    def __call__(self, name: str, /, **fields: object) -> str:
        """The template, filled in one pass, so that braces in a field's value stay text."""

        def fill(found: re.Match[str]) -> str:
            if found[1]:
                return f"{{{found[1]}}}"
            if found[2] not in fields:
                raise UsageError(f"The prompt {name!r} has no field {found[0]}. {suggestion(found[2], fields)}")
            return as_text(jsonable(fields[found[2]]))

        return _FIELD.sub(fill, self.templates[name])


class BadReply(Stop):
    """The model gave no usable reply in the tries that it had. Uncaught, this ends the turn as `no_answer`."""

    def __init__(self, detail: str) -> None:
        super().__init__(Why.NO_ANSWER, detail)


def said(reply: Reply) -> Message:
    """The reply, as a message that can be sent back to any provider."""
    return reply.message if reply.message.parts else _UNUSABLE


def aside(run: Run) -> Run:
    """A handle for a part of the work: it has the agent's instructions, but not its output type or earlier turns."""
    first = working(run, "")[0]
    return run.scope(instructions=first.text if first.role == "system" else "")


def working(run: Run, text: str) -> Transcript:
    """`run.prompt(text)` for a reply that is not the final answer, so without the request for the output type."""
    messages = run.prompt(text)
    if not run.output or messages[0].role != "system":
        return messages
    own = messages[0].text.rpartition("\n\n")[0]  # that request is the last paragraph
    return Transcript([*([system(own)] if own else []), *messages[1:]])


async def ask_parsed(
    run: Run, prompt: Prompt, parse: Callable[[str], T], *, options: Options = DEFAULT_OPTIONS, tries: int = TRIES
) -> T:
    """`parse(reply)`. If the reply was cut, or `parse` raises `ValueError`, the model is told why and asked again."""
    messages, problem = working(run, prompt) if isinstance(prompt, str) else Transcript(prompt), ""
    for _ in range(tries):
        reply = await run.ask(messages, options=options)
        if not (problem := reply.problem):
            try:
                return parse(reply.text)
            except ValueError as error:
                problem = str(error)
        messages += [said(reply), correction(f"{problem} Try again.")]
    raise BadReply(f"The model gave no usable reply in {tries} tries. The last time: {problem}")


async def ask_text(run: Run, prompt: Prompt, *, options: Options = DEFAULT_OPTIONS, tries: int = TRIES) -> str:
    """A whole reply, stripped."""
    return await ask_parsed(run, prompt, str.strip, options=options, tries=tries)


async def ask_typed(
    run: Run,
    prompt: Prompt,
    kind: type[T],
    *,
    check: Callable[[T], object] | None = None,
    options: Options = DEFAULT_OPTIONS,
    tries: int = TRIES,
) -> T:
    """A reply of type `kind`, best a dataclass. `check` may raise `ValueError` to have the model asked again.

    The reply is for the pattern, so it is not streamed to the user.
    """
    schema = schema_of(kind)

    def parse(text: str) -> T:
        value = read_typed(text, kind)
        if check:
            check(value)
        return value

    return await ask_parsed(run.scope(quiet=True), prompt, parse, options=replace(options, schema=schema), tries=tries)


def schema_of(kind: object) -> dict[str, Json]:
    return _adapter(kind)[1]


def read_typed(reply: str, kind: type[T]) -> T:
    """The value of type `kind` that a reply gives. Raises `UnreadableReply` otherwise."""
    import pydantic

    adapter, schema = _adapter(cast(Hashable, kind))
    try:
        return cast(T, adapter.validate_json(dumps(read_json(reply, schema), exact_as_text=True)))
    except pydantic.ValidationError as error:
        problem = describe_errors([(each["loc"], each["msg"]) for each in error.errors()])
    except UnreadableReply as error:
        problem = str(error)
    raise UnreadableReply(f"{problem} Reply with JSON alone, fitting this schema: {dumps(schema)}")


async def ask_choice(run: Run, prompt: Prompt, choices: Iterable[str], *, options: Options = DEFAULT_OPTIONS) -> str:
    """One of `choices`, which the model gives as `{"choice": ...}`."""
    return str((await ask_typed(run, prompt, _choice(tuple(choices)), options=options)).choice)


async def answer(run: Run, prompt: Prompt, *, options: Options = DEFAULT_OPTIONS, tries: int = TRIES) -> Json:
    """A final answer that the output type, the guards and the `finish` rules accept."""
    messages = run.prompt(prompt) if isinstance(prompt, str) else Transcript(prompt)
    problem, why = "", Why.NO_ANSWER
    for _ in range(tries):
        reply = await run.ask(messages, options=replace(options, schema=run.output))
        problem, why = reply.problem, Why.NO_ANSWER
        if not problem:
            if not (checked := await run.finish(reply.text.strip())).objection:
                return checked.value
            problem, why = f"That answer was not accepted. {checked.objection}", Why.ANSWER_REJECTED
        messages += [said(reply), correction(f"{problem} Try again.")]
    raise Stop(why, f"The model gave no acceptable answer in {tries} tries. The last time: {problem}")


async def conclude(run: Run, task: str, found: object) -> Json:
    """What a pattern has found, as its answer. Only if that is not accepted is the model asked to restate it."""
    run.keep(opening := run.prompt(task))  # the next turn sees the task and the answer, and none of the attempts
    if not (checked := await run.finish(found)).objection:
        return checked.value
    draft = assistant(as_text(jsonable(found))) if found != "" else _UNUSABLE
    return await answer(run, opening + [draft, correction(f"That answer was not accepted. {checked.objection}")])


def one_of(choices: tuple[str, ...]) -> Any:
    """The type of a field that holds one of `choices`. A model may change its case, or write "2" as a number."""
    from pydantic import BeforeValidator

    spellings = {each.casefold(): each for each in choices} | {each: each for each in choices}

    def spelt(value: object) -> object:
        return spellings.get(str(value), spellings.get(str(value).strip().casefold(), value))

    return Annotated[Literal[choices], BeforeValidator(spelt)]


def signature(call: Call) -> str:
    """A call as text, which is the same whatever the order of its arguments."""
    return f"{call.tool}({dumps(dict(sorted(call.args.items())))})"


def may_write(run: Run, tool: str) -> bool:
    return all(spec.name != tool for spec in run.scope(read_only=True).tools)


def at_least(least: int, **settings: int) -> None:
    """Refuses a pattern's setting that is no whole number from `least` up."""
    for name, value in settings.items():
        if type(value) is not int or value < least:
            raise UsageError(f"`{name}` is {value!r}. Give a whole number from {least} up.")


def check_patterns(**settings: object) -> None:
    for name, value in settings.items():
        if not callable(value):
            raise UsageError(f"`{name}` is {value!r}. Give a pattern itself, such as endstop.patterns.react.")


@lru_cache(maxsize=256)
def _adapter(kind: Any) -> tuple[Any, dict[str, Json]]:
    import pydantic

    adapter = pydantic.TypeAdapter(kind)
    return adapter, adapter.json_schema()


@lru_cache(maxsize=256)
def _choice(choices: tuple[str, ...]) -> type[Any]:
    return make_dataclass("Choice", [("choice", one_of(choices))])
