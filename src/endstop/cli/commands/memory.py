"""Filling, searching and keeping a memory file."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.padding import Padding
from rich.text import Text

from endstop.cli.app import AsJson, app
from endstop.cli.options import parse_object
from endstop.cli.terminal import errors, out, plain, plain_warnings, print_json, warn
from endstop.core.errors import UsageError
from endstop.core.files import open_to_read
from endstop.core.folders import files_under

if TYPE_CHECKING:
    from endstop.memory import Item, Memory

_DEFAULT = ".endstop/memory.db"
_BLANK_BYTES = 100  # a file in a folder that is this small, and blank, is passed over
_NAMED = 5  # of the files that are left out of a folder
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

File = Annotated[str, typer.Option("--memory", metavar="PATH", help="The memory file.")]
User = Annotated[str | None, typer.Option(metavar="NAME", help="Whose memory.")]
WordsOnly = Annotated[bool, typer.Option("--words-only", help="Use no embeddings, and so download nothing.")]
Ids = Annotated[list[str] | None, typer.Option(metavar="ID", help="May be repeated.")]

memory_app = typer.Typer(help="Add to, search, review and erase an agent's memory.", no_args_is_help=True)
app.add_typer(memory_app, name="memory", rich_help_panel="Inspect")


@memory_app.command()
def add(
    paths: Annotated[list[str], typer.Argument(help="Text, Markdown, HTML or PDF files, or folders of them.")],
    trust: Annotated[
        str, typer.Option(metavar="TIER", help="gold, silver, or untrusted to wait for review.")
    ] = "silver",
    kind: Annotated[str, typer.Option(metavar="KIND", help="semantic or episodic.")] = "semantic",
    source: Annotated[str | None, typer.Option(help="What to cite one file as. By default, its path.")] = None,
    ttl: Annotated[str | None, typer.Option(metavar="30d", help="How long it may be found: s, m, h or d.")] = None,
    refresh: Annotated[bool, typer.Option("--refresh", help="Start that time again at each use.")] = False,
    conditions: Annotated[str, typer.Option(metavar="JSON", help="Facts that must hold for it to be found.")] = "{}",
    user: User = None,
    words_only: WordsOnly = False,
    memory: File = _DEFAULT,
    as_json: AsJson = False,
) -> None:
    """Add documents, in passages. Adding one again replaces what has changed."""
    from endstop.memory import Lifetime
    from endstop.memory.documents import read_passages
    from endstop.memory.items import one_of

    one_of("kind", kind, ("semantic", "episodic"))
    files = [file for path in paths for file in _files(path)]
    if source and len(files) > 1:
        raise UsageError(f"--source names one file, and {len(files)} were given.")
    if refresh and not ttl:
        raise UsageError("--refresh needs a --ttl to start again.")
    life = Lifetime(_seconds(ttl, "--ttl"), refresh=refresh) if ttl else None
    details: Any = {
        "trust": trust,
        "kind": kind,
        "lifetime": life,
        "conditions": parse_object(conditions, "--conditions"),
    }
    with plain_warnings():
        for file in files[1:]:  # so that a bad file stops the command before anything is added
            read_passages(file)
        store, added = _open(memory, words_only, create=True), []
        for file in files:
            ids = store.add_file(file, source, user=user, **details)
            states = Counter(store.get(id).state for id in ids)
            added.append({"file": str(file), "ids": ids, "states": states})
            if not as_json:
                counts = ", ".join(f"{count} {state}" for state, count in states.items())
                out.print(plain(f"{file}: {_count(len(ids), 'passage')}, {counts}"), soft_wrap=True)
    if as_json:
        print_json({"files": added})


@memory_app.command()
def search(
    query: Annotated[list[str], typer.Argument(help="Plain words. No sign in them has a meaning.")],
    k: Annotated[int, typer.Option("-k", metavar="N", help="At most this many.")] = 5,
    kind: Annotated[str | None, typer.Option(metavar="KIND", help="semantic or episodic.")] = None,
    facts: Annotated[str, typer.Option(metavar="JSON", help="What conditions are held against.")] = "{}",
    user: User = None,
    words_only: WordsOnly = False,
    memory: File = _DEFAULT,
    as_json: AsJson = False,
) -> None:
    """What an agent would retrieve."""
    wanted: Any = kind
    hits = _open(memory, words_only).search(
        " ".join(query), k=k, kind=wanted, user=user, facts=parse_object(facts, "--facts")
    )
    if as_json:
        print_json({"hits": hits})
        return
    for hit in hits:
        _show(hit, f"{hit.score:.2f} {hit.trust}")
    if not hits:
        out.print("Nothing was found.")


@memory_app.command()
def review(
    approve: Ids = None,
    reject: Ids = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who decides.")] = None,
    trust: Annotated[str, typer.Option(metavar="TIER", help="The tier of what is approved.")] = "silver",
    reason: Annotated[str, typer.Option(help="Why it is rejected.")] = "",
    user: User = None,
    memory: File = _DEFAULT,
    as_json: AsJson = False,
) -> None:
    """List what waits in quarantine or for verification, or decide on it."""
    from endstop.memory.items import WAITING

    store, decided = _open(memory, words_only=True), [*(approve or ()), *(reject or ())]
    if decided and not by:
        raise UsageError("A decision is logged with who made it. Add --by NAME.")
    if len({store.get(id).id for id in decided}) < len(decided):
        raise UsageError("An id is given twice. Give each once, to --approve or to --reject.")
    tier: Any = trust
    for id in approve or ():
        store.approve(id, by=by or "", trust=tier)
    for id in reject or ():
        store.reject(id, by=by or "", reason=reason)
    waiting = store.items(*WAITING, user=user)
    if as_json:
        print_json({"approved": approve or [], "rejected": reject or [], "waiting": waiting})
    elif decided:
        out.print(f"{len(approve or ())} published, {len(reject or ())} rejected, {len(waiting)} waiting.")
    else:
        for item in waiting:
            _show(item, item.state, item.reason)
        out.print("Decide with --approve ID or --reject ID, and --by NAME." if waiting else "Nothing waits for review.")


@memory_app.command()
def erase(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Items to erase.")] = None,
    user: User = None,
    source: Annotated[str | None, typer.Option(help="All from this source, file or folder.")] = None,
    expired: Annotated[bool, typer.Option("--expired", help="All that has expired.")] = False,
    memory: File = _DEFAULT,
    as_json: AsJson = False,
    context: Annotated[
        str | None, typer.Option(metavar="JSON", help="All from runs with no user whose context holds these values.")
    ] = None,
) -> None:
    """Erase items for good, with their index entries, vectors and summaries."""
    from endstop.memory.prompt_slots import escaped

    if [bool(ids), user is not None, source is not None, expired, context is not None].count(True) != 1:
        raise UsageError("Say what to erase with exactly one of: ids, --user, --context, --source and --expired.")
    store = _open(memory, words_only=True)
    whose = user if context is None else parse_object(context, "--context") or None
    erased = store.sweep() if expired else store.erase(*(ids or ()), user=whose, source=source)
    if source and not erased.items:
        path = escaped(os.path.realpath(source))
        if not (under := [item.id for item in store.items() if Path(item.source).is_relative_to(path)]):
            raise UsageError(f"Nothing was erased: no item comes from {source}. `memory search` shows their sources.")
        erased = store.erase(*under)
    if as_json:
        print_json(erased)
        return
    out.print(f"Erased {_count(len(erased.items), 'item')}.")
    if erased.runs:
        out.print(plain(f"The journals of these runs still hold their text: {', '.join(erased.runs)}"), soft_wrap=True)


@memory_app.command()
def compact(
    keep: Annotated[int, typer.Option(metavar="N", help="Hot episodes to leave each user.")] = 100,
    group: Annotated[int, typer.Option(metavar="N", help="Episodes to a summary.")] = 8,
    words_only: WordsOnly = False,
    memory: File = _DEFAULT,
    as_json: AsJson = False,
) -> None:
    """Summarise the episodes used longest ago, and move them to the raw layer."""
    made = _open(memory, words_only).compact(keep=keep, group=group)
    if as_json:
        print_json({"groups": made})
        return
    for each in made:
        if each.problem:
            errors.print(plain(f"Left as they were: {', '.join(each.sources)}. {each.problem}"))
    out.print(f"Summarised {_count(sum(len(each.sources) for each in made if each.summary), 'episode')}.")


@memory_app.command()
def check(
    stale_after: Annotated[str | None, typer.Option(metavar="90d", help="Report items older than this.")] = None,
    rebase: Annotated[bool, typer.Option("--rebase", help="Measure drift from now on.")] = False,
    words_only: WordsOnly = False,
    memory: File = _DEFAULT,
    as_json: AsJson = False,
) -> None:
    """Probe for poisoning, staleness and drift. Exits with 1 on an alarm."""
    age = _seconds(stale_after, "--stale-after") if stale_after else None
    alarms = _open(memory, words_only).check(stale_after=age, rebase=rebase)
    if as_json:
        print_json({"alarms": alarms})
    else:
        for alarm in alarms:
            line = Text.assemble(plain(f"{alarm.kind:10}", "bold red"), plain(f"{alarm.about}: {alarm.problem}"))
            out.print(line, soft_wrap=True)
        out.print(f"{_count(len(alarms), 'alarm')}.")
    raise typer.Exit(1 if alarms else 0)


def _open(path: str, words_only: bool, *, create: bool = False) -> "Memory":
    from endstop.memory import Memory

    if not (create or os.path.exists(os.path.expanduser(path))):
        raise UsageError(f"There is no memory at {path}. Give its path with --memory, or run `endstop memory add`.")
    return Memory(path, embedder=None) if words_only else Memory(path)


def _files(given: str) -> list[Path]:
    from endstop.memory.documents import SUFFIXES

    if not given:
        raise UsageError("A path is empty. Name a file or a folder; this folder is `.`.")
    if not os.path.isdir(path := Path(given)):
        return [path]
    listed = map(Path, files_under(given, lambda name: True))
    visible = [each for each in listed if not any(part.startswith(".") for part in each.relative_to(path).parts)]
    # What a link leads to may be nobody's to share, so it is added only if it is named.
    inside = [each for each in visible if each.parent.resolve() == path.resolve() / each.parent.relative_to(path)]
    for folder in filter(Path.is_dir, inside):
        raise UsageError(f"Cannot list {folder}. Check its permissions.")
    found = [each for each in inside if each.suffix.lower() in SUFFIXES and each.is_file()]
    if not (files := [each for each in found if not _is_blank(each)]):
        raise UsageError(f"{path} holds no file that ends in {', '.join(SUFFIXES)}.")
    if others := sorted(map(str, set(visible).difference(found))):
        named = ", ".join(others[:_NAMED]) + (f" and {len(others) - _NAMED:,} more" if others[_NAMED:] else "")
        note = f"Left out {named}. Only text, Markdown, HTML and PDF files are read, and no link to a folder."
        warn(note)
    return files


def _is_blank(path: Path) -> bool:
    if path.stat().st_size > _BLANK_BYTES:
        return False
    with open_to_read(path) as file:
        return not file.read().strip()


def _seconds(text: str, option: str) -> float:
    if not (found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd])", text.strip())):
        raise UsageError(f"{option} takes a number and one of s, m, h and d, such as 30d, not {text[:40]!r}.")
    return float(found[1]) * _SECONDS[found[2]]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _show(item: "Item", status: str, reason: str = "") -> None:
    where = ", ".join(filter(None, [item.source, str(item.meta.get("place", "")), item.user and f"for {item.user}"]))
    out.print(Text.assemble(plain(item.id, "bold"), f"  {status}  ", plain(where, "dim")), soft_wrap=True)
    if reason:
        out.print(plain(f"  {reason}", "yellow"), soft_wrap=True)
    out.print(Padding(plain(item.text), (0, 0, 1, 4), expand=False))
