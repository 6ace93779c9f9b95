"""A model call: fit the prompt, reserve the budget, record the intent, ask with retries, and vet the reply."""

import asyncio
import random
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile

from endstop.core import events as ev
from endstop.core.effects import ModelCall
from endstop.core.errors import EndstopError, UsageError
from endstop.core.model import Model, ModelError, ModelRequest, Reply, ToolSpec
from endstop.core.outcome import Usage, Why, moment
from endstop.kernel.budgets import Exhausted, Limits
from endstop.kernel.scheduler import Request
from endstop.models import resolve_model
from endstop.models.replies import vetted
from endstop.policy.guidance import narrow, restrict
from endstop.runtime.session import Session
from endstop.runtime.waits import Parked
from endstop.tools import Retry

RETRY = Retry(attempts=5)
LONGEST_WAIT = 120.0

_named = lru_cache(maxsize=32)(resolve_model)


def price_of(model: Model, prompt: int, reply: int) -> float:
    if (cost := model.cost(Usage(input_tokens=prompt, output_tokens=reply))) is None:
        raise UsageError(
            f"A cost budget needs a price, and none is known for {model.name}. "
            "Give the model one, as price=Price(input, output), or use a budget of tokens."
        )
    return cost


async def perform_prompt(session: Session, request: Request, effect: ModelCall) -> None:
    scope, limits = request.scope, session.limits(request.scope)
    model = _named(scope.model) if isinstance(scope.model, str) else scope.model or session.setup.model
    if model is None:
        raise UsageError("A Gate has no model of its own. In the guard, use run.scope(model=...).")
    names = session.setup.specs if effect.tools is None else effect.tools
    tools = _offer(session, model, [session.setup.specs[name] for name in names], scope.actor)
    overhead = sum([spec.tokens for spec in tools])
    longest = effect.options.max_tokens or model.max_tokens
    windows = [
        session.setup.window,
        model.context_tokens and model.context_tokens - min(longest, model.context_tokens // 4),
    ]
    window = min([each for each in windows if each], default=None)
    messages = effect.messages.trimmed(window - overhead) if window else effect.messages
    prompt = messages.tokens + overhead
    cap = await _reserve(session, request.id, limits, model, prompt, longest)
    try:
        base, added = session.ledger.refer(effect.messages)
        trimmed = len(effect.messages) - len(messages)
        session.append(
            ev.Prompted(request.id, added, base, effect.tools, effect.options, trimmed, scope.actor, scope.ids)
        )
        await session.log.commit()
        options = effect.options if cap is None else replace(effect.options, max_tokens=cap)
        on_text = (lambda text: session.notify(ev.TextDelta(request.id, text))) if session.observer else None
        asked = ModelRequest(messages, tools, options, on_text)
        reply: Reply = await session.in_time(limits, lambda: _complete(session, request.id, model, asked))
        usage = reply.usage if reply.usage.tokens else Usage(input_tokens=prompt, output_tokens=reply.message.tokens)
        if not usage.cost and (cost := model.cost(usage)):
            usage = replace(usage, cost=cost)
        reply = vetted(reply, names, session.ledger.call_ids, request.id)
        session.append(ev.Replied(request.id, Reply(reply.message, usage, reply.problem, reply.model, reply.logprobs)))
    finally:
        if session.accounts.release(request.id):
            session.settled.set()
            session.settled.clear()


async def _reserve(session: Session, id: str, limits: Limits, model: Model, prompt: int, reply: int) -> int | None:
    while True:
        session.check_going()
        session.accounts.seconds_left(limits, session.worked())
        if id not in session.ledger.open:
            session.accounts.check_step(limits)
        try:
            return session.accounts.reserve(id, limits, prompt, reply, lambda *tokens: price_of(model, *tokens))
        except Exhausted as exhausted:
            if not exhausted.transient:
                raise
        await session.settled.wait()


async def _complete(session: Session, id: str, model: Model, request: ModelRequest) -> Reply:
    attempt = 0
    while True:
        attempt += 1
        try:
            return await model.complete(request)
        except ModelError as error:
            text = session.setup.scrub(str(error))
            wait = random.uniform(0, RETRY.ceiling(attempt)) if error.wait is None else error.wait
            if not error.retry or attempt == RETRY.attempts or wait > LONGEST_WAIT:
                raise Parked(error.why, text) from error
        except (EndstopError, AssertionError):  # a mistake in the set-up, or a test's own check
            raise
        except Exception as error:
            raise Parked(Why.MODEL_ERROR, f"{model.name} raised {session.setup.describe(error)}") from error
        session.append(ev.Retried(id, text, round(wait, 3)))
        await asyncio.sleep(wait)


def _offer(session: Session, model: Model, specs: list[ToolSpec], actor: str) -> tuple[ToolSpec, ...]:
    machine, guided = session.log.machine, session.setup.guided
    if not machine or not (model.guided if guided is None else guided):
        return tuple(specs)
    now = moment(session.log.now())
    narrowed = (narrow(spec, machine, now, actor) for spec in specs)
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
