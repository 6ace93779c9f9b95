"""Every Python example in the manual runs, as do the tutorial's commands. Every link and named test exists."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    return BLOCK.findall(page.read_text())


def has_examples(page):
    return any((language, options) == ("python", "") for language, options, _ in blocks(page))


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    names = {"__name__": "__main__"}
    for language, options, code in blocks(page):
        if title := re.search(r'title="(.+)"', options):
            Path(title[1]).write_text(code)
        elif (language, options) == ("python", ""):
            exec(compile(code, page.name, "exec"), names)
    for suite in [names[name] for name in names if name.startswith("Test") and hasattr(names[name], "case")]:
        for test in (name for name in dir(suite) if name.startswith("test_")):
            getattr(suite(), test)()


def is_shown_by(output, shown):
    """Spacing is ignored, and `...` stands for any text."""
    pieces = (re.escape("".join(piece.split())) for piece in shown.split("..."))
    return bool(re.fullmatch(".*".join(pieces), "".join(output.split())))


def test_shown_output_is_compared_whole():
    assert is_shown_by("done  run r1,\n4 steps", "done run ...")
    assert not is_shown_by("done\nTraceback", "done") and not is_shown_by("b a", "... a ... b ...")


@pytest.mark.heavy
def test_the_tutorial_prints_what_it_shows(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    for language, options, code in blocks(ROOT / "docs" / "tutorial.md"):
        if title := re.search(r'title="(.+)"', options):
            Path(title[1]).write_text(code)
            continue
        assert language == "console" and code.startswith("$ "), code
        for command, _, shown in (each.partition("\n") for each in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]):
            done = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            assert is_shown_by(output := done.stdout + done.stderr, shown), f"$ {command}\n{output}"
    typed = subprocess.run(["mypy", "--strict", "."], capture_output=True, text=True)
    assert typed.returncode == 0, typed.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text())
    for label, target in re.findall(r"\[([^\]\n]+)\]\((?!https?:|#)([^)#\s]+)", text):
        assert (page.parent / target).exists(), target
        if label.strip("`").startswith("test_") and not label.strip("`").endswith(".py"):
            assert f"def {label.strip('`')}(" in (page.parent / target).read_text(), label
