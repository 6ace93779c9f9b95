"""Real workers are killed and frozen, and PostgreSQL restarts, while they pay under one limit."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from endstop import Gate, JournalError, Resolve, Runs, Waiting, parse_policy
from tests.servers import wait_until
from tests.support import ROOT

CAP = 30
POLICY = f"""
endstop: 1
name: payments
tools: {{pay: {{args: {{amount: int}}}}}}
limits: {{company: {{sum: pay.amount, max: {CAP}}}}}
"""


def paid():
    return Path("bank").read_text().split()


def pay(run: str, amount: int, fault: str = "") -> str:
    if fault == "dies before":
        os.kill(os.getpid(), signal.SIGKILL)
    with open("bank", "a") as bank:
        print(run, file=bank)
    if fault:
        os.kill(os.getpid(), signal.SIGKILL if fault == "dies after" else signal.SIGSTOP)
    return "paid"


def attempt(gate, run, fault=""):
    with suppress(Waiting, JournalError):
        return gate.call_sync(run, "k", "pay", {"run": run, "amount": 1, "fault": fault}).status


def work(journal, name, fault):
    gate = Gate(parse_policy(POLICY), tools=[pay], journal=journal)
    for number in range(3 if fault else CAP):
        attempt(gate, f"{name}-{number}", fault if number == 2 else "")


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_kills_freezes_and_a_restart_neither_pass_a_limit_nor_leak_a_reservation(kind, request):
    def start(name, fault=""):
        code = f"import sys; sys.path.insert(0, {str(ROOT)!r}); from {__name__} import work; work(*sys.argv[1:])"
        workers.append(subprocess.Popen([sys.executable, "-c", code, journal, name, fault]))
        return workers[-1]

    server = request.getfixturevalue("postgres") if kind == "postgres" else None
    journal, workers = f"{server.new_database()}?lease_seconds=1" if server else "runs.db", []
    Path("bank").touch()
    try:
        before, after, frozen = start("a", "dies before"), start("b", "dies after"), start("c", "freezes")
        assert before.wait() == after.wait() == -signal.SIGKILL and os.waitpid(frozen.pid, os.WUNTRACED)
        healthy = [start("d"), start("e")]
        if server:
            wait_until(lambda: len(paid()) > 12, "some payments", pause=0.005)
            server.crash()
            server.start()
        assert [each.wait() for each in healthy] == [0, 0]  # the frozen one holds up nobody
        frozen.send_signal(signal.SIGCONT)
        assert frozen.wait() == 0 and len(paid()) < CAP  # what may have happened still counts
    finally:
        for each in workers:
            each.kill()
    runs, gate = Runs(journal), Gate(parse_policy(POLICY), tools=[pay], journal=journal)
    wait_until(lambda: not any(runs.store.is_locked(run.run_id) for run in runs.list(limit=99)), "leases to end")
    doubts = [each for run in runs.list(limit=99) for each in runs.get(run.run_id).pending]
    assert {"a-2", "b-2"} <= {each.run_id for each in doubts}
    for each in doubts:
        runs.decide(each.run_id, each.id, Resolve(each.run_id in paid()))
    assert runs.state.show()[0].value == len(paid())
    assert "denied" in [attempt(gate, f"last-{number}") for number in range(CAP - len(paid()) + 1)]
    assert len(paid()) == len(set(paid())) == CAP
