"""Every Python example in the manual runs, as do the tutorial's commands. Every link and named test exists.

A block fenced `python heavy` needs a real model, and one fenced `python servers` needs PostgreSQL and Temporal.
Every page can use the README's `refunds.yaml`.
"""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from endstop.traces import read_traces
from tests import servers
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    return BLOCK.findall(page.read_text())


(SHARED_POLICY,) = [block for block in blocks(ROOT / "README.md") if 'title="refunds.yaml"' in block[1]]


def fences(page):
    """What follows the word `python` on each block that is run, and not written to a file."""
    return {
        options.strip() for language, options, _ in blocks(page) if language == "python" and "title=" not in options
    }


def pages_with(fence):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if fence in fences(page)], ids=lambda page: page.name
    )


@pytest.fixture
def run_examples(monkeypatch):
    def run(page, *wanted):
        names = {"__name__": "__main__"}
        for language, options, code in [SHARED_POLICY, *blocks(page)]:
            if title := re.search(r'title="(.+)"', options):
                Path(title[1]).write_text(code)
                monkeypatch.syspath_prepend(Path.cwd())
                if language == "python":
                    monkeypatch.delitem(sys.modules, Path(title[1]).stem, raising=False)
            elif language == "python" and options.strip() in wanted:
                exec(compile(code, page.name, "exec"), names)
        return names

    return run


def test_no_example_is_left_out():
    assert set().union(*map(fences, PAGES)) == {"", "heavy", "servers"}
    assert [page.name for page in PAGES if "servers" in fences(page)] == ["deploy.md"]


@pages_with("")
def test_the_examples_run(page, run_examples):
    names = run_examples(page, "")
    for suite in [names[name] for name in names if name.startswith("Test") and hasattr(names[name], "case")]:
        for test in (name for name in dir(suite) if name.startswith("test_")):
            getattr(suite(), test)()


@pytest.mark.heavy
@pages_with("heavy")
def test_the_examples_run_on_real_models(page, run_examples, monkeypatch, tmp_path):
    if "endstop.training" in page.read_text():
        if not find_spec("peft"):
            pytest.skip("needs the train extra")
        monkeypatch.setenv("ENDSTOP_CACHE", str(tmp_path / "cache"))  # or each run leaves a tuned model behind
    run_examples(page, "", "heavy")


@pytest.fixture
def postgres():
    yield from servers.for_fixture(servers.postgres)


@pytest.fixture
def temporal():
    yield from servers.for_fixture(servers.temporal)


@pytest.mark.heavy
def test_a_worker_finishes_the_run_that_the_manual_starts(postgres, temporal, run_examples, monkeypatch):
    import psycopg

    with psycopg.connect(postgres.new_database(), autocommit=True) as db:
        db.execute("create database agents")
    settings = {"PGHOST": "127.0.0.1", "PGPORT": postgres.port, "PGUSER": "endstop", "PGPASSWORD": servers.PASSWORD}
    for name, value in (settings | {"TEMPORAL_ADDRESS": temporal.address}).items():
        monkeypatch.setenv(name, str(value))
    names = run_examples(ROOT / "docs" / "deploy.md", "servers")
    del sys.modules["agent"]  # other tests have modules of that name
    with servers.Workers("agent.py:agent") as workers:
        workers.start()
        servers.wait_until(lambda: names["agent"].runs.get(names["run_id"]).status == "done", "the run to end")
    assert [trace.task for trace in read_traces("postgresql:///agents")] == ["Refund order 17"]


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
    monkeypatch.setenv("MYPY_CACHE_DIR", str(ROOT / ".mypy_cache"))  # `make check` has read the libraries already
    typed = subprocess.run(["mypy", "--strict", "."], capture_output=True, text=True)
    assert typed.returncode == 0, typed.stdout


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text())
    for label, target in re.findall(r"\[([^\]\n]+)\]\((?!https?:|#)([^)#\s]+)", text):
        assert (page.parent / target).exists(), target
        if label.strip("`").startswith("test_") and not label.strip("`").endswith(".py"):
            assert f"def {label.strip('`')}(" in (page.parent / target).read_text(), label
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#([^)\s]+)\)", text):
        assert anchor in anchors(page.parent / target if target else page), f"{target}#{anchor}"
