"""Every Python example in the manual runs, and every link and test that it names exists."""

import re
from pathlib import Path

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text())
    for label, target in re.findall(r"\[([^\]\n]+)\]\((?!https?:|#)([^)#\s]+)", text):
        assert (page.parent / target).exists(), target
        if label.strip("`").startswith("test_") and not label.strip("`").endswith(".py"):
            assert f"def {label.strip('`')}(" in (page.parent / target).read_text(), label
