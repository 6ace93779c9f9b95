"""A sample of the simulation. `make faults` runs the long campaign."""

from collections import Counter

import pytest

from endstop.gate.ledger import Ledger
from endstop.integrations.mcp import upstream
from tests.faults.simulation.__main__ import simulate


def played(seeds, *doors):
    """The faults of each sequence that has any, and how often each kind of step was taken."""
    faults, tally = {}, Counter()
    for seed, world in simulate(seeds, doors):
        tally.update(world.tally)
        faults |= {seed: world.bank.faults} if world.bank.faults else {}
    return faults, tally


def test_a_sample_through_agents_and_gates_takes_every_kind_of_step_and_finds_nothing():
    faults, tally = played(range(30), "agent", "gate")
    assert not faults
    assert all(tally[step] for step in ("try", "died", "left", "Approve", "Resolve", "cancel", "evict", "thread ends"))


@pytest.mark.heavy
@pytest.mark.parametrize("door", ["http", "proxy", "langchain", "pydantic-ai", "openai-agents"])
def test_a_sample_through_each_other_door_finds_nothing(door, monkeypatch):
    for name in ("_transport", "Client"):  # proxies patch these, and end in any order
        monkeypatch.setattr(upstream, name, getattr(upstream, name))
    faults, tally = played(range(4), door)
    assert not faults and tally["try"] > 10


@pytest.mark.heavy
def test_it_finds_a_gate_that_forgets_an_interrupted_write(monkeypatch):
    monkeypatch.setattr(Ledger, "is_duplicate", lambda self, call: False)
    faults = (world.bank.faults for _, world in simulate(range(200), ["gate"], ["shared"]))
    assert next(filter(None, faults))[0].startswith("paid twice")
