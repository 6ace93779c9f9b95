"""A run as a person reads it: events as they happen, and the outcome with what to do next."""

import shlex
from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.text import Text

from endstop.cli.terminal import out, plain
from endstop.core import events as ev
from endstop.core.codec import Json, as_text, dumps, jsonable, loads
from endstop.core.decisions import Answer, Approve, Decision, Reject
from endstop.core.outcome import ANSWERED, Outcome, Pending, Usage, Why
from endstop.journal import is_url, open_store
from endstop.runtime.runs import RunDetail

BRIEF_CHARS = 300

# Every line of a model's text begins with this, so that it cannot pass for a call or a decision.
_MARGIN = "│ "
_ASKING = (Why.AWAITING_APPROVAL, Why.AWAITING_ANSWER, Why.IN_DOUBT)
_WAITING = (Why.AWAITING_APPROVAL, Why.AWAITING_ANSWER, Why.SLEEPING, Why.INTERRUPTED, Why.HANDED_OFF, Why.DEGRADED)
_MODES = {
    "shadow": "the policy is recorded and NOT enforced; writes are real",
    "dry_run": "no write is performed",
}
_STATUS = {"ok": ("✓", "green"), "failed": ("✗", "yellow"), "denied": ("✗", "red"), "withheld": ("!", "yellow")}


def one_line(text: object, style: str = "", limit: int | None = None) -> Text:
    whole = str(text)
    if limit is not None and len(whole) > limit:
        whole = f"{whole[:limit]}… ({len(whole):,} characters)"
    return plain(whole.replace("\n", "\\n").replace("\t", "\\t"), style)


def signature(tool: str, args: Mapping[str, Json]) -> str:
    return f"{tool}({', '.join(f'{name}={dumps(value)}' for name, value in args.items())})"


def status_style(status: str) -> str:
    if status in (Why.DONE, "running", "gated"):
        return "green" if status == Why.DONE else "cyan"
    return "yellow" if status in _WAITING or status.startswith("budget") else "red"


class Timeline:
    """An `on_event` callback that prints a run. Long values are cut short unless `full` is set."""

    def __init__(self, *, console: Console = out, full: bool = False, tasks: bool = True) -> None:
        self.console, self.last_text = console, ""
        self._limit, self._tasks = None if full else BRIEF_CHARS, tasks
        self._streamed: set[str] = set()
        self._open_line = ""  # the id of the reply whose line is not ended yet
        self._tools: dict[str, str] = {}
        self._dry: set[str] = set()
        self._mode = "enforce"

    def __call__(self, event: object) -> None:
        match event:
            case ev.TextDelta():
                self._streamed.add(event.id)
                self._say(event.id, event.text)
            case ev.Replied():
                self._reply(event)
            case ev.Said() if event.blocked:
                self._line("✗", "red", "input refused", event.blocked)
            case ev.Said() if self._tasks:
                self._line("›", "bold", "", event.message.text, indent="", text_style="bold")
            case ev.Heard() if self._tasks:
                self._line("›", "bold", "", event.text, indent="", text_style="bold")
            case ev.Proposed():
                self._tools[event.id] = event.tool
                actor = "" if event.actor == ev.ROOT_ACTOR else event.actor
                label = " ".join(filter(None, [actor, "undoing" if event.undoes else ""]))
                self._line("→", "cyan", label, signature(event.tool, event.args), indent="", text_style="cyan")
            case ev.Bound():
                label = f"changed by {event.editor} to" if event.editor else "runs as"
                self._line("=", "dim", label, signature(self._tools.get(event.id, ""), event.args))
            case ev.Admitted(dry=True):
                self._dry.add(event.id)
            case ev.Opened(versions=ev.Versions(mode=mode)) | ev.Resumed(versions=ev.Versions(mode=mode)):
                if mode != self._mode:
                    self._mode = mode
                    self._line("!", "yellow", f"{mode} mode", _MODES.get(mode, "the policy is enforced"), indent="")
            case ev.Returned():
                result = event.result
                label = result.tool if result.ok else f"{result.tool} {result.status}"
                label += " (not performed)" if event.id in self._dry else ""
                text = as_text(result.value) if result.ok else result.reason
                self._line(*_STATUS.get(result.status, ("!", "yellow")), label, text, whole=not result.ok)
            case _:
                self._aside(event)

    def _aside(self, event: object) -> None:
        match event:
            case ev.Judged():
                self._line("!", "yellow", f"{event.guard} says {event.action}", event.reason, whole=True)
            case ev.Awaiting():
                wanted = "answer" if event.question else "approve"
                self._line("?", "yellow", f"{event.role} must {wanted} ({event.pending})", event.text)
            case ev.Decided():
                self._line(*_decision(event.pending, event.decision))
            case ev.Retried():
                self._streamed.discard(event.id)
                again = f"trying {event.model or 'again'} in {event.wait or 0:.1f} s"
                self._line("↻", "yellow", "giving up" if event.wait is None else again, event.error)
            case ev.Shadowed():
                self._line("!", "yellow", f"the policy would {event.decision}", event.reason, whole=True)
            case ev.Fetched():
                self._line("~", "dim", signature(event.fact, loads(event.args)), event.error or as_text(event.value))
            case ev.Predicted():
                self._line("~", "dim", "predicted", as_text(event.prediction))
            case ev.Surprised():
                self._line("!", "yellow", "the result is not what was predicted", "")
            case ev.Throttled():
                self._line("…", "dim", f"waiting {event.wait:.1f} s for the tool's rate limit", "")
            case ev.Tripped():
                self._line("!", "red", f"the circuit breaker of {event.tool} is open", "")
            case ev.Forked():
                self._line("!", "cyan", f"forked from run {event.source}", "", indent="")
            case ev.Doubted():
                self._line("!", "red", "halted" if event.halted else "in doubt", event.reason, whole=True)
            case ev.Refused():
                self._line("✗", "yellow", event.why, event.detail)
            case ev.Completed(value={"objection": str(objection)}) if objection:
                self._line("✗", "red", "answer refused", objection, whole=True)
            case ev.Cancelled():
                self._line("✗", "red", "cancelled" + (f" by {event.by}" if event.by else ""), "")
            case ev.Stopped():
                self.end_line()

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
        if event.reply.problem:
            self._line("↻", "yellow", "reply not used", event.reply.problem)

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


def _decision(pending: str, decision: Decision) -> tuple[str, str, str, str]:
    by = f" by {decision.by}" if decision.by else ""
    if isinstance(decision, Approve):
        return "✓", "green", f"{pending} approved{by}", ""
    if isinstance(decision, Reject):
        return "✗", "red", f"{pending} rejected{by}" if by else f"{pending} expired", decision.reason
    if isinstance(decision, Answer):
        return "✓", "green", f"{pending} answered{by}", decision.text
    return "✓", "green", f"{pending} resolved as {'done' if decision.done else 'not done'}{by}", ""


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
    """Nothing is cut short here: a person decides on all that they are shown, and on nothing else."""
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
