"""A run as a person reads it: events as they happen, and the outcome with what to do next."""

import shlex
from typing import Any

from rich.console import Console
from rich.text import Text

from endstop.cli.terminal import out, plain
from endstop.core import events as ev
from endstop.core.codec import as_text, jsonable
from endstop.core.outcome import ANSWERED, Outcome, Pending, Usage, Why
from endstop.journal import is_url, open_store
from endstop.runtime.run_info import RunDetail
from endstop.runtime.timeline import Row, RowReader, tone_of
from endstop.runtime.timeline import signature as signature

BRIEF_CHARS = 300

# Every line of a model's text begins with this, so that it cannot pass for a call or a decision.
_MARGIN = "│ "
_ASKING = (Why.AWAITING_APPROVAL, Why.AWAITING_ANSWER, Why.IN_DOUBT)
_STYLES = {"good": "green", "busy": "cyan", "calm": "cyan", "warn": "yellow", "bad": "red", "": "dim"}


def one_line(text: object, style: str = "", limit: int | None = None) -> Text:
    whole = str(text)
    if limit is not None and len(whole) > limit:
        whole = f"{whole[:limit]}… ({len(whole):,} characters)"
    return plain(whole.replace("\n", "\\n").replace("\t", "\\t"), style)


def status_style(status: str) -> str:
    return _STYLES[tone_of(status)]


class Timeline:
    """An `on_event` callback that prints a run. Long values are cut short unless `full` is set."""

    def __init__(self, *, console: Console = out, full: bool = False, tasks: bool = True) -> None:
        self.console, self.last_text = console, ""
        self._limit, self._tasks = None if full else BRIEF_CHARS, tasks
        self._streamed: set[str] = set()
        self._open_line = ""  # the id of the reply whose line is not ended yet
        self._reader = RowReader()
        self._calls: dict[str, str] = {}  # those that have no result yet, as they were printed
        self._current = ""  # the call that the last line was about

    def __call__(self, event: object) -> None:
        match event:
            case ev.TextDelta(id) if id != "answer":  # one that guards held back was shown as a reply
                self._streamed.add(event.id)
                self._say(event.id, event.text)
            case ev.Replied():
                self._reply(event)
            case ev.Retried():
                self._streamed.discard(event.id)
            case ev.Stopped():
                self.end_line()
        if (row := self._reader.row(event)) and not row.minor and row.kind != "model":
            self._print(row)
        if isinstance(event, ev.Returned):
            self._calls.pop(event.id, None)

    def _print(self, row: Row) -> None:
        style = _STYLES[row.tone]
        if row.kind == "user":
            if self._tasks:
                self._line(row.mark, "bold", "", row.text, indent="", text_style="bold")
        elif row.kind == "call":
            self._calls[row.effect], self._current = row.text, row.effect
            self._line(row.mark, style, row.label, row.text, indent="", text_style=style)
        else:
            if row.effect != self._current and row.effect in self._calls:  # calls in parallel take turns
                self._current = row.effect
                self._line("↳", "dim", "", self._calls[row.effect], indent="", text_style="dim")
            asked = f"{row.label} ({row.pending})" if row.mark == "?" else f"{row.pending} {row.label}"
            label, indent = asked if row.pending else row.label, "" if row.mark == "!" and not row.effect else "  "
            self._line(row.mark, style, label, row.text, indent=indent, whole=row.kind == "remark")

    def show(self, text: str, *, style: str = "") -> None:
        """Print text of your own among the events. Its control characters are shown escaped."""
        self.end_line()
        self.console.print(plain(text, style), soft_wrap=True)

    def end_line(self) -> None:
        if self._open_line:
            self._open_line = ""
            self.console.print()

    def _reply(self, event: ev.Replied) -> None:
        if event.id not in self._streamed:
            self._say(event.id, event.reply.text)
        self._streamed.discard(event.id)
        self.end_line()
        self.last_text = event.reply.text

    def _say(self, id: str, text: str) -> None:
        if self._open_line != id:
            self.end_line()
        lines = text.replace("\r\n", "\n").split("\n")
        for number, line in enumerate(lines, 1):
            ended = number < len(lines)
            if line or ended:
                margin = Text("" if self._open_line else _MARGIN, "dim")
                self.console.print(Text.assemble(margin, plain(line)), end="\n" if ended else "", soft_wrap=True)
                self._open_line = "" if ended else id

    def _line(
        self,
        mark: str,
        style: str,
        label: str,
        text: str,
        *,
        indent: str = "  ",
        text_style: str = "",
        whole: bool = False,
    ) -> None:
        self.end_line()
        head = one_line(f"{indent}{mark} {label}{': ' if label and text else ''}", style)
        body = one_line(text, text_style, None if whole else self._limit)
        line, margin = Text.assemble(head, body), len(indent) + 2
        if not self.console.is_terminal:
            self.console.print(line, soft_wrap=True)
            return
        for number, part in enumerate(line.wrap(self.console, max(self.console.width - margin, 20))):
            part.rstrip()
            self.console.print(Text.assemble(" " * margin if number else "", part), soft_wrap=True)


