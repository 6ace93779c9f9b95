"""What every store must do."""

from hashlib import sha256

import pytest

from endstop import JournalError, events
from endstop.journal import SqliteStore
from endstop.journal.chain import BrokenChain, seal, unseal, verified
from endstop.journal.index import Summary, Where


@pytest.fixture(params=["runs.db", ":memory:"])
def store(request):
    return SqliteStore(request.param)


def chain(stream, length):
    rows = []
    for seq in range(1, length + 1):
        entry = events.Entry(seq, seq, events.Completed(str(seq), "\ud800\0é"))
        rows.append(seal(stream, entry, rows[-1].hash if rows else b""))
    return rows


def test_rows_come_back_as_they_went_in(store):
    rows = chain("a", 4500)
    store.commit([*rows, *chain("b", 1)], [], durable=True)
    assert list(verified(store.read("a"))) == rows and list(store.read("a", 4498)) == store.last("a") == rows[-2:]
    assert unseal(rows[0]).event.value == "\ud800\0é" and store.streams() == ["a", "b"]


def test_a_commit_is_all_or_nothing(store):
    store.commit(chain("a", 1), [], durable=False)
    with pytest.raises(JournalError, match="Another process wrote"):
        store.commit([*chain("b", 2), *chain("a", 1)], [Summary("b", "agent", "done", 1, 1)], durable=False)
    assert store.streams() == ["a"]


def test_the_index_lists_the_newest_first(store):
    store.commit([], [Summary(id, "x", "running", at, at) for at, id in enumerate("abc")], durable=False)
    store.commit([], [Summary("a", "x", "done", 0, 9)], durable=False)
    assert [each.run_id for each in store.summaries(limit=2)] == ["c", "b"]
    assert [each.run_id for each in store.summaries(Where("done"), limit=9)] == ["a"]


def test_the_first_note_under_a_key_stands(store):
    assert [store.post("r", key, body) for key, body in (("z", b"1"), ("z", b"2"), ("a", b"3"))] == [True, False, True]
    (number, first), (_, second) = store.inbox("r")
    assert (first, second) == (b"1", b"3") and len(store.inbox("r", number)) == 1 and not store.inbox("other")


def test_locks_exclude_and_share(store):
    release = store.try_lock("a")
    assert store.is_locked("a") and not store.try_lock("a") and not store.try_lock("a", shared=True)
    release()
    first, second = store.try_lock("a", shared=True), store.try_lock("a", shared=True)
    first()
    assert not store.try_lock("a")
    second()
    store.try_lock("a")()
    assert not store.is_locked("a")


@pytest.mark.parametrize("change", [{"body": b"{}"}, {"body": "text"}, {"at": 9}, {"kind": "Said"}, {"stream": "b"}])
def test_any_edit_breaks_the_chain(change):
    rows = chain("a", 3)
    with pytest.raises(BrokenChain, match="event 2"):
        list(verified([rows[0], rows[1]._replace(**change), rows[2]]))


def test_an_erased_body_leaves_the_chain_whole():
    rows = chain("a", 3)
    rows[1] = rows[1]._replace(body=None, erased=sha256(rows[1].body).digest())
    assert list(verified(rows)) == rows
    with pytest.raises(JournalError, match="erased"):
        unseal(rows[1])
