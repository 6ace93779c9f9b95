import pkgutil
import subprocess
import sys
from importlib import import_module

import pytest
from typer.main import get_command

from endstop.cli import commands
from endstop.cli.app import app
from endstop.cli.index import MODULES
from tests.cli.runner import cli, refused


def test_the_index_has_every_command():
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}")
    assert get_command(app).commands.keys() == MODULES.keys()
    for each in app.registered_commands:
        assert each.callback.__module__ == f"{commands.__name__}.{MODULES[each.name or each.callback.__name__]}"


def test_help_version_and_a_slip():
    assert all(f"  {name} " in cli("--help").out for name in MODULES)
    assert cli("--version").out.startswith("endstop ")
    assert "Did you mean 'check'?" in refused("chekc")


@pytest.mark.parametrize("code", ["import endstop.cli", "from endstop import *"])
def test_starting_loads_no_heavy_library(code):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not {"numpy", "openai", "psycopg", "pydantic", "rich", "z3"} & set(loaded.split())
