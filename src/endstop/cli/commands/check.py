"""`endstop check`."""

from typing import TYPE_CHECKING, Annotated

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.loading import load_agent
from endstop.cli.terminal import errors, out, plain, print_json

if TYPE_CHECKING:
    from endstop.proof import PropertyResult, Report, Story

PolicyFile = Annotated[str, typer.Argument(metavar="POLICY", help="The policy file.")]
Seconds = Annotated[float, typer.Option(metavar="N", help="The time limit, for all of the work.")]

_MOST_LINES, _ENDS = 200, 15
_COLOURS = {"proved": "green", "refuted": "red", "unknown": "yellow"}


@app.command()
def check(
    policy: PolicyFile,
    agent: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="Also compare this agent's tools with the policy.")
    ] = None,
    save: Annotated[
        str | None, typer.Option(metavar="FILE.py", help="Write the runs that were found as a new pytest file.")
    ] = None,
    seconds: Seconds = 60,
    as_json: AsJson = False,
) -> None:
    """Prove a policy's properties for any model, or show the calls that break them. Exits with 1 unless all hold."""
    from endstop import proof
    from endstop.proof.saved_tests import save_tests

    tools = load_agent(agent).tools if agent else None
    report = proof.check(policy, seconds=seconds, tools=tools, on_verdict=None if as_json else show_verdict)
    if as_json:
        print_json(report.to_json())
    else:
        show_findings(report)
    if save:
        count = save_tests(report, save)
        errors.print(plain(f"Tests written to {save}: {count}" if count else "No run to save."), soft_wrap=True)
    raise typer.Exit(0 if report.ok else 1)


def show_verdict(name: str, result: "PropertyResult") -> None:
    verdict = plain(f"{result.verdict:8}", f"bold {_COLOURS[result.verdict]}")
    out.print(verdict + plain(f" {name}", "bold") + plain(f"  {result.claim}", "dim"), soft_wrap=True)
    if result.verdict == "unknown":
        note = f"No proof was found, and no run of up to {result.depth} calls settles it. Try more --seconds."
        out.print(plain(f"         {note}"), soft_wrap=True)
    elif result.verdict == "refuted" and not result.story:
        out.print(plain("         No run of any length gets there."))
    tell(result.story)


def show_findings(report: "Report") -> None:
    for finding in report.findings:
        place = (finding.path or report.policy.path) + (f":{finding.line}" if finding.line else "")
        out.print(plain("warning ", "bold yellow") + plain(f" {place}: {finding.message}"), soft_wrap=True)
        tell(finding.story)
    verdicts = [result.verdict for result in report.properties.values()]
    counts = [f"{verdicts.count(each)} {each}" for each in _COLOURS if each in verdicts] or ["No properties to prove"]
    warnings = len(report.findings)
    out.print(plain(f"{', '.join(counts)}; {warnings} warning{'' if warnings == 1 else 's'}.", "bold"))


def tell(story: "Story | None") -> None:
    if story:
        lines = story.lines()
        if len(lines) > _MOST_LINES:
            lines[_ENDS:-_ENDS] = [f"... {len(lines) - 2 * _ENDS} more lines, which --json gives ..."]
        for line in lines:
            out.print(plain(f"         {line}", "dim" if line.startswith(" ") else ""), soft_wrap=True)
        out.print()
