"""Checking a claim against a rulebook."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.options import JournalPath, parse_object
from endstop.cli.terminal import out, plain, print_json
from endstop.core.errors import UsageError
from endstop.core.outcome import Why
from endstop.kernel.run import Run
from endstop.runtime.agent import Agent

if TYPE_CHECKING:
    from endstop.proof.claims import ClaimResult

_WORDS = "In words, through a model"


@app.command()
def claim(
    rulebook: Annotated[Path, typer.Argument(metavar="RULEBOOK", help="The rulebook's YAML file.")],
    claim: Annotated[str, typer.Argument(metavar="CLAIM", help="An expression or, with --model, words.")],
    premise: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="Likewise. May be repeated.")] = None,
    facts: Annotated[str | None, typer.Option(metavar="JSON", help="Values of variables.")] = None,
    seconds: Annotated[float, typer.Option(metavar="N", help="The solver's time limit.")] = 10,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A translator, such as local. May be repeated.", rich_help_panel=_WORDS),
    ] = None,
    readings: Annotated[int, typer.Option(metavar="N", help="How many must agree.", rich_help_panel=_WORDS)] = 2,
    plan: Annotated[
        bool, typer.Option("--plan", help="CLAIM is a plan: is it allowed?", rich_help_panel=_WORDS)
    ] = False,
    journal: JournalPath = None,
    as_json: AsJson = False,
) -> None:
    """Does a claim follow from a rulebook? Exits with 1 unless it is valid."""
    from endstop.proof.claims import check_claim

    known = parse_object(facts, "--facts") if facts else {}
    if model:
        options = {"facts": known, "plan": plan, "readings": readings, "models": model, "seconds": seconds}
        result = _translated(rulebook, claim, journal, situation="\n".join(premise or ()), **options)
    elif plan:
        raise UsageError("A plan is in words, so --plan needs --model.")
    else:
        result = check_claim(rulebook, claim, premise or (), facts=known, seconds=seconds)
    if as_json:
        print_json(result)
    else:
        verdict, colon, rest = str(result).partition(":")
        colour = {"valid": "green", "invalid": "red", "impossible": "red"}.get(verdict, "yellow")
        out.print(plain(verdict, f"bold {colour}") + plain(colon + rest), soft_wrap=True)
    raise typer.Exit(0 if result.verdict == "valid" else 1)


def _translated(path: Path, statement: str, journal: str | None, **options: Any) -> "ClaimResult":
    from endstop.proof.claims import ClaimResult, check_text, load_rulebook

    rulebook = load_rulebook(path)

    async def pattern(run: Run, task: str) -> ClaimResult:
        return await check_text(run, rulebook, task, **options)

    agent: Agent[ClaimResult] = Agent(options["models"][0], pattern=pattern, journal=journal, name="claim")
    outcome = agent.run_sync(statement)
    if outcome.why is not Why.DONE:
        raise UsageError(f"The translation stopped as {outcome.why}. {outcome.detail}")
    assert outcome.value
    return outcome.value
