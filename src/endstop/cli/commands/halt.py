"""Stopping and restarting writes, in every process that uses a journal."""

from typing import Annotated

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.options import JournalPath, open_runs
from endstop.cli.terminal import out, print_json, warn
from endstop.cli.timeline import one_line
from endstop.core.formatting import counted
from endstop.core.outcome import Why
from endstop.runtime.operator.halts import warning_for
from endstop.runtime.runs import Runs

By = Annotated[str, typer.Option("--by", metavar="NAME", help="Who does this. It is journalled.")]
Reason = Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why. It is journalled.")]
OnePolicy = Annotated[str | None, typer.Option("--policy", metavar="NAME", help="Only under the policy of this name.")]
OneTool = Annotated[str | None, typer.Option("--tool", metavar="NAME", help="Only this tool's writes.")]


@app.command()
def halt(
    by: By,
    reason: Reason,
    policy: OnePolicy = None,
    tool: OneTool = None,
    journal: JournalPath = None,
    as_json: AsJson = False,
) -> None:
    """Let no new write start, in any process. Reads go on, and the calls that are stopped wait."""
    (runs := open_runs(journal)).halt(by=by, reason=reason, policy=policy, tool=tool)
    if warning := warning_for(runs.store, policy, tool):
        warn(f"This halt may stop nothing. {warning}")
    if as_json:
        print_json({"halts": runs.halts()})
    else:
        print_halts(runs)
        out.print("Writes that had begun are seen through. `endstop unhalt` lifts it.", style="dim")


@app.command()
def unhalt(
    by: By,
    reason: Reason = "",
    policy: OnePolicy = None,
    tool: OneTool = None,
    journal: JournalPath = None,
    as_json: AsJson = False,
) -> None:
    """Lift the halt that has just this policy and tool."""
    lifted = (runs := open_runs(journal)).unhalt(by=by, reason=reason, policy=policy, tool=tool)
    if as_json:
        print_json({"lifted": lifted, "halts": runs.halts()})
        return
    out.print("The halt is lifted." if lifted else "Nothing was halted.")
    print_halts(runs)
    if waiting := runs.counts().get(Why.WRITES_HALTED):
        how = f"Workers and `endstop serve` go on by themselves. `endstop runs list --status {Why.WRITES_HALTED}`"
        out.print(f"{counted(waiting, 'run')} stopped for a halt. {how} shows any to resume.", style="dim")


def print_halts(runs: Runs) -> None:
    for each in runs.halts():
        what = f"{each.tool or 'Every write'}{f' under {each.policy}' if each.policy else ''}"
        line = f"{what} is halted, since {each.at:%Y-%m-%d %H:%M:%S} UTC, by {each.by}: {each.reason}"
        out.print(one_line(line, "bold red"), soft_wrap=True)
