"""Learning, listing and retiring the adaptive guard's checks."""

import getpass
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.commands.traces import one_line
from endstop.cli.options import parse_object
from endstop.cli.terminal import out, plain, print_json
from endstop.core.codec import dumps
from endstop.core.errors import UsageError
from endstop.journal import DEFAULT_PATH

if TYPE_CHECKING:
    from endstop.adaptive import Check

_DEFAULT = ".endstop/checks.db"
_COLOURS = {"live": "green", "held": "yellow", "retired": "dim"}

File = Annotated[str, typer.Option("--checks", metavar="PATH", help="The file of learnt checks.")]
Id = Annotated[str, typer.Argument(metavar="CHECK", help="The check's id, such as c1.")]
Version = Annotated[int | None, typer.Option(metavar="N", help="One version. By default, all of them.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides. By default, your login name.")]
Args = Annotated[str, typer.Option("--args", metavar="JSON", help="The call's arguments.")]

guard_app = typer.Typer(help="Learn checks from incidents; list, test and retire them.", no_args_is_help=True)
app.add_typer(guard_app, name="guard")


@guard_app.command()
def learn(
    description: Annotated[str, typer.Argument(metavar="[DESCRIPTION]", help="What was done, in a sentence.")] = "",
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="The run that made the call.")] = None,
    call: Annotated[int | None, typer.Option(metavar="N", help="Which of its calls, from 1.")] = None,
    journal: Annotated[str | None, typer.Option(metavar="PATH", help="The journal or traces that hold it.")] = None,
    tool: Annotated[str, typer.Option(metavar="NAME", help="The tool of a call that was not recorded.")] = "",
    args: Args = "{}",
    good: Annotated[list[str] | None, typer.Option(metavar="PATH", help="Past good runs. May be repeated.")] = None,
    deny: Annotated[bool, typer.Option("--deny", help="Deny such calls, and do not ask.")] = False,
    role: Annotated[str, typer.Option(metavar="NAME", help="Whom to ask.")] = "operator",
    revises: Annotated[str | None, typer.Option(metavar="CHECK", help="Add a version to this check.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="A model to generalise with.")] = None,
    checks: File = _DEFAULT,
    as_json: AsJson = False,
) -> None:
    """Turn an incident into a check, and try it on good runs. Exits with 1 if it is held back."""
    from endstop import adaptive

    given = parse_object(args, "--args")
    if run and (tool or given):
        raise UsageError("Give the call either with --run, or with --tool and --args.")
    if not run and (call is not None or journal):
        raise UsageError("--call and --journal need a --run.")
    if run:
        incident = adaptive.Incident.recorded(journal or DEFAULT_PATH, run, call, description=description)
    else:
        incident = adaptive.Incident(description, tool=tool, args=given)
    store = adaptive.Checks(checks)
    check = adaptive.learn(
        store, incident, good=good or (), action="deny" if deny else "ask", role=role, revises=revises, model=model
    )
    _show((check,), as_json)
    if check.state == "held":
        if not as_json:
            cause = "It flags good calls" if check.tried else "It was tried on no good call (--good)"
            command = f"endstop guard activate {check.id} --version {check.version}"
            out.print(plain(f"{cause}, so it does not apply. To overrule that: {command}"), soft_wrap=True)
        raise typer.Exit(1)


@guard_app.command("list")
def list_checks(checks: File = _DEFAULT, as_json: AsJson = False) -> None:
    """Show every version of every check, with its incident and its trial."""
    from endstop.adaptive import Checks

    _show(Checks(checks, create=False).list(), as_json)


@guard_app.command()
def test(
    tool: Annotated[str, typer.Argument(metavar="TOOL", help="The tool's name.")],
    args: Args = "{}",
    checks: File = _DEFAULT,
    as_json: AsJson = False,
) -> None:
    """Say which live checks flag a call, with nothing run and no model asked. Exits with 1 if one does."""
    from endstop.adaptive import AdaptiveGuard, Checks

    near = AdaptiveGuard(Checks(checks, create=False)).retrieve(tool, parse_object(args, "--args"))
    flagged = tuple(check for check, closeness in near if closeness >= 1)
    _show(flagged, as_json, "No check flags this call.")
    raise typer.Exit(1 if flagged else 0)


@guard_app.command()
def retire(id: Id, version: Version = None, by: By = None, checks: File = _DEFAULT, as_json: AsJson = False) -> None:
    """Stop applying a check. It stays on record."""
    from endstop.adaptive import Checks

    _show(Checks(checks, create=False).retire(id, by=by or getpass.getuser(), version=version), as_json)


@guard_app.command()
def activate(id: Id, version: Version = None, by: By = None, checks: File = _DEFAULT, as_json: AsJson = False) -> None:
    """Apply a check that is held or retired."""
    from endstop.adaptive import Checks

    _show(Checks(checks, create=False).activate(id, by=by or getpass.getuser(), version=version), as_json)


def _show(checks: "tuple[Check, ...]", as_json: bool, if_none: str = "No checks have been learnt.") -> None:
    if as_json:
        print_json({"checks": [asdict(check) for check in checks]})
        return
    if not checks:
        out.print(if_none)
    for check in checks:
        incident, action = check.incident, f"ask {check.role}" if check.action == "ask" else "deny"
        head = plain(f"{check.id} v{check.version} ", "bold") + plain(check.state, _COLOURS[check.state])
        out.print(head + plain(one_line(f", {action}: {check.rule}")), soft_wrap=True)
        lines = [
            incident.description not in ("", check.rule) and f"incident: {incident.description}",
            incident.tool and f"call: {incident.tool} {dumps(incident.args)}",
            incident.run and f"from: call {incident.number} of run {incident.run}",
            "cues: " + "; ".join(dict.fromkeys(" ".join(signature.cues) for signature in check.signatures)),
            f"trial: flagged {check.false_alarms:,} of {check.tried:,} good calls",
            check.reviewed and "executor: passed its trial",
            *(f"false alarm: {sample}" for sample in check.samples),
            *check.changes,
        ]
        for line in filter(None, lines):
            out.print(plain(one_line(f"  {line}")), soft_wrap=True)
