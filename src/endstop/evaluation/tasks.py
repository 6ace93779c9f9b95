"""Tasks, and the file that holds them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from difflib import get_close_matches
from os import PathLike, fspath

from endstop.core.codec import Json, as_text, digest, jsonable
from endstop.core.errors import CodecError, UsageError
from endstop.traces.files import Record, Source

MAX_TASKS = 100_000
MAX_TURNS = MAX_CALLS = 200

_TEXT = ("task", "question", "input", "prompt")
_EXPECTED = ("expected", "answer", "target")
_OPTIONAL = (
    "follow_ups", "simulated_user", "max_turns", "expected_calls", "forbidden_calls", "expected_denials", "rubric",
)  # fmt: skip


@dataclass(frozen=True)
class Task:
    """One task, and what is expected of it.

    `context` is the run's, for the policy. `data` is the task's whole record, for a scorer of your own.

    - `follow_ups`: what the user says in the next turns.
    - `simulated_user`: who the user is and what they want, for a model that plays them for up to `max_turns`.
    - `expected_calls`: each must succeed, and no other write may. A call is a tool's name, or `{"tool", "args"}`.
    - `forbidden_calls`: none may succeed.
    - `expected_denials`: the rules that must deny a call, or the tools that must be denied. No other may be.
    - `rubric`: what a judge must find true of the trial.
    """

    text: str
    expected: Json = None
    _: KW_ONLY
    id: str = ""
    context: Mapping[str, Json] | None = None
    data: Mapping[str, Json] = field(default_factory=dict)
    follow_ups: Sequence[str] = ()
    simulated_user: str = ""
    max_turns: int = 10
    expected_calls: Sequence[Json] | None = None
    forbidden_calls: Sequence[Json] = ()
    expected_denials: Sequence[str] | None = None
    rubric: str = ""

    def __post_init__(self) -> None:
        for name in ("simulated_user", "rubric"):
            if not isinstance(getattr(self, name), str):
                raise UsageError(f"`{name}` is text, not {getattr(self, name)!r:.60}.")
        if type(self.max_turns) is not int or not 1 <= self.max_turns <= MAX_TURNS:
            raise UsageError(f"`max_turns` is a whole number from 1 to {MAX_TURNS}, not {self.max_turns!r:.60}.")
        for name in ("follow_ups", "expected_denials", "expected_calls", "forbidden_calls"):
            if (items := getattr(self, name)) is None and name.startswith("expected"):
                continue
            if not isinstance(items, list | tuple) or len(items) > MAX_CALLS:
                raise UsageError(f"`{name}` is a list of at most {MAX_CALLS} items, not {items!r:.60}.")
            read = _call if name.endswith("calls") else _text
            self.__dict__[name] = tuple(read(name, item) for item in items)

    @property
    def expects_more(self) -> bool:
        """Whether there is something to score beside the answer."""
        return bool(self.rubric or self.forbidden_calls or (self.expected_calls, self.expected_denials) != (None, None))

    @property
    def key(self) -> str:
        """The task's fingerprint.

        Covers what the agent is given, so that a corrected expectation is scored with no new run.
        """
        later = [self.follow_ups, self.simulated_user, self.max_turns] if self.follow_ups or self.simulated_user else []
        return digest([self.id, self.text, dict(self.context or {}), *later])[:12]


def _text(name: str, item: Json) -> str:
    if not isinstance(item, str) or not item.strip():
        raise UsageError(f"Each of `{name}` is text, not {item!r:.60}.")
    return item


def _call(name: str, item: Json) -> Json:
    call: Json = {"args": {}} | (item if isinstance(item, dict) else {"tool": item})
    if call.keys() != {"tool", "args"} or not (isinstance(call["tool"], str) and isinstance(call["args"], dict)):
        raise UsageError(f'Each of `{name}` is a tool\'s name or {{"tool": ..., "args": {{...}}}}, not {item!r:.60}.')
    return jsonable(call)


def load_tasks(path: str | PathLike[str]) -> list[Task]:
    """Read tasks from JSON Lines or a JSON array, gzipped or not. One bad record refuses the file."""
    tasks: list[Task] = []
    for record in Source(fspath(path)):
        if not isinstance(record, Record):
            raise UsageError(f"{record}.")
        for item in record.value if isinstance(record.value, list) else [record.value]:
            tasks.append(_task(item, record.where))
            if len(tasks) > MAX_TASKS:
                raise UsageError(f"{record.where}: a file may hold {MAX_TASKS} tasks. Split it.")
    if not tasks:
        raise UsageError(f'{fspath(path)} holds no task. Give one to a line: {{"task": "...", "expected": "..."}}')
    return tasks


def _task(item: Json, where: str) -> Task:
    try:
        item = jsonable(item)
    except CodecError as error:
        raise UsageError(f"{where}: {error}") from None
    if not isinstance(item, dict):
        raise UsageError(f'{where}: expected an object such as {{"task": "..."}}, found {as_text(item)[:60]!r}.')
    text, expected = (next((item[key] for key in keys if key in item), None) for keys in (_TEXT, _EXPECTED))
    if not isinstance(text, str) or not text.strip():
        found = as_text(item)[:120]
        raise UsageError(f"{where}: expected the task as text, under one of {', '.join(_TEXT)}. Found {found}.")
    if not isinstance(context := item.get("context"), dict | None):
        raise UsageError(f"{where}: `context` is an object of the policy's constants. Put a passage in the task.")
    for key in item.keys() - _OPTIONAL:
        if close := get_close_matches(key, set(_OPTIONAL) - item.keys(), 1, 0.9):  # or its check would never fail
            raise UsageError(f"{where}: the key {key!r} looks like a misspelt `{close[0]}`. Correct it, or rename it.")
    id = "" if item.get("id") is None else as_text(item["id"])
    more = {key: item[key] for key in _OPTIONAL if item.get(key) is not None}
    try:
        return Task(text, expected, id=id, context=context, data=item, **more)
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
