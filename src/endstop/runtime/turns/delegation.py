"""An agent as another's tool or role. It runs as a branch of the caller: one journal, one policy, one budget above."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from endstop.core.codec import Json
from endstop.core.effects import Checked
from endstop.core.errors import UsageError
from endstop.guards import NoProgress
from endstop.kernel.pattern_wrappers import innermost
from endstop.kernel.run import Pattern, Run, Turn
from endstop.kernel.scope import Limit
from endstop.runtime.output import Output
from endstop.runtime.setup import Setup
from endstop.runtime.turns.runner import AgentSpec
from endstop.tools.tool import AnyTool, Tool, as_tool


class AgentTool(Tool[..., Any]):
    def __init__(self, setup: Setup, spec: AgentSpec, description: str) -> None:
        self.setup, self.pattern = setup, spec.pattern

        async def delegate(run: Run, task: str) -> Any:
            outer = run._scope
            # The caller's scope narrows this agent too, except in the tools that only this agent has.
            tools = frozenset(name for name in setup.offered if outer.allows(name) or name not in outer.reach)
            scope = replace(
                outer,
                limits=(*outer.limits, Limit(setup.budget)),
                tools=tools,
                reach=outer.reach | setup.offered,
                actor=setup.name,
                model=setup.models[0],
            )
            turn = Turn.nested(spec.instructions, task)
            turn.output, turn.inner = setup.output.schema if setup.output else None, partial(_check, setup.output)
            return await spec.pattern(replace(run, _scope=scope, _turn=turn), task)

        super().__init__(delegate, name=setup.name, description=description)
        self.inner = tuple(setup.tools[name] for name in setup.tools if name in setup.offered)


def _check(output: Output | None, answer: Json) -> Checked:
    try:
        if output:
            output.parse(answer := output.read(answer))
    except UsageError as error:
        return Checked(objection=str(error), misshapen=True)
    return Checked(answer)


def _agent_roles(pattern: Pattern) -> Iterator[Any]:
    """The roles that were made of agents, if the pattern is a team, and those of the teams nested in it."""
    for role in getattr(innermost(pattern), "roles", ()):
        if getattr(role, "agent", None):
            yield role
        yield from _agent_roles(getattr(role, "pattern", None))  # type: ignore[arg-type]


def with_members_tools(tools: Iterable[Callable[..., Any]], pattern: Pattern) -> list[AnyTool]:
    """`tools`, and those of the agents that are roles in the team `pattern`. One that several have is there once."""
    found = list(map(as_tool, tools))
    for tool in (as_tool(each) for role in _agent_roles(pattern) for each in role.agent.tools):
        if not any((each.name, each.handler.function) == (tool.name, tool.handler.function) for each in found):
            found.append(tool)
    return found


def check_delegates(caller: Setup, pattern: Pattern) -> None:
    """Check the agents that are tools or roles.

    Only the caller's gate stands, so an inner agent that counts on a protection of its own is refused.
    """
    tools = [tool for tool in caller.tools.values() if isinstance(tool, AgentTool)]
    roles = [role for each in (pattern, *(tool.pattern for tool in tools)) for role in _agent_roles(each)]
    for kind, name, inner in (
        *(("tool", tool.name, tool.setup) for tool in tools),
        *(("role", role.name, role.agent._setup) for role in roles),
    ):
        lost = {
            "policy": inner.policy and (not caller.policy or caller.policy.digest != inner.policy.digest),
            "guards": any(each not in caller.guards for each in inner.own_guards if not isinstance(each, NoProgress)),
            "deps": inner.deps is not None and inner.deps is not caller.deps,
            "secrets": not inner.secrets.items() <= caller.secrets.items(),
            "history": inner.history not in (None, caller.history),
            "fallback": len(inner.models) > 1,
            "mode": inner.mode == "dry_run" != caller.mode,
            "distinct_approvers": inner.distinct_approvers and not caller.distinct_approvers,
            "approval_seconds": inner.approval_seconds not in (None, caller.approval_seconds),
        }
        if names := [setting for setting, differs in lost.items() if differs]:
            raise UsageError(
                f"As a {kind}, {name} runs under its caller's settings, and would lose its own {', '.join(names)}. "
                f"Move them to the caller. Rules can tell the two apart: actor == {name!r}."
            )
    for role in roles:
        role._hosts.add(caller)
