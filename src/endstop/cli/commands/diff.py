"""`endstop diff`."""

from typing import Annotated

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.commands.check import Seconds, tell
from endstop.cli.terminal import out, plain, print_json

_STYLES = {"found": "bold red", "none": "bold green", "unknown": "bold yellow"}


@app.command()
def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help="The policy as it was.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The policy as it is to be.")],
    seconds: Seconds = 60,
    as_json: AsJson = False,
) -> None:
    """Show a shortest run that one policy admits and the other denies. Exits with 1 unless they are proved alike."""
    from endstop import proof

    found = proof.diff(old, new, seconds=seconds)
    if as_json:
        print_json(found.to_json())
        raise typer.Exit(0 if found.same else 1)
    for title, each in (
        ("runs that only the new policy admits", found.only_new_admits),
        ("runs that only the old policy admits", found.only_old_admits),
        ("approvals that only the old policy asks for", found.only_old_asks),
        ("approvals that only the new policy asks for", found.only_new_asks),
    ):
        out.print(plain(f"{each.verdict:8}", _STYLES[each.verdict]) + plain(f" {title}"))
        if each.verdict == "unknown":
            searched = "" if each.depth is None else f" There is none of up to {each.depth} calls."
            out.print(plain(f"         No proof, since {each.reason}.{searched}"), soft_wrap=True)
        tell(each.story)
    for note in found.not_compared:
        out.print(plain("warning ", "bold yellow") + plain(f"Not compared: {note}."), soft_wrap=True)
    for note in found.resets:
        out.print(plain("reset   ", _STYLES["found"]) + plain(f" {note[0].upper()}{note[1:]}."), soft_wrap=True)
    if found.resets:
        advice = "Carry the totals over with `endstop state rename`, or start afresh with `endstop state reset --new`."
        out.print(plain(f"         {advice}"), soft_wrap=True)
    raise typer.Exit(0 if found.same else 1)
