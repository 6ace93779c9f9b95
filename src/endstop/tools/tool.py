"""A tool: what the model is told, how arguments are checked, and the code that runs."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from endstop.core.codec import Json
from endstop.core.errors import ToolError, UsageError, suggestion
from endstop.core.model import ToolSpec
from endstop.core.results import TOOL_EFFECTS, ToolEffect
from endstop.gate.calls import CallRecord
from endstop.kernel.run import Run
from endstop.tools.arguments import Binder, bind_schema, bind_signature, injected_parameters
from endstop.tools.docstrings import split_docstring, with_descriptions
from endstop.tools.resilience import Breaker, RateLimit, Retry

P = ParamSpec("P")
R = TypeVar("R")

_NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)


@dataclass(frozen=True)
class ToolContext:
    """What a tool may know of its call.

    Annotate a parameter with this to be given it. The model never sees that parameter.

    `key` is an idempotency key: the same on every attempt at this call, in any process, and for no other call.
    `calls` are the run's finished calls, oldest first. `approved` are the roles that have approved this call.
    `run_key` is the same for all of a run's calls and, unlike `run_id`, for no run of another journal.
    """

    run_id: str
    key: str
    actor: str
    context: Mapping[str, Json]
    deps: Any = field(repr=False)
    _secrets: Mapping[str, str] = field(repr=False)
    calls: Sequence[CallRecord] = field(default=(), repr=False)
    approved: frozenset[str] = frozenset()
    run_key: str = field(default="", repr=False)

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
    breaker: Breaker | None
    rate: RateLimit | None
    reconcile: Callable[..., Any] | None
    simulate: Callable[..., Any] | None
    verify: Callable[..., Any] | None
    compare: Callable[[Json, Json], bool] | None
    compensate: Callable[..., Any] | None


class Hook:
    """A function that takes a tool's arguments by name, and a `ToolContext` or a `Run` where it asks for one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.is_async = function, inspect.iscoroutinefunction(function)
        self.injected = injected_parameters(function, (ToolContext, Run))

    def bound(self, arguments: Mapping[str, Any], given: Callable[[type], object], *first: Json) -> Callable[[], Any]:
        if not self.injected:
            return partial(self.function, *first, **arguments)
        return partial(
            self.function, *first, **{**arguments, **{name: given(kind) for name, kind in self.injected.items()}}
        )


