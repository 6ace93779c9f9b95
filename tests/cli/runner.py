"""Runs commands in the test's own process, which is far quicker than starting one for each."""

import io
import json
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest
from typer.main import get_command

from endstop.cli import main

AGENT = "shop.py:agent"


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


_built = {}


def built(app):
    """Typer builds every loaded command anew for each call, which costs more than most commands do."""
    loaded = app, len(app.registered_commands), len(app.registered_groups)
    if loaded not in _built:
        _built[loaded] = get_command(app)
    return _built[loaded]


def cli(*words, stdin=""):
    out, err = io.StringIO(), io.StringIO()
    typed = io.TextIOWrapper(io.BytesIO(stdin), "utf-8") if isinstance(stdin, bytes) else io.StringIO(stdin)
    with (
        patch.multiple(sys, argv=["endstop", *map(str, words)], stdin=typed),
        patch("typer.main.get_command", built),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as stopped,
    ):
        main()
    return Ran(stopped.value.code or 0, out.getvalue(), err.getvalue())


def refused(*words, stdin=""):
    """The message for bad input."""
    ran = cli(*words, stdin=stdin)
    assert (ran.code, ran.out) == (2, "")
    return ran.err


def paid():
    return list(map(int, Path("paid").read_text().split())) if Path("paid").exists() else []


def waiting(task="pay 300", agent=AGENT):
    """Starts the run `r`, and gives the id of what it waits for."""
    (pending,) = cli("run", agent, task, "--run-id", "r", "--json").json["pending"]
    return pending["id"]


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
