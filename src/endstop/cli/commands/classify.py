"""`endstop classify` and `endstop recommend`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.loading import load_agent
from endstop.cli.terminal import errors, out, plain, print_json
from endstop.core.errors import UsageError

if TYPE_CHECKING:
    from endstop.sizing import Classification

Names = list[str] | None

_COLOURS = {"finite": "green", "stack": "yellow", "unbounded": "red"}


class Ceiling(StrEnum):
    REGULAR = "regular"
    CONTEXT_FREE = "context-free"


@app.command()
def classify(
    subject: Annotated[str, typer.Argument(metavar="AGENT", help="file.py:attribute, module:attribute or a policy.")],
    store: Annotated[
        Names, typer.Option(metavar="TOOL", help="A tool of yours that keeps things for the agent to read back.")
    ] = None,
    at_most: Annotated[Ceiling | None, typer.Option(help="Exit with 1 if it is of a stronger class.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say whether an agent is regular, context-free or Turing-complete, why, and what can be decided of it."""
    from endstop import sizing
    from endstop.sizing.classes import KINDS

    is_agent = ":" in subject and subject.rpartition(":")[2].isidentifier()
    found = sizing.classify(load_agent(subject) if is_agent else subject, stores=store or ())
    if as_json:
        print_json(found.to_json())
    else:
        show(found)
    raise typer.Exit(1 if at_most and KINDS.index(found.kind) > KINDS.index(at_most.value) else 0)


def show(found: "Classification") -> None:
    def say(text: str, style: str = "") -> None:
        out.print(plain(text, style), soft_wrap=True)

    say(f"With budgets removed: {found.kind}", "bold")
    for each in found.deciding:
        say(f"  Decided by {each.name}. {each.why} To weaken it: {each.remedy}")
    say("\nWhat it keeps" if found.constructs else "\nIt keeps nothing from one call to the next.", "bold")
    for each in found.constructs:
        holds = plain(f"  {each.holds:10}", _COLOURS[each.holds])
        out.print(holds + plain(each.name, "bold") + plain(f"  {each.why}"), soft_wrap=True)
    say("\nWhat can be decided", "bold")
    for question, answer in found.decidable.items():
        say(f"  {question:35}{answer}")
    say(f"\nWith a budget: {'regular' if found.is_bounded else 'no change'}", "bold")
    say(f"  {found.bounded}")


@app.command()
def recommend(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The task's name, which the policy takes.")],
    read: Annotated[Names, typer.Option(metavar="TOOL", help="A tool that changes nothing.")] = None,
    write: Annotated[Names, typer.Option(metavar="TOOL", help="A tool that changes something.")] = None,
    confirm: Annotated[Names, typer.Option(metavar="TOOL", help="A write that a person must approve.")] = None,
    slot: Annotated[Names, typer.Option(metavar="NAME=TYPE", help="A value to settle before any write.")] = None,
    subtask: Annotated[
        Names, typer.Option(metavar="NAME=A,B", help="A sub-task, with the tools and sub-tasks that it may use.")
    ] = None,
    notes: Annotated[bool, typer.Option("--notes", help="It must gather notes without limit, and reread any.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the policy to this new file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Name the weakest class of agent that can do a task, and write a starter policy. Options can be repeated."""
    from endstop import sizing

    listed = _pairs(subtask, "--subtask plan=search,plan")
    found = sizing.recommend(
        name,
        reads=read or (),
        writes=list(dict.fromkeys([*(write or ()), *(confirm or ())])),
        confirm=list(dict.fromkeys(confirm or ())),
        slots=_pairs(slot, "--slot flight=str"),
        subtasks={key: [each.strip() for each in tools.split(",")] for key, tools in listed.items()},
        notes=notes,
    )
    if output:
        try:
            with output.open("x", encoding="utf-8") as file:
                file.write(found.policy)
        except OSError as error:
            raise UsageError(f"Cannot write {output}: {error.strerror}. Choose another --output.") from None
    if as_json:
        print_json(found.to_json())
        return
    errors.print(plain(f"The weakest class for this task is {found.kind}. {found.why}", "bold"), soft_wrap=True)
    out.print(plain(f"Policy written to {output}" if output else found.policy.rstrip()), soft_wrap=True)


def _pairs(given: Names, example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for each in given or ():
        key, _, value = (part.strip() for part in each.partition("="))
        if not value or key in found:
            raise UsageError(f"Expected a new name, `=` and a value, as in {example}, but found {each!r}.")
        found[key] = value
    return found
