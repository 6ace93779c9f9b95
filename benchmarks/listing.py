"""The cost of listing 100,000 runs, beside 1,000, in one run: `python benchmarks/listing.py`.

The runs are synthetic: three events each, one run every 30 seconds, with seeded tasks, agents and statuses. Each query
asks for 20 rows. `Runs.page` is timed alone, and then whole requests to the console. Exits with 1 if a page's ratio
is over 2.
"""

import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from starlette.testclient import TestClient

from endstop import Runs, Why
from endstop.console.app import create_app
from endstop.console.tokens import Tokens
from endstop.core import events as ev
from endstop.core.messages import user
from endstop.core.outcome import moment
from endstop.journal.chain import seal
from endstop.journal.index import Summary

SIZES, ROUNDS, PAGE, APART = (1_000, 100_000), 9, 20, 30_000_000
AGENTS = ("support", "billing", "booking")
VERBS, ITEMS = ("refund", "exchange", "cancel", "track"), ("kettle", "grinder", "lamp", "chair", "tent")
NEVER = {"search": "refund exchange"}
NOW = time.time_ns() // 1000


def fill(path, size):
    """In both journals 25 runs were handed off, and 25 mention a recall, so these are rare among many."""
    runs, chance = Runs(path), random.Random(0)
    for first in range(0, size, 1000):
        rows, summaries = [], []
        for number in range(first, first + 1000):
            run_id, at, agent = f"{chance.getrandbits(48):012x}", NOW - (size - number) * APART, chance.choice(AGENTS)
            is_rare = number % (size // 25) == 0
            task = f"Please {chance.choice(VERBS)} the {chance.choice(ITEMS)} in order W{number}{' recall' * is_rare}"
            why = Why.HANDED_OFF if is_rare else Why.DONE if chance.random() < 0.85 else Why.BUDGET_STEPS
            head = b""
            for seq, event in enumerate(
                [ev.Opened(agent, run_id, ev.Versions(), {}), ev.Said(user(task)), ev.Stopped(why)], 1
            ):
                rows.append(seal(run_id, ev.Entry(seq, at, event), head))
                head = rows[-1].hash
            summaries.append(Summary(run_id, agent, why, at, at, task, 0.01, 3, int(chance.random() < 0.1)))
        runs.store.commit(rows, summaries, durable=False)
    runs.store.update_index()
    return runs


def queries(size):
    middle = NOW - size // 2 * APART
    return {
        "newest": {},
        "a page halfway down": {"after": f"{middle}:0"},
        "a common status": {"status": "done"},
        "a rare status": {"status": "handed_off"},
        "an agent": {"agent": "billing"},
        "a rare status and an agent": {"status": "handed_off", "agent": "billing"},
        "a time range": {"since": moment(middle - 100 * APART), "until": moment(middle)},
        "an id's prefix": {"prefix": "a"},
        "a common word": {"search": "refund"},
        "a rare word": {"search": "recall"},
        "two common words": {"search": "refund kettle"},
        "a common and a rare word": {"search": "please recall"},
        "a word, a status and an agent": {"search": "refund", "status": "done", "agent": "billing"},
        "a common word and a rare status": {"search": "please", "status": "handed_off"},
        "a prefix and a rare status": {"prefix": "a", "status": "handed_off"},
        "nothing: an unknown word": {"search": "absent"},
        "nothing: an unknown agent": {"agent": "absent"},
        "nothing: two words that never meet": NEVER,
        "nothing: those, with a status": {**NEVER, "status": "done"},
    }


def every_page(runs, **where):
    after = None
    while after := runs.page(after=after, **where).next:
        pass


PATHS = ("/api/runs?limit=20", "/runs", "/runs?q=refund&status=done", "/runs?q=refund+exchange", "/")


def compare(name, works):
    """Takes turns, so that both see the same machine. Prints the median CPU time of each, and gives the ratio."""

    def sample(work):
        began, repeats = time.process_time(), 0
        while not repeats or time.process_time() - began < 0.005:
            work()
            repeats += 1
        return (time.process_time() - began) / repeats

    rounds = [[sample(work) for work in works] for _ in range(ROUNDS + 1)][1:]
    small, large = map(statistics.median, zip(*rounds, strict=True))
    print(f"{name:42}{small * 1e6:12,.0f}{large * 1e6:14,.0f}{large / small:8.2f}", flush=True)
    return large / small


def getter(stack, runs):
    headers = {"Authorization": f"Bearer {Tokens(runs.store).add('reader')}"}
    http = stack.enter_context(TestClient(create_app(journal=runs.store), "http://127.0.0.1", headers=headers))
    return lambda path: http.get(path).raise_for_status()


def main():
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        journals = {size: fill(Path(folder, f"{size}.db"), size) for size in SIZES}
        print(f"{'CPU us':42}{'1,000 runs':>12}{'100,000 runs':>14}{'ratio':>8}")
        ratios = [
            compare(name, [partial(runs.page, limit=PAGE, **queries(size)[name]) for size, runs in journals.items()])
            for name in queries(0)
        ]
        getters = [getter(stack, runs) for runs in journals.values()]
        ratios += [compare(f"GET {path}", [partial(get, path) for get in getters]) for path in PATHS]
        print("Not one page, and so not in the verdict:")
        compare(
            "all pages for words that never meet", [partial(every_page, runs, **NEVER) for runs in journals.values()]
        )
    return max(ratios) > 2


if __name__ == "__main__":
    sys.exit(main())
