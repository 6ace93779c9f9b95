"""An agent: a model, tools, a policy, guards, a budget, a pattern and a journal, bundled."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import KW_ONLY, dataclass, field, is_dataclass, replace
from functools import cached_property
from typing import Any, Generic

from endstop.core import events as ev
from endstop.core.budget import DEFAULT_BUDGET, Budget
from endstop.core.codec import digest
from endstop.core.errors import RunBusy, UsageError
from endstop.core.model import DEFAULT_OPTIONS, Model, Options
from endstop.core.outcome import Outcome, T, Why
from endstop.core.results import Mode
from endstop.guards import NoProgress
from endstop.journal import Journal, open_store
from endstop.kernel.guard import Guard
from endstop.kernel.run import Pattern
from endstop.models import resolve_model
from endstop.patterns import react
from endstop.runtime.cache import RunCache
from endstop.runtime.earlier_messages import EarlierMessage
from endstop.runtime.engine.log import no_such_run
from endstop.runtime.engine.session import Observer
from endstop.runtime.inputs import (
    Instructions,
    changed_settings,
    check_budget,
    check_options,
    check_task,
    new_run_id,
    opening_settings,
    written,
)
from endstop.runtime.model.images import ImageSource, as_images
from endstop.runtime.output import Output
from endstop.runtime.runs import Runs
from endstop.runtime.setup import PolicySource, Setup, StandingObserver, as_policy
from endstop.runtime.threads import blocking
from endstop.runtime.tool_search import ToolSearch, finder_for
from endstop.runtime.turns.delegation import AgentTool, check_delegates, with_members_tools
from endstop.runtime.turns.forks import check_may_write, prefix
from endstop.runtime.turns.queue import check_none_queued, queued_task, resume_with_task
from endstop.runtime.turns.runner import AgentSpec, IdleRun, OnPending, Runner
from endstop.tools.tool import AnyTool


@dataclass(frozen=True, eq=False)
class Agent(Generic[T]):
    """A model with tools, a policy and a pattern.

    A run's state is in the journal, so one agent serves many runs at once. `dataclasses.replace` gives a variant.

    - `instructions`: text, or a function of a run's context that returns text.
    - `options`: how the model samples, unless a run or the pattern says otherwise.
    - `output`: a type that the final answer must have.
    - `on_pending`: called, sync or async, with each thing that waits for a person. It may return their decision.
    - `observer`: called with the run's id and each new event, for every run.
    - `facts`: a function, sync or async, for each of the policy's facts.
    - `deps`, `secrets`: given to tools through `ToolContext`, and never to the model or the journal.
    - `deps_from`: a function of a run's context that returns its `deps`, in whichever process the run goes on.
    - `tool_search`: offer a few of the tools, and let the model find the rest. By default, if there are over 100.
    - `approval_seconds`: how long after it is asked for an approval can be given and used.
    - `distinct_approvers`: a call that needs two roles needs two people.
    - `guided`: offer only what the policy may admit. By default the model says, and only `local` says yes.
    - `fallback`: models to ask in turn when the one before has failed for good.
    - `mode`: `shadow` records what the policy would do and enforces none of it. `dry_run` performs no write.
    - `window`: trim prompts to about this many tokens.
    - `history`: show the model only its last so many replies, with their results. `window` is then a hard limit.
    """

    model: Model | str
    _: KW_ONLY
    tools: Iterable[Callable[..., Any]] = ()
    policy: PolicySource | None = None
    instructions: Instructions = ""
    output: type[T] | None = None
    pattern: Pattern = react
    guards: Iterable[Guard] = ()
    facts: Mapping[str, Callable[..., Any]] | None = None
    budget: Budget = DEFAULT_BUDGET
    journal: Journal | None = None
    on_pending: OnPending | None = None
    observer: StandingObserver | None = None
    deps: Any = field(default=None, repr=False)
    secrets: Mapping[str, str] | None = field(default=None, repr=False)
    approval_seconds: float | None = None
    distinct_approvers: bool = False
    guided: bool | None = None
    window: int | None = None
    history: int | None = None
    fallback: Model | str | Sequence[Model | str] = ()
    mode: Mode = "enforce"
    name: str = "agent"
    options: Options | None = None
    deps_from: Callable[[Mapping[str, Any]], Any] | None = field(default=None, repr=False)
    tool_search: ToolSearch | bool | None = None
    # For Endstop's own packages, and no part of the public API.
    _setup: Setup = field(init=False, repr=False)
    _spec: AgentSpec = field(init=False, repr=False)
    _cache: RunCache[IdleRun] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.tools, Iterable) or not isinstance(self.guards, Iterable):
            raise UsageError("`tools` and `guards` are lists, as in tools=[refund].")
        instructions = self.instructions or ""
        fixed = "" if callable(instructions) else written(instructions, {})
        if self.deps_from is not None and (self.deps is not None or not callable(self.deps_from)):
            raise UsageError("Give either `deps`, or as `deps_from` a function that makes them from a run's context.")
        check_options(self.options)
        _check_pattern(self.pattern)
        tools, guards = tuple(self.tools), tuple(self.guards)
        model, policy = resolve_model(self.model), as_policy(self.policy)
        fallback = [self.fallback] if isinstance(self.fallback, Model | str) else self.fallback
        output = None if self.output in (None, str) else Output(self.output)
        setup = Setup(
            name=self.name,
            store=open_store(self.journal),
            policy=policy,
            guards=guards if any(isinstance(guard, NoProgress) for guard in guards) else (NoProgress(), *guards),
            budget=self.budget or DEFAULT_BUDGET,
            facts=self.facts or {},
            deps=self.deps,
            secrets=dict(self.secrets or {}),
            approval_seconds=self.approval_seconds,
            distinct_approvers=self.distinct_approvers,
            observer=self.observer,
            mode=self.mode,
            models=(model, *map(resolve_model, fallback)),
            output=output,
            options=self.options or DEFAULT_OPTIONS,
            guided=self.guided,
            window=self.window,
            history=self.history,
        )
        if self.history is not None and (type(self.history) is not int or self.history < 1):
            raise UsageError(f"`history` is {self.history!r}. Give a number of replies from 1 up, or None for all.")
        if self.window is not None and (type(self.window) is not int or self.window < 1):
            raise UsageError(
                f"`window` is {self.window!r}. Give a number of tokens from 1 up, or None for the model's."
            )
        setup.add_tools(with_members_tools(tools, self.pattern))
        check_delegates(setup, self.pattern)
        setup.finder = finder_for(self.tool_search, setup.specs)
        check_budget(setup, setup.budget)
        text = setup.scrub("\n\n".join(filter(None, [fixed, output.instructions if output else ""])))
        specs = {name: digest(spec) for name, spec in setup.specs.items()}
        versions = ev.Versions(
            model.name,
            policy.digest if policy else "",
            digest(text),
            specs,
            setup.budget,
            self.mode,
            _fingerprint(self.pattern),
            tuple(guard.name for guard in guards),
        )
        spec = AgentSpec(self.pattern, text, versions, self.on_pending, instructions, self.deps_from)
        self.__dict__.update(
            tools=tools,
            guards=guards,
            policy=policy,
            journal=setup.store,
            _setup=setup,
            _spec=spec,
            _cache=RunCache(),
        )

    @cached_property
    def runs(self) -> Runs:
        """This agent's journal, for listing, deciding and cancelling."""
        return Runs(self._setup.store)

    async def run(
        self,
        task: str,
        *,
        run_id: str | None = None,
        context: Mapping[str, Any] | None = None,
        images: Iterable[ImageSource] = (),
        messages: Iterable[EarlierMessage] = (),
        instructions: Instructions | None = None,
        options: Options | None = None,
        budget: Budget | None = None,
        deps: Any = None,
        on_event: Observer | None = None,
    ) -> Outcome[T]:
        """Start a run. `context` holds the policy's constants, and `on_event` sees each event as it happens.

        `messages` are those of a chat that began elsewhere. `instructions` follow the agent's, `options` go over the
        agent's, and `budget` and `deps` replace them. All stay with the run, but `deps` must be given each time.
        """
        setup = self._setup
        check_task(task)
        check_budget(setup, budget)
        checked, attached = setup.checked_context(context), as_images(images)
        settings, earlier = opening_settings(setup, checked, self.instructions, messages, instructions, options)
        with self._owning(new_run_id(run_id), on_event, new=True, deps=deps) as runner:
            runner.start(checked, settings, budget)
            await runner.say(task, attached, earlier)
            return await runner.work()

    async def send(
        self,
        run_id: str,
        text: str,
        *,
        images: Iterable[ImageSource] = (),
        instructions: Instructions | None = None,
        options: Options | None = None,
        budget: Budget | None = None,
        deps: Any = None,
        on_event: Observer | None = None,
    ) -> Outcome[T]:
        """The conversation's next turn. `instructions`, `options` and `budget` replace the run's own from now on.

        If the last turn waits for a person, it goes on waiting, and the model reads the message when the wait is
        over. A turn that stopped short for another reason is left behind.
        """
        check_task(text)
        attached = as_images(images)
        check_budget(self._setup, budget)
        with self._owning(run_id, on_event, deps=deps) as runner:
            runner.replay(self._cache.take(run_id))
            check_none_queued(runner.log)
            settings = changed_settings(
                self._setup, runner.ledger.settings, runner.ledger.context, instructions, options
            )
            if runner.waits_for_person:
                runner.resume(budget, settings=settings)
                refusal = await runner.interject(text, attached)
                outcome = await runner.work()
                if refusal and outcome.pending:
                    return replace(outcome, why=Why.BLOCKED, detail=refusal)
                return replace(outcome, detail=f"The message was left out. {refusal}") if refusal else outcome
            runner.check_can_begin_turn()
            runner.resume(budget, new_turn=True, settings=settings)
            await runner.say(text, attached)
            return await runner.work()

    async def resume(
        self, run_id: str, *, budget: Budget | None = None, deps: Any = None, on_event: Observer | None = None
    ) -> Outcome[T]:
        """Carry on from where the run stopped. `budget` replaces the agent's for this run, from now on."""
        check_budget(self._setup, budget)
        with self._owning(run_id, on_event, deps=deps) as runner:
            runner.replay(self._cache.take(run_id))
            if (task := queued_task(runner.log)) is None and runner.is_over:
                return runner.outcome()
            await resume_with_task(runner, task, budget)
            return await runner.work()

    async def replay(self, run_id: str, *, deps: Any = None, on_event: Observer | None = None) -> Outcome[T]:
        """Run again from the journal alone. Raises `Diverged` if the agent now asks for, or decides, something else."""
        with closing(Runner(self._setup, self._spec, run_id, on_event, strict=True, deps=deps)) as runner:
            runner.replay()
            return runner.outcome()

    async def fork(
        self,
        run_id: str,
        *,
        step: int | None = None,
        text: str | None = None,
        new_id: str | None = None,
        writes: bool = False,
        deps: Any = None,
        on_event: Observer | None = None,
    ) -> Outcome[T]:
        """A new run that copies the first `step` model calls of `run_id`, and goes on with this agent.

        `text` is a new message from the user, in place of one that the model had not yet answered at that step.
        The fork inherits no approval, and is a dry run unless `writes` is set.
        """
        if text is not None:
            check_task(text)
        entries = list(self.runs.events(run_id))
        copied = prefix(run_id, entries, step, new_task=text is not None)
        if writes:
            check_may_write(run_id, copied, new_task=text is not None)
        with self._owning(new_run_id(new_id), on_event, new=True, deps=deps) as runner:
            runner.fork(run_id, copied, self.mode if writes else "dry_run", new_turn=text is not None)
            if text is not None:
                replaced = (each.event for each in entries[len(copied) :] if isinstance(each.event, ev.Said))
                await runner.say(text, earlier=next((said.earlier for said in replaced), ()))
            return await runner.work()

    def as_tool(self, description: str) -> AnyTool:
        """This agent as a tool named `name`, which takes a `task`.

        It keeps its model, instructions, tools, pattern, output type and budget. It acts as `name` under its caller's
        policy and guards, in its caller's journal, and what it spends counts against its caller's budget too.
        """
        if self.name == ev.ROOT_ACTOR:
            raise UsageError("An agent needs a name to be a tool, as in Agent(..., name='researcher').")
        self._check_can_be_inner()
        return AgentTool(self._setup, self._spec, description)

    fork_sync = blocking(fork)
    run_sync = blocking(run)
    send_sync = blocking(send)
    resume_sync = blocking(resume)
    replay_sync = blocking(replay)

    def _check_can_be_inner(self) -> None:
        """Refuse settings that an inner agent cannot have.

        An agent that is a tool or a team's member has no run of its own, and so nothing that is set for one.
        """
        if callable(self.instructions) or self.options or self.deps_from:
            raise UsageError(
                f"Inside another agent, {self.name} needs text for instructions, and no `options` or `deps_from`. "
                "Move those to the caller."
            )

    @contextmanager
    def _owning(
        self, run_id: str, on_event: Observer | None, *, new: bool = False, deps: Any = None
    ) -> Iterator[Runner]:
        store, runner = self._setup.store, Runner(self._setup, self._spec, run_id, on_event, deps=deps)
        if not new and not store.last(run_id):
            raise no_such_run(store, run_id)
        if (release := store.try_lock(run_id)) is None:
            raise RunBusy(
                f"Run {run_id!r} is at work in another process or task, so nothing was changed. "
                "Try again once that has stopped."
            )
        runner.log.locks.append(release)
        try:
            if new and store.last(run_id):
                raise UsageError(
                    f"Run {run_id!r} already exists in {store.location}. "
                    f"Carry on with resume({run_id!r}), add a turn with send({run_id!r}, ...), or choose another id."
                )
            with closing(runner):
                yield runner
                if resting := runner.rest():
                    self._cache.put(run_id, resting, resting.events)
        finally:
            release()


def _check_pattern(pattern: Pattern) -> None:
    if not callable(pattern):
        raise UsageError(f"A pattern is `async def pattern(run, task)`, not {pattern!r}.")
    try:
        inspect.signature(pattern, follow_wrapped=False).bind("run", "task")
    except (TypeError, ValueError) as error:
        cause = error.__cause__ or error  # a partial's wrong option is the cause of a ValueError
        if isinstance(cause, TypeError):
            name = getattr(getattr(pattern, "func", pattern), "__name__", "The pattern")
            advice = "Options are set with functools.partial"
            raise UsageError(f"{name} cannot be called as pattern(run, task): {cause}. {advice}.") from None


def _fingerprint(pattern: object) -> str:
    """A fingerprint of a pattern's name and its plain options.

    Other objects have no text that is the same in every process.
    """
    function = getattr(pattern, "func", pattern)
    options = getattr(pattern, "keywords", None) or (getattr(pattern, "__dict__", {}) if is_dataclass(pattern) else {})
    plain = sorted(f"{name}={value!r}" for name, value in options.items() if isinstance(value, str | int | float))
    return digest([getattr(function, "__name__", type(function).__name__), *plain])
