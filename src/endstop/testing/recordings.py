"""Recorded runs as tests."""

import dataclasses
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from endstop.core.errors import JournalError, UsageError, suggestion
from endstop.core.outcome import Outcome, T
from endstop.runtime.agent import Agent
from endstop.runtime.runs import Runs

_ALL = 10**9


def replay(agent: Agent[T], recording: str | os.PathLike[str], run_id: str | None = None) -> Outcome[T]:
    """Replay a run from a journal file, calling no model and no tool, and leaving the file as it is.

    Raises `Diverged` if the agent's prompts, tools, pattern or policy would now make that run go otherwise.
    `run_id` may be left out if the file holds one run.
    """
    __tracebackhide__ = True  # pytest then points at the user's line
    with _copy_of(recording) as copy:
        known = _run_ids(copy, recording)
        if run_id is None and len(known) > 1:
            raise UsageError(f"{recording} holds {len(known)} runs. Say which to replay. {suggestion('', known)}")
        if run_id is not None and run_id not in known:
            raise UsageError(f"There is no run {run_id!r} in {recording}. {suggestion(run_id, known)}")
        return dataclasses.replace(agent, journal=copy).replay_sync(run_id or known[0])


def recorded_runs(recording: str | os.PathLike[str]) -> list[str]:
    """The ids in a journal file, oldest first, for `pytest.mark.parametrize`."""
    with _copy_of(recording) as copy:
        return _run_ids(copy, recording)


def _run_ids(copy: Path, recording: str | os.PathLike[str]) -> list[str]:
    try:
        found = [run.run_id for run in reversed(Runs(copy).list(limit=_ALL))]
    except JournalError as error:
        raise JournalError(str(error).replace(str(copy), str(recording))) from None
    if not found:  # pytest would skip a test that has no parameters
        raise UsageError(f"{recording} holds no run. If you copied it, copy the file that ends in -wal beside it too.")
    return found


@contextmanager
def _copy_of(recording: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary copy of a journal. Opening a journal in place would write to it, and make files beside it."""
    path = Path(os.path.expanduser(recording)).resolve()
    if not path.is_file():
        raise UsageError(f"There is no recording at {path}. Make one with `endstop run AGENT TASK --journal PATH`.")
    # An immutable database needs no files beside it, but would miss what is still in the write-ahead log.
    how = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    with TemporaryDirectory() as folder:
        copy = Path(folder, "recording.db").resolve()
        try:
            with (
                closing(sqlite3.connect(f"{path.as_uri()}?{how}", uri=True)) as old,
                closing(sqlite3.connect(copy)) as new,
            ):
                old.backup(new)
        except sqlite3.Error as error:
            raise JournalError(f"Cannot read the recording {path}: {error}. Expected an Endstop journal.") from None
        yield copy
