"""Finding a call, and saying why it was allowed, asked about or denied. Both need only the journal."""

import re
from datetime import UTC, datetime, timedelta
from shlex import quote
from typing import Annotated

import typer
from rich.text import Text

from endstop.cli.app import AsJson, app
from endstop.cli.options import JournalPath, RunId, open_runs
from endstop.cli.terminal import out, plain, print_json
from endstop.cli.timeline import one_line
from endstop.core.codec import dumps
from endstop.core.errors import UsageError
from endstop.runtime.operator.explanation import Explanation
from endstop.runtime.operator.search import DECISIONS, MAX_MATCHES

_STYLES = {"allow": "green", "holds": "green", "does not ask": "green", "ask": "yellow", "asks": "yellow"}
_UNITS = {"m": "minutes", "h": "hours", "d": "days"}
_WHEN = "`today`, `yesterday`, a span such as 2h or 7d, or ISO 8601; in UTC."


@app.command()
def search(
    words: Annotated[list[str] | None, typer.Argument(metavar="[WORD]...", help="Of a turn, tool or argument.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only calls of this tool.")] = None,
    arg: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Exactly. May be repeated.")] = None,
    rule: Annotated[
        str | None, typer.Option(metavar="NAME", help="A rule that denied, or a role that was asked.")
    ] = None,
    decision: Annotated[str | None, typer.Option(metavar="WHAT", help=f"One of {', '.join(DECISIONS)}.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=_WHEN)] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="The same; up to that moment.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=MAX_MATCHES - 1, metavar="N", help="At most this many.")] = 20,
    journal: JournalPath = None,
    as_json: AsJson = False,
) -> None:
    """Find turns and calls, the newest first."""
    if not all("=" in each for each in arg or ()):
        raise UsageError("--arg takes NAME=VALUE, such as --arg order=4711.")
    found = open_runs(journal).search(
        " ".join(words or ()),
        tool=tool,
        args=dict(each.split("=", 1) for each in arg or ()),
        rule=rule,
        decision=decision,
        since=parse_moment(since, "--since"),
        until=parse_moment(until, "--until"),
        limit=limit + 1,
    )
    found, more = found[:limit], len(found) > limit
    if as_json:
        print_json({"matches": found, "more": more})
        return
    for each in found:
        where = one_line(f"{each.at:%Y-%m-%d %H:%M:%S}  {each.run_id}  {each.call_id}".rstrip(), "dim")
        label = each.decision or "undecided" if each.kind == "call" else each.kind
        rules = f"  ({', '.join(each.rules)})" if each.rules else ""
        what = one_line(f"  {each.tool}{' ' if each.tool else ''}{each.text}{rules}")
        out.print(
            Text.assemble(where, "  ", plain(label, _style(label) if each.tool else "bold"), " ", what), soft_wrap=True
        )
    if not found:
        out.print("Nothing was found.")
    elif more:
        out.print("There are older ones. Raise --limit to see them.", style="dim")
    if first := next((each for each in found if each.call_id), None):
        out.print(one_line(f"For the reasons: endstop explain {quote(first.run_id)} {quote(first.call_id)}", "dim"))


@app.command()
def explain(
    run: RunId,
    call: Annotated[
        str | None, typer.Argument(metavar="[CALL]", help="Its id, key or number. By default, all.")
    ] = None,
    show_policy: Annotated[bool, typer.Option("--policy", help="Print the policy's text too, as it was then.")] = False,
    journal: JournalPath = None,
    as_json: AsJson = False,
) -> None:
    """Each rule of a call with the values that it saw, and who approved it."""
    calls = open_runs(journal).explain(run, call)
    texts = {each.policy_digest: each.policy_text for each in calls if each.policy_text}
    if as_json:
        listed = [{name: value for name, value in vars(each).items() if name != "policy_text"} for each in calls]
        print_json({"run_id": run, "calls": listed, "policies": texts})
        return
    for each in calls:
        _print_call(each)
    if not calls:
        out.print("The run has made no call.")
    for digest, text in texts.items() if show_policy else ():
        out.print(plain(f"# The policy {digest[:8]}", "dim"), plain(text), sep="\n", soft_wrap=True)
    if texts and not show_policy:
        out.print("--policy prints the policy as it was then.", style="dim")


def _print_call(call: Explanation) -> None:
    def line(depth: int, label: str, text: str) -> None:
        out.print(
            Text.assemble("  " * depth, plain(label, _style(label)), " " * bool(label), one_line(text)), soft_wrap=True
        )

    line(0, call.decision, f"{call.tool}({dumps(call.args)})")
    mode = "" if call.mode == "enforce" else f", in {call.mode} mode"
    policy = f"policy {call.policy or 'text not in the journal'} ({call.policy_digest[:8]})"
    under = f", {policy}" if call.policy_digest else ""
    out.print(one_line(f"call {call.call_id}, {call.at:%Y-%m-%d %H:%M:%S} UTC{under}{mode}", "dim"), soft_wrap=True)
    for rule in call.rules:
        line(1, rule.verdict, f"{rule.kind} {rule.name}: {rule.text}{f' ({rule.cause})' if rule.cause else ''}")
        for source, value in rule.values.items():
            line(3, "", f"{source} = {dumps(value)}")
    for guard in call.guards:
        line(1, guard.action, f"guard {guard.guard}, on the {guard.stage}: {guard.reason}")
    for person in call.people:
        who = f"{person.by} as {person.role}" if person.by else person.role
        line(1, person.decision, f"{who}, {person.at:%Y-%m-%d %H:%M:%S}{f': {person.note}' if person.note else ''}")
    if call.outcome or call.reason:
        line(1, "", ": ".join(filter(None, ["Outcome", call.outcome, call.reason])))
    out.print()


def _style(label: str) -> str:
    return _STYLES.get(label, "red" if label in ("deny", "fails", "cannot be evaluated", "doubt") else "yellow")


def parse_moment(text: str | None, option: str) -> datetime | None:
    if text is None:
        return None
    now = datetime.now(UTC)
    if text in ("today", "yesterday"):
        return now.replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=text == "yesterday")
    if span := re.fullmatch(r"(\d{1,5})([mhd])", text):
        return now - timedelta(**{_UNITS[span[2]]: int(span[1])})
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise UsageError(f"{option} cannot be {text[:40]!r}. It takes {_WHEN}") from None
