"""A member of a team: a name that the policy sees as `actor`, and the scope that goes with it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol
from weakref import WeakSet

from endstop.core.budget import Budget
from endstop.core.errors import UsageError
from endstop.core.events import ROOT_ACTOR
from endstop.core.model import DEFAULT_OPTIONS, Model, Options
from endstop.kernel.pattern_wrappers import innermost
from endstop.kernel.run import Pattern
from endstop.patterns.methods.react import react
from endstop.patterns.prompts import at_least, schema_of
from endstop.teams.protocol import ALL, END, OVERSIGHT, USER

_NAME = re.compile(r"[A-Za-z][\w-]{0,63}", re.ASCII)
_RESERVED = (ALL, END, USER, OVERSIGHT, ROOT_ACTOR)


class AgentLike(Protocol):
    """What a role needs of an `Agent`. The runtime, which defines that class, is a layer above teams."""

    @property
    def name(self) -> str: ...
    @property
    def instructions(self) -> object: ...
    @property
    def pattern(self) -> Pattern: ...
    @property
    def output(self) -> object: ...
    @property
    def _setup(self) -> Any: ...
    def _check_can_be_inner(self) -> None: ...


def names(given: Iterable[str], what: str) -> tuple[str, ...]:
    listed = (given,) if isinstance(given, str) or not isinstance(given, Iterable) else tuple(given)
    if not all(isinstance(each, str) for each in listed):
        raise UsageError(f"{what} is a list of names, as text, not {given!r}.")
    return listed


@dataclass(frozen=True)
class Role:
    """One member of a team. Nothing that is said in a conversation changes a role.

    - `tools`: names among the agent's tools. By default it has none.
    - `budget`: for the whole conversation, restarts included.
    - `pattern`: how it works in its turn. A `Team` here is a nested team, and brings its members' tools.
    - `window`: how many messages it is shown. Those that it has not seen yet are shown in any case.
    - `needs`: facts that must be on the board before it speaks or is given work.
    - `restarts`: how often it may start a turn over, after which the model `standby` takes its place.
    - `chars`, `options`: the longest payload, and the sampling of the call that words a message.
    - `output`: the type of what it delivers. The payload is then that value, as JSON.
    - `recall`: how many of its own earlier calls it is shown, with their results.
    - `agent`: the one that `Role.of` made it of.
    """

    name: str
    instructions: str = ""
    _: KW_ONLY
    model: Model | str | None = None
    tools: Sequence[str] = ()
    budget: Budget | None = None
    pattern: Pattern = react
    window: int | None = None
    needs: Sequence[str] = ()
    restarts: int = 1
    standby: Model | str | None = None
    chars: int | None = None
    options: Options = DEFAULT_OPTIONS
    output: Any = None
    recall: int = 20
    agent: AgentLike | None = field(default=None, repr=False, compare=False)
    # The set-ups that have checked the settings of `agent`.
    _hosts: WeakSet[Any] = field(default_factory=WeakSet, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, agent: AgentLike, **options: Any) -> Role:
        """The agent as a role, with its name, instructions, model, tools, budget, pattern and output type.

        It works under the policy and guards of the agent that runs the team. `options` set the other fields.
        """
        if not hasattr(agent, "as_tool"):
            raise UsageError(f"Role.of takes an Agent, not {agent!r}.")
        if agent.name == ROOT_ACTOR and "name" not in options:
            raise UsageError("An agent needs a name to be a role, as in Agent(..., name='researcher').")
        agent._check_can_be_inner()
        setup = agent._setup
        own: dict[str, Any] = {"name": agent.name, "instructions": agent.instructions or "", "pattern": agent.pattern}
        own |= {"model": setup.models[0], "tools": sorted(setup.offered), "budget": setup.budget}
        own |= {"output": agent.output, "agent": agent, **options}
        return cls(**own)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and _NAME.fullmatch(self.name)) or self.name.lower() in _RESERVED:
            raise UsageError(
                f"A role cannot be named {self.name!r}. Use up to 64 ASCII letters, digits, _ and -, "
                f"a letter first, and none of: {', '.join(_RESERVED)}."
            )
        if not callable(self.pattern):
            raise UsageError(f"The pattern of {self.name} is {self.pattern!r}. Give `async def pattern(run, task)`.")
        if not isinstance(self.budget, Budget | None):
            raise UsageError(f"The budget of {self.name} is {self.budget!r}. Give one such as Budget(steps=10).")
        if self.output is str:
            self.__dict__.update(output=None)
        elif self.output is not None:
            _check_output(self.name, self.output)
        at_least(0, restarts=self.restarts, recall=self.recall)
        at_least(1, **{key: size for key, size in (("window", self.window), ("chars", self.chars)) if size is not None})
        tools = names(self.tools, f"`tools` of {self.name}") or [name for each in self.members for name in each.tools]
        self.__dict__.update(tools=tuple(dict.fromkeys(tools)), needs=names(self.needs, f"`needs` of {self.name}"))

    @property
    def members(self) -> tuple[Role, ...]:
        """The roles of the team that fills this role, if one does."""
        return tuple(getattr(innermost(self.pattern), "roles", ()))

    @property
    def family(self) -> list[str]:
        """Its name, and those of every role nested in it."""
        return [self.name, *(name for member in self.members for name in member.family)]


def _check_output(name: str, kind: Any) -> None:
    import pydantic

    try:
        schema_of(kind)
    except (pydantic.PydanticUserError, TypeError):
        advice = "Use a dataclass, a pydantic model or a plain type."
        raise UsageError(f"The output type of {name}, {kind!r}, has no JSON form. {advice}") from None
