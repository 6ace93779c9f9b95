import asyncio
from dataclasses import replace

import pytest

from endstop import Budget, Why
from endstop.evaluation import evaluate, load_tasks
from endstop.testing import FunctionModel, ScriptedModel, call
from examples.reasoning.boathouse import TASK, agent, ready_patterns
from tests.support import ROOT


@pytest.mark.parametrize("name", ready_patterns())
def test_every_pattern_on_offer_runs_on_its_defaults(name):
    changes = {"pattern": ready_patterns()[name], "budget": Budget(steps=6), "journal": ":memory:"}
    outcome = replace(agent, model=FunctionModel(lambda _: "54"), **changes).run_sync(TASK)
    assert outcome.why in (Why.DONE, Why.NO_ANSWER, Why.BUDGET_STEPS, Why.NO_PROGRESS) and outcome.usage.steps


def test_the_tasks_are_scored():
    model = ScriptedModel(call("search_rules", question="canoe"), call("calculator", expression="3 * 18"), "54 euros")
    tasks = load_tasks(ROOT / "examples/reasoning/tasks.jsonl")
    (result,) = asyncio.run(evaluate({"script": replace(agent, model=model, journal=":memory:")}, tasks))
    assert [trial.task for trial in result.trials if trial.passed] == ["afternoon"]
