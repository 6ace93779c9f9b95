"""The public API is what docs/python.md lists, the manual uses nothing else, and none of it ever goes away."""

import inspect
import re
import sys
import typing

import pytest

from endstop import Run
from tests.support import ROOT
from tests.surface import snapshot
from tests.surface.reference import listed, load

LISTED = listed()
TEXTS = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *(ROOT / "examples").rglob("*.py")]
TEXTS += (ROOT / "examples").rglob("*.md")
# Names that only a type checker sees: of other libraries, and aliases of plain callables.
NOT_OURS = ("None", "ModelMessage", "PathLike", "TracerProvider", "Classifier", "Summariser")
IMPORT = re.compile(r"^\s*(?:from (endstop[\w.]*) import (\([^)]*\)|.*)|import (endstop[\w.]*))", re.MULTILINE)


def test_nothing_that_was_promised_is_gone_and_all_that_is_new_is_promised():
    pinned, now = snapshot.FILE.read_text("utf-8"), snapshot.text()
    if message := snapshot.broken(pinned, now):
        pytest.fail(message, pytrace=False)
    added = sorted(snapshot.promises(now) - snapshot.promises(pinned))
    assert not added, "These are new, and must work for ever once released. If so: python -m tests.surface.snapshot"


@pytest.mark.parametrize(
    ("after", "is_broken"),
    [
        (lambda a, *, b=1, c=2: 0, False),
        (lambda a: 0, True),
        (lambda z, *, b=1: 0, True),
        (lambda a, *, b=2: 0, True),
        (lambda a, *, b=1, c: 0, True),
        (lambda a, /, *, b=1: 0, True),
    ],
)
def test_only_a_new_option_keeps_the_promise(after, is_broken):
    def text(function):
        [(head, options)] = snapshot.signature("f", function).items()
        return "\n    ".join([head, *options])

    assert ("every later one" in snapshot.broken(text(lambda a, *, b=1: 0), text(after))) == is_broken


@pytest.mark.parametrize("package", LISTED)
def test_the_reference_lists_what_a_package_exports(package):
    module = load(package)
    assert sorted(row.name for row in LISTED[package]) == sorted(module.__all__)
    for row in LISTED[package]:
        value = getattr(module, row.name)
        assert row.text.startswith("]("), f"{row.name} has no link"
        assert row.is_called or not inspect.isfunction(value), f"write {row.name}()"
        assert [member for member in row.members if not snapshot.has_attribute(value, member)] == []


def test_the_manual_and_the_examples_import_only_what_is_public():
    strays = []
    for path in TEXTS:
        for package, names, whole in IMPORT.findall(path.read_text("utf-8")):
            known = {row.name for row in LISTED.get(package, ())}
            known |= {each.rpartition(".")[2] for each in LISTED if each.rpartition(".")[0] == package}
            wanted = re.findall(r"\w+", re.sub(r"#.*| as \w+", "", names))
            strays += [f"{path.name}: {package}.{name}" for name in wanted if name not in known]
            strays += [f"{path.name}: {whole}"] if whole and whole not in LISTED else []
    assert not strays


def classes_in(hint, scope, seen):
    """Endstop's own classes in an annotation, through aliases and quotation marks."""
    hint = getattr(hint, "__forward_arg__", hint)
    if isinstance(hint, str):
        for name in set(re.findall(r"\b[A-Z]\w+", re.sub(r"Literal\[.*?\]|Unpack\[.*?\]", "", hint))) - seen:
            seen.add(name)
            yield from classes_in(scope[name], scope, seen) if name in scope else [name]
    elif (origin := typing.get_origin(hint)) or isinstance(hint, list):
        if origin not in (typing.Literal, typing.Unpack):
            for each in hint if isinstance(hint, list) else (origin, *typing.get_args(hint)):
                yield from classes_in(each, scope, seen)
    elif inspect.isclass(hint) and hint.__module__.startswith("endstop"):
        yield hint


def annotations_of(value, row):
    if not inspect.isclass(value):
        functions = [value] if row.is_called else []
    else:
        functions = [value.__init__] if row.is_called else []
        for member in row.members:
            held = getattr(value, member, None)
            functions.append(getattr(held, "fget", held))
            for cls in value.__mro__:
                if member in (declared := vars(cls).get("__annotations__", {})):
                    yield declared[member], cls.__module__
    for function, annotations in map(snapshot.hints, functions):
        if inspect.isfunction(function) and function.__module__.startswith("endstop"):
            yield from ((hint, function.__module__) for hint in annotations.values())


def test_every_type_in_a_public_signature_can_be_imported():
    found = [(row, getattr(load(package), row.name)) for package, rows in LISTED.items() for row in rows]
    public = {row.name for row, _ in found} | {value for _, value in found if inspect.isclass(value)}
    strays = {
        f"{row.name}: {each}"
        for row, value in found
        for hint, module in annotations_of(value, row)
        for each in classes_in(hint, vars(sys.modules[module]), set())
        if each not in public and each not in NOT_OURS
    }
    assert not strays, sorted(strays)


def test_the_table_of_run_matches_run():
    table = re.search(r"^\| `Run` \| Gives \|\n(.*?)\n\n", (ROOT / "docs/patterns.md").read_text("utf-8"), re.M | re.S)
    cells = " ".join(line.split(" | ")[0] for line in table[1].splitlines())
    entries = re.findall(r"`(await )?(\w+)(?:\((.*?)\))?`", cells)
    [row] = [row for row in LISTED["endstop"] if row.name == "Run"]
    assert {name for _, name, _ in entries} == set(row.members)
    internal = {"perform", "review", "apart", "made", "viewed", "versions"}
    assert {name for name in dir(Run) if name[0] != "_"} - set(row.members) == internal
    for awaited, name, arguments in entries:
        assert bool(awaited) == inspect.iscoroutinefunction(member := getattr(Run, name)), name
        if not isinstance(member, property):
            options = [
                each.name for each in inspect.signature(member).parameters.values() if each.kind is each.KEYWORD_ONLY
            ]
            assert re.findall(r"(\w+)=", arguments) == options, name


def test_the_reference_lists_every_command():
    rows = re.findall(r"^\| \[`([a-z]+(?: [a-z]+)?)[^`]*`\]\(", (ROOT / "docs/cli.md").read_text("utf-8"), re.M)
    assert sorted(rows) == sorted(snapshot.commands())
