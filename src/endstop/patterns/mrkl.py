"""MRKL (Karpas et al., 2022): a router gives the task to the one expert that fits it, or else to the model itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from endstop.core.errors import UsageError
from endstop.core.messages import correction
from endstop.core.model import DEFAULT_OPTIONS, Options
from endstop.kernel.run import Pattern, Run
from endstop.patterns.prompted import direct
from endstop.patterns.prompts import (
    TRIES,
    BadReply,
    Prompts,
    Wording,
    answer,
    ask_choice,
    check_patterns,
    said,
    working,
)
from endstop.patterns.sketch import sketch

GENERAL = "general"

PROMPTS = Prompts(
    route='Task: {task}\n\nWhich expert should take this task?\n{experts}\n\nReply as JSON: {"choice": "<name>"}',
    general="Anything that no other expert fits.",
    extract="{task}\n\nCall {tool} once, with the arguments that this task gives.",
    answer="{task}\n\nThe expert {tool} was given {args}, and replied:\n{result}\n\nAnswer from that reply.",
)


@dataclass(frozen=True)
class Expert:
    """A pattern that the router may choose. The router reads `description`."""

    name: str
    description: str
    pattern: Pattern


async def mrkl(
    run: Run,
    task: str,
    *,
    experts: Sequence[Expert] = (),
    fallback: Pattern = direct,
    options: Options = DEFAULT_OPTIONS,
    prompts: Wording = None,
) -> Any:
    """Every tool in scope is an expert, beside `experts`. Only the chosen tool can be called, and only once."""
    say = PROMPTS.replaced(prompts)
    check_patterns(fallback=fallback)
    if not all(isinstance(each, Expert) for each in experts):
        raise UsageError("`experts` is a list of Expert(name, description, pattern).")
    others = [*experts, Expert(GENERAL, say("general"), fallback)]
    described = {spec.name: spec.description for spec in run.tools} | {each.name: each.description for each in others}
    if len(described) < len(run.tools) + len(others):
        raise UsageError(f"Experts and tools need names of their own, and {GENERAL!r} is the fallback's.")
    choice = GENERAL
    if len(described) > 1:
        listed = "\n".join(f"- {name}: {description}" for name, description in described.items())
        choice = await ask_choice(run, say("route", task=task, experts=listed), described, options=options)
    graph = await sketch(run, "mrkl")
    await graph.add("task", [], task)
    await graph.add("expert", ["task"], choice, status="chosen", among=list(described))
    if expert := next((each for each in others if each.name == choice), None):
        return await expert.pattern(run, task)

    messages = working(run, say("extract", task=task, tool=choice))
    for _ in range(TRIES):
        reply = await run.ask(messages, tools=[choice], options=options)
        if [call.tool for call in reply.calls] == [choice]:
            break
        # Calls that are not run are not sent back either, since a provider wants each one answered.
        messages += [] if reply.calls else [said(reply)]
        messages += [correction(f"{reply.problem} Nothing was run. Make exactly one call of {choice}.".strip())]
    else:
        raise BadReply(f"The router chose {choice}, and the model made no single call of it in {TRIES} tries.")
    result = await run.call(call := reply.calls[0])
    if result.ok:
        run.offer(result.value)
    prompt = say("answer", task=task, tool=choice, args=call.args, result=result.text)
    return await answer(run, prompt, options=options)
