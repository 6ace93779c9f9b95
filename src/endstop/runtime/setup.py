"""What an `Agent` and a `Gate` have in common: a policy, tools, guards, and what tools are given."""

import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from endstop.core.budget import Budget
from endstop.core.codec import Json, jsonable
from endstop.core.errors import UsageError, suggestion
from endstop.core.events import Event, Stage, TextDelta, Versions
from endstop.core.model import DEFAULT_OPTIONS, Model, Options, ToolSpec
from endstop.core.results import MODES, TOOL_EFFECTS, Mode, ToolEffect
from endstop.gate import approvals
from endstop.guards import NoProgress
from endstop.guards.content import from_policy, masks_of
from endstop.journal import Store
from endstop.kernel.guard import Guard
from endstop.kernel.scope import Scope
from endstop.policy import Machine, Policy, load_policy
from endstop.policy.ir import For, If, Statement, covers
from endstop.policy.machine import check_context
from endstop.runtime.frames import Frames, boundary_tools
from endstop.runtime.output import Output
from endstop.runtime.redaction import Redactor
from endstop.runtime.stored_names import StoredNames, register
from endstop.runtime.tool_search import ToolFinder
from endstop.tools.tool import AnyTool, as_tool

StandingObserver = Callable[[str, Event | TextDelta], object]
PolicySource = Policy | str | os.PathLike[str]


def resumed_versions(run_id: str, recorded: Versions, given: Versions) -> Versions:
    """The versions under which a run goes on.

    A run keeps its mode, except that a shadow run can begin to be enforced.
    """
    if given.mode == "dry_run" != recorded.mode:
        raise UsageError(f"Run {run_id!r} is a real run, so it cannot go on as a dry one. Fork it instead.")
    return given if recorded.mode == "shadow" else replace(given, mode=recorded.mode)


def _check_inline_rules(policy: Policy, inline: list[str]) -> None:
    """Refuse a policy that counts on limiting a tool which takes a `Run`.

    A tool that takes a Run overlaps others, and may write and never return. So it cannot be counted to limit one.
    """
    entries = [policy.rules_for(name) for name in inline]
    changed = {variable for entry in entries for variable in _changed(entry.after)}
    for entry in entries:
        for rule in (*entry.require, *entry.approve):
            for part in rule.check.walk():
                is_history = part.op == "history" and any(covers(part.value.tool, name) for name in inline)
                if is_history or (part.op == "var" and part.value in changed):
                    raise UsageError(
                        f"{policy.path}:{rule.line}: the rule {rule.name!r} limits {entry.name} by earlier calls of a "
                        "tool that takes a Run, and could not hold: such a call only counts once it has returned. "
                        f"Put the rule on the tools that it calls, or use Budget(calls={{{entry.name!r}: ...}})."
                    )


def _changed(statements: tuple[Statement, ...]) -> Iterator[str]:
    for each in statements:
        if isinstance(each, If | For):
            yield from _changed(each.body if isinstance(each, For) else each.then + each.otherwise)
        else:
            yield each.variable


def _check_facts(policy: Policy | None, facts: Mapping[str, Callable[..., Any]]) -> None:
    """Refuse a policy with a fact that the host cannot supply."""
    if not isinstance(facts, Mapping):
        raise UsageError(f"`facts` maps the names of a policy's facts to functions, and cannot be {facts!r}.")
    for name, fact in policy.facts.items() if policy else ():
        if not callable(function := facts.get(name)):
            raise UsageError(
                f"The policy needs the fact {name!r}, and no function is given for it. "
                f"Give facts={{{name!r}: function}} (on the command line, --facts)."
            )
        try:
            inspect.signature(function).bind(**dict.fromkeys(fact.args))
        except TypeError as error:
            takes = ", ".join(fact.args) or "no arguments"
            raise UsageError(f"The function for the fact {name!r} must take {takes}, by name: {error}.") from None
        except ValueError:  # a built-in that does not tell its signature
            pass


def as_policy(policy: PolicySource | None) -> Policy | None:
    if policy is None or isinstance(policy, Policy):
        return policy
    if not isinstance(policy, str | os.PathLike) or "\n" in os.fspath(policy):
        found = "several lines of text" if isinstance(policy, str) else f"a {type(policy).__name__}"
        raise UsageError(f"`policy` is a file's path or a Policy, not {found}. For YAML text, use parse_policy(text).")
    return load_policy(policy)


