"""Showing and changing what runs share: the totals of limits, and shared variables."""

from datetime import UTC, datetime
from typing import Annotated

import typer
from rich.table import Table

from endstop.cli.app import AsJson, app
from endstop.cli.commands.halt import By, Reason, print_halts
from endstop.cli.options import JournalPath, open_runs, parse_json
from endstop.cli.terminal import out, print_json
from endstop.cli.timeline import one_line
from endstop.core.codec import Json, as_text
from endstop.core.errors import UsageError
from endstop.runtime.operator.changes import OperatorChange
from endstop.runtime.operator.state import StateValue
from endstop.runtime.runs import Runs

_SHOWN_CHARS = 200

Policy = Annotated[str, typer.Argument(metavar="POLICY", help="The policy's name.")]
Key = Annotated[str | None, typer.Option("--key", metavar="KEY", help="One key: text, or a JSON list.")]

state_app = typer.Typer(help="Show and change the totals of limits, and shared state.", no_args_is_help=True)
app.add_typer(state_app, name="state")


@state_app.command()
def show(
    policy: Annotated[str | None, typer.Argument(metavar="[POLICY]", help="By default, every policy.")] = None,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="One limit or variable.")] = None,
    key: Key = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="At most this many keys of each.")] = 20,
    journal: JournalPath = None,
    as_json: AsJson = False,
) -> None:
    """Each limit's use in its present window, each shared variable, and any halt."""
    runs = open_runs(journal)
    found = runs.state.show(policy=policy, name=name, key=_key(key), limit=limit + 1)
    values = [it for at, it in enumerate(found) if at < limit or _place(found[at - limit]) != _place(it)]
    if as_json:
        print_json({"state": values, "more": len(values) < len(found), "halts": runs.halts()})
        return
    print_halts(runs)
    table = Table(box=None, pad_edge=False, header_style="dim")
    for title in ("POLICY", "NAME", "KEY", "VALUE", "MAX", "NOTE"):
        table.add_column(title, overflow="fold")
    for each in values:
        note = f"held by the write in doubt of {each.held_by}" if each.held_by else each.window
        cells = ("" if cell is None else _short(cell) for cell in (each.key, each.value, each.max, note))
        table.add_row(one_line(each.policy), one_line(each.name), *map(one_line, cells))
    is_narrowed = policy is not None or key is not None
    nothing = (
        "Nothing that you named has a total now." if is_narrowed else "No limit is in use, and no state is shared."
    )
    out.print(table if values else nothing)
    if len(values) < len(found):
        out.print("There are more keys. Give --key, or raise --limit.", style="dim")


@state_app.command("set")
def set_value(
    policy: Policy,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A limit or a shared variable.")],
    value: Annotated[str, typer.Argument(metavar="JSON", help="The new total or value.")],
    by: By,
    reason: Reason,
    key: Key = None,
    journal: JournalPath = None,
    as_json: AsJson = False,
) -> None:
    """Give a limit a total, as if it were all used just now, or a shared variable a value."""
    (runs := open_runs(journal)).state.set(
        policy, name, parse_json(value, "The value"), key=_key(key), by=by, reason=reason
    )
    report_change(runs, as_json)


@state_app.command()
def reset(
    policy: Policy,
    by: By,
    reason: Reason,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="By default, all of the policy's.")] = None,
    key: Key = None,
    new: Annotated[bool, typer.Option("--new", help="Let a refused new name start from nothing; erase none.")] = False,
    journal: JournalPath = None,
    as_json: AsJson = False,
) -> None:
    """Start a limit or a shared variable afresh, for one key or for all."""
    state, started = (runs := open_runs(journal)).state, datetime.now(UTC)
    if new and key is not None:
        raise UsageError("--new is for a name, whatever its keys. Leave out --key.")
    if new:
        state.start(policy, name, by=by, reason=reason)
    else:
        state.reset(policy, name, key=_key(key), by=by, reason=reason)
    report_change(runs, as_json, since=started)


@state_app.command()
def rename(
    old: Annotated[str, typer.Argument(metavar="OLD")],
    new: Annotated[str, typer.Argument(metavar="NEW")],
    by: By,
    reason: Reason,
    policy: Annotated[
        str | None,
        typer.Option("--policy", metavar="NAME", help="Whose limit or variable. Without it, a policy's name."),
    ] = None,
    journal: JournalPath = None,
    as_json: AsJson = False,
) -> None:
    """Carry totals over to a new name, or to the same name under a new key. Both names then share them."""
    (runs := open_runs(journal)).state.rename(old, new, policy=policy, by=by, reason=reason)
    report_change(runs, as_json)


@state_app.command()
def log(journal: JournalPath = None, as_json: AsJson = False) -> None:
    """Every halt and change of state, with who made it and why."""
    changes = open_runs(journal).changes()
    if as_json:
        print_json({"changes": changes})
        return
    for each in changes:
        out.print(one_line(f"{each.at:%Y-%m-%d %H:%M:%S}  {_describe(each)}"), soft_wrap=True)
    if not changes:
        out.print("No operator has changed anything.")


def report_change(runs: Runs, as_json: bool, *, since: datetime | None = None) -> None:
    """Print the latest change, and in text also the others that the command has made `since` it started."""
    *earlier, last = runs.changes()
    if as_json:
        print_json({"change": last})
        return
    others = (it for it in earlier if since and it.at >= since and (it.action, it.by) == (last.action, last.by))
    for change in (*others, last):
        out.print(one_line(f"Done. {_describe(change)}"), soft_wrap=True)


def _describe(change: OperatorChange) -> str:
    detail = "".join(f" {name}={_short(value)}" for name, value in change.detail.items())
    return f"{change.action}{detail}, by {change.by}{f': {change.reason}' if change.reason else ''}"


def _key(text: str | None) -> Json:
    return parse_json(text, "--key") if text and (text[0] in '[{"' or text in ("true", "false")) else text


def _place(value: StateValue) -> tuple[str, str, str, str]:
    return value.policy, value.kind, value.name, value.window


def _short(value: Json) -> str:
    return text if len(text := as_text(value)) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}... (--json has it all)"
