"""Makes each break of breaks.yaml in a copy of the tree, and runs its tests: `python -m tests.faults.breaks`.

Exits with 1 unless a test fails for every break.
"""

import argparse
import importlib
import os
import shutil
import signal
import sys
import tempfile
from contextlib import contextmanager
from importlib.util import cache_from_source
from pathlib import Path
from typing import NamedTuple

import pytest
from ruamel.yaml import YAML

ROOT = Path(__file__).resolve().parents[2]  # tests.support would import the unbroken Endstop
LONGEST = 600  # seconds


class Break(NamedTuple):
    file: str
    name: str
    old: str
    new: str
    tests: str


def breaks():
    listed = YAML(typ="safe").load(Path(__file__).with_suffix(".yaml"))
    return [Break(file, name, **fields) for file, named in listed.items() for name, fields in named.items()]


class Report:
    """A pytest plugin that leaves the name of the test that failed in a file."""

    def __init__(self, path):
        self.path = path

    def pytest_runtest_logreport(self, report):
        if report.failed and report.when == "call":
            self.path.write_text(report.nodeid)


def failing_test(tree, tests):
    """The first of `tests` to fail, or "". A fork spares each run the import of pytest and the libraries."""
    (failed := tree / "failed").write_text("")
    if not (child := os.fork()):
        os.chdir(tree)
        sys.path[0:1] = [str(tree / "src"), str(tree)]
        for name in [name for name in sys.modules if name.partition(".")[0] == "tests"]:
            del sys.modules[name]
        os.environ.update(PYTHONPATH=str(tree / "src"), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
        os.dup2(os.open("pytest.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
        signal.alarm(LONGEST)
        options = ["-x", "--tb=no", "-m", "", f"--basetemp={tree / 'temp'}"]
        code = pytest.main([*options, *(f"tests/{each}" for each in tests)], plugins=[Report(failed)])
        sys.stdout.flush()
        os._exit(code)
    if os.waitpid(child, 0)[1] and not failed.read_text():
        sys.exit(f"The tests did not run to a verdict:\n{(tree / 'pytest.log').read_text()}")
    return failed.read_text()


@contextmanager
def broken(tree, each):
    path = tree / "src" / "endstop" / each.file
    source, compiled = path.read_text(), Path(cache_from_source(path))
    path.write_text(source.replace(each.old, each.new))
    compiled.unlink(missing_ok=True)
    yield
    path.write_text(source)
    compiled.unlink(missing_ok=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the breaks whose name or file holds one of these")
    words = parser.parse_args().words or [""]
    chosen = [each for each in breaks() if any(word in f"{each.file} {each.name}" for word in words)]
    for library in ("hypothesis", "jsonschema", "pydantic.main", "pydantic.type_adapter", "asyncio", "sqlite3"):
        importlib.import_module(library)
    missed = 0
    with tempfile.TemporaryDirectory(prefix="endstop-breaks-") as folder:
        tree = Path(folder)
        for part in ("src", "tests", "examples"):
            shutil.copytree(ROOT / part, tree / part)
        shutil.copy(ROOT / "pyproject.toml", tree)
        if failed := failing_test(tree, sorted({test for each in chosen for test in each.tests.split()})):
            sys.exit(f"{failed} fails with nothing broken.")
        for each in chosen:
            if (tree / "src" / "endstop" / each.file).read_text().count(each.old) != 1:
                missed += 1
                print(f"{each.name}: STALE, since {each.file} does not hold {each.old!r} once", flush=True)
                continue
            with broken(tree, each):
                failed = failing_test(tree, each.tests.split())
            missed += not failed
            print(f"{each.name}: {failed or 'MISSED'}", flush=True)
    print(f"{len(chosen) - missed} of {len(chosen)} breaks made a test fail.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
