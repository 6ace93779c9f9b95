"""Spans and sessions' lines wait on disk until all are read, since any later one may belong to an earlier run.

Traces form one run if they share a conversation id, or if one's prompt repeats a call that another's model made or
names its reply.
"""

import pickle
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any

from endstop.core.codec import Json, digest, jsonable, to_bytes
from endstop.traces.formats.merging import as_trace
from endstop.traces.formats.sessions import FILE
from endstop.traces.formats.spans import Span

_BATCH = 200  # spans or lines that are written together
_DISTINCT_ID = 12  # a shorter call id, such as `call_0`, recurs in unrelated runs, so the first question must match too
_SPANS = """
create table spans(trace, body);
create index spans_by_trace on spans(trace);
create table traces(number integer primary key, id unique, conversation, run);
create index traces_by_conversation on traces(conversation) where conversation not null;
create table links(number, made, link, primary key(number, made, link)) without rowid;
create index links_by_key on links(link, made, number);
create table halves(id primary key, body);
"""
_JOINABLE = """
select number, conversation from traces
where conversation not null or number in (select number from links where made = 0)
"""
_EARLIER = """
select min(run) from (
    select coalesce(run, number) as run from traces where number = (
        select min(number) from traces where conversation = :conversation
    ) and number < :number
    union all
    select (select coalesce(run, number) from traces where number = (
        select max(number) from links maker where maker.link = repeated.link and maker.made = 1 and number < :number
    )) from links repeated where repeated.number = :number and repeated.made = 0
    and not exists (select 1 from links own where own.number = :number and own.made = 1 and own.link = repeated.link)
)
"""
_LINES = """
create table lines(session, body);
create index lines_by_session on lines(session);
create table sessions(id unique);
create table seen(line primary key) without rowid;
"""


def temporary_database(schema: str) -> sqlite3.Connection:
    """A database in a file that has no name and goes when it is closed. So what is unpickled from it is our own."""
    db = sqlite3.connect("", check_same_thread=False)
    db.executescript(f"pragma journal_mode = off; {schema}")
    return db


def pickled(value: object) -> bytes:
    """Raises `CodecError` for a value that is nested too deep."""
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except RecursionError:
        jsonable(value)
        raise


@dataclass(slots=True)
class _Batch:
    """One trace's spans that are not on disk yet."""

    where: str
    spans: list[Span] = field(default_factory=list)
    conversation: str = ""
    links: dict[str, bool] = field(default_factory=dict)  # true for what its models made, false for what they repeat
    prompt: list[Json] = field(default_factory=list)  # the latest, which the next one most often continues
    opening: str = ""

    def add(self, span: Span) -> None:
        if span.inputs or span.outputs:
            self._link_calls(span)
        if span.follows:
            self.links.setdefault(digest(span.follows), False)
        if span.reply_id:
            self.links[digest(span.reply_id)] = True
        self.conversation = self.conversation or span.conversation
        self.spans.append(span)

    def _link_calls(self, span: Span) -> None:
        known = len(self.prompt) if self.opening and span.inputs[: len(self.prompt)] == self.prompt else 0
        prompt, reply = as_trace(span.inputs[known:]), as_trace(span.outputs)
        if known:
            span.inputs[:known] = self.prompt  # the same objects are stored once
        else:
            self.opening = next((step.text for step in prompt.steps if step.role == "user"), "")
        self.prompt = span.inputs
        for made, trace in ((False, prompt), (span.kind == "model", reply)):
            for call in trace.calls:
                link = digest([call.id, call.tool, call.args, self.opening if len(call.id) < _DISTINCT_ID else ""])
                self.links[link] = made or self.links.get(link, False)


