"""Trying a policy beside the one that enforces."""

from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from endstop.cli.app import AsJson, app
from endstop.cli.commands.halt import By, Reason
from endstop.cli.commands.state import report_change
from endstop.cli.options import JournalPath, open_runs
from endstop.cli.terminal import out, plain, print_json, warn
from endstop.cli.timeline import one_line, signature
from endstop.core.formatting import counted

Enforcing = Annotated[str, typer.Argument(metavar="NAME", help="The enforcing policy's name.")]

shadow_app = typer.Typer(help="Try a policy beside the one that enforces.", no_args_is_help=True)
app.add_typer(shadow_app, name="shadow")


@shadow_app.command()
def start(
    policy: Annotated[Path, typer.Argument(metavar="POLICY", help="The candidate's file.")],
    by: By,
    reason: Reason,
    beside: Annotated[str | None, typer.Option(metavar="NAME", help="By default, the policy of the same name.")] = None,
    journal: JournalPath = None,
    as_json: AsJson = False,
) -> None:
    """Judge each call from now on by the candidate too. It changes no decision."""
    (runs := open_runs(journal)).shadow.start(policy, beside=beside, by=by, reason=reason)
    report_change(runs, as_json)


@shadow_app.command()
def report(
    policy: Annotated[str | None, typer.Argument(metavar="[NAME]", help="By default, every trial.")] = None,
    journal: JournalPath = None,
    as_json: AsJson = False,
) -> None:
    """The calls on which a candidate differs. Exits with 1 if there are any, or if a run could not be judged."""
    trials = open_runs(journal).shadow.report(policy)
    if as_json:
        print_json({"trials": trials})
    elif not trials:
        out.print("No trial is running. `endstop shadow start POLICY` begins one.")
    for trial in () if as_json else trials:
        for each in trial.differences:
            where = one_line(f"{each.at:%Y-%m-%d %H:%M:%S}  {each.run_id}  {each.call_id}  ", "dim")
            change = plain(f"{each.enforced} -> {each.shadow}  ", "yellow")
            out.print(
                Text.assemble(where, change, one_line(signature(each.tool, each.args), limit=200)), soft_wrap=True
            )
            for rule, reason in each.reasons.items():
                out.print(one_line(f"  {rule}: {reason}"), soft_wrap=True)
        for problem in trial.problems:
            warn(problem)
        calls = f"{len(trial.differences):,} of {counted(trial.calls, 'call')} since {trial.since:%Y-%m-%d %H:%M} UTC"
        out.print(
            one_line(f"Beside {trial.policy}, the candidate {trial.digest[:8]} differs on {calls}."), soft_wrap=True
        )
    raise typer.Exit(1 if any(trial.differences or trial.problems for trial in trials) else 0)


@shadow_app.command()
def stop(policy: Enforcing, by: By, reason: Reason = "", journal: JournalPath = None, as_json: AsJson = False) -> None:
    """End a trial."""
    (runs := open_runs(journal)).shadow.stop(policy, by=by, reason=reason)
    report_change(runs, as_json)
