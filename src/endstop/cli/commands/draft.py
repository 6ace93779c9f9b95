"""Drafting a policy or a rulebook from a document."""

from pathlib import Path
from typing import Annotated

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.options import JournalPath
from endstop.cli.terminal import errors, out, plain, plain_warnings, print_json
from endstop.core import events as ev
from endstop.core.errors import UsageError


@app.command()
def draft(
    document: Annotated[Path, typer.Argument(metavar="DOCUMENT", help="Text, Markdown or PDF.")],
    model: Annotated[str, typer.Option(metavar="NAME", help="The model that writes it, such as openai:NAME.")],
    rulebook: Annotated[bool, typer.Option("--rulebook", help="Draft a rulebook, not a policy.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="A new file for it.")] = None,
    rounds: Annotated[int, typer.Option(metavar="N", min=1, help="The most attempts.")] = 4,
    max_tokens: Annotated[int | None, typer.Option(metavar="N", min=1, help="The longest reply.")] = None,
    journal: JournalPath = None,
    as_json: AsJson = False,
) -> None:
    """Have a model draft a policy from a document, for review. Exits with 1 if problems remain."""
    from endstop.proof.draft import draft_sync

    if output and (output.exists() or not output.parent.is_dir()):
        raise UsageError(f"Expected a new file in a folder that exists, and {output} is not. Choose another --output.")
    with plain_warnings():
        found = draft_sync(
            document,
            model,
            kind="rulebook" if rulebook else "policy",
            rounds=rounds,
            max_tokens=max_tokens,
            journal=journal,
            on_event=None if as_json else _progress,
        )
    if not found.text:
        raise UsageError(f"There is no draft. {found.problems[0]}")
    if output:
        _save(output, found.text)
    if as_json:
        fields = {name: getattr(found, name) for name in ("text", "problems", "notes", "uncited")}
        print_json({**fields, "run_id": found.outcome.run_id, "usage": found.outcome.usage})
    else:
        if not output:
            out.print(plain(found.text), end="", soft_wrap=True)
        for problem in found.problems:
            errors.print(plain(problem, "red"), soft_wrap=True)
        counts = f"Problems: {len(found.problems)}. Sentences that no rule cites: {len(found.uncited)}."
        errors.print(plain(f"{output or 'This'} is a draft: review it before use. {counts}", "yellow"), soft_wrap=True)
    raise typer.Exit(1 if found.problems else 0)


def _progress(event: object) -> None:
    if isinstance(event, ev.Prompted):
        errors.print("Asking the model for a draft...", style="dim")


def _save(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
    except OSError as error:
        out.print(plain(text), end="", soft_wrap=True)
        raise UsageError(f"Cannot write {path}: {error.strerror}. The draft has been printed instead.") from None
