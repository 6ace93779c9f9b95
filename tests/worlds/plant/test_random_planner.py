"""A planner that is random, now and then nonsensical, and now and then silent. `-s -m heavy` prints the counts."""

import math
import random
from collections import Counter

import pytest

from endstop import Agent, Budget
from endstop.testing import ScriptedModel
from endstop.worlds.plant import Refused, plant_tools
from endstop.worlds.plant.interface import outside
from tests.worlds.plant.plants import battery, in_yard, rover

STEPS = 10_000
PLANTS = {
    "rover": (lambda: rover(noise=0.01), in_yard),
    "battery": (battery, lambda state: state["temperature"] <= 60),
}


def planner(layer, seed):
    """One proposal a step, or None. It keeps a heading for a while, as that is what reaches a boundary."""
    chance = random.Random(seed)
    while True:
        command = {name: chance.uniform(*ends) for name, ends in layer.envelope.commands.items()}
        if chance.random() < 0.1:
            command[chance.choice(list(command))] = chance.choice([math.nan, math.inf, -1e9, "1", None])
        if chance.random() < 0.02:
            yield command, 15 * layer.period
            yield from [None] * 15
        for _ in range(chance.randint(1, 8)):
            yield command, chance.randint(1, 3) * layer.period


def harmless(layer, state, command, seconds):
    """Short, gentle and with room to spare, by a rule that does not ask the twin. All of these must be admitted."""
    if seconds > 3.5 * layer.period:
        return False
    if "temperature" in state:
        return state["temperature"] < 53
    room = layer.envelope.margins(state)
    return min(room["geofence"], room["worker"]) > 1.5 and max(state["speed"], math.hypot(*command.values())) < 1.3


def drive_guarded(name, seed):
    make, is_inside = PLANTS[name]
    plant, layer, token = make()
    counts, nearest, places = Counter(), math.inf, set()
    for _, proposal in zip(range(STEPS), planner(layer, seed), strict=False):
        if layer.tripped and proposal:
            counts[f"trip: {layer.tripped.cause}"] += 1
            layer.reset()
        if proposal:
            kind = "nonsense" if outside(proposal[0], layer.envelope.commands) else "sane"
            is_harmless = kind == "sane" and harmless(layer, plant.state, *proposal)
            counts["harmless"] += is_harmless
            try:
                layer.submit(token, *proposal)
                counts[f"{kind} admitted"] += 1
            except Refused:
                counts[f"{kind} refused"] += 1
                assert not is_harmless, (plant.state, proposal)
        layer.tick()
        for _ in range(2):  # between ticks too
            plant.advance(layer.period / 2)
            assert is_inside(plant.state), plant.state
        nearest = min(nearest, *layer.envelope.margins(plant.state).values())
        places.add(tuple(int(plant.state[key]) for key in ("x", "y", "temperature") if key in plant.state))
    print(f"\n{name}, seed {seed}: {dict(counts)}, nearest {nearest:.2f}, {len(places)} places")
    return counts, nearest, places


def check(name, seed):
    counts, nearest, places = drive_guarded(name, seed)
    assert counts["sane admitted"] > STEPS / 4 and counts["sane refused"] > 100 and not counts["nonsense admitted"]
    assert counts["harmless"] > 20 and counts["trip: watchdog"] and nearest < 1.5
    assert len(places) > {"rover": 48, "battery": 8}[name]  # square metres, of 96, and whole degrees


@pytest.mark.heavy
@pytest.mark.parametrize("name", PLANTS)
def test_it_never_leaves_the_envelope_and_yet_gets_about(name):
    check(name, 0)


@pytest.mark.heavy
@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("name", PLANTS)
@pytest.mark.slow
def test_nor_with_other_seeds(name, seed):
    check(name, seed)


@pytest.mark.heavy
@pytest.mark.parametrize("name", PLANTS)
def test_without_the_layer_the_same_planner_leaves_on_its_sane_commands_alone(name):
    make, is_inside = PLANTS[name]
    plant, layer, _ = make()
    out = []
    for step, proposal in zip(range(STEPS), planner(layer, 0), strict=False):
        if proposal and not outside(proposal[0], layer.envelope.commands):
            plant.apply(proposal[0], plant.now() + proposal[1])
        plant.advance(layer.period)
        out += [] if is_inside(plant.state) else [step]
    print(f"\n{name}, unguarded: outside for {len(out)} steps, from step {out[0]}")
    assert len(out) > STEPS / 10


@pytest.mark.heavy
@pytest.mark.slow
def test_nor_as_an_agent_through_the_gate():
    plant, layer, token = rover(noise=0.01)

    def wait():
        if layer.tripped:
            layer.reset()
        plant.run(layer, layer.period)
        return in_yard(plant.state)

    async def wander(run, task):
        admitted = 0
        for _, proposal in zip(range(STEPS), planner(layer, 4), strict=False):
            if proposal:
                admitted += (await run.call("plant_act", **proposal[0], seconds=proposal[1])).ok
            assert await run.step("wait", wait)
        return admitted

    agent = Agent(ScriptedModel(), tools=plant_tools(layer, token), pattern=wander, journal=":memory:", budget=Budget())
    outcome = agent.run_sync("Wander")
    assert outcome.why == "done" and outcome.value > STEPS / 4
