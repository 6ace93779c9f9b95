"""What the framework adapters share: one call of a framework's tool, taken through a `Gate`.

- The framework's own validator runs inside the gate, and the tool gets the very values that the policy judged.
- Decisions come from the journal alone. Resuming a framework only makes the call again.
- A model may use a call's id again in a later reply, so a call's key also names the reply.
- A run is never made up: a new id would be a new state, and so a new cap.
"""

import copy
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

from endstop.core.codec import Json, dumps, jsonable, loads
from endstop.core.decisions import Reject
from endstop.core.effects import Checked, ToolCall
from endstop.core.errors import EndstopError, ToolError, UsageError
from endstop.core.results import ToolResult
from endstop.integrations.history import Earlier, screened
from endstop.kernel.scope import Scope
from endstop.runtime.engine.guards import judge
from endstop.runtime.gate import KEYED, Gate, Waiting
from endstop.tools.arguments import BadArguments, Binder, Binding, bind_schema, describe_errors
from endstop.tools.schemas import defaults_of
from endstop.tools.tool import AnyTool, Tool

Name = str | Callable[[Any], str | None]
Context = Mapping[str, Any] | Callable[[Any], Mapping[str, Any] | None]

_PAUSED = "The tool paused to ask a person."
_WITHDRAWN = Reject("the agent's framework", reason="It went on without this call.")


class AnswerRejected(EndstopError):
    """The agent's answer breaks a `finish` rule or a guard, and the model did not mend it."""


@dataclass
class Call:
    """A call as a framework makes it.

    `id` is the model's, and `reply` names the reply that holds it, the same on every attempt.

    `bind` validates as the framework does. `run` takes what that gave, and `record` makes JSON of its result.
    `declared` are the framework's ways to say that nothing happened, and `pauses` a tool's ways to ask a person.
    """

    tool: str
    id: str
    reply: str
    args: Mapping[str, Any]
    bind: Binder
    run: Callable[[Any], Awaitable[Any]]
    record: Callable[[Any], Json] = lambda native: native
    declared: tuple[type[Exception], ...] = ()
    pauses: tuple[type[Exception], ...] = ()
    pauses_before: int = 0  # how often the tool itself has paused this call
    # What came of it, if the tool ran just now.
    returned: tuple[Any, Json] | None = None
    raised: Exception | None = None

    @property
    def key(self) -> str:
        return f"{self.id}@{self.reply}" if self.reply else self.id

    def is_untouched(self, result: ToolResult) -> bool:
        """Whether the tool's own object may be handed on: it ran just now, and the gate changed nothing."""
        return bool(self.returned and result.ok and not result.notes and result.value == jsonable(self.returned[1]))

    def validate(self, args: dict[str, Json]) -> Binding:
        from pydantic import ValidationError

        try:
            binding = self.bind(jsonable(args))
        except BadArguments:
            raise
        except ValidationError as error:
            raise BadArguments(describe_errors([(each["loc"], each["msg"]) for each in error.errors()])) from None
        except Exception as error:  # a validator of the user's own, or a value with no JSON form
            raise BadArguments(f"{type(error).__name__}: {error}") from None
        return Binding(binding.json, {"values": binding.python, "call": self})


async def _run(values: Any, call: Any) -> Json:
    try:
        native = await call.run(values)
    except call.pauses + call.declared as error:
        call.raised = error
        raise ToolError(_PAUSED if isinstance(error, call.pauses) else str(error)) from error
    call.returned = native, call.record(native)
    return call.returned[1]


@lru_cache(maxsize=1024)
def _stand_in(name: str, is_read: bool) -> AnyTool:
    """A tool that stands for the framework's in the gate.

    An idempotent tool counts as a write, since the framework gives it no key to be idempotent by.
    """
    return Tool(_run, name=name, effect="read" if is_read else "write")


# The tools that are running around this code, each with its gate and run, or with none if it is ungated.
_callers: ContextVar[tuple[tuple[str, Gate | None, str], ...]] = ContextVar("endstop_callers", default=())


@contextmanager
def inside(tool: str, gate: Gate | None = None, run_id: str = "") -> Iterator[None]:
    """Mark the code that a tool runs. What an agent is told there is not the user's word."""
    token = _callers.set((*_callers.get(), (tool, gate, run_id)))
    try:
        yield
    finally:
        _callers.reset(token)


