"""Drives an agent for a command: shows the run, asks the person if there is one, and survives Ctrl-C."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, field
from typing import Any

import typer

from endstop.cli.interactive_decisions import at_terminal, login_name, settle
from endstop.cli.terminal import errors, out, print_json
from endstop.cli.timeline import Timeline, command, one_line, print_outcome
from endstop.core.errors import EndstopError, UsageError
from endstop.core.events import Event, TextDelta
from endstop.core.loading import describe_crash
from endstop.core.outcome import Outcome, Why
from endstop.journal import open_store
from endstop.runtime.agent import Agent
from endstop.runtime.engine.session import Observer

Work = Callable[[Observer | None], Coroutine[Any, Any, Outcome[Any]]]

_FINAL = (
    Why.DONE, Why.CANCELLED, Why.BLOCKED, Why.NO_PROGRESS, Why.HANDED_OFF, Why.ANSWER_REJECTED, Why.MODEL_REFUSED,
    Why.DEGRADED, Why.ROLLED_BACK,
)  # fmt: skip


@dataclass
class EventPrinter:
    """Shows events until the output fails, as a closed pipe does. A run would only log its observer's error."""

    timeline: Timeline
    failure: OSError | None = None
    stop: Callable[[], object] = lambda: None

    def __call__(self, event: Event | TextDelta) -> None:
        if self.failure:
            return
        try:
            self.timeline(event)
        except OSError as error:
            self.failure = error
            self.stop()


@dataclass
class RunDriver:
    """One command's work on one run. `flags` are those that a later `resume` must repeat."""

    agent: Agent[Any]
    name: str
    run_id: str
    as_json: bool = False
    no_input: bool = False
    journal: str | None = None
    flags: tuple[str, ...] = ()
    timeline: Timeline = field(default_factory=Timeline)

    def work(self, work: Work) -> Outcome[Any]:
        """Do `work`, then resume for as long as the person at the terminal settles what the run waits for."""
        printer = EventPrinter(self.timeline)
        try:
            outcome = self._once(work, printer)
            while not printer.failure and self._ask(outcome):
                outcome = self._once(lambda watch: self.agent.resume(self.run_id, on_event=watch), printer)
        except (KeyboardInterrupt, asyncio.CancelledError) as error:
            self._interrupted()
            if printer.failure:
                raise printer.failure from None
            raise typer.Exit(130 if isinstance(error, KeyboardInterrupt) else 143) from None
        except (EndstopError, BrokenPipeError):
            self.timeline.end_line()
            raise
        except Exception as error:
            self.timeline.end_line()
            raise UsageError(
                f"The agent raised {describe_crash(error)}\nThe run is kept. Mend the code, then: {self._resume()}"
            ) from error
        if printer.failure:
            raise printer.failure
        return outcome

    def report(self, outcome: Outcome[Any]) -> None:
        if self.as_json:
            print_json(outcome)
            sys.stdout.flush()
            return
        print_outcome(outcome, self.timeline, journal=self._journal_for_operators())
        if outcome.why not in _FINAL:
            limit = outcome.why.removeprefix("budget_")
            more = () if limit == outcome.why else (f"--{limit}", "TOOL=N" if limit == "calls" else "N")
            out.print(one_line(f"To carry on: {self._resume(*more)}", "dim"), soft_wrap=True)

    def _once(self, work: Work, printer: EventPrinter) -> Outcome[Any]:
        # What tools print must not break the JSON.
        with redirect_stdout(sys.stderr) if self.as_json else nullcontext():
            return asyncio.run(_until_cancelled(work(None if self.as_json else printer), printer))

    def _ask(self, outcome: Outcome[Any]) -> bool:
        if self.as_json or self.no_input or not at_terminal():
            return False
        own = [pending for pending in outcome.pending if pending.run_id == self.run_id]
        settled = [settle(self.agent.runs, pending, login_name()) for pending in own]
        return any(settled)

    def _interrupted(self) -> None:
        self.timeline.end_line()
        kept = bool(self.agent.runs.store.last(self.run_id))
        text = f"Nothing is lost. To carry on: {self._resume()}" if kept else "The run had not begun."
        errors.print()
        errors.print(one_line(f"Interrupted. {text}", "yellow"), soft_wrap=True)
        if self.as_json:
            print_json(Outcome(self.run_id, Why.INTERRUPTED, detail=text))

    def _resume(self, *more: str) -> str:
        return command("resume", self.name, self.run_id, *self.flags, *more, journal=self.journal or "")

    def _journal_for_operators(self) -> str:
        """The journal to name in the commands that operators are shown.

        Their commands load no agent, so they must be told of a journal that the agent's code names.
        """
        location = self.agent.runs.store.location
        return self.journal or ("" if location == open_store(None).location else location)


async def _until_cancelled(work: Coroutine[Any, Any, Outcome[Any]], printer: EventPrinter) -> Outcome[Any]:
    """Await the work.

    A signal or a failed output cancels the work. A write that has begun is seen through, and the person is told.
    """
    task, main = asyncio.ensure_future(work), asyncio.current_task()
    assert main
    printer.stop = lambda: main.cancelling() or main.cancel()  # a second cancel would not wait for the write
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, main.cancel)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        task.cancel()
        if (await asyncio.wait([task], timeout=0.3))[1]:
            errors.print("\nWaiting for a write to end. Ctrl-C again leaves it in doubt.", style="yellow")
        await task
        raise