class SpanSpool:
    def __init__(self) -> None:
        self._db = temporary_database(_SPANS)
        self._batches: dict[str, _Batch] = {}
        self._waiting = 0

    def close(self) -> None:
        self._db.close()

    def add(self, span: Span, where: str) -> None:
        if self._waiting >= (_BATCH if span.trace not in self._batches else 10 * _BATCH):  # rather between traces
            self._flush()
        if (batch := self._batches.get(span.trace)) is None:
            batch = self._batches[span.trace] = _Batch(where)
        batch.add(span)
        self._waiting += 1

    def _flush(self) -> None:
        batches = [(to_bytes(trace), batch) for trace, batch in self._batches.items()]
        self._batches, self._waiting = {}, 0
        self._db.executemany("insert into spans values (?, ?)", [(trace, _stored(batch)) for trace, batch in batches])
        self._db.executemany(
            "insert into traces(id, conversation) values (?, ?) "
            "on conflict(id) do update set conversation = coalesce(conversation, excluded.conversation)",
            [(trace, to_bytes(batch.conversation) or None) for trace, batch in batches],
        )
        self._db.executemany(
            "insert or ignore into links select number, ?, ? from traces where id = ?",
            [(made, link, trace) for trace, batch in batches for link, made in batch.links.items()],
        )

    def patch(self, run: dict[str, Json], where: str) -> None:
        """Keep a LangSmith run, which may come in two halves: its start, and later its end."""
        id = to_bytes(str(run.get("id")))
        earlier = self._db.execute("select body from halves where id = ?", (id,)).fetchone()
        where, known = pickle.loads(earlier[0]) if earlier else (where, {})
        known |= {key: value for key, value in run.items() if value and key != "child_runs"}
        self._db.execute(
            "insert into halves values (?, ?) on conflict(id) do update set body = excluded.body",
            (id, pickled((where, known))),
        )

    def patched(self) -> Iterator[tuple[str, dict[str, Json]]]:
        return (pickle.loads(body) for (body,) in self._db.execute("select body from halves order by rowid"))

    def runs(self) -> Iterator[tuple[str, list[Span] | None]]:
        """Each run's place and spans, in order of first appearance. `None` if they are nested too deep."""
        self._flush()
        db = self._db
        for number, conversation in db.execute(f"{_JOINABLE} order by number"):
            (run,) = db.execute(_EARLIER, {"conversation": conversation, "number": number}).fetchone()
            db.execute("update traces set run = ? where number = ?", (run, number))
        rows = db.execute(
            "select coalesce(run, number), body from traces join spans on trace = id order by 1, spans.rowid"
        )
        for _, group in groupby(rows, key=itemgetter(0)):
            batches = [pickle.loads(body) for _, body in group]
            is_whole = all(spans is not None for _, spans in batches)
            yield batches[0][0], [Span(*fields) for _, spans in batches for fields in spans] if is_whole else None


def _stored(batch: _Batch) -> bytes:
    try:
        return pickle.dumps(
            (batch.where, [tuple(vars(span).values()) for span in batch.spans]), pickle.HIGHEST_PROTOCOL
        )
    except RecursionError:
        return pickle.dumps((batch.where, None))


class LineSpool:
    """The lines of sessions that are spread over several files."""

    def __init__(self) -> None:
        self._db = temporary_database(_LINES)

    def close(self) -> None:
        self._db.close()

    def add(self, session: str, line: dict[str, Json], where: str, identity: Json) -> None:
        """A line with the `identity` of an earlier one is a copy, and is left out."""
        if identity is not None:
            mark = digest(jsonable(identity))
            if not self._db.execute("insert or ignore into seen values (?)", (mark,)).rowcount:
                return
        self._db.execute("insert into lines values (?, ?)", (to_bytes(session), pickled((where, line))))
        self._db.execute("insert or ignore into sessions values (?)", (to_bytes(session),))

    def sessions(self) -> Iterator[tuple[str, str, list[Any]]]:
        """Each session's id, first place and lines."""
        for (id,) in self._db.execute("select id from sessions order by rowid"):
            rows = self._db.execute("select body from lines where session = ? order by rowid", (id,))
            found = [pickle.loads(body) for (body,) in rows]
            yield id.decode("utf-8", "surrogatepass"), found[0][0], [{**line, FILE: file} for file, line in found]
