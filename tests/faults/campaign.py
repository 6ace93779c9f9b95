"""Seeded faults against runs that pay money: `python -m tests.faults.campaign --size 100 --seed 1 [FAULT...]`.

Each trial has a folder and forked processes of its own. The folder of one that fails is kept.

A trial is one scripted run, or three at once, each with a read, an idempotent call and four payments, one of which
needs approval, under a shared cap that is one payment short. After the fault a new process resumes the runs, and
resolves each doubt from the bank's records. Then no payment may be repeated, the payments must meet the cap exactly,
the answer must hold every receipt and replay, nobody may have approved twice, a fault may have left at most one
doubt, and every chain must verify and hold each head that was seen. The order of concurrent runs depends on timing,
so the counts vary a little.
"""

import argparse
import asyncio
import json
import os
import random
import resource
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import chdir, closing, suppress
from functools import cache
from itertools import count
from pathlib import Path

import openai  # noqa: F401  (once here, and not in each fork)

from endstop import JournalError
from endstop.journal import SqliteStore, database
from endstop.models import OpenAIChat
from endstop.runtime.model import model_call
from endstop.tools import Retry
from tests.faults.bank import JOURNAL, Bank, next_move, note, noted
from tests.models import fake_server

LONGEST = 300  # seconds for one process, past which it counts as hung
WAL = Path(f"{JOURNAL}-wal")
SECTOR = 512


def in_process(work, *given):
    """Run `work` in a fork. Whether it was killed."""
    if not (child := os.fork()):
        try:
            signal.alarm(LONGEST)
            work(*given)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL), f"a process ended with {code}"
    return code != 0


def die():
    note("struck")
    os.kill(os.getpid(), signal.SIGKILL)


class Hooked(SqliteStore):
    """Calls `before` and `after` around each transaction that writes."""

    def __init__(self, before=lambda: None, after=lambda: None):
        super().__init__(JOURNAL)
        self.before, self.after, self._is_writing = before, after, False

    def _around(self, write, *given, **named):
        if self._is_writing:  # a group's transaction holds a plain commit
            return write(*given, **named)
        self.before()
        self._is_writing = True
        try:
            result = write(*given, **named)
        finally:
            self._is_writing = False
        self.after()
        return result

    def commit_group(self, *given, **named):
        return self._around(super().commit_group, *given, **named)

    def commit(self, *given, **named):
        return self._around(super().commit, *given, **named)

    def change(self, *given, **named):
        return self._around(super().change, *given, **named)


@cache
def undisturbed(size):
    """How many calls and returns of functions, transactions, and bytes of log the work takes with no fault."""

    def measure():
        calls, commits = count(), count()
        bank = Bank(size, Hooked(lambda: next(commits)))
        sys.setprofile(lambda *_: next(calls))
        asyncio.run(bank.work())
        sys.setprofile(None)
        note("measured", next(calls), next(commits), WAL.stat().st_size)

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        in_process(measure)
        return dict(zip(("calls", "commits", "bytes"), noted("measured")[0], strict=True))


def kill(rng, size):
    """SIGKILL at a random call or return of any function, up to three times, so that recoveries are killed too."""

    def live(last):
        bank, calls = Bank(size), count()
        sys.setprofile(lambda *_: next(calls) == last and die())
        asyncio.run(bank.work())

    lives = rng.randint(1, 3)
    for _ in range(lives):
        in_process(live, rng.randrange(undisturbed(size)["calls"] // lives))


def torn_write(rng, size):
    """A power cut: of the log that was written since the last fsync, any part may be missing or be noise."""

    def live(last):
        moments = count()

        def after():
            if next(moments) == last:  # the commit was written, and its fsync had not ended
                die()
            if store.query("pragma synchronous")[0][0] >= 2:
                note("flushed", WAL.stat().st_size)

        store = Hooked(lambda: next(moments) == last and die(), after)
        store._writer(durable=True).execute("pragma wal_autocheckpoint = 0")  # so the log only grows
        note("flushed", WAL.stat().st_size)
        asyncio.run(Bank(size, store).work())

    if in_process(live, rng.randrange(2 * undisturbed(size)["commits"])):
        log = bytearray(WAL.read_bytes())
        at = rng.randint(noted("flushed")[-1][0], len(log))
        if (sector := rng.choice([None, bytes(SECTOR), rng.randbytes(SECTOR)])) is None:
            del log[at:]
        else:
            log[at : at + SECTOR] = sector
        WAL.write_bytes(log)


def until_refused(bank, advice):
    try:
        asyncio.run(bank.work())
    except JournalError as error:
        assert advice in str(error), error
        note("struck")


def full_disk(rng, size):
    """The system refuses to let any file pass a size. Then there is room again, for this process or the next."""

    def live(room, goes_on):
        bank, (_, most) = Bank(size), resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, most))
        try:
            until_refused(bank, "Free some space")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        if goes_on:
            asyncio.run(bank.work())

    room = rng.randrange(8192, 131072 if rng.random() < 0.2 else undisturbed(size)["bytes"])
    in_process(live, room, rng.random() < 0.5)