class Tool(Generic[P, R]):
    """A function that a model can call. Made by `tool`. Calling it calls the function directly, with no gate."""

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        if not callable(function):
            raise UsageError(f"A tool is a function, not {function!r}. For options, write @tool(effect='read').")
        if isinstance(function, Tool):
            if type(function) is not Tool:
                raise UsageError(f"{function.name} is an agent. Give the agent another name or description instead.")
            options = function.options | options
            function = function.handler.function
        self.options: ToolOptions = options
        self.name: str = options.get("name") or getattr(function, "__name__", "")
        self.handler: Hook = Hook(function)
        self.inline = Run in self.handler.injected.values()
        self._check(options)
        self.effect: ToolEffect = "read" if self.inline else options.get("effect", "write")
        self.timeout, self.breaker, self.rate = options.get("timeout"), options.get("breaker"), options.get("rate")
        self.retry = options.get("retry") or Retry(3 if self.effect == "idempotent" else 1)
        self.reconcile, self.compensate = _hook(options.get("reconcile")), _hook(options.get("compensate"))
        self.simulate, self.verify = _hook(options.get("simulate")), _hook(options.get("verify"))
        self.compare = options.get("compare") or _as_predicted
        self.inner: tuple[AnyTool, ...] = ()  # for an agent that is a tool, its own tools
        self.bind: Binder
        docstring = inspect.getdoc(function.func if isinstance(function, partial) else function) or ""
        if "schema" in options:
            schema, self.bind = bind_schema(options["schema"], self.name, function, self.handler.injected)
        else:
            schema, self.bind = bind_signature(function, self.name, self.handler.injected)
            docstring, described = split_docstring(docstring)
            schema = with_descriptions(schema, described)
        self.spec = ToolSpec(self.name, options.get("description") or docstring, schema)
        self.__doc__, self.__name__ = self.spec.description, self.name

    def _check(self, options: ToolOptions) -> None:
        name, effect, timeout = self.name, options.get("effect", "write"), options.get("timeout")
        for unknown in options.keys() - ToolOptions.__optional_keys__:
            raise UsageError(f"A tool has no option {unknown!r}. {suggestion(unknown, ToolOptions.__optional_keys__)}")
        if not _NAME.fullmatch(name):
            raise UsageError(f"{name!r} cannot name a tool. Give name=, of up to 128 letters, digits, _ . and -.")
        if effect not in TOOL_EFFECTS:
            raise UsageError(f"{name} cannot have the effect {effect!r}. {suggestion(str(effect), TOOL_EFFECTS)}")
        if timeout is not None and not timeout > 0:
            raise UsageError(f"The timeout of {name} is {timeout!r}. Give seconds above 0, or None.")
        if (options.get("verify") or options.get("compare")) and not options.get("simulate"):
            raise UsageError(f"{name} has no prediction to verify or compare. Give it a simulate hook too.")
        if inspect.isgeneratorfunction(self.handler.function) or inspect.isasyncgenfunction(self.handler.function):
            raise UsageError(f"{name} is a generator, so calling it would run nothing. Return a list instead.")
        for option, kind in (("retry", Retry), ("breaker", Breaker), ("rate", RateLimit)):
            if not isinstance(options.get(option), kind | None):
                raise UsageError(f"The {option} of {name} must be a {kind.__name__}(...), not {options.get(option)!r}.")
        if self.inline and options.get("effect", "read") != "read":
            raise UsageError(f"{name} takes a Run, so it is a read. Make its write a tool, and use run.call.")
        extras = sorted(options.keys() - {"name", "description", "schema", "effect"})
        if self.inline and (extras or not inspect.iscoroutinefunction(self.handler.function)):
            raise UsageError(
                f"{name} takes a Run, so it must be async, and has no timeout, limits or hooks of its own. "
                "Put those on the tools that it calls."
            )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.handler.function(*args, **kwargs)
        return result

    def __repr__(self) -> str:
        return f"<Tool {self.name} ({self.effect})>"


AnyTool = Tool[..., Any]


def _hook(function: Callable[..., Any] | None) -> Hook | None:
    return Hook(function) if function else None


def _as_predicted(prediction: Json, result: Json) -> bool:
    """Whether a result is as predicted. Equal, though a result may hold fields that the prediction leaves out."""
    if isinstance(prediction, dict) and isinstance(result, dict):
        return all(name in result and _as_predicted(value, result[name]) for name, value in prediction.items())
    return bool(prediction == result)


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool of a typed function, sync or async, or of a JSON `schema` and a handler that takes keywords.

    Given a tool, it makes a copy with some options changed.

    - `effect`: `read` changes nothing, `idempotent` is safe to repeat with the same key, and `write` is neither.
    - `timeout`: seconds for each attempt. A write that times out is in doubt.
    - `retry`: after a `ToolError(retry=True)` and, unless the tool is a write, after a time-out or any exception.
    - `breaker`, `rate`: a circuit breaker and a rate limit.

    Hooks are sync or async, and take the call's arguments by name:

    - `reconcile(**args)` says whether a call in doubt happened, with a `Resolve`, or `None` if it cannot tell.
    - `simulate(**args)` predicts the result and changes nothing. An approver sees the prediction.
    - `verify(prediction, **args)` returns `True` to go on. Anything else denies, and text is the reason.
    - `compare(prediction, result)`, which is sync, says whether the result was as predicted.
    - `compensate(result, **args)` returns the `ToolCall` that would undo the call, for a saga to make.

    A function that takes a `Run` runs as a branch of the pattern: it is a read whose own calls are gated one by one.
    """
    return partial(Tool, **options) if function is None else Tool(function, **options)


def as_tool(given: Callable[..., Any]) -> AnyTool:
    return given if isinstance(given, Tool) else Tool(given)
