"""A new project: an agent, its policy and its tests."""

import asyncio
import json
import os
import shlex
from collections.abc import Iterable
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.terminal import out, plain_warnings, print_json
from endstop.cli.timeline import command, one_line
from endstop.core.errors import UsageError, missing_extra, suggestion
from endstop.models import RECOMMENDED, resolve_model

TASK = "Please refund $380 for my order B52."

_STARTERS = ("agent.py", "policy.yaml", "test_agent.py")
_TO_ACTIVATE = {
    "claude-code": "Start Claude Code again in this project.",
    "codex": "Start Codex here, trust the project, and trust the hook in /hooks. Until then Codex skips it in silence.",
    "gemini": "Start Gemini CLI again in this project, and trust the folder. In any other, it skips the hook.",
}


@app.command()
def init(
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="FOLDER", help="Where to write. With --from, more to read.")
    ] = None,
    traces: Annotated[
        list[str] | None,
        typer.Option(
            "--from",
            metavar="FILE...|mcp",
            help="Write only policy.yaml, here, drafted from recorded runs, or from the tools of MCP servers: "
            "--from mcp, then -- COMMAND..., a URL or a file of servers.",
        ),
    ] = None,
    model: Annotated[str, typer.Option(metavar="NAME", help=f"The agent's model, such as {RECOMMENDED}.")] = "local",
    hook: Annotated[
        str | None,
        typer.Option(metavar="AGENT", help="Guard claude-code, codex or gemini in this project, with endstop.yaml."),
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="With --hook, take the hook out again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a working agent, its policy and its tests. No file is overwritten."""
    if hook is not None or undo:
        if hook is None or traces or len(paths or ()) > 1:
            raise UsageError("Give --hook AGENT with at most one folder, and no --from. --undo goes with --hook.")
        _set_hook(hook, Path(os.path.expanduser(paths[0] if paths else ".")), undo, as_json)
        return
    if traces == ["mcp"] and paths:
        _draft_for_servers(paths, as_json)
        return
    if traces:
        _draft([*traces, *(paths or ())], as_json)
        return
    if len(paths := paths or ["."]) > 1:
        raise UsageError(f"Name one folder, not {len(paths)}. To draft a policy from traces, put --from before them.")
    folder = Path(os.path.expanduser(paths[0]))
    resolve_model(model)
    starter = files("endstop.cli") / "starter"
    texts = {name: (starter / f"{name}.txt").read_text("utf-8") for name in _STARTERS}
    texts["agent.py"] = texts["agent.py"].replace('"local"', json.dumps(model), 1)
    steps = ["pytest", command("run", "agent.py:agent", TASK), command("check", "policy.yaml")]
    _report(_create(folder, texts), folder, steps, as_json)
    if model == "local" and not as_json:
        out.print(f"\nThe embedded model is tiny. For real work, use --model {RECOMMENDED}", style="dim")
        if not find_spec("onnxruntime"):
            out.print(str(missing_extra("local", "It")), style="yellow", soft_wrap=True)


def _set_hook(agent: str, folder: Path, undo: bool, as_json: bool) -> None:
    from endstop.hook import settings

    if agent not in settings.FILES:
        raise UsageError(f"There is no hook for {agent!r}. {suggestion(agent, settings.FILES)}")
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}. Name the project's, or run this in it.")
    changes = (settings.uninstall if undo else settings.install)(agent, folder)
    if as_json:
        print_json({"files": [str(change.path) for change in changes]})
        return
    for path, what in changes:
        out.print(one_line(f"{path}: {what}", "green"), soft_wrap=True)
    if not changes:
        out.print(f"Nothing was changed: the hook is {'not' if undo else 'already'} there.")
    elif not undo:
        out.print(f"\n{_TO_ACTIVATE[agent]}", soft_wrap=True)
        out.print(
            "The settings name this machine's paths, so each person who works here runs this command.", soft_wrap=True
        )
        out.print(
            one_line(f"To undo: {shlex.join(['endstop', 'init', '--hook', agent, '--undo', str(folder)])}", "dim"),
            soft_wrap=True,
        )


def _draft(traces: list[str], as_json: bool) -> None:
    from endstop.traces.starter_policy import starter_policy

    _check_free(Path(), ["policy.yaml"])  # before reading, which may take minutes
    with plain_warnings():
        created = _create(Path(), {"policy.yaml": starter_policy(traces)})
    _report(created, Path(), [command("audit", "policy.yaml", *traces)], as_json)


def _draft_for_servers(words: list[str], as_json: bool) -> None:
    from endstop.integrations.mcp.servers import SUFFIXES, address_of, is_url, read_servers
    from endstop.integrations.mcp.starter_policy import starter_policy

    _check_free(Path(), ["policy.yaml"])
    is_file = len(words) == 1 and words[0].lower().endswith(SUFFIXES) and not is_url(words[0])
    addresses = read_servers(words[0]) if is_file else [address_of(words, env=dict(os.environ))]
    created = _create(Path(), {"policy.yaml": asyncio.run(starter_policy(addresses))})
    _report(created, Path(), [command("proxy", "policy.yaml", "--servers" if is_file else "--", *words)], as_json)


def _check_free(folder: Path, names: Iterable[str]) -> None:
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise UsageError(f"{folder.absolute()} already has {', '.join(taken)}. Nothing was written. Use a new folder.")


def _create(folder: Path, texts: dict[str, str]) -> list[Path]:
    """All of the files or none."""
    _check_free(folder, texts)
    created: list[Path] = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            with (folder / name).open("x", encoding="utf-8") as file:
                created.append(folder / name)
                file.write(text)
    except OSError as error:
        for path in created:
            path.unlink()
        raise UsageError(f"Cannot write in {folder}: {error.strerror}. Name another folder.") from None
    return created


def _report(created: list[Path], folder: Path, steps: list[str], as_json: bool) -> None:
    if as_json:
        print_json({"files": list(map(str, created))})
        return
    for path in created:
        out.print(one_line(f"Wrote {path}", "green"), soft_wrap=True)
    out.print("\nNext:")
    for step in steps if folder == Path() else [shlex.join(["cd", str(folder)]), *steps]:
        out.print(one_line(f"  {step}"), soft_wrap=True)