def command(*words: str, journal: str = "") -> str:
    """A line to paste into a shell. It may end up in a log, so a database's password is left out."""
    journal = open_store(journal).location if is_url(journal) else journal
    return shlex.join(["endstop", *words, *(["--journal", journal] if journal else [])])


def describe_usage(usage: Usage) -> str:
    parts = [f"{usage.steps} step{'' if usage.steps == 1 else 's'}"]
    parts += [f"{usage.tokens:,} tokens"] if usage.tokens else []
    parts += [f"${usage.cost:.4f}"] if usage.cost else []
    return ", ".join([*parts, f"{usage.seconds:.1f} s"])


def print_pending(pending: Pending, console: Console = out) -> None:
    """Print what a run waits for.

    Nothing is cut short here: a person decides on all that they are shown, and on nothing else.
    """
    wanted = {"approval": "approve", "question": "answer", "doubt": "say whether this happened"}[pending.kind]
    console.print(one_line(f"{pending.id}: {pending.role} must {wanted}", "bold yellow"), soft_wrap=True)
    lines = [signature(pending.tool, pending.args) if pending.tool else "", pending.text]
    lines += [] if pending.prediction is None else [f"Predicted: {as_text(pending.prediction)}"]
    lines += [f"Expires {pending.expires:%Y-%m-%d %H:%M:%S} UTC."] if pending.expires else []
    for line in filter(None, lines):
        console.print(one_line(f"  {line}"), soft_wrap=True)


def print_how_to_decide(pending: Pending, console: Console = out, *, journal: str = "") -> None:
    ids = pending.run_id, pending.id
    ways: dict[str, list[tuple[str, ...]]] = {
        "approval": [("approve", *ids, "--by", "NAME"), ("approve", *ids, "--by", "NAME", "--reject")],
        "question": [("answer", *ids, "TEXT")],
        "doubt": [("resolve", *ids, "--done"), ("resolve", *ids, "--not-done")],
    }
    for words in ways[pending.kind]:
        console.print(one_line(f"  $ {command(*words, journal=journal)}", "dim"), soft_wrap=True)


def print_outcome(outcome: Outcome[Any], timeline: Timeline | None = None, *, journal: str = "") -> None:
    """The value, unless `timeline` has just shown it; why the run stopped; and how to settle what is pending."""
    console = timeline.console if timeline else out
    if timeline:
        timeline.end_line()
    console.print()
    value = "" if outcome.value is None else as_text(jsonable(outcome.value))
    if value and not (timeline and timeline.last_text.strip() == value.strip()):
        if outcome.why not in ANSWERED:
            console.print("Best so far, and not a final answer:", style="dim")
        console.print(plain(value), end="\n\n", soft_wrap=True)
    print_status(outcome, console, journal=journal)


def print_status(run: Outcome[Any] | RunDetail, console: Console = out, *, journal: str = "") -> None:
    status = run.why if isinstance(run, Outcome) else run.status
    facts = one_line(f"  run {run.run_id}, {describe_usage(run.usage)}", "dim")
    console.print(Text.assemble(plain(status, f"bold {status_style(status)}"), facts), soft_wrap=True)
    if isinstance(run, RunDetail) and status in _ASKING and not run.pending:
        console.print("What it waited for is decided. It goes on when it is resumed.")
    elif run.detail and not run.pending:
        console.print(plain(run.detail), soft_wrap=True)
    for pending in run.pending:
        print_pending(pending, console)
        print_how_to_decide(pending, console, journal=journal)
