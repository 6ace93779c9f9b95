"""Loads the user's own code, by a module's name or a file's path."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from endstop.core.errors import EndstopError, UsageError


def load_facts(name: str) -> Mapping[str, Callable[..., Any]]:
    """The functions for a policy's facts, from the dict that `name` points to."""
    source, _, attribute = name.rpartition(":")
    facts = getattr(load_module(source), attribute, None) if source else None
    if not isinstance(facts, Mapping):
        raise UsageError(f"--facts names a dict of functions as file.py:attribute, and {name!r} is none.")
    return facts


def describe_crash(error: BaseException) -> str:
    """An exception, with the last line of the user's own code that it passed through."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    library = (str(Path(__file__).parents[1]), sys.prefix + "/lib", sys.base_prefix + "/lib", "<")
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(library)]
    return f"{text}\n    {own[-1].filename}:{own[-1].lineno} | {own[-1].line}" if own else text


def load_module(source: str) -> ModuleType:
    """A module by its name, or a Python file by its path."""
    is_file = source.endswith(".py") or os.sep in source
    path = Path(os.path.realpath(os.path.expanduser(source)))
    if is_file and not (path.is_file() and path.suffix == ".py"):
        raise UsageError(f"There is no Python file {source}. Check the path, or make an agent with `endstop init`.")
    # As `python file.py` and `python -m module` do, so that the agent can import its neighbours.
    if (folder := str(path.parent if is_file else Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):
            return _execute(path) if is_file else importlib.import_module(source)
    except EndstopError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise UsageError(
                f"There is no module {source!r} in this folder or this Python. For a file, write PATH.py:attribute."
            ) from None
        raise UsageError(f"Loading {source} raised {describe_crash(error)}") from None


def _execute(path: Path) -> ModuleType:
    name = path.stem
    while (loaded := sys.modules.get(name)) is not None:
        if getattr(loaded, "__file__", None) == str(path):
            return loaded
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    # Dataclasses and pydantic look a class's module up by name.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
