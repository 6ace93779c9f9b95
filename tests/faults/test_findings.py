"""What the fuzzer and the campaign have found, as ordinary tests."""

import asyncio
import json
from pathlib import Path

import pytest

from endstop import Agent, Budget, Runs, UsageError
from endstop.testing import FunctionModel
from tests.faults.exports import resealed
from tests.shop import Shop, refund, skip_ahead
from tests.support import policy


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("Said", {"message": "go"}),
        ("Prompted", {"base": "nothing"}),
        ("Prompted", {"added": [99]}),
        ("Proposed", {"id": {}}),
        ("Opened", {"agent": 7}),
        ("Awaiting", {"expires": 10**30}),
        ("Awaiting", {"from_a_newer_version": 1}),
    ],
)
def test_an_export_with_a_valid_chain_of_senseless_events_is_not_imported(kind, change):
    agent = Shop().agent(refund(300), journal=":memory:")
    agent.run_sync("go", run_id="r")
    agent.runs.export("runs.jsonl")
    lines = list(map(json.loads, Path("runs.jsonl").read_text().splitlines()))
    line = next(each for each in lines if each.get("kind") == kind)
    line["body"] = json.dumps(json.loads(line["body"]) | change)
    Path("runs.jsonl").write_bytes(resealed("\n".join(map(json.dumps, lines)).encode()))
    target = Runs(":memory:")
    with pytest.raises(UsageError, match=r"runs\.jsonl: the events of 'r' are not as"):
        target.import_from("runs.jsonl")
    assert not target.store.streams()


def test_a_budget_of_seconds_still_ends_after_the_clock_was_set_back(monkeypatch):
    async def pattern(run, task):
        for _ in range(40):
            await run.ask(task)

    async def slow(messages):
        if not asked:
            skip_ahead(monkeypatch, -3600)
        asked.append(await asyncio.sleep(0.02))
        return "ok"

    asked = []
    agent = Agent(FunctionModel(slow), pattern=pattern, budget=Budget(steps=None, seconds=0.5), journal=":memory:")
    assert agent.run_sync("go", run_id="r").why == "budget_seconds"
    assert (times := [entry.at for entry in agent.runs.events("r")]) == sorted(times)


@pytest.mark.filterwarnings("error::ruamel.yaml.error.YAMLWarning")
def test_an_anchor_that_is_used_again_brings_no_warning_from_the_yaml_library():
    rules = policy("tools:\n  a: &rules {effect: write}\n  b: &rules {effect: read}\n  c: *rules")
    assert rules.tools["c"].effect == "read"