def locked_database(rng, size):
    """Another connection holds the write lock for longer than the journal waits, over one to five transactions."""

    def live(first, length, goes_on):
        commits, database.BUSY_SECONDS = count(), 0.01
        with closing(sqlite3.connect(JOURNAL, isolation_level=None)) as other:

            def before():
                if (number := next(commits)) == first:
                    other.execute("begin exclusive")
                elif number == first + length:
                    other.rollback()

            bank = Bank(size, store := Hooked(before))
            for _ in range(length if goes_on else 1):
                until_refused(bank, "Another program holds")
            store.before = lambda: None
        if goes_on:
            asyncio.run(bank.work())

    in_process(live, rng.randrange(undisturbed(size)["commits"]), rng.randint(1, 5), rng.random() < 0.5)


def clock_jump(rng, size):
    """At one reading in twenty, the wall clock jumps either way by a millisecond to ten years. Then comes a kill."""

    def live(last):
        real, offset, commits = time.time_ns, 0, count()

        def read():
            nonlocal offset
            if rng.random() < 0.05:
                offset = rng.choice((-1, 1)) * int(10 ** rng.uniform(6, 17.5))
            return real() + offset

        time.time_ns, time.time = read, lambda: read() / 1e9
        asyncio.run(Bank(size, Hooked(lambda: next(commits) == last and die())).work())

    in_process(live, rng.randrange(undisturbed(size)["commits"]))


class Unsteady(fake_server.Handler):
    """Answers as the scripted model would. Half of its streams stop at a random byte: dropped, hung or closed."""

    def handle(self):
        with suppress(json.JSONDecodeError):  # the client timed out before it had sent its request
            super().handle()

    def respond(self, request):
        move = next_move([each["content"] for each in request["messages"] if each["role"] == "tool"])
        if isinstance(move, str):
            body = fake_server.chat(*(fake_server.chunk(content=f"{word} ") for word in move.split())).body
        else:
            pieces = [fake_server.fragment(piece, index=0) for piece in json.dumps(move.args)]
            body = fake_server.chat(
                fake_server.fragment("", move.tool, id="c", index=0), *pieces, finish="tool_calls"
            ).body
        if (rng := self.server.rng).random() < 0.5:
            return fake_server.Response(body)
        note("struck")
        return fake_server.Response(
            body[: rng.randrange(len(body))], then=rng.choice(("drop", "drop", "hang", "ping", ""))
        )


def broken_stream(rng, size):
    """The OpenAI adapter against a server on loopback that sends arguments a character at a time."""

    def live():
        model_call.RETRY = Retry(attempts=2, first=0)
        with fake_server.serving() as server:
            server.RequestHandlerClass, server.rng = Unsteady, rng
            asyncio.run(Bank(size, model=fake_server.connected(OpenAIChat, server, timeout=0.3)).work())

    in_process(live)


FAULTS = {each.__name__: each for each in (kill, torn_write, full_disk, locked_database, clock_jump, broken_stream)}


def trial(name, seed):
    """In the current folder: the fault, a recovery in a new process, and the checks. What happened, in counts."""
    rng = random.Random(seed)
    size = rng.choice((1, 3))  # a lone run commits by another path than runs that share their commits
    FAULTS[name](rng, size)
    struck = len(noted("struck"))

    def recover():
        asyncio.run((bank := Bank(size)).work())
        bank.check(most_doubts=0 if name == "broken_stream" else struck)

    in_process(recover)
    return Counter(faults=struck, doubts=sum(kind == "doubt" for _, kind in noted("decided")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", metavar="FAULT", help=f"any of {', '.join(FAULTS)}; all by default")
    parser.add_argument("--size", type=int, default=100, help="trials of each fault")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    if unknown := set(given.faults) - set(FAULTS):
        parser.error(f"there is no fault {unknown.pop()!r}; choose from {', '.join(FAULTS)}")
    failed = 0
    for name in given.faults or FAULTS:
        seen = Counter()
        for number in range(given.size):
            folder = tempfile.mkdtemp(prefix=f"endstop-{name}-{number}-")
            try:
                with chdir(folder):
                    seen += trial(name, f"{given.seed} {name} {number}")
                shutil.rmtree(folder)
            except AssertionError as error:
                seen["failed"] += 1
                print(f"{name}, trial {number}: {error}. Its files are in {folder}", flush=True)
        counts = ", ".join(f"{seen[what]} {what}" for what in ("faults", "doubts", "failed"))
        print(f"{name}: {given.size} trials, {counts}", flush=True)
        failed += seen["failed"]
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
