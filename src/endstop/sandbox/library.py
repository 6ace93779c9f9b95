"""Voyager's skill library (Wang et al., 2023), in one SQLite file. A version is retired, and never deleted.

Within a run, each reading and each change is a journalled memory operation, and a change is made once.
"""

import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike, fspath

from endstop.core.codec import Json, dumps, jsonable, loads, restore
from endstop.core.effects import MemoryOp
from endstop.core.errors import UsageError
from endstop.kernel.run import Run
from endstop.sandbox.execution import Sandbox
from endstop.sandbox.skills import Simulation, Skill, condition, definition, free_names

VERSION = 1
MAX_TESTS = 8

_APPLICATION = 0x456E536B  # "EnSk"
_SCHEMA = (
    "CREATE TABLE skills (name TEXT, version INTEGER, active INTEGER, skill TEXT, PRIMARY KEY (name, version))",
    "CREATE VIRTUAL TABLE words USING fts5(name, description, tokenize = 'porter unicode61')",
    "CREATE TABLE changes (key TEXT PRIMARY KEY, result TEXT)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {VERSION}",
)
_MAX_QUERY_WORDS = 64


class SkillLibrary:
    """At `path`, or `":memory:"` for one that lasts as long as the object. Processes may share a file."""

    def __init__(self, path: str | PathLike[str] = ":memory:") -> None:
        self.path, self._lock = fspath(path), threading.RLock()
        try:
            self._db = sqlite3.connect(self.path, timeout=30, isolation_level=None, check_same_thread=False)
            with self._transaction():
                marks = [
                    self._db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
                ]
                if not self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
                    for statement in _SCHEMA:
                        self._db.execute(statement)
                elif marks != [_APPLICATION, VERSION]:
                    found = f"version {marks[1]}" if marks[0] == _APPLICATION else "another database"
                    raise UsageError(f"Expected a skill library of version {VERSION} in {path}, found {found}.")
        except sqlite3.Error as error:
            raise UsageError(f"Cannot open {path} as a skill library: {error}. Choose another file.") from None

    def __del__(self) -> None:
        if hasattr(self, "_db"):
            self._db.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock:
            if self._db.in_transaction:
                yield
                return
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                yield

    def _select(self, where: str, *values: object) -> list[Skill]:
        with self._lock:
            rows = self._db.execute(f"SELECT skill FROM skills WHERE {where} ORDER BY name, version", values).fetchall()
        return [restore(Skill, loads(text)) for (text,) in rows]

    def _put(self, skill: Skill) -> Skill:
        row = skill.name, skill.version, not skill.retired, _escaped(dumps(skill))
        self._db.execute("INSERT OR REPLACE INTO skills VALUES (?, ?, ?, ?)", row)
        self._db.execute("DELETE FROM words WHERE name = ?", [skill.name])
        if not skill.retired:
            self._db.execute("INSERT INTO words VALUES (?, ?)", [skill.name, _escaped(skill.description)])
        return skill

    def skills(self) -> list[Skill]:
        """Those in use, by name."""
        return self._select("active")

    def versions(self, name: str) -> list[Skill]:
        """Oldest first. To go back to one, `add` it again."""
        return self._select("name = ?", name)

    def search(self, query: str, k: int = 5) -> list[Skill]:
        """The `k` whose names and descriptions best match the words of `query`, by BM25."""
        words = " OR ".join(f'"{word}"' for word in re.findall(r"[^\W_]+", query)[:_MAX_QUERY_WORDS]) or '""'
        with self._lock:
            rows = self._db.execute("SELECT name FROM words(?) ORDER BY rank, name LIMIT ?", [words, k]).fetchall()
            return [skill for (name,) in rows for skill in self._select("active AND name = ?", name)]

    def needed(self, names: Iterable[str]) -> list[Skill]:
        """Those of `names` that are skills, and all that they call in turn."""
        found: dict[str, list[Skill]] = {}
        waiting = list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found[name] = self._select("active AND name = ?", name)
                waiting += [used for skill in found[name] for used in skill.uses]
        return [skill for name in sorted(found) for skill in found[name]]

    def add(self, skill: Skill) -> Skill:
        """As the next version of its name."""
        try:
            name, code = definition(skill.code, ())
            skill = replace(skill, code=code, pre=condition(skill.pre), post=condition(skill.post))
            if name != skill.name:
                raise ValueError(f"Its last function is {name}, and must have the skill's name.")
        except ValueError as error:
            raise UsageError(f"{skill.name!r} cannot be a skill. {error}") from None
        with self._transaction():
            version = max((old.version for old in self.versions(name)), default=0) + 1
            self.retire(name, f"replaced by version {version}")
            uses = tuple(used for used in free_names(code) if self._select("active AND name = ?", used))
            tests = tuple(jsonable(skill.tests[-MAX_TESTS:]))
            skill = replace(skill, version=version, uses=uses, tests=tests, failures=0, retired="")
            return self._put(replace(skill, last_used=time.time()))

    def retire(self, name: str, reason: str) -> None:
        with self._transaction():
            for skill in self._select("active AND name = ?", name):
                self._put(replace(skill, retired=reason or "retired"))

    def report(self, names: Iterable[str], worked: bool) -> None:
        """Count a use of each."""
        with self._transaction():
            for skill in (skill for name in names for skill in self._select("active AND name = ?", name)):
                successes, failures = (skill.successes + 1, 0) if worked else (skill.successes, skill.failures + 1)
                self._put(replace(skill, successes=successes, failures=failures, last_used=time.time()))

    def retest(self, simulate: Simulation, *, observe: str = "look", sandbox: Sandbox | None = None) -> dict[str, str]:
        """Run every skill's tests in a simulation of the world as it now is. Gives those that are retired, and why."""
        box = sandbox or Sandbox()
        errors = [(s, s.failed_test(self.needed(s.uses), box, simulate, observe)) for s in self.skills()]
        with self._transaction():
            failing = {s.name: f"a test fails. {e}" for s, e in errors if e and s.version == len(self.versions(s.name))}
            return self._retire_with_callers(failing)

    def prune(self, *, failures: int = 3, idle_days: float | None = None) -> dict[str, str]:
        """Retire what has failed that often in a row, duplicates, and the idle. Gives each one's name and reason.

        A duplicate has the code, or both conditions, of a skill with a better record. A skill that another calls is
        kept unless it fails, and then its callers go too.
        """
        with self._transaction():
            broken = {s.name: f"it failed {s.failures} times in a row" for s in self.skills() if s.failures >= failures}
            retired = self._retire_with_callers(broken)
            skills = self.skills()
            called, spare = {name for skill in skills for name in skill.uses}, {}
            first: dict[str, str] = {}
            for skill in sorted(skills, key=lambda s: (s.name not in called, -s.successes, s.last_used)):
                marks = [skill.shape] if skill.post == "True" else [skill.shape, f"{skill.pre}\n{skill.post}"]
                twin = next((first[mark] for mark in marks if mark in first), None)
                is_idle = idle_days is not None and time.time() - skill.last_used > idle_days * 86_400
                if skill.name not in called and (twin or is_idle):
                    spare[skill.name] = f"it duplicates {twin}" if twin else f"it was not used for {idle_days:g} days"
                else:
                    first |= dict.fromkeys(marks, skill.name)
            return retired | self._retire_with_callers(spare)

    def _retire_with_callers(self, reasons: dict[str, str]) -> dict[str, str]:
        retired: dict[str, str] = {}
        while reasons:
            for name, reason in reasons.items():
                self.retire(name, reason)
            retired |= reasons
            callers = [(skill.name, used) for skill in self.skills() for used in skill.uses if used in retired]
            reasons = {name: f"it calls {used}, which is retired" for name, used in callers}
        return retired

    async def read(self, run: Run, method: Callable[..., list[Skill]], *args: Json) -> list[Skill]:
        """`method(*args)`, one of this library's, as an effect of `run`."""
        found = await run.perform(MemoryOp(f"skills.{method.__name__}", jsonable(args), lambda key: method(*args)))
        return [restore(Skill, skill) for skill in found]

    async def change(self, run: Run, method: Callable[..., object], *args: object) -> Json:
        """Likewise, and once, whatever crashes. In a dry run or a read-only scope it is left out, and gives `None`."""

        def once(key: str) -> Json:
            with self._transaction():
                if done := self._db.execute("SELECT result FROM changes WHERE key = ?", [key]).fetchone():
                    return loads(done[0])
                result = jsonable(method(*args))
                self._db.execute("INSERT INTO changes VALUES (?, ?)", [key, _escaped(dumps(result))])
                return result

        return await run.perform(MemoryOp(f"skills.{method.__name__}", jsonable(args), once, writes=True))


def _escaped(text: str) -> str:
    """SQLite's text holds no lone surrogate, so each is written as JSON's own escape."""
    return text.encode(errors="backslashreplace").decode()
