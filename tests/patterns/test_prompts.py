import subprocess
import sys
from dataclasses import dataclass

import pytest

from endstop import Agent, UsageError
from endstop.patterns.prompts import Prompts, aside, ask_choice, ask_text, ask_typed, conclude
from endstop.testing import FunctionModel, ScriptedModel

SAY = Prompts(greet='Hello {name}. Reply as {"a": 1}, and not as {{name}}.')


@dataclass
class Point:
    x: int


def outcome_of(model, pattern, **options):
    return Agent(model, pattern=pattern, journal=":memory:", **options).run_sync("go")


def test_only_fields_are_filled_and_values_stay_text():
    assert SAY("greet", name="{name} {other}") == 'Hello {name} {other}. Reply as {"a": 1}, and not as {name}.'
    assert SAY.replaced({"greet": "Hi {name}"})("greet", name=[1]) == "Hi [1]"


@pytest.mark.parametrize(
    ("wording", "error"),
    [
        ({"gret": ""}, "Did you mean 'greet'"),
        ({"greet": 1}, "must be text"),
        ({"greet": "{nme}"}, "'name'"),
        ("x", "maps"),
    ],
)
def test_a_bad_replacement_is_refused(wording, error):
    with pytest.raises(UsageError, match=error):
        SAY.replaced(wording)("greet", name="Ada")


def test_a_bad_reply_is_asked_for_again_with_the_reason():
    seen = []

    def positive(point):
        if point.x < 0:
            raise ValueError("It must be positive.")

    def reply(messages):
        seen.append(messages[-1].text)
        return ['{"x": "one"}', '{"x": -1}', '```json\n{"x": 1}\n```'][len(seen) - 1]

    assert outcome_of(FunctionModel(reply), lambda run, task: ask_typed(run, task, Point, check=positive)).value.x == 1
    assert "x:" in seen[1] and "positive" in seen[2]


def test_three_bad_replies_end_the_turn():
    outcome = outcome_of(FunctionModel(lambda _: '{"choice": "c"}'), lambda run, task: ask_choice(run, task, "ab"))
    assert (outcome.why, outcome.usage.steps) == ("no_answer", 3)


def test_work_on_the_way_sees_the_instructions_but_not_the_output_type():
    seen = []

    async def pattern(run, task):
        await ask_text(aside(run), task)
        return await conclude(run, task, await ask_text(run, task))

    def reply(messages):
        seen.append(messages[0].text)
        return '{"x": 3}' if "schema" in messages[0].text else "three"

    assert outcome_of(FunctionModel(reply), pattern, output=Point, instructions="One.\n\nTwo.").value == Point(3)
    assert seen[:2] == ["One.\n\nTwo."] * 2 and len(seen) == 3


def test_an_answer_that_fits_costs_no_step():
    outcome = outcome_of(ScriptedModel(), lambda run, task: conclude(run, task, '{"x": 3}'), output=Point)
    assert (outcome.value, outcome.usage.steps) == (Point(3), 0)


def test_every_export_is_the_thing_and_not_its_module():
    import endstop.patterns.methods.rewoo

    assert all(callable(getattr(endstop.patterns, name)) for name in endstop.patterns.__all__)
    assert not hasattr(endstop.patterns, "nothing") and "rewoo" in dir(endstop.patterns)


def test_importing_endstop_loads_only_the_default_patterns():
    code = "import endstop.patterns, sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    loaded = sorted(name.removeprefix("endstop.patterns.") for name in modules if "endstop.patterns." in name)
    assert loaded == ["methods", "methods.atomic", "methods.react", "prompts"]