class Relay:
    """Takes a framework's calls through a `Gate`.

    `run_id`, `context` and `actor` are values, or functions of `source`: the framework's own context.
    """

    def __init__(
        self, gate: Gate, run_id: Name, context: Context | None, actor: Name, ungated: Iterable[str], *, hint: str
    ) -> None:
        if not isinstance(gate, Gate):
            raise UsageError(f"An adapter takes a Gate, not {gate!r}. Write Gate('policy.yaml').")
        if isinstance(ungated, str):
            raise UsageError(f"`ungated` is a list of names. Write ungated=[{ungated!r}].")
        self.gate, self.ungated = gate, frozenset(ungated)
        self._run_id, self._context, self._actor, self._hint = run_id, context, actor, hint
        self._passed: set[int] = set()

    @property
    def screens_results(self) -> bool:
        return bool(self.gate._setup.guards_at["result"])

    @property
    def listens(self) -> bool:
        """Whether a rule or a guard may read what the user said."""
        setup = self.gate._setup
        return bool((setup.policy and setup.policy.listens) or setup.guards_at["call"] or setup.guards_at["input"])

    def refuse_ungated(self, names: Iterable[str], where: str) -> None:
        """Raise for tools that would run without passing the gate, unless `ungated` names them."""
        if beyond := [name for name in dict.fromkeys(names) if name not in self.ungated]:
            raise UsageError(
                f"The gate cannot stand in front of {', '.join(beyond)} in {where}: it sees only the function tools "
                "that the framework runs. Put an MCP server behind `endstop proxy`. To let these run unchecked, give "
                f"ungated={beyond!r}."
            )

    def parses_result(self, tool: str) -> bool:
        policy = self.gate._setup.policy
        return bool(policy and policy.rules_for(tool).returns)

    def run_id(self, source: Any) -> str:
        found = _resolved(self._run_id, source)
        if not (isinstance(found, str) and found.strip()):
            raise UsageError(f"The policy's state belongs to a run, but the run id is {found!r}. {self._hint}")
        return found

    async def hear(self, source: Any, text: str) -> str:
        """Pass on the user's words, and give what the model may read of them. Raises `Waiting` if a guard asks."""
        if not (self.listens and text.strip()) or _callers.get():
            return text
        is_screened = bool(self.gate._setup.guards_at["input"])
        with suppress(*() if is_screened else (Waiting,)):
            heard = await self.gate.hear(self.run_id(source), text, context=_resolved(self._context, source))
            if is_screened:
                return f"[The user's message was withheld. {heard.objection}]" if heard.objection else heard.value
        return text

    @property
    def screens_history(self) -> bool:
        return bool(self.gate._setup.guards_at["input"]) or self.screens_results

    async def screen_history(self, source: Any, history: Iterable[Earlier]) -> dict[Earlier, str]:
        """What the model may read in place of each earlier text that the guards do not pass as it is.

        A caller may keep its own copy of the chat, and give again what was redacted or blocked when it was new.
        """
        guards_at = self.gate._setup.guards_at
        texts = [it for it in history if guards_at["result" if it.tool else "input"] and it.tool not in self.ungated]
        if not texts or _callers.get():
            return {}
        async with self.gate._leases.hold(self.run_id(source), _resolved(self._context, source)) as lease:
            return await screened(lease.session, texts, self._passed)

    async def passes_guards(self, source: Any, call: Call, beside: object) -> bool:
        """Whether the guards on results have nothing against what a tool gives beside its result."""
        from pydantic_core import to_jsonable_python

        if beside is None or not self.screens_results:
            return True
        try:
            result = ToolResult(call.tool, "ok", to_jsonable_python(beside, fallback=str))
        except ValueError:  # such as bytes that are not text
            return False
        async with self.gate._leases.hold(self.run_id(source), _resolved(self._context, source)) as lease:
            judged = await judge(lease.session, "result", "", Scope(), result, ToolCall(call.tool, dict(call.args)))
            await lease.session.log.commit()
        return judged.subject == result and not (judged.refusal or judged.review)

    async def call(self, source: Any, call: Call) -> ToolResult:
        """Make a call through the gate.

        Raises `Waiting` if a person is needed, and the framework's own exception if the tool pauses.
        """
        run_id, tool, options = self._prepare(source, call)
        with inside(call.tool, self.gate, run_id):
            # A tool that paused is run again from its start, as a new call that faces the rules again.
            for attempt in count():
                key, call.pauses_before = f"{call.key}+{attempt}" if attempt else call.key, attempt
                result = await self.gate.call(run_id, key, tool, call.args, **options)
                if isinstance(call.raised, call.pauses):
                    raise call.raised
                if (result.status, result.reason) != ("failed", _PAUSED):
                    break
        return result

    async def would_wait(self, source: Any, call: Call) -> bool:
        """Ask whom the call needs, and run nothing. For a framework that can only pause before a tool starts."""
        run_id, tool, options = self._prepare(source, call)
        try:
            await self.gate.check(run_id, call.key, tool, call.args, **options)
        except Waiting:
            return True
        return False

    async def earlier_reply(self, source: Any, call: Call, *, even_if_finished: bool) -> str:
        """The reply of the journal's latest call like this one, for a resumed framework that has not kept it."""
        run_id, _, options = self._prepare(source, call)
        asked = call.tool, self.gate._setup.stored("args", jsonable(call.args), call.tool)
        async with self.gate._leases.hold(run_id, options["context"]) as lease:
            calls = lease.session.ledger.calls
            for id in () if KEYED + call.key in calls else reversed(calls):
                found = re.fullmatch(rf"{KEYED}{re.escape(call.id)}(?:@([\w.:-]+))?(?:\+\d+)?", id)
                if found and (calls[id].tool, calls[id].proposed.args) == asked:
                    return (found[1] or "") if even_if_finished or not calls[id].result else call.reply
        return call.reply

    async def held_key(self, source: Any, call: Call, *, is_resumed: bool) -> str | None:
        """The key of a call like this one that has run, and whose result a guard has put to a person.

        A resumed call that the journal does not know stood for such a call, even if its review has ended since.
        """
        run_id, _, options = self._prepare(source, call)
        asked = call.tool, self.gate._setup.stored("args", jsonable(call.args), call.tool)
        async with self.gate._leases.hold(run_id, options["context"]) as lease:
            ledger = lease.session.ledger
            if KEYED + call.key in ledger.calls:
                return None
            for id in reversed(ledger.calls) if is_resumed else [each.partition(":")[2] for each in ledger.open]:
                held = ledger.calls.get(id)
                if held and held.result and held.result.review and (held.tool, held.proposed.args) == asked:
                    return id.removeprefix(KEYED)
        return None

    async def _withdraw(self, source: Any, dropped: Collection[str]) -> None:
        """Reject what is still asked about these calls, given by their ids or keys."""
        run_id = self.run_id(source)
        async with self.gate._leases.hold(run_id, _resolved(self._context, source)) as lease:
            for id, requests in list(lease.session.ledger.asks.items()):
                key = re.sub(rf"^(r\d+:)?{KEYED}|\+\d+$", "", id)
                for request in requests.values() if key in dropped or key.rpartition("@")[0] in dropped else ():
                    with suppress(UsageError):  # a person has decided it
                        self.gate.runs.decide(run_id, request.event.pending, _WITHDRAWN)

    async def finish(self, source: Any, answer: object, dropped: Collection[str] = ()) -> Checked:
        """Put the answer to the rules and guards. If it stands, the run is done until its next call.

        `dropped` are the ids or keys of calls that the framework will never make again.
        """
        setup = self.gate._setup
        if dropped and _resolved(self._run_id, source):
            await self._withdraw(source, dropped)
        if not (setup.guards_at["output"] or (setup.policy and setup.policy.finish)):
            if not _callers.get() and _resolved(self._run_id, source):
                with suppress(Waiting):  # the run stays open for the person that it waits for
                    await self.gate.finish(self.run_id(source), context=_resolved(self._context, source))
            return Checked(answer)
        checked = await self.gate.finish(self.run_id(source), answer, context=_resolved(self._context, source))
        return Checked(answer) if not checked.objection and checked.value == jsonable(answer) else checked

    def _prepare(self, source: Any, call: Call) -> tuple[str, AnyTool, dict[str, Any]]:
        """The run's id, a tool that makes `call`, and the gate's options."""
        run_id, policy = self.run_id(source), self.gate._setup.policy
        options = {"context": _resolved(self._context, source), "actor": _resolved(self._actor, source)}
        if not (isinstance(options["actor"], str) and options["actor"]):
            raise UsageError(f"The actor must be a name, not {options['actor']!r}. Check what actor= gives.")
        for outer, *place in _callers.get():
            if place == [self.gate, run_id]:  # it would wait for ever for the outer call to end
                raise UsageError(
                    f"{call.tool} was called inside {outer}, in the same run. "
                    f"If that tool only delegates to another agent, give ungated=[{outer!r}]."
                )
        if call.tool in self.gate._setup.tools:  # recovery would take that one for this
            raise UsageError(f"The Gate has a tool {call.tool!r} of its own. Give the adapter a Gate without it.")
        if not call.id:
            raise UsageError(f"The model gave its call of {call.tool} no id, so a repeat could not be recognised.")
        rules = policy and policy.rules_for(call.tool)
        tool = copy.copy(_stand_in(call.tool, bool(rules and rules.listed and rules.effect == "read")))
        tool.bind = call.validate
        return run_id, tool, options


