"""Voyager's skill library (Wang et al., 2023), in one SQLite file. A version is retired, and never deleted.

Within a run, each reading and each change is a journalled memory operation, and a change is made once.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from os import PathLike

from endstop.core.codec import Json, dumps, jsonable, loads, restore
from endstop.core.effects import MemoryOp
from endstop.core.errors import UsageError
from endstop.kernel.run import Run
from endstop.memory import Memory
from endstop.memory.database import IN_MEMORY, Database, Format
from endstop.memory.users import user_of
from endstop.memory.vectors import Embedder
from endstop.sandbox.execution import Sandbox
from endstop.sandbox.skills import Simulation, Skill, condition, definition, free_names

MAX_TESTS = 8

_SKILLS = """CREATE TABLE user_skills (user TEXT, name TEXT, version INTEGER, active INTEGER, skill TEXT,
    PRIMARY KEY (user, name, version))"""
_FORMAT = Format(
    "skill library",
    b"EnSk",
    version=2,
    schema=(_SKILLS, "CREATE TABLE changes (key TEXT PRIMARY KEY, result TEXT)"),
    upgrades={1: (_SKILLS, "INSERT INTO user_skills SELECT '', * FROM skills", "DROP TABLE skills")},
)
_SHARED = ""  # the user of the host's skills, and of runs with no context
_INDEXED_CHARS = 4000


class SkillLibrary:
    """A store of skills at `path`, or `":memory:"` for one that lasts as long as the object.

    Processes may share a file. A run can call the shared skills and its user's, and changes only its user's. As for a
    `Memory`, the user is the context's `user_key`, and with an `embedder` skills are also found by meaning.
    """

    def __init__(
        self, path: str | PathLike[str] = IN_MEMORY, *, embedder: Embedder | None = None, user_key: str | None = None
    ) -> None:
        self._file, self._index = Database(path, _FORMAT), Memory(IN_MEMORY, embedder=embedder)
        self._indexed: dict[str, str] = {}  # the id of each text in the index
        self._user_key, self._user = user_key, _SHARED

    def for_context(self, context: Mapping[str, Json]) -> "SkillLibrary":
        """The library as runs with this context use it."""
        view = copy(self)
        view._user = user_of(context, self._user_key)
        return view

    def _select(self, where: str, *values: object, user: str | None = None) -> list[Skill]:
        sql = f"SELECT skill FROM user_skills WHERE user = ? AND {where} ORDER BY name, version"
        rows = self._file.rows(sql, self._user if user is None else user, *values)
        return [restore(Skill, loads(text)) for (text,) in rows]

    def _callable(self, where: str, *values: object) -> list[Skill]:
        """The shared skills and the user's own, which take the place of any with the same name."""
        users = dict.fromkeys((_SHARED, self._user))
        found = {it.name: it for user in users for it in self._select(f"active AND {where}", *values, user=user)}
        return [found[name] for name in sorted(found)]

    def _put(self, skill: Skill) -> Skill:
        row = self._user, skill.name, skill.version, not skill.retired, dumps(skill)
        self._file.rows("INSERT OR REPLACE INTO user_skills VALUES (?, ?, ?, ?, ?)", *row)
        return skill

    def skills(self) -> list[Skill]:
        """The skills in use, by name."""
        return self._callable("true")

    def versions(self, name: str) -> list[Skill]:
        """A skill's versions, oldest first. To go back to one, `add` it again."""
        return self._select("name = ?", name)

    def search(self, query: str, *, k: int = 5) -> list[Skill]:
        """The `k` whose names and descriptions best match `query`. The index follows the file, and is not stored."""
        with self._file.connection():  # one thread at a time
            skills = {f"{s.name}: {s.description[:_INDEXED_CHARS]}": s for s in self.skills()}
            if gone := self._indexed.keys() - skills.keys():
                self._index.erase(*map(self._indexed.pop, gone))
            new = [text for text in skills if text not in self._indexed]
            self._indexed.update(zip(new, self._index.add_all(new), strict=True))
            by_id = {id: skills[text] for text, id in self._indexed.items()}
            return [by_id[hit.id] for hit in self._index.search(query, k=k)]

    def needed(self, names: Iterable[str]) -> list[Skill]:
        """Those of `names` that are skills, and all that they call in turn."""
        found: dict[str, list[Skill]] = {}
        waiting = list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found[name] = self._callable("name = ?", name)
                waiting += [used for skill in found[name] for used in skill.uses]
        return [skill for name in sorted(found) for skill in found[name]]

    def add(self, skill: Skill) -> Skill:
        """Store a skill as the next version of its name."""
        try:
            name, code = definition(skill.code, ())
            skill = replace(skill, code=code, pre=condition(skill.pre), post=condition(skill.post))
            if name != skill.name:
                raise ValueError(f"Its last function is {name}, and must have the skill's name.")
        except ValueError as error:
            raise UsageError(f"{skill.name!r} cannot be a skill. {error}") from None
        with self._file.transaction():
            version = max((old.version for old in self.versions(name)), default=0) + 1
            self.retire(name, f"replaced by version {version}")
            uses = tuple(used for used in free_names(code) if self._callable("name = ?", used))
            tests = tuple(jsonable(skill.tests[-MAX_TESTS:]))
            skill = replace(skill, version=version, uses=uses, tests=tests, failures=0, retired="")
            return self._put(replace(skill, last_used=time.time()))

    def retire(self, name: str, reason: str) -> None:
        with self._file.transaction():
            for skill in self._select("active AND name = ?", name):
                self._put(replace(skill, retired=reason or "retired"))

    def report(self, names: Iterable[str], worked: bool) -> None:
        """Count a use of each."""
        with self._file.transaction():
            for skill in (skill for name in names for skill in self._select("active AND name = ?", name)):
                successes, failures = (skill.successes + 1, 0) if worked else (skill.successes, skill.failures + 1)
                self._put(replace(skill, successes=successes, failures=failures, last_used=time.time()))

    def retest(self, simulate: Simulation, *, observe: str = "look", sandbox: Sandbox | None = None) -> dict[str, str]:
        """Run every skill's tests in a simulation of the world as it now is. Gives those that are retired, and why."""
        box = sandbox or Sandbox()
        errors = [(s, s.failed_test(self.needed(s.uses), box, simulate, observe)) for s in self._select("active")]
        with self._file.transaction():
            failing = {s.name: f"a test fails. {e}" for s, e in errors if e and s.version == len(self.versions(s.name))}
            return self._retire_with_callers(failing)

    def prune(self, *, failures: int = 3, idle_days: float | None = None) -> dict[str, str]:
        """Retire what has failed that often in a row, duplicates, and the idle. Gives each one's name and reason.

        A duplicate has the code, or both conditions, of a skill with a better record. A skill that another calls is
        kept unless it fails, and then its callers go too.
        """
        with self._file.transaction():
            broken = {
                s.name: f"it failed {s.failures} times in a row"
                for s in self._select("active")
                if s.failures >= failures
            }
            retired = self._retire_with_callers(broken)
            skills = self._select("active")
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
            callers = [(skill.name, used) for skill in self._select("active") for used in skill.uses if used in retired]
            reasons = {name: f"it calls {used}, which is retired" for name, used in callers}
        return retired

    async def read(self, run: Run, method: Callable[..., list[Skill]], *args: Json, **options: Json) -> list[Skill]:
        """Call `method(*args, **options)`, one of this library's, for the run's user and as its effect."""
        method = getattr(self.for_context(run.context), method.__name__)
        given = jsonable([*args, *options.values()])
        found = await run.perform(MemoryOp(f"skills.{method.__name__}", given, lambda key: method(*args, **options)))
        return [restore(Skill, skill) for skill in found]

    async def change(self, run: Run, method: Callable[..., object], *args: object) -> Json:
        """Like `read`, for a method that changes the library. It runs once, whatever crashes.

        In a dry run or a read-only scope it is left out, and gives `None`.
        """
        method = getattr(self.for_context(run.context), method.__name__)

        def once(key: str) -> Json:
            with self._file.transaction():
                if done := self._file.rows("SELECT result FROM changes WHERE key = ?", key):
                    return loads(done[0][0])
                result = jsonable(method(*args))
                self._file.rows("INSERT INTO changes VALUES (?, ?)", key, dumps(result))
                return result

        return await run.perform(MemoryOp(f"skills.{method.__name__}", jsonable(args), once, writes=True))
