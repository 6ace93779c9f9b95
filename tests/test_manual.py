"""The manual's lists are complete, and the commands, options and scripts that it shows exist."""

import pkgutil
import re
import tomllib
from dataclasses import fields
from functools import cache
from importlib import import_module

import pytest
from typer.main import get_command

from endstop import Agent, Why, patterns
from endstop.cli import commands
from endstop.cli.app import app
from tests.support import ROOT
from tests.test_docs import BLOCK, PAGES

QUOTED = re.compile(r"'[^'\n]*'|\"[^\"\n]*\"")


def section(page, heading):
    return re.search(rf"^## {heading}\n(.*?)(?=^## |\Z)", (ROOT / "docs" / page).read_text(), re.M | re.S)[1]


def first_columns(text):
    return {name for cell in re.findall(r"^\|([^|]*)\|", text, re.M) for name in re.findall(r"`([\w-]+)`", cell)}


def test_every_reason_to_stop_is_listed():
    assert first_columns(section("agents.md", "Outcomes")) == {"why", *Why}


def test_every_setting_of_an_agent_is_listed():
    assert first_columns(section("agents.md", "Settings")) == {
        each.name for each in fields(Agent) if each.kw_only and each.init
    }


def test_every_extra_is_listed():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert first_columns(section("install.md", "Extras")) == extras.keys() - {"dev", "oracle", "bench"}


def test_choose_a_pattern_leads_to_every_pattern():
    exported = set(filter(str.islower, patterns.__all__)) - {"ask_typed", "correction"}
    assert first_columns(section("reasoning.md", "Choose a pattern")) == exported | {"Team", "BDI"}


@cache
def endstop_command():
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}")
    return get_command(app)


def command_lines(page):
    """From shell blocks, indented blocks and code spans, with quoted text and comments taken out."""
    text = page.read_text()
    lines = []
    for language, _, code in BLOCK.findall(text):
        if language == "sh":
            lines += code.splitlines()
        elif language == "console":
            lines += re.findall(r"^\$ (.+)", code, re.M)
    prose = BLOCK.sub("", text)
    lines += re.findall(r"^    (\S.*)", prose, re.M) + re.findall(r"`([^`\n]+)`", prose)
    return [part for line in lines for part in re.split(r"&&|\|", QUOTED.sub("TEXT", line).partition(" #")[0])]


def unknown_to_endstop(words):
    command = endstop_command()
    while words and hasattr(command, "commands") and re.fullmatch(r"[a-z]+", words[0]):
        if (command := command.commands.get(name := words.pop(0))) is None:
            return [name]
    known = {"--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
    return [option for option in options(words) if option not in known]


def unknown_to_script(path, words):
    if not path.exists():
        return [path.name]
    return [option for option in options(words) if f'"{option}"' not in path.read_text()]


def options(words):
    own = words[: words.index("--")] if "--" in words else words
    return [found[1] for word in own if (found := re.match(r"\[?(--?[a-z][a-z-]*)", word))]


def unknown_in(line):
    if found := re.search(r"(?:^|[\s(/])endstop (?!import |awaiting$)(.+)", line):  # the second is a span's name
        return unknown_to_endstop(found[1].split())
    if found := re.search(r"python -m ((?:examples|benchmarks)\.[a-z\d_.]+)(?: (.*))?$", line):
        return unknown_to_script(ROOT / f"{found[1].replace('.', '/')}.py", (found[2] or "").split())
    if found := re.search(r"(?:^|python )((?:examples|benchmarks)/\S+\.py)(?: (.*))?$", line):
        return unknown_to_script(ROOT / found[1], (found[2] or "").split())
    return []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_their_options_exist(page):
    assert not {line: unknown for line in command_lines(page) if (unknown := unknown_in(line))}


@pytest.mark.parametrize(
    ("line", "unknown"),
    [
        ("endstop runs prune --days 9 --sure", ["--sure"]),
        ("CRASH=1 endstop runs burn", ["burn"]),
        ("endstop proxy policy.yaml -- npx -y server", []),
        ("python -m examples.ops.release --thaw", ["--thaw"]),
        ("python benchmarks/absent.py", ["absent.py"]),
    ],
)
def test_a_wrong_command_is_noticed(line, unknown):
    assert unknown_in(line) == unknown
