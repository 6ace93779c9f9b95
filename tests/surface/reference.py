"""Reads docs/python.md, which is the list of public packages, names and members."""

import re
from importlib import import_module
from typing import NamedTuple

from tests.support import ROOT

PAGE = ROOT / "docs" / "python.md"


class Row(NamedTuple):
    name: str
    is_called: bool
    members: list[str]
    text: str


def listed():
    """The linked names under each heading that names a package. A name's members follow it on its line."""
    packages = {}
    for package, body in re.findall(r"^### `(endstop[\w.]*)`\n(.*?)(?=^#|\Z)", PAGE.read_text("utf-8"), re.M | re.S):
        rows = re.findall(r"\[`(\w+)(\(\))?`([^\[\n]*)", body)
        packages[package] = [Row(name, bool(called), re.findall(r"`(\w+)`", text), text) for name, called, text in rows]
    return packages


def load(package):
    """`endstop.events` is an attribute of `endstop`, and the rest are imported."""
    if package == "endstop.events":
        return import_module("endstop").events
    return import_module(package)
