"""Arguments and options that several commands take."""

from datetime import datetime
from typing import Annotated

import typer

from endstop.core.codec import Json, jsonable, loads
from endstop.core.errors import CodecError, UsageError
from endstop.journal import DEFAULT_PATH, is_url
from endstop.runtime.runs import Runs

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
JournalPath = Annotated[
    str | None,
    typer.Option("--journal", metavar="PATH", help=f"A file or a postgresql:// URL. By default, {DEFAULT_PATH}."),
]


def parse_json(text: str, option: str) -> Json:
    try:
        return jsonable(loads(text))
    except CodecError as error:
        raise UsageError(f"{option} takes JSON, and {text[:80]!r} is {error}. Text needs double quotes.") from None


def parse_object(text: str, option: str) -> dict[str, Json]:
    if not isinstance(value := parse_json(text, option), dict):
        raise UsageError(f'{option} takes a JSON object, such as {{"name": "value"}}, not {text[:80]}.')
    return value


def parse_time(text: str | None) -> datetime | None:
    try:
        return None if text is None else datetime.fromisoformat(text)
    except ValueError:
        raise UsageError(f"--now takes a time in ISO 8601, such as 2024-05-15T15:00:00Z, not {text!r}.") from None


def open_runs(journal: str | None) -> Runs:
    """Open a journal that exists.

    A mistyped path is an error, so that it never passes for a journal with nothing wrong in it.
    """
    path = DEFAULT_PATH if journal is None else journal
    if not (runs := Runs(path)).store.exists():
        shown = runs.store.location if is_url(path) else path
        raise UsageError(f"There is no journal at {shown}. Give its path with --journal, or start a run first.")
    return runs
