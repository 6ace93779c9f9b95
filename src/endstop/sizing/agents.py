"""Classifies an agent by what is enforced of it. Whatever nothing bounds counts as unbounded."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from endstop.core.budget import Budget
from endstop.core.errors import UsageError, suggestion
from endstop.kernel.run import Pattern
from endstop.patterns.methods.react import react
from endstop.policy import Policy
from endstop.policy.frames import recursion, stack_move
from endstop.proof.verdicts import loaded
from endstop.runtime.agent import Agent
from endstop.runtime.setup import PolicySource, Setup
from endstop.runtime.turns.delegation import AgentTool
from endstop.sizing.classes import Classification, Construct, add_up
from endstop.sizing.policy_state import policy_constructs
from endstop.teams import Role, Team
from endstop.tools.human_input import ask_user, hand_off
from endstop.tools.tool import AnyTool

_STORES = ("endstop.memory.", "endstop.tools.ready.files")
_POLICY_ALONE = "This is the policy alone. An agent adds its history, pattern, tools and budget: classify that too."


def classify(subject: Agent[Any] | PolicySource, *, stores: Iterable[str] = ()) -> Classification:
    """The class of an agent, or of a policy's own state machine.

    Tools of your own count as the world outside. Name in `stores` those that keep something for the agent to read back.
    """
    stores = (stores,) if isinstance(stores, str) else tuple(stores)
    if not isinstance(subject, Agent):
        policy = loaded(subject)
        return add_up([*policy_constructs(policy), *_named_stores(stores, policy.tools)], _POLICY_ALONE)
    setup = subject._setup
    parts = [_history(setup), *_pattern(subject.pattern, "pattern", setup.policy), *_named_stores(stores, setup.tools)]
    parts += [part for tool in setup.tools.values() if _is_callable(setup, tool) for part in _tool(tool, setup.policy)]
    if setup.policy and setup.mode == "shadow" and setup.policy.frames:
        why = "The policy is not enforced, so nothing keeps a frame from its caller."
        parts.append(Construct("shadow mode", "unbounded", why, "Use mode='enforce'."))
    parts += policy_constructs(setup.policy) if setup.policy else []
    limit = _limit(setup.budget)
    return add_up(parts, _bounded(limit), is_bounded=bool(limit))


def _history(setup: Setup) -> Construct:
    if setup.history is None:
        why = "Every message is kept, and the model can read any of them again."
        why += " `window=` is no bound: it never drops the newest exchange, whatever its size." if setup.window else ""
        return Construct("history", "unbounded", why, "Give Agent(history=N).")
    why = f"The model sees its last {setup.history} replies at most, in a prompt of limited size."
    return Construct("history", "finite", why)


def _named_stores(stores: Iterable[str], known: Iterable[str]) -> Iterator[Construct]:
    for name in stores:
        if name not in known:
            raise UsageError(f"{name!r} is named as a store, but is no tool. {suggestion(name, known)}")
        yield _store(name)


def _store(name: str) -> Construct:
    why = "It writes to a store that grows without limit, any part of which can be read back."
    return Construct(f"tool {name}", "unbounded", why, "Take the tool away, and keep the store read-only.")


def _is_callable(setup: Setup, tool: AnyTool) -> bool:
    policy = setup.policy
    return not policy or setup.mode == "shadow" or not policy.rules_for(tool.name).barred


def _tool(tool: AnyTool, policy: Policy | None) -> Iterator[Construct]:
    function = tool.handler.function
    module = getattr(function.func if isinstance(function, partial) else function, "__module__", None) or ""
    if isinstance(tool, AgentTool):
        yield from _pattern(tool.pattern, f"pattern of {tool.name}", policy)
    elif module.startswith(_STORES):
        why = "It reads a store and changes nothing, which is to look at the world."
        yield Construct(f"tool {tool.name}", "finite", why) if tool.effect == "read" else _store(tool.name)
    elif tool.inline and tool not in (ask_user, hand_off):
        why = "It takes a Run, so it is part of the controller, and nothing limits what its Python keeps."
        yield Construct(f"tool {tool.name}", "unbounded", why, "Make it a plain tool or a frame.")


def _pattern(pattern: Pattern, name: str, policy: Policy | None) -> Iterator[Construct]:
    if type(pattern) is Team:  # a subclass may keep anything
        yield from _team(pattern, policy)
    elif pattern is react:
        yield Construct(name, "finite", "ReAct keeps nothing but the conversation.")
    else:
        why = "It is Python, and nothing limits what it keeps or puts in a prompt."
        yield Construct(name, "unbounded", why, "Use react, with frames for sub-tasks.")


def _team(team: Team, policy: Policy | None) -> Iterator[Construct]:
    yield Construct(f"team {team.name}", "finite", "Its protocol has finitely many phases, and its board fixed slots.")
    if team.oversight.memory is not None:
        why = "The members share a memory that grows without limit."
        yield Construct(f"lessons of {team.name}", "unbounded", why, "Give the team's Oversight no memory.")
    for role in team.roles:
        yield from _pattern(role.pattern, f"pattern of {role.name}", policy)
        if role.window is None:
            why = "It can read again every message that the team has sent it."
            yield Construct(f"messages of {role.name}", "unbounded", why, "Give Role(window=N).")
    if len(stacked := [role.name for role in team.roles if policy and _has_stack(role, policy)]) > 1:
        why = "They communicate, and each can nest frames without limit. Two stacks can act as a tape."
        yield Construct(f"members {' and '.join(stacked)}", "unbounded", why, "Give recursive frames to one member.")


def _has_stack(role: Role, policy: Policy) -> bool:
    return bool(recursion(policy, [name for name in role.tools if stack_move(policy, name) > 0]))


def _limit(budget: Budget) -> str:
    """The budget's limit that bounds a run, if any.

    Seconds, cost and steps for each turn bound no run: a model may be instant or free, and turns never end.
    """
    if budget.steps is not None and not budget.per_turn:
        return f"{budget.steps} model calls"
    return "" if budget.tokens is None else f"{budget.tokens} tokens"


def _bounded(limit: str) -> str:
    if not limit:
        return "The budget limits neither steps nor tokens, so it changes nothing."
    return (
        f"A run has at most {limit}, so the model has finitely many ways to act, and each question about those is "
        "decidable by listing them. That is seldom practical, and a resume with a larger budget undoes it."
    )
