"""An agent as another agent's tool. It runs as a branch of the caller: one journal, one policy, one budget above."""

from dataclasses import replace
from functools import partial
from typing import Any

from endstop.core.codec import Json
from endstop.core.effects import Checked
from endstop.core.errors import UsageError
from endstop.guards import NoProgress
from endstop.kernel.run import Run, Turn
from endstop.kernel.scope import Limit
from endstop.runtime.output import Output
from endstop.runtime.setup import Setup
from endstop.runtime.turns.runner import Script
from endstop.tools.tool import Tool


class AgentTool(Tool[..., Any]):
    def __init__(self, setup: Setup, script: Script, description: str) -> None:
        self.setup, self.pattern = setup, script.pattern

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
            turn = Turn.nested(script.instructions, task)
            turn.output, turn.inner = setup.output.schema if setup.output else None, partial(_check, setup.output)
            return await script.pattern(replace(run, _scope=scope, _turn=turn), task)

        super().__init__(delegate, name=setup.name, description=description)
        self.inner = tuple(setup.tools[name] for name in setup.tools if name in setup.offered)


def _check(output: Output | None, answer: Json) -> Checked:
    try:
        if output:
            output.parse(answer := output.read(answer))
    except UsageError as error:
        return Checked(objection=str(error), misshapen=True)
    return Checked(answer)


def check_delegates(caller: Setup) -> None:
    """Only the caller's gate stands, so an inner agent that counts on a protection of its own is refused."""
    for inner in (tool.setup for tool in caller.tools.values() if isinstance(tool, AgentTool)):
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
        if names := [name for name, differs in lost.items() if differs]:
            raise UsageError(
                f"As a tool, {inner.name} runs under its caller's settings, and would lose its own {', '.join(names)}. "
                f"Move them to the caller. Rules can tell the two apart: actor == {inner.name!r}."
            )
