"""Runs the trials. The journal is the only state: a trial's run id follows from the agent, the task and its number."""

import asyncio
import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import count, product
from typing import Any

from endstop.core import events as ev
from endstop.core.codec import digest, jsonable
from endstop.core.errors import Diverged, EndstopError, StepError, UsageError
from endstop.core.outcome import ANSWERED, Outcome, Why
from endstop.evaluation.results import UNFINISHED, Result, Trial
from endstop.evaluation.scoring import Scorer, auto, check_scorable
from endstop.evaluation.tasks import Task
from endstop.runtime.agent import Agent

MAX_TRIALS = 1_000_000
MAX_REPEATS = 1000
MAX_NAME = 100


async def evaluate(
    agents: Mapping[str, Agent[Any]],
    tasks: Iterable[Task],
    *,
    k: int = 1,
    score: Scorer = auto,
    concurrency: int = 8,
    name: str = "eval",
    on_trial: Callable[[str, Trial], None] | None = None,
) -> list[Result]:
    """Each agent runs each task `k` times. Only a run that ends with an answer is scored, and any other fails.

    Called again under the same `name`, this replays finished trials and resumes the rest. A trial that no longer
    replays, because the agent has changed, is run anew.
    """
    listed = list(tasks)
    _check(agents, listed, k, concurrency, name)
    check_scorable(listed, score)
    labels = [task.id or str(place) for place, task in enumerate(listed, 1)]
    if twice := [label for label, times in Counter(labels).items() if times > 1]:
        raise UsageError(f"Two tasks have the id {twice[0]!r}. Give each its own, or give none.")
    keys = _keys(listed)
    # Versions cover the model, instructions, tools, policy, budget and mode. The pattern is compared by replay.
    prefixes = {label: f"{name}-{digest([label, agent._script.versions])[:8]}" for label, agent in agents.items()}
    trials: dict[tuple[str, int, int], Trial] = {}
    queue = product(range(1, k + 1), range(len(listed)), agents)

    async def work() -> None:
        for number, at, label in queue:
            task = listed[at]
            outcome = await _outcome(agents[label], task, f"{prefixes[label]}-{keys[at]}-{number}")
            passed = outcome.why in ANSWERED and await _scored(score, task, outcome)
            facts = outcome.why, jsonable(outcome.value), outcome.detail, outcome.usage
            trials[label, at, number] = trial = Trial(labels[at], number, outcome.run_id, passed, *facts)
            if on_trial:
                on_trial(label, trial)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(concurrency, k * len(listed) * len(agents))):
                group.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
    order = list(product(range(len(listed)), range(1, k + 1)))
    return [Result(label, k, tuple(trials[label, at, number] for at, number in order)) for label in agents]


def _check(agents: Mapping[str, Agent[Any]], tasks: list[Task], k: int, concurrency: int, name: str) -> None:
    if not isinstance(agents, Mapping) or not agents or not tasks:
        raise UsageError('An evaluation needs agents by name, as in {"baseline": agent}, and at least one task.')
    if not 1 <= k <= MAX_REPEATS or concurrency < 1:
        raise UsageError(f"Expected k from 1 to {MAX_REPEATS} and a concurrency from 1, found {k} and {concurrency}.")
    if (total := len(agents) * len(tasks) * k) > MAX_TRIALS:
        raise UsageError(f"That is {total} trials, and the limit is {MAX_TRIALS}. Take fewer tasks, or a smaller k.")
    if not 0 < len(name) <= MAX_NAME or not name.isprintable():
        raise UsageError(f"An evaluation's name is 1 to {MAX_NAME} printable characters, not {name[:120]!r}.")


def _keys(tasks: list[Task]) -> list[str]:
    """By content, so that adding or moving a task repeats no other. Copies of one task are told apart."""
    seen: Counter[str] = Counter()
    keys = []
    for key in (task.key for task in tasks):
        keys.append(f"{key}.{seen[key]}" if seen[key] else key)
        seen[key] += 1
    return keys


async def _outcome(agent: Agent[Any], task: Task, base: str) -> Outcome[Any]:
    for version in count(1):
        run_id = base if version == 1 else f"{base}v{version}"
        is_new = not agent.runs.store.last(run_id)
        try:
            if is_new:
                return await agent.run(task.text, run_id=run_id, context=task.context)
            if any(isinstance(entry.event, ev.Said) for entry in agent.runs.events(run_id)):
                outcome = await agent.replay(run_id)
                return await agent.resume(run_id) if outcome.why in UNFINISHED else outcome
        except Exception as error:
            if isinstance(error, Diverged) and not is_new:
                continue
            if isinstance(error, EndstopError) and not isinstance(error, StepError):
                raise  # a mistake in the set-up, which every trial would repeat
            crashed: Outcome[Any] = Outcome(run_id, Why.ERROR, usage=agent.runs.get(run_id).usage)
            return replace(crashed, detail=agent._setup.describe(error))
    raise AssertionError


async def _scored(score: Scorer, task: Task, outcome: Outcome[Any]) -> bool:
    kept = "The runs are kept: mend it, and evaluate again."
    try:
        verdict = await given if inspect.isawaitable(given := score(task, outcome)) else given
    except Exception as error:
        raise UsageError(f"On run {outcome.run_id} the scorer raised {error!r}. {kept}") from error
    if verdict not in (True, False):
        raise UsageError(f"On run {outcome.run_id} the scorer gave {verdict!r}, not True or False. {kept}")
    return bool(verdict)
