"""Reading trace files. The format is detected from each record, so one file may mix several."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property

from endstop.core.codec import Json
from endstop.core.errors import CodecError, UsageError
from endstop.journal import is_url
from endstop.journal.sqlite import is_sqlite
from endstop.traces.building import first
from endstop.traces.files import STDIN, Source, expand
from endstop.traces.formats import platforms
from endstop.traces.formats.chats import body_of, listed_messages, read_chat, tau2_simulations
from endstop.traces.formats.envelopes import is_span, otlp_logs, otlp_spans, read_span
from endstop.traces.formats.journals import read_journal
from endstop.traces.formats.messages import is_message, kind_of
from endstop.traces.formats.weaving import weave
from endstop.traces.spool import Spool
from endstop.traces.trace import Problem, Trace, Unreadable

_Found = Iterator[Trace | Problem]
_ENVELOPES = ("spans", "runs", "traces", "data", "trace", "result", "results", "batch", "conversations", "history")
_OTLP = {"resourceSpans", "resource_spans", "batches", "resourceLogs", "resourceMetrics"}
_MAX_ENVELOPES = 8
_EXPORT = (
    "expected traces or a journal, but found an export of one. "
    "Run `endstop runs import FILE --journal NEW.db`, and give that journal"
)
# Recorded data can hold any type in any place. What an importer trips over is a fault of that record alone.
_MISSHAPEN = (TypeError, AttributeError, LookupError, ValueError, ArithmeticError, RecursionError)


def read_traces(
    *paths: str | os.PathLike[str],
    on_problem: Callable[[Problem], None] | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> Iterator[Trace]:
    """The runs in files, in folders or, for `-`, on standard input, one at a time.

    A record that cannot be read goes to `on_problem`, and reading goes on; without one, it raises `UsageError`.
    `on_progress` is given the number of bytes read so far.
    """
    done = 0
    for path in expand(paths):
        source, is_file = Source(path), path != STDIN and os.path.isfile(path)
        for found in read_journal(path) if is_url(path) or (is_file and is_sqlite(path)) else _File(source).read():
            if isinstance(found, Trace):
                if on_progress:
                    on_progress(done + source.position)
                yield found
            elif on_problem:
                on_problem(found)
            else:
                raise UsageError(f"{found}.")
        done += os.path.getsize(path) if is_file else 0


def _guarded(where: str, found: _Found) -> _Found:
    try:
        yield from found
    except (Unreadable, CodecError) as error:
        yield Problem(where, str(error))
    except _MISSHAPEN as error:
        yield Problem(where, f"a field does not have the type that its format gives it ({error})")


class _File:
    """Gives each whole run as it comes. Spans and single messages are gathered until the file ends."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._messages: dict[str, list[Json]] = {}

    @cached_property
    def _spool(self) -> Spool:
        return Spool()

    def read(self) -> _Found:
        empty = True
        for found in self._everything():
            empty = False
            yield found
        if empty:
            yield Problem(self._source.name, "there is no run in it; expected messages, or spans of a model or a tool")

    def _everything(self) -> _Found:
        try:
            for record in self._source:
                if isinstance(record, Problem):
                    yield record
                elif type(record.value) is dict and "endstop_export" in record.value:
                    yield Problem(record.where, _EXPORT)  # and no further, since some events look like chats
                    break
                else:
                    yield from _guarded(record.where, self._value(record.value, record.where, 0))
            for session, messages in self._messages.items():
                name = self._source.name
                yield from _guarded(name, self._chat({"id": session or name}, messages, name))
            if "_spool" in vars(self):
                for where, run in self._spool.patched():
                    yield from _guarded(where, self._add(where, platforms.read_run, run))
                for where, spans in self._spool.runs():
                    # A service's traces that touch no model and no tool are not runs of an agent.
                    if any(span.kind != "other" or span.inputs or span.outputs for span in spans):
                        yield from _guarded(where, map(weave, [spans], [where]))
        finally:
            if "_spool" in vars(self):
                self._spool.close()

    def _chat(self, record: dict[str, Json], messages: list[Json], where: str) -> _Found:
        yield read_chat(record, messages, where)

    def _add(self, where: str, read: Callable[..., Json], *given: Json) -> _Found:
        self._spool.add(read(*given), where)
        yield from ()

    def _value(self, value: Json, where: str, depth: int) -> _Found:
        if depth > _MAX_ENVELOPES:
            raise Unreadable(f"expected a run within {_MAX_ENVELOPES} levels of lists and envelopes, but found none")
        if type(value) is dict:
            yield from self._record(value, where, depth)
        elif type(value) is not list:
            raise Unreadable(f"expected a run as an object or a list, but found {kind_of(value)}")
        elif any(map(is_message, value[:2])):
            yield read_chat({}, value, where)
        else:
            for number, item in enumerate(value):
                yield from _guarded(f"{where}[{number}]", self._value(item, f"{where}[{number}]", depth + 1))

    def _record(self, record: dict[str, Json], where: str, depth: int) -> _Found:
        if "request" in record and type(request := body_of(record["request"])) is dict and listed_messages(request):
            yield from self._add(where, platforms.read_exchange, record, where)
        elif "messages" in record and (messages := listed_messages(record)) is not None:
            yield read_chat(record, messages, where)
        elif "simulations" in record:
            yield from self._value(tau2_simulations(record), where, depth + 1)
        elif not _OTLP.isdisjoint(record):
            for raw in otlp_logs(record) if "resourceLogs" in record else otlp_spans(record):
                yield from _guarded(where, self._add(where, read_span, raw, "otlp"))
        elif record.get("observations") == [] and (messages := listed_messages(trace := record.get("trace") or record)):
            yield read_chat(trace, messages, where)
        elif type(record.get("observations")) is list:
            for raw in record["observations"]:
                trace = record.get("trace") or record
                yield from _guarded(where, self._add(where, platforms.read_observation, raw, trace))
        elif "run_type" in record or "dotted_order" in record or type(first(record, "post", "patch")) is list:
            for run in platforms.langsmith_runs(record):
                self._spool.patch(run, where)
        elif is_span(record):
            yield from self._add(where, read_span, record, "spans")
        elif platforms.is_observation(record):
            yield from self._add(where, platforms.read_observation, record, record)
        elif is_message(record) or (is_message(record.get("message")) and "choices" not in record):
            message = record if is_message(record) else {"timestamp": record.get("timestamp"), **record["message"]}
            session = first(record, "sessionId", "session_id", "conversation_id", "thread_id")
            self._messages.setdefault(str(session or ""), []).append(message)
        elif (messages := listed_messages(record)) is not None:
            yield read_chat(record, messages, where)
        elif type(inner := first(record, *_ENVELOPES)) in (list, dict):
            yield from self._value(inner, where, depth + 1)
        else:
            raise Unreadable(_unknown(record))


def _unknown(record: dict[str, Json]) -> str:
    if "messages" in record:
        return f"expected 'messages' to be a list, but found {kind_of(record['messages'])}"
    keys = ", ".join(repr(key[:30]) for key in list(record)[:6])
    found = f"an object with the keys {keys}" if keys else "an empty object"
    return f"expected messages, spans, Langfuse observations or LangSmith runs, but found {found}"
