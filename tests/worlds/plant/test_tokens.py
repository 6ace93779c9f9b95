import copy
import math
import pickle

import pytest

from endstop import Agent, EndstopError, UsageError, events
from endstop.core.codec import jsonable
from endstop.patterns import atomic, react
from endstop.testing import ScriptedModel, call
from endstop.worlds.plant import Refused, Token, plant_tools
from tests.worlds.plant.plants import EAST, STOP, rover

SLOW = {"vx": 0.1, "vy": 0}


def test_a_token_for_a_fifth_of_a_metre_at_a_tenth_of_a_metre_a_second():
    plant, layer, _ = rover()
    token = layer.grant(60, ranges={"vx": (-0.1, 0.1), "vy": (0, 0)}, totals={"vx": 0.2})
    with pytest.raises(Refused, match="does not cover"):
        layer.submit(token, EAST, 0.1)
    for _ in range(2):
        layer.submit(token, SLOW, 0.91)  # whole periods are run, and paid for
        plant.run(layer, 3)
    with pytest.raises(Refused, match="0 left"):
        layer.submit(token, {"vx": -0.1, "vy": 0}, 0.1)
    assert plant.state["x"] == pytest.approx(2.2, abs=1e-4)


def test_it_expires_and_no_command_outlasts_it():
    plant, layer, _ = rover()
    token = layer.grant(1)
    with pytest.raises(Refused, match="expires before"):
        layer.submit(token, SLOW, 1.5)
    plant.run(layer, 1.1)
    with pytest.raises(Refused, match="has expired"):
        layer.submit(token, SLOW, 0.1)


def test_a_narrowed_token_gains_nothing():
    plant, layer, _ = rover()
    parent = layer.grant(5, ranges={"vx": (0, 0.5)}, uses=2)
    with pytest.raises(UsageError, match="cannot widen"):
        layer.grant(5, ranges={"vx": (0, 1)}, within=parent)
    child, sibling = (layer.grant(99, uses=99, within=parent) for _ in range(2))
    for command, seconds, problem in [(EAST, 1, "does not cover"), (SLOW, 6, "expires")]:
        with pytest.raises(Refused, match=problem):
            layer.submit(child, command, seconds)
    layer.submit(sibling, SLOW, 1)
    layer.submit(child, SLOW, 1)
    with pytest.raises(Refused, match="used up"):
        layer.submit(child, SLOW, 1)
    assert not layer.release(sibling)
    plant.run(layer, 0.1)
    assert plant.command == SLOW
    layer.revoke(parent)
    plant.run(layer, 0.1)
    assert plant.command == STOP


def test_it_cannot_be_forged_copied_edited_or_stored():
    _, layer, token = rover()

    class Twin(Token):
        def __eq__(self, other):
            return True

        def __hash__(self):
            return hash(token)

    for forged in (Token(), Twin(), rover()[2], repr(token), None, []):
        with pytest.raises(Refused, match="no token"):
            layer.submit(forged, SLOW, 1)
    for leak in (copy.copy, copy.deepcopy, pickle.dumps, jsonable):
        with pytest.raises(EndstopError):
            leak(token)
    with pytest.raises(AttributeError):
        token.expires = math.inf


@pytest.mark.parametrize(
    "bounds",
    [
        {"seconds": math.inf},
        {"uses": 0},
        {"totals": {"vx": math.nan}},
        {"totals": {"vz": 1}},
        {"ranges": {"vx": (0, 9)}},
    ],
)
def test_bad_bounds(bounds):
    with pytest.raises(UsageError):
        rover()[1].grant(**{"seconds": 1} | bounds)


def test_an_agent_acts_through_the_twin_and_neither_it_nor_the_journal_sees_a_token():
    plant, layer, _ = rover()
    tokens = {"agent": layer.grant(60, uses=1)}
    model = ScriptedModel(
        call("rover_read"),
        call("rover_act", vx=-1, vy=0, seconds=5),
        call("rover_act", vx=1, vy=0, seconds=1, token="mine"),
        call("rover_act", vx=1, vy=0, seconds=1),
        call("rover_act", vx=0, vy=1, seconds=1),
        "Moved.",
    )
    agent = Agent(
        model, tools=plant_tools(layer, lambda context: tokens[context.actor], name="rover"), journal=":memory:"
    )
    outcome = agent.run_sync("Go east", run_id="r")
    recorded = [entry.event for entry in agent.runs.events("r")]
    results = [each.result for each in recorded if isinstance(each, events.Returned)]
    assert [each.status for each in results] == ["ok", "denied", "denied", "ok", "failed"]
    assert "geofence" in results[1].reason and "used up" in results[4].reason and not results[3].notes
    assert sum(isinstance(each, events.Predicted) for each in recorded) == 3
    assert "Token" not in repr(recorded) + repr([each.spec for each in agent.tools])
    plant.run(layer, 0.5)
    assert plant.command == EAST
    layer.stop()
    assert agent.replay_sync("r") == outcome


def test_a_saga_releases_its_command_and_a_dry_run_sends_none():
    for options in ({"pattern": atomic(react)}, {"mode": "dry_run"}):
        plant, layer, _ = rover()
        model = ScriptedModel(*[call("plant_act", vx=1, vy=0, seconds=1)] * 2, "Moved.")
        outcome = Agent(model, tools=plant_tools(layer, layer.grant(9, uses=1)), **options).run_sync("Go")
        plant.run(layer, 0.5)
        assert plant.state["x"] == 2 and outcome.why == ("done" if "mode" in options else "rolled_back")
