"""`endstop audit`."""

from contextlib import ExitStack
from dataclasses import replace
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from endstop.cli.app import AsJson, app
from endstop.cli.commands.traces import Files, JsonRuns, Reading, SkipBad, call_text, one_line
from endstop.cli.options import parse_time
from endstop.cli.reports import check_outputs, save_report
from endstop.cli.terminal import out, plain, plain_warnings, warn
from endstop.core.codec import Json, loads
from endstop.core.errors import CodecError, UsageError
from endstop.core.formatting import counted

if TYPE_CHECKING:
    from endstop.traces import RecordedCall, Trace
    from endstop.traces.audit import Verdict
    from endstop.traces.reports.summary import Summary

_SHOWN_RUNS = 5
_SHOWN_CALLS = 10
_COLOURS = {"allow": "green", "ask": "yellow", "deny": "red", "not judged": "magenta"}


@app.command()
@plain_warnings()
def audit(
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="The policy file.")],
    files: Files,
    context: Annotated[str, typer.Option(metavar="JSON", help="Context for every run, over its metadata.")] = "{}",
    now: Annotated[str | None, typer.Option(metavar="TIME", help="`now` for every call, over the record's.")] = None,
    calls: Annotated[bool, typer.Option("--calls", help="List every call with its decision.")] = False,
    html: Annotated[str | None, typer.Option(metavar="FILE", help="Also write a self-contained HTML report.")] = None,
    junit: Annotated[str | None, typer.Option(metavar="FILE", help="Also write JUnit XML, a test to a run.")] = None,
    skip_bad: SkipBad = False,
    as_json: AsJson = False,
) -> None:
    """Say what a policy would have decided about each call. Exits with 1 if one is denied or not judged."""
    from endstop.policy import load_policy
    from endstop.traces.audit import Auditor
    from endstop.traces.reports.audit_page import Page
    from endstop.traces.reports.junit import JUnit
    from endstop.traces.reports.summary import Summary

    auditor = Auditor(load_policy(policy), context=_context(context), now=parse_time(now))
    reading, summary = Reading(files, skip_bad), Summary(auditor.policy)
    check_outputs([html, junit], [policy, *reading.files])
    with ExitStack() as stack:
        reports: dict[str, JUnit | Page] = {html: Page(summary)} if html else {}
        if junit:
            reports[junit] = JUnit(auditor.policy.name, stack.enter_context(TemporaryFile("w+", encoding="utf-8")))
        reading.watchers += [report.add_problem for report in reports.values()]
        printer = _Json() if as_json else _Terminal(calls)
        uncaptured = 0
        with reading:
            for trace, verdicts in auditor.audit_all(reading, on_problem=reading.report):
                uncaptured += _uncaptured(trace, verdicts)
                for sink in (summary, printer, *reports.values()):
                    sink.add(trace, verdicts)
        reading.refuse_if_nothing_was_read(summary.runs.total())
        try:
            printer.close(summary, reading)
        finally:  # `| head` closes the pipe, and the reports are still wanted
            for path, report in reports.items():
                save_report(path, report.write)
    if auditor.undated:
        effects = [] if now else ["`now` was the present (give --now to set it)"]
        if auditor.policy.shared or auditor.policy.limits:
            effects.append("they were judged in the order read, after the others and within one window of each limit")
        warn(f"{auditor.undated:,} of the runs record no time, so {', and '.join(effects)}.")
    if auditor.recounted:
        warn(
            f"The totals of {', '.join(sorted(auditor.recounted))} were worked out from the runs that were read, "
            "and not taken from the gate. They lack whatever was added by runs that were pruned or erased."
        )
    if uncaptured:
        warn(
            f"The spans record no arguments for {counted(uncaptured, 'call')} that `args` denies. "
            "Most tracers leave them out until you turn on the capture of content."
        )
    if auditor.policy.guards:
        note = "The policy's guards were not applied: an audit judges its rules only."
        warn(note)
    reading.finish()
    raise typer.Exit(1 if summary.calls["deny"] or summary.calls["not judged"] else 0)


def _uncaptured(trace: "Trace", verdicts: "list[Verdict]") -> int:
    """How many calls are denied for want of arguments that their spans may only have left out."""
    if trace.format not in ("otlp", "spans"):
        return 0
    return sum(not call.args and any(each.rule == "args" for each in reasons) for call, _, reasons in verdicts)


def _context(text: str) -> dict[str, Json]:
    try:
        context = loads(text)
    except CodecError as error:
        raise UsageError(f"""--context takes a JSON object, such as '{{"limit": 500}}', but is {error}.""") from None
    if not isinstance(context, dict):
        raise UsageError(f"""--context takes a JSON object, such as '{{"limit": 500}}', not {text}.""")
    return context


