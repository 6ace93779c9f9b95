"""The workflow that keeps a run moving. Temporal replays it, so the order of its commands is a stored format.

It ends when the run ends, or waits for a person with no time limit. A wake starts it again.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW, SEGMENT, WAKE = "endstop.run.1", "endstop.segment.1", "wake"

_RETRY = RetryPolicy(timedelta(seconds=0.5), 1.5, timedelta(seconds=10))
_LONGEST_SEGMENT = timedelta(days=365)  # Temporal wants a limit; a run's own is its budget


@workflow.defn(name=WORKFLOW, sandboxed=False)
class KeepMoving:
    def __init__(self) -> None:
        self._is_woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._is_woken = True

    @workflow.run
    async def run(self, run_id: str, silence: float) -> None:
        """Have workers advance the run. A worker that is silent for `silence` seconds loses the segment to another."""
        while True:
            self._is_woken = False
            rest: float | None = await workflow.execute_activity(
                SEGMENT,
                run_id,
                start_to_close_timeout=_LONGEST_SEGMENT,
                heartbeat_timeout=timedelta(seconds=silence),
                retry_policy=_RETRY,
            )
            if rest is None and not self._is_woken:
                return
            with suppress(asyncio.TimeoutError):
                await workflow.wait_condition(lambda: self._is_woken, timeout=rest)
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(args=[run_id, silence])
