"""`endstop traces`, and what every command that reads trace files shares."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Self

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.terminal import ascii_json, errors, out, plain
from endstop.core.codec import Json, dumps
from endstop.core.errors import UsageError
from endstop.core.formatting import counted

if TYPE_CHECKING:
    from endstop.traces import Problem, RecordedCall, Trace

Files = Annotated[
    list[str], typer.Argument(metavar="FILE...", help="Trace files, folders, a journal, or - for standard input.")
]
SkipBad = Annotated[
    bool, typer.Option("--skip-bad", help="Report records that cannot be read, but do not exit with 2.")
]

LISTED_RUNS = 50
_TOLD_PROBLEMS = 20
_KEPT_PROBLEMS = 1000


class Reading:
    """The runs in some files, with a progress bar on a terminal. Records that cannot be read go to standard error."""

    def __init__(self, files: list[str], skip_bad: bool = False) -> None:
        from endstop.traces.files import expand

        self.problems: list[Problem] = []
        self.unread = 0
        self.watchers: list[Callable[[Problem], None]] = []
        self.files, self._skip_bad = expand(files), skip_bad
        self._runs = 0
        self._stack = ExitStack()
        self._advance: Callable[[int], None] | None = None

    def __enter__(self) -> Self:
        if errors.is_terminal:
            from rich import progress

            sizes = [os.path.getsize(file) if os.path.isfile(file) else None for file in self.files]
            columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn()
            runs = progress.TextColumn("{task.fields[runs]:,} runs")
            bar = progress.Progress(*columns, runs, console=errors, transient=True, redirect_stdout=False)
            task = bar.add_task("", total=None if None in sizes else sum(filter(None, sizes)), runs=0)
            self._advance = lambda done: bar.update(task, completed=done, runs=self._runs)
            self._stack.enter_context(bar)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def __iter__(self) -> "Iterator[Trace]":
        from endstop.traces import read_traces

        for trace in read_traces(*self.files, on_problem=self.report, on_progress=self._advance):
            self._runs += 1
            yield trace

    def report(self, problem: "Problem") -> None:
        self.unread += 1
        if self.unread <= _KEPT_PROBLEMS:
            self.problems.append(problem)
        for watcher in self.watchers:
            watcher(problem)

    def refuse_if_nothing_was_read(self, runs: int) -> None:
        if self.problems and not runs:
            more = f" {self.unread - 1:,} more could not be used either." if self.unread > 1 else ""
            raise UsageError(f"{self.problems[0]}.{more}")

    def finish(self) -> None:
        """End the reading.

        Call this after printing. It names the records that were left out, and fails unless that was allowed.
        """
        self.refuse_if_nothing_was_read(self._runs)
        for problem in self.problems[:_TOLD_PROBLEMS]:
            errors.print(plain("skipped ", "yellow") + plain(f"{str(problem).removesuffix('.')}."), soft_wrap=True)
        if self.unread:
            left_out = "1 record was" if self.unread == 1 else f"{self.unread:,} records were"
            if not self._skip_bad:
                raise UsageError(f"{left_out} left out; the report covers the rest. Add --skip-bad to accept that.")
            errors.print(plain(f"{left_out} left out."))

    def as_json(self) -> dict[str, Json]:
        return {"unread": self.unread, "problems": [problem._asdict() for problem in self.problems]}


class JsonRuns:
    """Prints {"runs": [...], ...} a run at a time."""

    def __init__(self) -> None:
        self._opening = '{"runs":['

    def add(self, trace: "Trace", calls: list[dict[str, Json]]) -> None:
        run = {"id": trace.id, "source": trace.source, "format": trace.format, "succeeded": trace.succeeded}
        sys.stdout.write(f"{self._opening}\n{ascii_json({**run, 'steps': len(trace.steps), 'calls': calls})}")
        self._opening = ","

    def close(self, **rest: Json) -> None:
        sys.stdout.write(f"{self._opening.strip(',')}\n],{ascii_json(rest)[1:]}\n")


def call_text(call: "RecordedCall", width: int) -> str:
    return one_line(f"{call.tool} {call.malformed or dumps(call.args)}", width)


def one_line(text: str, width: int = 300) -> str:
    """Put text on one line, so that text from a trace cannot pass for a line of the report."""
    text = text.replace("\n", " ")
    return text if len(text) <= width else text[: width - 1] + "…"


@app.command()
def traces(
    files: Files,
    calls: Annotated[bool, typer.Option("--calls", help="List every run, with each of its calls.")] = False,
    skip_bad: SkipBad = False,
    as_json: AsJson = False,
) -> None:
    """List the runs and tool calls in trace files. The format is detected."""

    printer, lines = JsonRuns(), list[str]()
    formats, tools = Counter[str](), Counter[str]()
    with Reading(files, skip_bad) as reading:
        for trace in reading:
            formats[trace.format] += 1
            tools.update(call.tool for call in trace.calls)
            if as_json:
                printer.add(trace, [_call_json(call) for call in trace.calls])
            elif calls:
                out.print(plain(_run_line(trace), "bold"), soft_wrap=True)
                for call in trace.calls:
                    out.print(plain(f"{call.step:5}  {_status(call):10} {call_text(call, 200)}"), soft_wrap=True)
            elif len(lines) < LISTED_RUNS:
                lines.append(_run_line(trace))
    reading.refuse_if_nothing_was_read(formats.total())
    if as_json:
        printer.close(**reading.as_json())
    else:
        if not calls and (more := formats.total() - len(lines)):
            lines.append(f"… and {counted(more, 'more run')}; --calls or --json lists them all")
        lines += ["", f"{counted(formats.total(), 'run')} ({', '.join(formats)}), {counted(tools.total(), 'call')}"]
        lines += [f"{times:8,}  {one_line(tool)}" for tool, times in tools.most_common(LISTED_RUNS)]
        out.print(plain("\n".join(lines)), soft_wrap=True)
    reading.finish()


def _run_line(trace: "Trace") -> str:
    from endstop.traces.reports.summary import OUTCOMES

    facts = [trace.format, counted(len(trace.steps), "message"), counted(len(trace.calls), "call")]
    facts += [] if trace.succeeded is None else [OUTCOMES[trace.succeeded]]
    return f"{one_line(trace.id)}  {', '.join(facts)}"


def _status(call: "RecordedCall") -> str:
    result = call.result
    return "unanswered" if result is None else "refused" if result.refused else "error" if result.error else "answered"


def _call_json(call: "RecordedCall") -> dict[str, Json]:
    found = {"tool": call.tool, "args": call.args, "step": call.step, "status": _status(call)}
    return {**found, "malformed": call.malformed} if call.malformed else found
