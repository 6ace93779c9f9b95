"""A model call: fit the prompt, reserve the budget, record the intent, ask with retries, and vet the reply."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile

from endstop.core import events as ev
from endstop.core.codec import jsonable
from endstop.core.effects import ModelCall
from endstop.core.errors import EndstopError, JournalError, UsageError
from endstop.core.messages import Message, Part, Reasoning, Text
from endstop.core.model import DEFAULT_OPTIONS, Model, ModelError, ModelRequest, Options, Reply, ToolSpec
from endstop.core.outcome import Usage, Why, moment
from endstop.gate.budgets import Exhausted, Limits
from endstop.gate.ledger import is_guard_effect
from endstop.kernel.scheduler import Request
from endstop.models import resolve_model
from endstop.models.replies import vetted
from endstop.policy.guided_decoding import narrow, restrict
from endstop.policy.machine import explain
from endstop.runtime.engine.guards import judge
from endstop.runtime.engine.locks import Suspended
from endstop.runtime.engine.session import Session
from endstop.runtime.model.context_window import fitted, prompt_window
from endstop.runtime.model.history_limit import recent
from endstop.runtime.model.images import without_old_images
from endstop.runtime.model.token_estimates import tokens_to_reserve
from endstop.runtime.tool_search import ToolFinder
from endstop.tools import Retry

RETRY = Retry(attempts=5)
LONGEST_WAIT = 120.0

_named = lru_cache(maxsize=32)(resolve_model)
_default_options = lru_cache(maxsize=32)(Options)


def price_of(model: Model, prompt: int, reply: int) -> float:
    if (cost := model.cost(Usage(input_tokens=prompt, output_tokens=reply))) is None:
        raise UsageError(
            f"A cost budget needs a price, and none is known for {model.name}. "
            "Give the model one, as price=Price(input, output), or use a budget of tokens."
        )
    return cost


async def perform_prompt(session: Session, request: Request, effect: ModelCall) -> None:
    id, scope, setup, limits = request.id, request.scope, session.setup, session.limits(request.scope)
    models = (_named(scope.model) if isinstance(scope.model, str) else scope.model,) if scope.model else setup.models
    if not models:
        raise UsageError("A Gate has no model of its own. In the guard, use run.scope(model=...).")
    names = setup.specs if effect.tools is None else effect.tools
    specs = (
        setup.finder.offer(effect.messages, names, scope.leave) if setup.finder else map(setup.specs.__getitem__, names)
    )
    tools, options = _offer(session, models[0], specs, scope.actor), _options(session, request, effect)
    overhead = sum([spec.tokens for spec in tools])
    messages = effect.messages
    if setup.history and not is_guard_effect(id):
        messages = recent(messages, setup.history, setup.window)
    screened = bool(setup.guards_at["reply"]) and not is_guard_effect(id)
    on_text = _streamer(session, request, effect) if session.is_watched else None
    asked: ModelRequest

    async def reserved(model: Model) -> ModelRequest:
        """The request for this model, with its tokens reserved."""
        nonlocal asked
        longest = model.reply_limit(options.max_tokens)
        window = prompt_window(model, setup.window, longest)
        shown = fitted(messages, window - overhead) if window else messages
        metered = [scope for scope, budget in limits if budget.tokens is not None or budget.cost is not None]
        size = tokens_to_reserve(shown) if metered else 0
        cap = await _reserve(session, request, limits, models, size + overhead, longest)
        cap = cap or (options.max_tokens and longest)
        asked = ModelRequest(shown, tools, _capped(options, cap) if cap else options, None if screened else on_text)
        return asked

    try:
        asked = await reserved(models[0])
        base, added = session.ledger.prompts.refer(effect.messages)
        trimmed = 0 if asked.messages is effect.messages else len(effect.messages) - len(asked.messages)
        offered = tuple(spec.name for spec in tools) if setup.finder else None
        session.append(
            ev.Prompted(id, added, base, effect.tools, effect.options, trimmed, scope.actor, scope.ids, offered)
        )
        await session.log.commit()
        model, reply = await session.in_time(limits, lambda: _complete(session, id, models, asked, reserved))
        usage = (
            reply.usage
            if reply.usage.tokens
            else Usage(steps=0, input_tokens=asked.messages.tokens + overhead, output_tokens=reply.message.tokens)
        )
        for warning in reply.warnings:
            logging.getLogger("endstop").warning("%s: %s", model.name, warning)
        name = reply.model or ("" if model.name == session.ledger.versions.model else model.name)
        reply = Reply(
            reply.message,
            usage=_priced(model, usage),
            problem=reply.problem,
            model=name,
            logprobs=reply.logprobs,
            warnings=reply.warnings,
        )
        if screened:
            session.accounts.settle(id, reply.usage)
            _wake_waiters(session)
            reply = await _screen(session, request, reply)
            if on_text and reply.text:
                on_text(reply.text)
        if setup.masks and (masked := setup.masks.message(reply.message, text=False)) is not reply.message:
            reply = replace(reply, message=masked, logprobs=())
        session.append(ev.Replied(id, vetted(reply, names, session.ledger.call_ids, id)))
    finally:
        _release(session, id)


def _options(session: Session, request: Request, effect: ModelCall) -> Options:
    """The pattern's options, then the run's, then the agent's. Limits on an answer do not apply to work on the way."""
    run, agent = session.ledger.settings.options, session.setup.options
    if (run is DEFAULT_OPTIONS and agent is DEFAULT_OPTIONS) or is_guard_effect(request.id) or request.scope.model:
        return effect.options
    usual = run.over(agent)
    return effect.options.over(usual if effect.answers else Options(temperature=usual.temperature, seed=usual.seed))


