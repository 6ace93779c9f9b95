from endstop.memory import Memory
from endstop.proof import check
from endstop.testing import FunctionModel, call
from examples.memory.assistant import HERE, assistant


def model(messages):
    if messages[-1].role == "tool":
        return "Noted."
    if messages[-1].text.endswith("rain."):
        return call("remember", text="This customer wants to rent for rain.")
    return "city" if "for rain" in messages[-1].text else "racer"


def test_what_one_user_said_reaches_only_their_later_runs():
    agent = assistant(FunctionModel(model), Memory(":memory:", embedder=None, user_key="user"))
    assert agent.run_sync("I only ride in the rain.", context={"user": "ann"}).value == "Noted."
    answers = [agent.run_sync("What should I rent?", context={"user": user}).value for user in ("ann", "bob")]
    assert answers == ["city", "racer"]


def test_the_cap_on_notes_is_proved():
    assert check(HERE / "policy.yaml").properties["few-notes"].verdict == "proved"
