"""What the framework adapters share: one call of a framework's tool, taken through a `Gate`.

- The framework's own validator runs inside the gate, and the tool gets the very values that the policy judged.
- Decisions come from the journal alone. Resuming a framework only makes the call again.
- A run is never made up: a new id would be a new state, and so a new cap.
"""

import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

from endstop.core.codec import Json, dumps, jsonable, loads
from endstop.core.effects import Checked
from endstop.core.errors import EndstopError, ToolError, UsageError
from endstop.core.results import ToolResult
from endstop.runtime.gate import Gate, Waiting
from endstop.tools.arguments import BadArguments, Binder, Binding, bind_schema, describe_errors
from endstop.tools.schemas import defaults_of
from endstop.tools.tool import AnyTool, Tool

Name = str | Callable[[Any], str | None]
Context = Mapping[str, Any] | Callable[[Any], Mapping[str, Any] | None]

_PAUSED = "The tool paused to ask a person."


class AnswerRejected(EndstopError):
    """The agent's answer breaks a `finish` rule or a guard, and the model did not mend it."""


@dataclass
class Call:
    """`bind` validates as the framework does. `run` takes what that gave, and `record` makes JSON of its result.

    `declared` are the framework's ways to say that nothing happened, and `pauses` a tool's ways to ask a person.
    """

    tool: str
    key: str
    args: Mapping[str, Any]
    bind: Binder
    run: Callable[[Any], Awaitable[Any]]
    record: Callable[[Any], Json] = lambda native: native
    declared: tuple[type[Exception], ...] = ()
    pauses: tuple[type[Exception], ...] = ()
    # What came of it, if the tool ran just now.
    returned: tuple[Any, Json] | None = None
    raised: Exception | None = None

    def is_untouched(self, result: ToolResult) -> bool:
        """Whether the tool's own object may be handed on: it ran just now, and the gate changed nothing."""
        return bool(self.returned and result.ok and not result.notes and result.value == jsonable(self.returned[1]))


_current: ContextVar[Call] = ContextVar("endstop_call")
_inside: ContextVar[frozenset[tuple[Gate, str]]] = ContextVar("endstop_inside", default=frozenset())


def _bind(args: dict[str, Json]) -> Binding:
    from pydantic import ValidationError

    if (call := _current.get(None)) is None:
        raise BadArguments("This tool belongs to a framework, and can only be called through its adapter.")
    try:
        binding = call.bind(jsonable(args))
    except BadArguments:
        raise
    except ValidationError as error:
        raise BadArguments(describe_errors([(each["loc"], each["msg"]) for each in error.errors()])) from None
    except Exception as error:  # a validator of the user's own, or a value with no JSON form
        raise BadArguments(f"{type(error).__name__}: {error}") from None
    return Binding(binding.json, {"values": binding.python})


async def _run(values: Any) -> Json:
    call = _current.get()
    try:
        native = await call.run(values)
    except call.pauses + call.declared as error:
        call.raised = error
        raise ToolError(_PAUSED if isinstance(error, call.pauses) else str(error)) from error
    call.returned = native, call.record(native)
    return call.returned[1]


