"""Gives the outcome of a run under a fixed id, whether that run is new, unfinished or over."""

from collections.abc import Awaitable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

from endstop.core import events as ev
from endstop.core.codec import Json
from endstop.core.errors import Diverged, EndstopError, StepError
from endstop.core.outcome import Outcome, Why
from endstop.evaluation.results import UNFINISHED
from endstop.runtime.agent import Agent


async def outcome_of(agent: Agent[Any], text: str, context: Mapping[str, Json] | None, base: str) -> Outcome[Any]:
    """Start, resume or replay the run `base`, and give its outcome.

    A run that no longer replays is left as it is, and the next version of the id is tried.
    """
    for version in count(1):
        run_id = base if version == 1 else f"{base}v{version}"
        if not agent.runs.store.last(run_id):
            return await crash_as_outcome(agent, run_id, agent.run(text, run_id=run_id, context=context))
        if any(isinstance(entry.event, ev.Said) for entry in agent.runs.events(run_id)):
            try:
                return await crash_as_outcome(agent, run_id, _continued(agent, run_id))
            except Diverged:
                continue
    raise AssertionError


async def _continued(agent: Agent[Any], run_id: str) -> Outcome[Any]:
    outcome = await agent.replay(run_id)
    return await agent.resume(run_id) if outcome.why in UNFINISHED else outcome


async def crash_as_outcome(agent: Agent[Any], run_id: str, work: Awaitable[Outcome[Any]]) -> Outcome[Any]:
    """Await a run's outcome. A pattern that raises ends its own run as `error`, and no other."""
    try:
        return await work
    except Exception as error:
        if isinstance(error, EndstopError) and not isinstance(error, StepError):
            raise  # a mistake in the set-up, which every trial would repeat
        crashed: Outcome[Any] = Outcome(run_id, Why.ERROR, usage=agent.runs.get(run_id).usage)
        return replace(crashed, detail=agent._setup.describe(error))
