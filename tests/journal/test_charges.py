"""Reservations and halts, as every store must keep them."""

import random
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from endstop import events
from endstop.journal import open_store
from endstop.journal.chain import seal
from endstop.journal.charges import Account, Charge, Reservation, replacing
from endstop.journal.halts import HaltRow, halts_in
from endstop.journal.store import Intent, Share

ADA, ALL = Account("p", "day", '"ada"'), Account("p", "all", "")


def share(run, at=1, *reservations, id=None, policy="p", tool="pay"):
    first = seal(run, events.Entry(1, at, events.Proposed("1", "pay", {})), b"")
    made = Share(())
    made.rows.append(first)
    rows = [seal(run, events.Entry(2, at, events.Admitted("1", "write")), first.hash)]
    made.intent = Intent(rows, policy, tool, id or run, reservations)
    return made


def commit(store, *shares):
    assert store.commit_group(shares, durable=False) == {}
    assert [len(store.last(each.rows[0].stream)) for each in shares] == [1 + each.intent.is_written for each in shares]
    return [each.intent.is_written for each in shares]


def total(store, account, since=0, without=""):
    return store.charges.totals([Reservation(account, since)], without)[0]


def test_an_intent_is_written_with_all_its_reservations_or_not_at_all(store):
    def paying(run, amount):
        amount = Decimal(amount)
        return share(run, 1, Reservation(ALL, 0, amount), Reservation(ADA, 0, amount, most=Decimal("0.3") - amount))

    assert total(store, ADA) == 0
    assert commit(store, paying("a", "0.1"), paying("b", "0.21"), paying("c", "0.2")) == [True, False, True]
    assert total(store, ADA) == total(store, ALL) == Decimal("0.3")
    exact = [Reservation(ADA, 0, None, Decimal(seen), Decimal(seen)) for seen in ("0.4", "0.30")]
    assert commit(store, share("d", 1, exact[0]), share("e", 1, exact[1])) == [False, True]
    assert store.charges.accounts() == [ALL, ADA]


def test_totals_agree_with_a_list_under_releases_retries_and_skewed_clocks(store):
    pick, held = random.Random(5), {}
    for n in range(120):
        id, at, since = f"c{pick.randrange(40)}", n // 2 + pick.randrange(6), pick.randrange(n // 2 + 5)
        amount = Decimal(f"{pick.randrange(10**40)}e-20")
        used = sum(
            int(f"{each:.20f}".replace(".", "")) for key, (when, each) in held.items() if when >= since and key != id
        )
        assert total(store, ADA, since, id) == Decimal(f"{used}e-20")
        made = share(f"r{n}", at, Reservation(ADA, since, amount), id=id)
        if pick.random() < 0.3:
            made.intent, made.released = None, (id,)
            held.pop(id, None)
        else:
            held[id] = at, amount
        store.commit_group([made], durable=False)
    assert {charge.id: (charge.at, charge.amount) for charge in store.charges.of(ADA)} == held


def test_replacing_charges_recounts_the_account(store):
    commit(store, *(share(f"r{at}", at, Reservation(ADA, 0, Decimal(at))) for at in (10, 20, 30)))
    store.transact(replacing(ADA, [Charge(ADA, 15, "new", "", Decimal("0.5"))], ids=["r20"]))
    assert [total(store, ADA, since) for since in (0, 11, 16, 31)] == [Decimal("40.5"), Decimal("30.5"), 30, 0]
    store.transact(replacing(ADA))
    assert total(store, ADA) == 0


def test_a_halt_refuses_the_intents_that_it_covers(store):
    store.transact([HaltRow("p", "", "kim", "", 1).imposing(), HaltRow("", "wire", "kim", "", 1).imposing()])
    calls = [("p", "pay"), ("q", "wire"), ("q", "pay"), ("p", "")]
    shares = [share(f"r{n}", policy=policy, tool=tool) for n, (policy, tool) in enumerate(calls)]
    assert commit(store, *shares) == [False, False, True, True]
    store.transact([halt.lifting() for halt in halts_in(store)])
    assert commit(store, share("later")) == [True]


@pytest.mark.parametrize("where", ["runs.db", pytest.param("postgres", marks=pytest.mark.heavy)])
def test_connections_that_race_never_pass_a_limit(where, request):
    where = request.getfixturevalue("postgres").new_database() if where == "postgres" else where

    def work(worker):
        store, wanted = open_store(where), [Reservation(each, 0, Decimal(1), most=Decimal(29)) for each in (ADA, ALL)]
        return sum(commit(store, share(f"r{worker}-{n}", n, *wanted[:: (-1) ** worker]))[0] for n in range(15))

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(work, range(4))) == 30 == total(open_store(where), ALL)


def test_a_note_that_the_run_has_not_read_refuses_its_intent(store):
    for run in "ab":
        store.post(run, "cancel-1", b"")
    unread, read = share("a"), share("b")
    read.intent.notes_read = store.inbox("b")[0][0]
    assert commit(store, unread, read) == [False, True]
