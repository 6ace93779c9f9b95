from dataclasses import dataclass
from functools import partial

import pytest

from endstop import UsageError
from endstop.core.messages import assistant
from endstop.core.model import Reply
from endstop.patterns import chain_of_thought, direct, few_shot, plan_and_solve
from tests.patterns.helpers import by_words, listening
from tests.patterns.suite import Case, Suite, run_embedded

two_shot = partial(few_shot, examples=[("What is 2 times 2?", 4), ("What is 3 times 3?", "9")])
reason = by_words(("step by step", "Six sevens make 42."), ("final answer", "42"))


class TestDirect(Suite):
    case = Case(direct, lambda _: " 42\n", "42")


class TestFewShot(Suite):
    case = Case(two_shot, lambda _: "42", "42")


class TestChainOfThought(Suite):
    case = Case(chain_of_thought, reason, "42", offers_after=1)


class TestPlanAndSolve(Suite):
    case = Case(plan_and_solve, reason, "42", offers_after=1)


@pytest.mark.heavy
@pytest.mark.parametrize("pattern", [direct, two_shot, chain_of_thought, plan_and_solve])
def test_on_the_embedded_model(pattern):
    assert "Paris" in run_embedded(pattern, "What is the capital of France?", tokens=24).value


def test_examples_are_turns_after_the_instructions():
    reply, prompts = listening(lambda _: "42")
    Case(two_shot, reply, "42").run(instructions="Be brief.")
    assert [(each.role[0], each.text[-2:]) for each in prompts[0]] == [
        ("s", "f."), ("u", "2?"), ("a", "4"), ("u", "3?"), ("a", "9"), ("u", "7?"),
    ]  # fmt: skip


def test_an_example_must_be_a_pair():
    with pytest.raises(UsageError, match="pair"):
        Case(partial(few_shot, examples=["ab"]), str, "").run()


def test_reasoning_is_free_text_and_the_answer_has_the_output_type():
    @dataclass
    class Product:
        value: int

    reply, prompts = listening(by_words(("Ponder", "Six sevens."), ("final answer", '{"value": 42}')))
    pattern = partial(chain_of_thought, prompts={"think": "Ponder: {task}"})
    assert Case(pattern, reply, None).run(output=Product)[2].value == Product(42)
    assert [each.text for each in prompts[0]] == ["Ponder: What is 6 times 7?"]
    assert "schema" in prompts[1][0].text and prompts[1][2].text == "Six sevens."


def test_a_cut_answer_is_never_given():
    assert Case(direct, lambda _: Reply(assistant("4"), problem="It was cut."), None).run()[2].why == "no_answer"


def test_the_next_turn_sees_the_task_and_the_answer():
    reply, prompts = listening(reason)
    Case(chain_of_thought, reply, "42").run()[1].send_sync("r", "And again?")
    assert [each.text for each in prompts[2][:2]] == ["What is 6 times 7?", "42"]