class _Json:
    def __init__(self) -> None:
        self._runs = JsonRuns()

    def add(self, trace: "Trace", verdicts: "list[Verdict]") -> None:
        calls = [
            {"tool": c.tool, "args": c.args, "step": c.step, "decision": decision, "rules": [r.rule for r in reasons]}
            for c, decision, reasons in verdicts
        ]
        self._runs.add(trace, calls)

    def close(self, summary: "Summary", reading: Reading) -> None:
        self._runs.close(summary=summary.as_json(), **reading.as_json())


class _Terminal:
    """Prints every call as it comes, or else keeps the first few flagged runs for the end."""

    def __init__(self, every_call: bool) -> None:
        self._every_call = every_call
        self._kept: list[Text] = []
        self._left_out = 0

    def add(self, trace: "Trace", verdicts: "list[Verdict]") -> None:
        if self._every_call:
            out.print(_run_text(trace, verdicts), soft_wrap=True)
        elif flagged := [verdict for verdict in verdicts if verdict.reasons]:
            shown = flagged[:_SHOWN_CALLS] if len(self._kept) < _SHOWN_RUNS else []
            self._left_out += len(flagged) - len(shown)
            if shown:
                self._kept.append(_run_text(trace, shown))

    def close(self, summary: "Summary", reading: Reading) -> None:
        from endstop.traces.reports.summary import OUTCOMES, share

        for text in self._kept:
            out.print(text, soft_wrap=True)
        if self._left_out:
            out.print(plain(f"… and {self._left_out:,} more; --calls or --json lists every call.\n", "dim"))
        if summary.fired:
            _print_rules(summary)
        if silent := summary.never_fired:
            out.print(plain("Rules that never fired", "bold"))
            for tool, rules in silent.items():
                name = tool if summary.was_called(tool) else f"{tool} (never called)"
                out.print(plain(f"  {name}: ") + plain(", ".join(rules), "dim"), soft_wrap=True)
            out.print()
        calls, runs = summary.calls, summary.runs
        totals = f"{counted(runs.total(), 'run')}, {counted(calls.total(), 'call')}"
        split = f"{calls['allow']:,} allowed, {calls['ask']:,} would need approval, {calls['deny']:,} denied"
        split += f", {calls['not judged']:,} not judged for want of a fact" if calls["not judged"] else ""
        out.print(plain(f"{totals}: {split}", "bold"), soft_wrap=True)
        for label, name in OUTCOMES.items():
            if runs[label]:
                which = f"{name} runs" if summary.labelled else "runs"
                out.print(plain(f"  {which} with a denial: {share(summary.denied_runs[label], runs[label])}"))


def _run_text(trace: "Trace", verdicts: "list[Verdict]") -> Text:
    from endstop.traces.reports.summary import OUTCOMES

    text = plain(one_line(trace.id), "bold")
    text += plain("\n" if trace.succeeded is None else f" ({OUTCOMES[trace.succeeded]})\n", "dim")
    for call, decision, reasons in verdicts:
        text += plain(f"  {decision:5}", _COLOURS[decision])
        text += plain(f" step {call.step}: {call_text(_briefly(call), max(out.width - 20, 60))}\n")
        for rule, say in reasons:
            text += plain(f"        {rule}: ", _COLOURS[decision]) + plain(f"{say}\n")
    return text


def _briefly(call: "RecordedCall") -> "RecordedCall":
    """A coding agent's command, less what was worked out from it."""
    is_derived = call.tool == "shell" and "unknown_target" in call.args
    return replace(call, args={"command": call.args.get("command")}) if is_derived else call


def _print_rules(summary: "Summary") -> None:
    """Print the totals by rule. Names are never folded, so that they can be searched for."""
    rows: list[tuple[tuple[str, ...], str]] = [(("Rule", "Tool", "Calls", "Runs", "Failed", "Successful"), "bold")]
    for count in summary.fired:
        numbers = count.calls, count.runs.total(), count.runs[False], count.runs[True]
        rule = count.rule + {"ask": " (approval)", "not judged": " (not judged)"}.get(count.decision, "")
        rows.append(((rule, one_line(count.tool, 64), *(f"{n:,}" for n in numbers)), ""))
    widths = [max(len(cells[at]) for cells, _ in rows) for at in range(6 if summary.labelled else 4)]
    for cells, style in rows:
        padded = (f"{cells[at]:{'<' if at < 2 else '>'}{width}}" for at, width in enumerate(widths))
        out.print(plain("  ".join(padded), style), soft_wrap=True)
    out.print()
