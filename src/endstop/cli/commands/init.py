"""A new project: an agent, its policy and its tests."""

import json
import shlex
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.terminal import out, print_json
from endstop.cli.timeline import command, one_line
from endstop.core.errors import UsageError, missing_extra
from endstop.models import resolve_model

TASK = "Please refund order A17 in full."

_STARTERS = ("agent.py", "policy.yaml", "test_agent.py")


@app.command(rich_help_panel="Run")
def init(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where to write.")] = Path(),
    model: Annotated[str, typer.Option(metavar="NAME", help="The agent's model, such as openai:gpt-5.")] = "local",
    as_json: AsJson = False,
) -> None:
    """Write a working agent, its policy and its tests. No file is overwritten."""
    resolve_model(model)
    starter = files("endstop.cli") / "starter"
    texts = {name: (starter / f"{name}.txt").read_text("utf-8") for name in _STARTERS}
    texts["agent.py"] = texts["agent.py"].replace('"local"', json.dumps(model), 1)
    steps = ["pytest", command("run", "agent.py:agent", TASK), command("check", "policy.yaml")]
    _report(_create(folder, texts), folder, steps, as_json)
    if not as_json and model.startswith("local") and not find_spec("onnxruntime"):
        note = missing_extra("local", "The embedded model")
        out.print(f"\n{note}\nOr give `run` another, as in --model openai:gpt-5.", style="yellow", soft_wrap=True)


def _create(folder: Path, texts: dict[str, str]) -> list[Path]:
    """All of the files or none."""
    if taken := [name for name in texts if (folder / name).is_symlink() or (folder / name).exists()]:
        raise UsageError(f"{folder.absolute()} already has {', '.join(taken)}. Nothing was written. Name a new folder.")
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