class Relay:
    """`run_id`, `context` and `actor` are values, or functions of `source`: the framework's own context."""

    def __init__(
        self, gate: Gate, run_id: Name, context: Context | None, actor: Name, ungated: Iterable[str], *, hint: str
    ) -> None:
        if not isinstance(gate, Gate):
            raise UsageError(f"An adapter takes a Gate, not {gate!r}. Write Gate('policy.yaml').")
        if isinstance(ungated, str):
            raise UsageError(f"`ungated` is a list of names. Write ungated=[{ungated!r}].")
        self.gate, self.ungated = gate, frozenset(ungated)
        self._run_id, self._context, self._actor, self._hint = run_id, context, actor, hint
        for guard in gate._setup.policy.guards if gate._setup.policy else ():
            if guard.on == ("input",):
                text = "The guard %r screens only the user's input, which an adapter never sees, so it does nothing."
                logging.getLogger("endstop").warning(text, guard.name)

    @property
    def screens_results(self) -> bool:
        return bool(self.gate._setup.guards_at["result"])

    def parses_result(self, tool: str) -> bool:
        policy = self.gate._setup.policy
        return bool(policy and tool in policy.tools and policy.tools[tool].returns)

    def run_id(self, source: Any) -> str:
        found = _resolved(self._run_id, source)
        if not (isinstance(found, str) and found.strip()):
            raise UsageError(f"The policy's state belongs to a run, but the run id is {found!r}. {self._hint}")
        return found

    async def call(self, source: Any, call: Call) -> ToolResult:
        """Raises `Waiting` if a person is needed, and the framework's own exception if the tool pauses."""
        with self._making(source, call) as (run_id, options):
            # A tool that paused is run again from its start, as a new call that faces the rules again.
            for attempt in count():
                key = f"{call.key}+{attempt}" if attempt else call.key
                result = await self.gate.call(run_id, key, call.tool, call.args, **options)
                if isinstance(call.raised, call.pauses):
                    raise call.raised
                if (result.status, result.reason) != ("failed", _PAUSED):
                    break
            return result

    async def would_wait(self, source: Any, call: Call) -> bool:
        """Ask whom the call needs, and run nothing. For a framework that can only pause before a tool starts."""
        try:
            with self._making(source, call) as (run_id, options):
                await self.gate.check(run_id, call.key, call.tool, call.args, **options)
        except Waiting:
            return True
        return False

    async def finish(self, source: Any, answer: object) -> Checked:
        setup = self.gate._setup
        if not (setup.guards_at["output"] or (setup.policy and setup.policy.finish)):
            return Checked(answer)
        checked = await self.gate.finish(self.run_id(source), answer, context=_resolved(self._context, source))
        return Checked(answer) if not checked.objection and checked.value == jsonable(answer) else checked

    @contextmanager
    def _making(self, source: Any, call: Call) -> Iterator[tuple[str, dict[str, Any]]]:
        """The run's id and the gate's options, while the gate's stand-in for the tool leads to `call`."""
        run_id = self.run_id(source)
        options = {"context": _resolved(self._context, source), "actor": _resolved(self._actor, source)}
        if not (isinstance(options["actor"], str) and options["actor"]):
            raise UsageError(f"The actor must be a name, not {options['actor']!r}. Check what actor= gives.")
        if (self.gate, run_id) in _inside.get():  # it would wait for ever for the outer call's turn
            raise UsageError(
                f"{call.tool} was called inside {_current.get().tool}, in the same run. "
                f"If that tool only delegates to another agent, give ungated=[{_current.get().tool!r}]."
            )
        if not call.key:
            raise UsageError(f"The model gave its call of {call.tool} no id, so a repeat could not be recognised.")
        self._register(call.tool)
        current, inside = _current.set(call), _inside.set(_inside.get() | {(self.gate, run_id)})
        try:
            yield run_id, options
        finally:
            _current.reset(current)
            _inside.reset(inside)

    def _register(self, name: str) -> None:
        setup = self.gate._setup
        if known := setup.tools.get(name):
            if known.handler.function is not _run:
                raise UsageError(f"The Gate has a tool {name!r} of its own. Give the adapter a Gate without it.")
            return
        # An idempotent tool counts as a write, since the framework gives it no key to be idempotent by.
        rules = setup.policy.tools.get(name) if setup.policy else None
        is_read = rules and rules.effect == "read"
        stand_in: AnyTool = Tool(_run, name=name, effect="read" if is_read else "write")
        stand_in.bind = _bind
        self.gate.register(stand_in)


def _resolved(given: Any, source: Any) -> Any:
    return given(source) if callable(given) else given


def as_json(waiting: Waiting) -> dict[str, Json]:
    """What a framework's pause carries, in values that any checkpointer stores."""
    fields = ("run_id", "id", "kind", "role", "text", "tool", "args")
    pending = [{name: getattr(each, name) for name in fields} for each in waiting.pending]
    return {"endstop": {"why": waiting.why.value, "detail": waiting.detail, "pending": pending}}


def with_defaults(schema: Mapping[str, Json], args: dict[str, Any]) -> dict[str, Any]:
    """A default that the tool would fill in by itself is one that the policy would not see."""
    return {**jsonable(defaults_of(schema)), **args}


@lru_cache(maxsize=256)
def _checker(schema: str, tool: str) -> Binder:
    return bind_schema(loads(schema), tool)[1]


def schema_binder(schema: Mapping[str, Json], tool: str) -> Binder:
    """For a tool that has only a JSON Schema, which the frameworks do not enforce."""

    def bind(args: dict[str, Json]) -> Binding:
        _checker(dumps(schema), tool)(args)
        return Binding(filled := with_defaults(schema, args), jsonable(filled))

    return bind