def _streamer(session: Session, request: Request, effect: ModelCall) -> Callable[[str], None] | None:
    setup = session.setup
    if is_guard_effect(request.id) or request.scope.quiet or setup.holds_answers:
        return None
    answers = effect.answers and not setup.judges_answers and not (setup.policy and setup.policy.finish)
    return lambda text: session.notify(ev.TextDelta(request.id, text, answers))


async def _screen(session: Session, request: Request, reply: Reply) -> Reply:
    said = {"text": reply.text, "calls": [{"tool": call.tool, "args": call.args} for call in reply.calls]}
    judgement = await judge(session, "reply", request.id, request.scope, jsonable(said))
    if judgement.refusal:
        problem = f"Your reply was refused: {explain([judgement.refusal])}"
        return replace(reply, message=Message("assistant", ()), problem=problem, logprobs=())
    if (left := judgement.subject) != said:
        # A provider wants its reasoning back unchanged, so that part cannot be redacted.
        parts: list[Part] = [part for part in reply.message.parts if isinstance(part, Reasoning)]
        parts += [Text(left["text"])] if left["text"] else []
        parts += [replace(call, args=new["args"]) for call, new in zip(reply.calls, left["calls"], strict=True)]
        reply = replace(reply, message=Message("assistant", tuple(parts)), logprobs=())
    return reply


def _release(session: Session, id: str) -> None:
    if session.accounts.release(id):
        _wake_waiters(session)


def _wake_waiters(session: Session) -> None:
    if session.settled:
        session.settled.set()
        session.settled = None


def _capped(options: Options, cap: int) -> Options:
    return _default_options(max_tokens=cap) if options is DEFAULT_OPTIONS else replace(options, max_tokens=cap)


def _priced(model: Model, usage: Usage) -> Usage:
    return replace(usage, cost=cost) if not usage.cost and (cost := model.cost(usage)) else usage


async def _reserve(
    session: Session, request: Request, limits: Limits, models: Sequence[Model], prompt: int, reply: int
) -> int | None:
    def dearest(prompt: int, reply: int) -> float:
        return max(price_of(model, prompt, reply) for model in models)

    while True:
        session.suspend_if_blocked(request.scope)
        session.check_seconds(limits)
        if request.id not in session.ledger.open:
            session.accounts.check_step(limits)
        try:
            return session.accounts.reserve(request.id, limits, prompt, reply, dearest)
        except Exhausted as exhausted:
            if not exhausted.transient:
                raise
        session.settled = session.settled or asyncio.Event()
        await session.settled.wait()


