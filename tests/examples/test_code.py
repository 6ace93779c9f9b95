from endstop import Why, events
from endstop.sandbox import SkillLibrary
from endstop.testing import FunctionModel, ScriptedModel
from examples.code import solve
from examples.toolformer import ask
from examples.toolformer.problems import TRAINING, UNSEEN, problems
from examples.voyager import explore


def test_a_loop_of_orders_is_held_to_the_cap():
    program = "```python\nfor item, count in stock().items():\n    if count < 20:\n        order(item, 20 - count)\n```"
    agent = solve.build(ScriptedModel(program, "I could order only flour."), act=True)
    assert agent.run_sync(solve.CHORE, run_id="r").why is Why.DONE
    results = [entry.event.result for entry in agent.runs.events("r") if isinstance(entry.event, events.Returned)]
    assert [result.status for result in results] == ["ok", "ok", "denied"]


def test_the_explorer_keeps_a_skill():
    replies = {
        "You": """{"goal": "Chop", "post": "after['inventory']['log'] > 0"}""",
        "Wri": "def chop():\n    gather('log')",
        "Goa": '{"success": true}',
    }
    library = SkillLibrary()
    explore.build(FunctionModel(lambda messages: replies[messages[-1].text[:3]]), library, 1).run_sync("Explore.")
    assert [skill.name for skill in library.skills()] == ["chop"] and not library.retest(explore.simulate)


def test_the_calculator_is_called_in_mid_text():
    model = FunctionModel(lambda said: said[-1].text[:-1] if said[-1].text[-1] == "]" else "It is [calculator(37 * 46)")
    assert ask.build(model).run_sync("37 times 46?").value == "It is 1702"


def test_the_new_wordings_are_new_and_no_training_text_holds_a_call():
    assert not {template[1] for template in TRAINING} & {template[1] for template in UNSEEN}
    assert all("[" not in text and str(number) in text for _, text, number in problems(TRAINING, 24, seed=0))
