"""Spans wait on disk until their file ends, since any later line may belong to an earlier run.

Traces form one run if they share a conversation id, or if one's prompt repeats a call that another's model made or
names its reply.
"""

import sqlite3
from collections.abc import Iterator
from itertools import groupby

from endstop.core.codec import Json, digest, dumps, jsonable, loads, to_bytes
from endstop.traces.formats.spans import Span
from endstop.traces.formats.weaving import as_trace

_DISTINCT_ID = 12  # a shorter call id, such as `call_0`, recurs in unrelated runs, so the first question must match too
_SCHEMA = """
create table spans(trace, place, body);
create index spans_by_trace on spans(trace);
create table traces(number integer primary key, id unique, conversation, run);
create index traces_by_conversation on traces(conversation);
create table links(number, made, link, primary key(number, made, link)) without rowid;
create index links_by_key on links(link, made, number);
create table halves(id primary key, place, body);
"""
_EARLIER = """
select min(run) from (
    select run from traces where conversation = :conversation and number < :number
    union all
    select (select run from traces where number = (
        select max(number) from links maker where maker.link = repeated.link and maker.made = 1 and number < :number
    )) from links repeated where repeated.number = :number and repeated.made = 0
    and not exists (select 1 from links own where own.number = :number and own.made = 1 and own.link = repeated.link)
)
"""


def _stored(value: object) -> bytes:
    return to_bytes(dumps(jsonable(value)))


def _restored(body: bytes) -> Json:
    return loads(body.decode("utf-8", "surrogatepass"))


def _links(span: Span) -> Iterator[tuple[bool, Json]]:
    """What a span's model made (true), and what its prompt takes from an earlier one (false)."""
    prompt = as_trace(span.inputs)
    opening = next((step.text for step in prompt.steps if step.role == "user"), "")
    for made, trace in ((False, prompt), (span.kind == "model", as_trace(span.outputs))):
        for call in trace.calls:
            yield made, [call.id, call.tool, call.args, opening if len(call.id) < _DISTINCT_ID else ""]
    yield from ((made, reply) for made, reply in ((True, span.reply_id), (False, span.follows)) if reply)


class Spool:
    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)  # a temporary file, which goes when it is closed
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def add(self, span: Span, where: str) -> None:
        trace, body = to_bytes(span.trace), _stored(vars(span))
        links = list(_links(span))
        self._db.execute("insert into spans values (?, ?, ?)", (trace, to_bytes(where), body))
        self._db.execute(
            "insert into traces(id, conversation) values (?, ?) "
            "on conflict(id) do update set conversation = coalesce(conversation, excluded.conversation)",
            (trace, to_bytes(span.conversation) or None),
        )
        self._db.executemany(
            "insert or ignore into links select number, ?, ? from traces where id = ?",
            [(made, digest(link), trace) for made, link in links],
        )

    def patch(self, run: dict[str, Json], where: str) -> None:
        """Keep a LangSmith run, which may come in two halves: its start, and later its end."""
        id = to_bytes(str(run.get("id")))
        earlier = self._db.execute("select body from halves where id = ?", (id,)).fetchone()
        given = {key: value for key, value in run.items() if value and key != "child_runs"}
        self._db.execute(
            "insert into halves values (?, ?, ?) on conflict(id) do update set body = excluded.body",
            (id, to_bytes(where), _stored({**_restored(earlier[0]), **given} if earlier else given)),
        )

    def patched(self) -> Iterator[tuple[str, dict[str, Json]]]:
        for where, body in self._db.execute("select place, body from halves order by rowid"):
            yield where.decode("utf-8", "surrogatepass"), _restored(body)

    def runs(self) -> Iterator[tuple[str, list[Span]]]:
        """Each run's spans, with the place of the first, in the order in which the runs first appear."""
        db = self._db
        for number in range(1, db.execute("select coalesce(max(number), 0) from traces").fetchone()[0] + 1):
            (conversation,) = db.execute("select conversation from traces where number = ?", (number,)).fetchone()
            (run,) = db.execute(_EARLIER, {"conversation": conversation, "number": number}).fetchone()
            db.execute("update traces set run = ? where number = ?", (run or number, number))
        rows = db.execute("select run, place, body from traces join spans on trace = id order by run, spans.rowid")
        for _, group in groupby(rows, key=lambda row: row[0]):
            found = list(group)
            yield found[0][1].decode("utf-8", "surrogatepass"), [Span(**_restored(row[2])) for row in found]