async def _complete(
    session: Session,
    id: str,
    models: Sequence[Model],
    request: ModelRequest,
    reserve: Callable[[Model], Awaitable[ModelRequest]],
) -> tuple[Model, Reply]:
    """Get a reply.

    Each model in turn, until one replies. A refusal is an answer of sorts, so no other model is asked.
    """
    model, rest, attempt, before = models[0], models[1:], 0, ""
    drops_images = False
    while True:
        attempt += 1
        try:
            return model, await model.complete(request)
        except asyncio.CancelledError:  # the prompt was sent, and will be billed
            sent = Usage(input_tokens=request.messages.tokens + sum(spec.tokens for spec in request.tools))
            with suppress(JournalError):
                session.append(ev.Retried(id, "The call was dropped.", usage=_priced(model, sent)))
            raise
        except ModelError as raised:
            error = raised
        except (EndstopError, AssertionError):  # a mistake in the set-up, or a test's own check
            raise
        except Exception as raised:
            error = ModelError(f"{model.name} raised {session.setup.describe(raised)}")
        text, billed = session.setup.scrub(str(error)), error.usage and _priced(model, error.usage)
        wait = RETRY.wait(attempt) if error.wait is None else round(error.wait, 3)
        is_rejected = not error.retry and error.why is not Why.MODEL_REFUSED
        if error.retry and attempt < RETRY.attempts and wait <= LONGEST_WAIT:
            session.append(ev.Retried(id, text, wait, usage=billed))
            await asyncio.sleep(wait)
        elif is_rejected and not is_guard_effect(id) and without_old_images(request.messages) != request.messages:
            # An expired link, a damaged file or their total size would fail every later turn too.
            # Providers have no common way to say so. A guard must not judge on less than it was given.
            drops_images = True
            session.append(ev.Retried(id, f"{text} Earlier turns' pictures are now left out.", 0, usage=billed))
        elif rest and error.why is not Why.MODEL_REFUSED:
            drops_images = False
            model, rest, attempt, before = rest[0], rest[1:], 0, f"{before} Before that: {text}"
            session.append(ev.Retried(id, text, 0, model.name, billed))
        else:
            if billed:
                session.append(ev.Retried(id, text, usage=billed))
            raise Suspended(error.why, text + before)
        if (
            billed or not attempt
        ):  # the failed attempt has spent what was reserved, or the next model has its own window
            _release(session, id)
            request = await reserve(model)
        if drops_images:
            request = replace(request, messages=without_old_images(request.messages))


def _offer(session: Session, model: Model, specs: Iterable[ToolSpec], actor: str) -> tuple[ToolSpec, ...]:
    machine, guided = session.state.machine, session.setup.guided
    if not machine or session.mode == "shadow" or not (model.guided if guided is None else guided):
        return tuple(specs)
    now = moment(session.log.now())
    narrowed = (spec if spec is ToolFinder.spec else narrow(spec, machine, now, actor) for spec in specs)
    if machine.policy.frames or session.setup.history:  # what was turned down may be in another frame, or long ago
        return tuple(filter(None, narrowed))
    return tuple(kept for spec in narrowed if spec and (kept := _without_rejected(session, spec)))


def _without_rejected(session: Session, spec: ToolSpec) -> ToolSpec | None:
    """Drops listed values that the tool, a guard or a person has turned down in this turn."""
    properties = spec.parameters.get("properties", {})
    listed = [name for name, schema in properties.items() if isinstance(schema, dict) and "enum" in schema]
    if len(listed) != 1 or len(properties) != 1:  # with more arguments, there is no telling which was at fault
        return spec
    (name,), ledger = listed, session.ledger
    rejected = [
        call.args.get(name)
        for call in takewhile(lambda call: call.turn == ledger.turn, reversed(ledger.finished))
        if call.tool == spec.name and call.result and not call.result.happened and (call.admitted or not call.by_policy)
    ]
    return restrict(spec, name, [value for value in properties[name]["enum"] if value not in rejected])
