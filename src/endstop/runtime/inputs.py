"""What a caller gives a run: its id, its task and its settings. Each is refused before anything is journalled."""

import inspect
import math
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from endstop.core.budget import Budget
from endstop.core.codec import Json, jsonable
from endstop.core.errors import UsageError, suggestion
from endstop.core.events import Settings
from endstop.core.messages import Message
from endstop.core.model import Options
from endstop.gate.ledger import Ledger
from endstop.runtime.earlier_messages import EarlierMessage, read_earlier
from endstop.runtime.engine.log import check_run_id
from endstop.runtime.model.model_call import price_of
from endstop.runtime.setup import Setup

Instructions = str | Callable[[Mapping[str, Any]], str]

MAX_TASK_CHARS = 10_000_000


def new_run_id(given: str | None) -> str:
    return secrets.token_hex(6) if given is None else check_run_id(given)


def check_task(task: object) -> None:
    if not isinstance(task, str):
        raise UsageError(
            f"A task is text, not a {type(task).__name__}. Put data in `context`, or write it out as JSON."
        )
    if len(task) > MAX_TASK_CHARS:
        raise UsageError(
            f"The task has {len(task)} characters, and the limit is {MAX_TASK_CHARS}. Offer it through a tool."
        )


def written(instructions: Instructions, context: dict[str, Json]) -> str:
    """The text of instructions that may be a function of the run's context."""
    text = of_context("instructions", instructions, context) if callable(instructions) else instructions
    if not isinstance(text, str):
        raise UsageError(f"`instructions` is text, or a function that returns text, not a {type(text).__name__}.")
    return text


def of_context(name: str, function: Callable[[Mapping[str, Any]], Any], context: dict[str, Json]) -> Any:
    if inspect.iscoroutinefunction(function):
        raise UsageError(f"`{name}` cannot be async. Await it yourself, and give the result to run() or send().")
    try:
        return function(jsonable(context))
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # it was raised inside the function
            raise
        raise UsageError(f"`{name}` is called with the run's context, as in `lambda context: ...`: {error}.") from None


def check_options(options: Options | None) -> None:
    if not isinstance(options, Options | None):
        raise UsageError(f"Expected Options, such as Options(temperature=0.2), found {options!r}.")
    if options is None:
        return
    if options.schema is not None:
        raise UsageError("An agent's or a run's options hold no schema. Give the agent a type, as output=Answer.")
    warmth, longest = options.temperature, options.max_tokens
    if warmth is not None and not (type(warmth) in (int, float) and 0 <= warmth < math.inf):
        raise UsageError(f"The temperature is {warmth!r}. Give a number from 0 up.")
    if longest is not None and not (type(longest) is int and longest > 0):
        raise UsageError(f"max_tokens is {longest!r}. Give a whole number from 1 up.")
    if not (options.seed is None or type(options.seed) is int):
        raise UsageError(f"The seed is {options.seed!r}. Give a whole number.")
    if type(options.logprobs) is not bool:
        raise UsageError(f"logprobs is {options.logprobs!r}. Give True or False.")
    if not (isinstance(options.stop, list | tuple) and all(each and isinstance(each, str) for each in options.stop)):
        raise UsageError(f"stop is {options.stop!r}. Give a list of texts, of which none is empty.")


def changed_settings(
    setup: Setup, now: Settings, context: dict[str, Json], instructions: Instructions | None, options: Options | None
) -> Settings:
    """A run's settings, with those that a caller has given in place of the old."""
    check_options(options)
    text = now.instructions if instructions is None else setup.scrub(written(instructions, context))
    return replace(
        now, instructions=text, options=replace(options, stop=tuple(options.stop)) if options else now.options
    )


def opening_settings(
    setup: Setup,
    context: dict[str, Json],
    standing: Instructions,
    messages: Iterable[EarlierMessage],
    instructions: Instructions | None,
    options: Options | None,
) -> tuple[Settings, tuple[Message, ...]]:
    """A new run's settings and its earlier messages. `standing` are the agent's instructions."""
    settings = changed_settings(setup, Settings(), context, instructions, options)
    if messages == ():
        return settings, ()
    whole = "\n\n".join([setup.scrub(written(standing or "", context)), settings.instructions])
    return settings, read_earlier(setup, messages, whole)


def budget_in_force(setup: Setup, ledger: Ledger) -> Budget:
    """What a resume of the run by this agent would go by."""
    return ledger.grant_under(setup.budget) or setup.budget


def check_budget(setup: Setup, budget: Budget | None) -> None:
    if not isinstance(budget, Budget | None):
        raise UsageError(f"Expected a Budget, such as Budget(steps=30), found {budget!r}.")
    for model in setup.models if budget and budget.cost is not None else ():
        price_of(model, 1, 1)
    for name in (budget and budget.calls) or ():
        if name not in setup.tools:
            raise UsageError(f"The budget limits calls of {name!r}, which is no tool. {suggestion(name, setup.tools)}")
