"""A member of a team: a name that the policy sees as `actor`, and the scope that goes with it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

from endstop.core.budget import Budget
from endstop.core.errors import UsageError
from endstop.core.events import ROOT_ACTOR
from endstop.core.model import DEFAULT_OPTIONS, Model, Options
from endstop.kernel.run import Pattern
from endstop.patterns.prompts import at_least
from endstop.patterns.react import react
from endstop.teams.protocol import ALL, END, OVERSIGHT, USER

_NAME = re.compile(r"[A-Za-z][\w-]{0,63}", re.ASCII)
_RESERVED = (ALL, END, USER, OVERSIGHT, ROOT_ACTOR)


def names(given: Iterable[str], what: str) -> tuple[str, ...]:
    listed = (given,) if isinstance(given, str) or not isinstance(given, Iterable) else tuple(given)
    if not all(isinstance(each, str) for each in listed):
        raise UsageError(f"{what} is a list of names, as text, not {given!r}.")
    return listed


def innermost(pattern: Pattern) -> Pattern:
    """What is inside wrappers such as `atomic(...)` and `partial(reflexion, pattern=...)`."""
    inner = pattern.keywords.get("pattern") if isinstance(pattern, partial) else getattr(pattern, "__wrapped__", None)
    return pattern if inner is None else innermost(inner)


@dataclass(frozen=True)
class Role:
    """Nothing that is said in a conversation changes a role.

    - `tools`: names among the agent's tools. By default it has none.
    - `budget`: for the whole conversation, restarts included.
    - `pattern`: how it works in its turn. A `Team` here is a nested team, and brings its members' tools.
    - `window`: how many messages it is shown. Those that it has not seen yet are shown in any case.
    - `needs`: facts that must be on the board before it speaks or is given work.
    - `restarts`: how often it may start a turn over, after which the model `standby` takes its place.
    - `chars`, `options`: the longest payload, and the sampling of the call that words a message.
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
        at_least(0, restarts=self.restarts)
        at_least(1, **{key: size for key, size in (("window", self.window), ("chars", self.chars)) if size is not None})
        tools = names(self.tools, f"`tools` of {self.name}") or [name for each in self.members for name in each.tools]
        self.__dict__.update(tools=tuple(dict.fromkeys(tools)), needs=names(self.needs, f"`needs` of {self.name}"))

    @property
    def members(self) -> tuple["Role", ...]:
        """The roles of the team that fills this role, if one does."""
        return tuple(getattr(innermost(self.pattern), "roles", ()))

    @property
    def family(self) -> list[str]:
        """Its name, and those of every role nested in it."""
        return [self.name, *(name for member in self.members for name in member.family)]
