"""Runs the trials. The journal is the only state: a trial's run id follows from the agent, the task and its number."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import Any

from endstop.core.codec import digest
from endstop.core.errors import UsageError
from endstop.core.model import Model
from endstop.evaluation.answer_scoring import Scorer, auto, check_scorable
from endstop.evaluation.auxiliary_models import AuxiliaryModels
from endstop.evaluation.call_scoring import check_calls
from endstop.evaluation.results import Result, Trial
from endstop.evaluation.tasks import Task
from endstop.evaluation.trials import TrialRunner
from endstop.models import resolve_model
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
    user: Model | str | None = None,
    judge: Model | str | None = None,
) -> list[Result]:
    """Run each agent on each task `k` times. Only a run that ends with an answer is scored, and any other fails.

    `user` is the model that plays a task's `simulated_user`. `judge` grades rubrics, and settles unclear answers.

    Called again under the same `name`, this replays finished trials and resumes the rest. A trial that no longer
    replays, because the agent has changed, is run anew.
    """
    listed = list(tasks)
    _check(agents, listed, k, concurrency, name)
    labels = [task.id or str(place) for place, task in enumerate(listed, 1)]
    if twice := [label for label, times in Counter(labels).items() if times > 1]:
        raise UsageError(f"Two tasks have the id {twice[0]!r}. Give each its own, or give none.")
    specs = [spec for agent in agents.values() for spec in agent._setup.specs.values()]
    for label, task in zip(labels, listed, strict=True):
        check_scorable(label, task, score)
        check_calls(label, task, specs)
        for key, option, model in (("simulated_user", "user", user), ("rubric", "judge", judge)):
            if getattr(task, key) and model is None:
                raise UsageError(f"Task {label} has a `{key}`, which needs a model. Give --{option}, or {option}=.")
    user, judge = (None if model is None else resolve_model(model) for model in (user, judge))
    runners = {label: TrialRunner(agent, AuxiliaryModels(agent, user, judge), score) for label, agent in agents.items()}
    keys = _keys(listed, user.name if user else "")
    # Versions cover the model, instructions, tools, policy, budget and mode. The pattern is compared by replay.
    prefixes = {label: f"{name}-{digest([label, agent._spec.versions])[:8]}" for label, agent in agents.items()}
    trials: dict[tuple[str, int, int], Trial] = {}
    queue = product(range(1, k + 1), range(len(listed)), agents)

    async def work() -> None:
        for number, at, label in queue:
            base = f"{prefixes[label]}-{keys[at]}-{number}"
            trials[label, at, number] = trial = await runners[label].trial(listed[at], labels[at], number, base)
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


def _keys(tasks: list[Task], user: str) -> list[str]:
    """A key for each task.

    It goes by content, so that adding or moving a task repeats no other. Copies of one task are told apart.
    """
    seen: Counter[str] = Counter()
    keys = []
    for key in (digest([task.key, user])[:12] if task.simulated_user else task.key for task in tasks):
        keys.append(f"{key}.{seen[key]}" if seen[key] else key)
        seen[key] += 1
    return keys
