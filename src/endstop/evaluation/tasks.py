"""Tasks, and the file that holds them."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike, fspath

from endstop.core.codec import Json, as_text, digest, jsonable
from endstop.core.errors import CodecError, UsageError
from endstop.traces.files import Record, Source

MAX_TASKS = 100_000

_TEXT = ("task", "question", "input", "prompt")
_EXPECTED = ("expected", "answer", "target")


@dataclass(frozen=True)
class Task:
    """`context` is the run's, for the policy. `data` is the task's whole record, for a scorer of your own."""

    text: str
    expected: Json = None
    _: KW_ONLY
    id: str = ""
    context: Mapping[str, Json] | None = None
    data: Mapping[str, Json] = field(default_factory=dict)

    @property
    def key(self) -> str:
        """Covers what the agent is given, so that a corrected expectation is scored with no new run."""
        return digest([self.id, self.text, dict(self.context or {})])[:12]


def load_tasks(path: str | PathLike[str]) -> list[Task]:
    """From JSON Lines or a JSON array, gzipped or not. One bad record refuses the file."""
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
    return Task(text, expected, id="" if item.get("id") is None else as_text(item["id"]), context=context, data=item)
