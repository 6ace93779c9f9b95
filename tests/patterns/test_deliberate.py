import json
from functools import partial

import pytest

from endstop import UsageError
from endstop.patterns import deliberate
from endstop.testing import FunctionModel, call
from tests.patterns.helpers import nodes
from tests.patterns.suite import Case, Suite, World, run_embedded


def reply(messages):
    """The ranker likes a path that writes and then leads nowhere. The other makes the same call, and ends well."""
    text = messages[-1].text
    state, _, request = text.partition("\n\n")
    if "Propose" in request:
        steps = (
            ["guess"] if '"step":"detour"' in state else ["finish"] if '"step":"road"' in state else ["road", "detour"]
        )
        return json.dumps({"steps": steps})
    if "most promising" in request:
        return '{"choice": "2"}'
    if "Call a tool" in request:
        finals = {
            "Next step: guess": "Final answer: 7",
            "Next step: finish": "So.\n\n**Final answer: 42**\n\nAnything else?",
        }
        return finals.get(request.partition("\n")[0], call("record", text="six"))
    if "Is this result" in request:
        return json.dumps({"reason": "Checked.", "sound": "Step: guess" not in request})
    return "A thought."


once = partial(deliberate, replans=0)


class TestDeliberate(Suite):
    case = Case(partial(once, candidates=1), reply, "42", writes=("six",), offers_after=5)

    @pytest.mark.heavy
    @pytest.mark.slow
    def test_on_the_embedded_model(self):
        run_embedded(partial(once, candidates=2), "What is 6 times 7?", steps=4, tokens=32, tools=[World().lookup])


def test_it_backtracks_out_of_a_dead_end_and_repeats_no_write():
    world, agent, outcome = Case(deliberate, reply, None).run()
    root, *tried = nodes(agent, "deliberate")
    assert (outcome.value, world.wrote) == ("42", ["six"])
    assert [(node.label, node.status, node.parents == (root.id,)) for node in tried] == [
        ("detour", "backtracked", True), ("guess", "rejected", False),
        ("road", "accepted", True), ("finish", "chosen", False),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("role", "words"),
    [("planner", "Propose"), ("ranker", "promising"), ("actioner", "Call a tool"), ("evaluator", "Is this result")],
)
def test_a_role_has_its_own_model(role, words):
    heard = []
    own = FunctionModel(lambda messages: heard.append(messages[-1].text) or reply(messages))
    assert Case(partial(once, models={role: own}), reply, None).run()[2].value == "42"
    assert heard and all(words in text for text in heard)


def test_a_rule_can_be_the_evaluator_and_with_every_step_rejected_there_is_no_answer():
    async def never(run, step, result):
        return "No."

    outcome = Case(partial(deliberate, evaluate=never), reply, None).run()[2]
    assert (outcome.why, outcome.value) == ("no_answer", None) and "2 steps" in outcome.detail


def test_depth_is_bounded():
    assert Case(partial(once, depth=1), reply, None).run()[2].why == "no_answer"


def test_an_unknown_role_is_refused():
    with pytest.raises(UsageError, match="Did you mean 'planner'"):
        Case(partial(deliberate, models={"planer": "local"}), reply, None).run()
