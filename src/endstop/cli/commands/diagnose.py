"""`endstop diagnose`."""

import sys
from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from endstop.cli.app import AsJson, app, option
from endstop.cli.commands.traces import Files, Reading, SkipBad
from endstop.cli.terminal import out, plain, print_json
from endstop.cli.timeline import one_line
from endstop.core.errors import EndstopError, UsageError

if TYPE_CHECKING:
    from endstop.diagnosis import Diagnosis

_OUTCOMES = {True: ("succeeded", "green"), False: ("failed", "red"), None: ("outcome not recorded", "dim")}
_SHOWN_OF_A_KIND = 2
_OPENING = '{"runs":['


@app.command()
def diagnose(
    files: Files,
    judge: Annotated[str | None, option("MODEL", "Have this model look for the modes that no detector found.")] = None,
    role: Annotated[list[str] | None, option("AGENT=TOOL,...", "The tools that an agent may call. Repeatable.")] = None,
    enable: Annotated[list[str] | None, option("DETECTOR", "Turn on a detector, or all. Repeatable.")] = None,
    disable: Annotated[list[str] | None, option("DETECTOR", "Turn off a detector, or all. Repeatable.")] = None,
    summary: Annotated[bool, typer.Option("--summary", help="Print only the table of modes.")] = False,
    skip_bad: SkipBad = False,
    as_json: AsJson = False,
    blame: Annotated[bool, typer.Option("--blame", help="Also print a guess at where each run went wrong.")] = False,
) -> None:
    """Find why recorded runs failed: the failure modes of MAST that show in each."""
    from endstop import diagnosis
    from endstop.diagnosis.detectors import chosen
    from endstop.models import resolve_model

    roles, on, off = _roles(role or []), enable or (), disable or ()
    chosen(team=False, enable=on, disable=off)  # a mistyped name is refused before any file is read
    model, failure = None if judge is None else resolve_model(judge), ""
    tally = _Tally()
    with Reading(files, skip_bad) as reading:
        for trace in reading:
            report = diagnosis.diagnose(trace, judge=None if failure else model, roles=roles, enable=on, disable=off)
            failure = failure or report.judge_error
            if as_json:  # a run at a time, so that memory stays flat
                sys.stdout.write("," if tally.runs else _OPENING)
                print_json(report)
            elif not summary:
                _print_run(report, blame)
            tally.add(report)
    reading.refuse_if_nothing_was_read(tally.runs)
    if as_json:
        sys.stdout.write(f'{"" if tally.runs else _OPENING}],"unread":{reading.unread}}}\n')
    else:
        tally.show()
    try:
        reading.finish()
    finally:
        if failure:
            raise EndstopError(f"The judge failed, so from that run on only detectors were used. {failure}")


def _roles(given: list[str]) -> dict[str, set[str]]:
    roles: dict[str, set[str]] = {}
    for text in given:
        agent, equals, tools = text.partition("=")
        if not equals or not agent.strip():
            raise UsageError(f"Expected --role AGENT=TOOL,TOOL, such as --role Planner=search, found {text!r}.")
        roles.setdefault(agent.strip(), set()).update(tool.strip() for tool in tools.split(","))
    return roles


def _print_run(report: "Diagnosis", blame: bool) -> None:
    from endstop.diagnosis import MODES

    if not report.findings and not (blame and report.blame):
        return
    lines = [one_line(report.id, "bold") + plain("  ") + plain(*_OUTCOMES[report.succeeded])]
    seen: Counter[str] = Counter()
    for found in report.findings:
        seen[kind := f"{found.mode} {MODES[found.mode].name}"] += 1
        if seen[kind] <= _SHOWN_OF_A_KIND:
            where = one_line(f"  step {found.step}, {found.agent} ({found.detector})", "dim")
            lines += [plain(f"  {kind}", "yellow") + where, one_line(f"      {found.reason}")]
            lines += [
                one_line(f"      > {found.evidence}", "italic"),
                plain(f"      Prevent with {found.guard}.", "dim"),
            ]
    extra = {kind: count - _SHOWN_OF_A_KIND for kind, count in seen.items() if count > _SHOWN_OF_A_KIND}
    lines += [plain(f"  and {count} more of {kind}; --json lists all", "dim") for kind, count in extra.items()]
    if blame and (blamed := report.blame):
        lines.append(
            one_line(f"  A guess at where it began: {blamed.agent}, step {blamed.step}. {blamed.reason}", "dim")
        )
    out.print(*lines, "", sep="\n", soft_wrap=True)


class _Tally:
    def __init__(self) -> None:
        self.runs = self.discarded = 0
        self.found: Counter[str] = Counter()
        self.assessed: Counter[str] = Counter()
        self.why_not: dict[str, str] = {}

    def add(self, report: "Diagnosis") -> None:
        self.runs += 1
        self.discarded += report.discarded
        self.found.update({found.mode for found in report.findings})
        self.assessed.update(report.assessed.keys())
        self.why_not |= report.not_assessed

    def show(self) -> None:
        from rich.table import Table

        from endstop.diagnosis import MODES

        table = Table("Mode", "Runs", "Not assessed", box=None, pad_edge=False)
        for mode, about in MODES.items():
            found, assessed = self.found[mode], self.assessed[mode]
            counted = plain(f"{found:,} of {assessed:,}", "yellow" if found else "") if assessed else plain("-")
            missed = f"{self.runs - assessed:,}: {self.why_not[mode]}" if mode in self.why_not else ""
            table.add_row(plain(f"{mode} {about.name}"), counted, plain(missed, "dim"))
        out.print(table)
        out.print(
            plain("A mode that was not found may still be there: a detector sees only one way that it shows.", "dim")
        )
        if self.discarded:
            out.print(plain(f"Claims by the judge that were discarded for a false quote: {self.discarded:,}."))
