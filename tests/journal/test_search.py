"""Search gives the newest matches, however common their words are, and wherever in time they lie."""

import random

from endstop import Runs
from endstop.core import events as ev
from endstop.journal.chain import seal
from endstop.journal.index import Summary


def hear(store, turns):
    """Journal one run for each text and time."""
    rows = [seal(f"r{at}", ev.Entry(1, at, ev.Heard(text)), b"") for at, text in turns]
    store.commit(rows, [Summary(row.stream, "a", "gated", row.at, row.at) for row in rows], durable=False)


def test_the_newest_matches_are_those_of_a_plain_scan(store):
    chance = random.Random(0)
    shares = {"all": lambda at: 1, "some": lambda at: 0.3, "rare": lambda at: 0.02, "old": lambda at: at < 100}
    turns = [(at, [word for word, share in shares.items() if chance.random() < share(at)]) for at in range(400, 0, -1)]
    hear(store, [(at, " ".join(words)) for at, words in turns])
    for _ in range(100):
        sought, limit = chance.sample(list(shares), chance.randint(1, 2)), chance.choice([1, 3, 20, 500])
        since, until = chance.choice([(0, 999), sorted(chance.sample(range(400), 2))])
        expected = [at for at, words in turns if since <= at < until and {*sought} <= {*words}][:limit]
        assert [entry.at for entry in store.search(" ".join(sought), [], since, until, limit)] == expected


def test_zeros_that_end_a_fraction_do_not_count(store):
    hear(store, enumerate(["Refund $250.50.", "250.5", "250.00 for 1.20.0"], 1))
    sought = ("250.50", "250.5", "250.05", "1.20.0", "1.2.0")
    assert [[it.run_id for it in Runs(store).search(each)] for each in sought] == [["r2", "r1"]] * 2 + [[], ["r3"], []]
