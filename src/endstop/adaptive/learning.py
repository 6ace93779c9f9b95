"""From an incident to a check: analyse, generalise, try on good runs, store."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any, Literal

from endstop.adaptive.check_store import Check, Checks, now
from endstop.adaptive.contrastive_analysis import Good, GoodCalls, readings, shared, signature
from endstop.adaptive.incidents import Incident
from endstop.adaptive.matching import Signature, words
from endstop.adaptive.model_review import REVIEW, analyse, execute
from endstop.core.codec import dumps
from endstop.core.errors import UsageError
from endstop.core.model import Model
from endstop.core.outcome import Why
from endstop.kernel.run import Run
from endstop.runtime.agent import Agent

EXECUTOR_TRIALS = 20
_SAMPLES = 5


def learn(
    checks: Checks,
    incident: Incident,
    *,
    good: Good | Iterable[Good] = (),
    action: Literal["ask", "deny"] = "ask",
    role: str = "operator",
    revises: str | None = None,
    model: Model | str | None = None,
) -> Check:
    """Store a check. It is live if it was tried on good calls and flagged none, and otherwise held.

    `good` takes journals, files or folders of traces, `Trace`s and `Call`s. `revises` makes it the next version of
    a check, whose earlier versions stay in force.
    """
    if action not in ("ask", "deny"):
        raise UsageError(f"A learnt check can only ask or deny, and not {action!r}.")
    if not role.strip():
        raise UsageError("A learnt check needs a role to ask, such as 'operator'.")
    earlier = checks.list(revises) if revises else ()
    past = GoodCalls(good, [incident, *(check.incident for check in checks.list())])
    own = [found for terms in readings(incident) if (found := signature(terms, past, incident))]
    if not own:
        raise UsageError("The incident has no words to learn from. Describe what was done.")
    rule = incident.description.strip() or _shown(incident.tool, incident.args)
    wider = [shared(check.incident, incident) for check in earlier]
    if model:
        rule, examples = _with_model(model, lambda run: analyse(run, incident))
        wider += map(words, (rule, *examples))

    def is_quiet(found: Signature) -> bool:
        return max(_closeness([found], past)) < 1

    # A generalisation that flags a good call is left out, so that a poor one cannot keep the check from going live.
    general = [found for terms in wider if (found := signature(terms, past, incident)) and is_quiet(found)]
    # So is a reading of the incident, provided that the first, which is the call if there is one, still stands.
    signatures = (own[0], *(found for found in own[1:] if is_quiet(found)), *general)
    ranked = sorted(zip(_closeness(signatures, past), past.calls, strict=False), key=lambda pair: -pair[0])
    alarms = [_shown(call.tool, call.args) for closeness, call in ranked if closeness >= 1]
    check = Check(
        id=revises or "",
        version=0,
        state="live" if past.calls and not alarms else "held",
        action=action,
        role=role,
        rule=rule,
        incident=incident,
        signatures=signatures,
        tried=len(past.calls),
        false_alarms=len(alarms),
        samples=tuple(alarms[:_SAMPLES]),
        reviewed=False,
        learnt=now(),
    )

    async def try_executor(run: Run) -> bool:
        near = [call for closeness, call in ranked if REVIEW <= closeness < 1] or [call for _, call in ranked[:3]]
        for call in near[:EXECUTOR_TRIALS]:
            if await execute(run, rule, call.tool, call.args):
                return False
        return bool(near)

    return checks.add(replace(check, reviewed=_with_model(model, try_executor)) if model else check)


def _closeness(signatures: Iterable[Signature], past: GoodCalls) -> list[float]:
    each = [[score / found.threshold for score in past.scores(found)] for found in signatures]
    return [max(scores) for scores in zip(*each, strict=True)] or [0]


def _shown(tool: str, args: object) -> str:
    return f"{tool} {dumps(args)}"[:500]


def _with_model(model: Model | str, work: Callable[[Run], Awaitable[Any]]) -> Any:
    async def pattern(run: Run, task: str) -> Any:
        return await work(run)

    agent: Agent[Any] = Agent(model, pattern=pattern, journal=":memory:", name="analyser")
    outcome = agent.run_sync("Learn from an incident.")
    if outcome.why is not Why.DONE:
        raise UsageError(f"Nothing was learnt: the model's work stopped as {outcome.why}. {outcome.detail}")
    return outcome.value
