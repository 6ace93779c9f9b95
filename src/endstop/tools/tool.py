"""A tool: what the model is told, how arguments are checked, and the code that runs."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from endstop.core.codec import Json
from endstop.core.errors import ToolError, UsageError, suggestion
from endstop.core.model import ToolSpec
from endstop.core.results import TOOL_EFFECTS, ToolEffect
from endstop.kernel.run import Run
from endstop.tools.arguments import Binder, bind_schema, bind_signature, injected_parameters

P = ParamSpec("P")
R = TypeVar("R")

_NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)


@dataclass(frozen=True)
class Retry:
    """Up to `attempts` tries in all. The wait is random, up to `first` seconds and then twice as long each time."""

    attempts: int = 3
    first: float = 0.5
    longest: float = 30.0

    def __post_init__(self) -> None:
        if self.attempts < 1 or self.first < 0 or self.longest < 0:
            raise UsageError(f"{self} needs at least one attempt, and waits from 0 up.")

    def ceiling(self, failures: int) -> float:
        return float(min(self.longest, self.first * 2 ** min(failures - 1, 30)))


@dataclass(frozen=True)
class ToolContext:
    """Annotate a parameter with this to be given it. The model never sees that parameter.

    `key` is an idempotency key: the same on every attempt at this call, in any process, and for no other call.
    """

    run_id: str
    key: str
    actor: str
    context: Mapping[str, Json]
    deps: Any = field(repr=False)
    _secrets: Mapping[str, str] = field(repr=False)

    def secret(self, name: str) -> str:
        if name not in self._secrets:
            raise ToolError(f"The secret {name!r} is not set. Give it as Agent(secrets={{{name!r}: ...}}).")
        return self._secrets[name]


class ToolOptions(TypedDict, total=False):
    effect: ToolEffect
    name: str
    description: str
    schema: dict[str, Json]
    timeout: float | None
    retry: Retry | None
    reconcile: Callable[..., Any] | None


class Hook:
    """A function that takes a tool's arguments by name, and a `ToolContext` or a `Run` where it asks for one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.injected = injected_parameters(function, (ToolContext, Run))

    def bound(self, arguments: Mapping[str, Any], given: Callable[[type], object]) -> Callable[[], Any]:
        return partial(self.function, **{**arguments, **{name: given(kind) for name, kind in self.injected.items()}})


class Tool(Generic[P, R]):
    """Made by `tool`. Calling it calls the function directly, with no gate."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        effect: ToolEffect = "write",
        name: str = "",
        description: str = "",
        schema: dict[str, Json] | None = None,
        timeout: float | None = None,
        retry: Retry | None = None,
        reconcile: Callable[..., Any] | None = None,
    ) -> None:
        if not callable(function):
            raise UsageError(f"A tool is a function, not {function!r}. For options, write @tool(effect='read').")
        self.name: str = name or getattr(function, "__name__", "")
        if not _NAME.fullmatch(self.name):
            raise UsageError(f"{self.name!r} cannot name a tool. Give name=, of up to 128 letters, digits, _ . and -.")
        if effect not in TOOL_EFFECTS:
            raise UsageError(f"{self.name} cannot have the effect {effect!r}. {suggestion(str(effect), TOOL_EFFECTS)}")
        if timeout is not None and not timeout > 0:
            raise UsageError(f"The timeout of {self.name} is {timeout!r}. Give seconds above 0, or None.")
        if retry and effect == "write":
            raise UsageError(
                f"{self.name} is a write, so a retry could repeat it. If that is safe, it is 'idempotent'."
            )
        self.handler, self.reconcile = Hook(function), Hook(reconcile) if reconcile else None
        self.inline = Run in self.handler.injected.values()
        if self.inline and (timeout or not inspect.iscoroutinefunction(function)):
            raise UsageError(
                f"{self.name} takes a Run, so it must be async, and is limited by a budget, not a timeout."
            )
        self.effect: ToolEffect = "read" if self.inline else effect
        self.timeout, self.retry = timeout, retry or Retry(3 if effect == "idempotent" else 1)
        self.bind: Binder
        if schema is None:
            schema, self.bind = bind_signature(function, self.name, self.handler.injected)
        else:
            schema, self.bind = bind_schema(schema, self.name)
        written = function.func if isinstance(function, partial) else function
        self.spec = ToolSpec(self.name, description or inspect.getdoc(written) or "", schema)
        self.__doc__, self.__name__ = self.spec.description, self.name

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.handler.function(*args, **kwargs)
        return result

    def __repr__(self) -> str:
        return f"<Tool {self.name} ({self.effect})>"


AnyTool = Tool[..., Any]


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool of a typed function, sync or async, or of a JSON `schema` and a handler that takes keywords.

    - `effect`: `read` changes nothing, `idempotent` is safe to repeat with the same key, and `write` is neither.
    - `timeout`: seconds for each attempt. A write that times out is in doubt.
    - `retry`: for a read or an idempotent call that times out, or raises anything but `ToolError`.
    - `reconcile`: takes the same arguments and says whether a call in doubt happened, with a `Resolve` or `None`.

    A function that takes a `Run` runs as a branch of the pattern: it is a read whose own calls are gated one by one.
    """
    return partial(Tool, **options) if function is None else Tool(function, **options)


def as_tool(given: Callable[..., Any]) -> AnyTool:
    return given if isinstance(given, Tool) else Tool(given)