def _resolved(given: Any, source: Any) -> Any:
    return given(source) if callable(given) else given


def as_json(waiting: Waiting) -> dict[str, Json]:
    """What a framework's pause carries, in values that any checkpointer stores."""
    fields = ("run_id", "id", "kind", "role", "text", "tool", "args")
    pending = [{name: getattr(each, name) for name in fields} for each in waiting.pending]
    return {"endstop": {"why": waiting.why.value, "detail": waiting.detail, "pending": pending}}


def with_defaults(schema: Mapping[str, Json], args: dict[str, Any]) -> dict[str, Any]:
    """The arguments with the schema's defaults.

    A default that the tool would fill in by itself is one that the policy would not see.
    """
    return {**jsonable(defaults_of(schema)), **args}


@lru_cache(maxsize=256)
def _checker(schema: str, tool: str) -> Binder:
    return bind_schema(loads(schema), tool)[1]


def schema_binder(schema: Mapping[str, Json], tool: str) -> Binder:
    """A function that checks arguments against a schema.

    For a tool that has only a JSON Schema, which the frameworks do not enforce.
    """

    def bind(args: dict[str, Json]) -> Binding:
        _checker(dumps(schema), tool)(args)
        return Binding(filled := with_defaults(schema, args), jsonable(filled))

    return bind