@dataclass(eq=False, kw_only=True)
class Setup:
    name: str
    store: Store
    policy: Policy | None
    guards: tuple[Guard, ...]
    budget: Budget
    facts: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    deps: Any = None
    secrets: Mapping[str, str] = field(default_factory=dict)
    approval_seconds: float | None = None
    mode: Mode = "enforce"
    models: tuple[Model, ...] = ()  # the agent's own, then its fallbacks
    output: Output | None = None
    options: Options = DEFAULT_OPTIONS
    finder: ToolFinder | None = None
    guided: bool | None = None
    window: int | None = None
    history: int | None = None
    distinct_approvers: bool = False
    asks_duplicates: bool = True  # off for a door that keeps track of lost answers itself
    observer: StandingObserver | None = None
    tools: dict[str, AnyTool] = field(default_factory=dict)
    specs: dict[str, ToolSpec] = field(default_factory=dict)
    effects: dict[str, ToolEffect] = field(default_factory=dict)
    offered: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        self.own_guards, self.redactor = self.guards, Redactor(self.secrets)
        self.approval_rules = approvals.Rules(self.approval_seconds, self.distinct_approvers)
        _check_facts(self.policy, self.facts)
        self.guards = (*(from_policy(self.policy) if self.policy else ()), *self.guards)
        self.masks = masks_of(self.policy)
        if self.mode not in MODES:
            raise UsageError(f"The mode cannot be {self.mode!r}. {suggestion(str(self.mode), MODES)}")
        for guard in self.guards:
            if not isinstance(guard, Guard):
                raise UsageError(f"A guard is an instance of a subclass of Guard, not {guard!r}.")
        for guard, stage in ((guard, stage) for stage, guards in self.guards_at.items() for guard in guards):
            if not inspect.iscoroutinefunction(getattr(guard, f"on_{stage}")):
                raise UsageError(f"{guard.name}.on_{stage} must be `async def`.")
        if self.approval_seconds is not None and not self.approval_seconds > 0:
            raise UsageError("approval_seconds must be above 0, or None for approvals that do not expire.")

    def add_tools(self, tools: Iterable[Callable[..., Any]]) -> None:
        for tool in (*map(as_tool, tools), *(boundary_tools(self.policy) if self.policy else ())):
            if tool.name in self.tools:
                raise UsageError(f"Two tools are named {tool.name!r}. Rename one with tool(name=...).")
            self.put_tool(tool)
        self.offered = frozenset(self.tools)
        for tool in list(self.tools.values()):
            self._add_inner(tool)
        if self.policy:
            _check_inline_rules(self.policy, [name for name, tool in self.tools.items() if tool.inline])

    def _add_inner(self, outer: AnyTool) -> None:
        """The tools of an agent that is a tool. They pass the same gate, but only that agent is offered them."""
        for tool in outer.inner:
            if (known := self.tools.get(tool.name)) is None:
                self.put_tool(tool)
                self._add_inner(tool)
            elif known.handler.function != tool.handler.function:
                raise UsageError(f"{outer.name} has another tool named {tool.name!r}. Rename one with tool(name=...).")

    @cached_property
    def stored_names(self) -> StoredNames:
        """Where the policy's totals are. The first use journals its text, or refuses an edit that resets one."""
        return register(self.store, self.policy, self.name) if self.policy else StoredNames()

    @cached_property
    def root_scope(self) -> Scope:
        if self.policy and self.policy.frames:
            frames = Frames(self.policy, self.offered, self.mode != "shadow")
            return Scope(tools=frames.tools, reach=self.offered, frames=frames, search=self.finder)
        tools = self.offered if len(self.offered) < len(self.tools) else None
        return Scope(tools=tools, reach=self.offered, search=self.finder)

    def put_tool(self, tool: AnyTool) -> None:
        """Add a tool, in place of any of the same name."""
        rules, effect = self.policy and self.policy.rules_for(tool.name), self.effect_of(tool)
        if rules and rules.listed and tool.inline and rules.effect != "read":
            raise UsageError(
                f"{tool.name} takes a Run, so it changes nothing itself: its own calls are gated one by one. "
                "Give it `effect: read` in the policy, and put limits on the tools that it calls."
            )
        if rules and rules.listed and rules.effect != tool.effect:
            text = f"{tool.name}: the code says {tool.effect!r}, the policy says {rules.effect!r}, and {effect!r} wins."
            warnings.warn(text, stacklevel=5)
        self.tools[tool.name], self.specs[tool.name], self.effects[tool.name] = tool, tool.spec, effect

    def effect_of(self, tool: AnyTool) -> ToolEffect:
        """The stricter of the effects that the code and the policy give a tool."""
        rules = self.policy and self.policy.rules_for(tool.name)
        return max(tool.effect, rules.effect, key=TOOL_EFFECTS.index) if rules and rules.listed else tool.effect

    @cached_property
    def guards_at(self) -> dict[Stage, list[Guard]]:
        stages: tuple[Stage, ...] = ("input", "reply", "call", "result", "output")
        return {
            stage: [g for g in self.guards if getattr(type(g), f"on_{stage}") is not getattr(Guard, f"on_{stage}")]
            for stage in stages
        }

    @cached_property
    def judges_answers(self) -> bool:
        """Whether a guard may refuse or change an answer for what it says."""
        return not all(isinstance(guard, NoProgress) for guard in self.guards_at["output"])

    @cached_property
    def holds_answers(self) -> bool:
        """Whether a guard judges answers that it has not seen as replies, so that no reply may be streamed."""
        reading = {guard.name for guard in self.guards_at["reply"]}
        return not all(isinstance(guard, NoProgress) or guard.name in reading for guard in self.guards_at["output"])

    def checked_context(self, context: Mapping[str, Any] | None) -> dict[str, Json]:
        """A run's context as JSON. It is refused here, before anything is journalled, if the policy cannot take it."""
        if not isinstance(context, Mapping | None):
            raise UsageError(f"The context maps names to values, and cannot be {context!r}.")
        plain: dict[str, Json] = jsonable(context or {})
        if (name := self.redactor.find(plain)) is not None:
            raise UsageError(
                f"The context holds the secret {name!r}, which the journal must not keep. "
                "Leave it out: a tool gets it from ToolContext.secret."
            )
        if self.policy:
            Machine(self.policy, plain).shared_key()
            check_context(self.policy, plain)
        return plain

    def scrub(self, value: Json) -> Json:
        """`value` with each secret replaced by its name."""
        return self.redactor.redact(value) if self.secrets else value

    def stored(self, place: str, value: Json, tool: str = "") -> Json:
        """`value` as the journal may hold it before the guards of `place` have run."""
        return self.masks.apply(place, self.scrub(value), tool)[0] if self.masks else self.scrub(value)

    def describe(self, error: BaseException) -> str:
        """An exception as text that is safe to journal."""
        return str(self.scrub(f"{type(error).__name__}: {error}".removesuffix(": ")))[:2000]
