"""Makes any pattern's turn all or nothing."""

from typing import Any

from endstop.kernel.run import Pattern, Run


def atomic(pattern: Pattern) -> Pattern:
    """Wrap a pattern in a saga.

    If a write fails, or the pattern raises, the turn's writes are undone and it ends as `rolled_back`.

    A denial goes back to the pattern as usual, since a model can often mend what was denied.
    """

    async def all_or_nothing(run: Run, task: str) -> Any:
        async with run.saga(on_denial=False) as saga:
            return await pattern(saga, task)

    vars(all_or_nothing)["__wrapped__"] = pattern
    return all_or_nothing
