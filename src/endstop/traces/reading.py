"""Reading trace files, with the format detected from each record."""

from collections.abc import Callable, Iterator
from os import PathLike

from endstop.core.errors import UsageError
from endstop.traces.files import Source, expand
from endstop.traces.formats.chats import listed_messages, read_chat
from endstop.traces.formats.messages import is_message
from endstop.traces.trace import Problem, Trace


def read_traces(
    *paths: str | PathLike[str],
    on_problem: Callable[[Problem], None] | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> Iterator[Trace]:
    for path in expand(paths):
        for record in Source(path):
            if isinstance(record, Problem):
                if on_problem is None:
                    raise UsageError(str(record))
                on_problem(record)
                continue
            value = record.value
            if type(value) is list and is_message(value[0]):
                yield read_chat({}, value, record.where)
                continue
            for run in value if type(value) is list else value.get("simulations") or [value]:
                yield read_chat(run, listed_messages(run) or [], record.where)
