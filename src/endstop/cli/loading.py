"""Finds an agent from `module:attribute` or `file.py:attribute`."""

import dataclasses
from typing import Annotated, Any

import typer

from endstop.core.errors import UsageError, suggestion
from endstop.core.loading import load_module
from endstop.runtime.agent import Agent

AgentName = Annotated[str, typer.Argument(metavar="AGENT", help="module:attribute or file.py:attribute.")]
ModelName = Annotated[
    str | None, typer.Option("--model", metavar="NAME", help="Another model, such as openai:NAME or local.")
]
AgentJournal = Annotated[
    str | None, typer.Option("--journal", metavar="PATH", help="Another journal than the agent's own.")
]


def load_agent(name: str, **changes: Any) -> Agent[Any]:
    """The agent that `name` points to, with each of `changes` that is not `None` in place of its own field."""
    source, colon, attribute = name.rpartition(":")
    if not (source and colon and attribute):
        raise UsageError(
            f"An agent is named module:attribute or file.py:attribute, as in agent.py:agent, not {name!r}."
        )
    module = load_module(source)
    agent = getattr(module, attribute, None)
    if not isinstance(agent, Agent):
        found = f"is a {type(agent).__name__}, not an Agent" if hasattr(module, attribute) else "does not exist"
        agents = [key for key, value in vars(module).items() if isinstance(value, Agent)]
        advice = suggestion(attribute, agents) if agents else f"Add `{attribute} = Agent(...)` at the top level."
        raise UsageError(f"{attribute!r} in {source} {found}. {advice}")
    changes = {field: value for field, value in changes.items() if value is not None}
    return dataclasses.replace(agent, **changes) if changes else agent
