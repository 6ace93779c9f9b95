"""What a caller gives a run: its id, its task and its budget. Each is refused before anything is journalled."""

import secrets

from endstop.core.budget import Budget
from endstop.core.errors import UsageError, suggestion
from endstop.runtime.engine.log import check_run_id
from endstop.runtime.model.prompting import price_of
from endstop.runtime.setup import Setup

MAX_TASK_CHARS = 10_000_000


def new_run_id(given: str | None) -> str:
    return secrets.token_hex(6) if given is None else check_run_id(given)


def check_task(task: object) -> None:
    if not isinstance(task, str):
        raise UsageError(
            f"A task is text, not a {type(task).__name__}. Put data in `context`, or write it out as JSON."
        )
    if len(task) > MAX_TASK_CHARS:
        raise UsageError(
            f"The task has {len(task)} characters, and the limit is {MAX_TASK_CHARS}. Offer it through a tool."
        )


def check_budget(setup: Setup, budget: Budget | None) -> None:
    if not isinstance(budget, Budget | None):
        raise UsageError(f"Expected a Budget, such as Budget(steps=30), found {budget!r}.")
    for model in setup.models if budget and budget.cost is not None else ():
        price_of(model, 1, 1)
    for name in (budget and budget.calls) or ():
        if name not in setup.tools:
            raise UsageError(f"The budget limits calls of {name!r}, which is no tool. {suggestion(name, setup.tools)}")
