from functools import partial

import pytest
from pydantic import BaseModel

from endstop import Agent, Why
from endstop.core.note_graphs import graphs
from endstop.patterns import code_actions, pal
from endstop.sandbox.monty import MODULES
from endstop.testing import FunctionModel, ScriptedModel
from tests.patterns.suite import RUN, Case, Suite, World, run_embedded
from tests.support import policy


def fenced(code):
    return f"Here it is.\n```python\n{code}\n```\n"


def mending(messages):
    return fenced(f"def solution():\n    return 6 * {7 if 'NameError' in messages[-1].text else 'seven'}")


class TestPal(Suite):
    case = Case(pal, mending, 42)

    @pytest.mark.heavy
    def test_on_the_embedded_model(self):
        assert run_embedded(pal, "A crate holds 37 jars. How many jars are in 46 crates?", tokens=96).value == 1702


def acting(messages):
    writing = "```python\nfor text in 'ab':\n    record(text)\nprint(lookup('six'), seven)\n```"
    script = [writing, fenced("6 * 7"), "42"]
    return script[min(2, sum(message.role == "assistant" for message in messages))]


class TestCodeActions(Suite):
    case = Case(code_actions, acting, "42", writes=("a", "b"))

    @pytest.mark.heavy
    def test_on_the_embedded_model(self):
        run_embedded(code_actions, "Look up a fact about owls.", steps=2, tokens=48, tools=[World().lookup])


def run(pattern, *replies, **options):
    agent = Agent(ScriptedModel(*replies), pattern=pattern, journal=":memory:", **options)
    return agent, agent.run_sync("What is 6 times 7?", run_id=RUN)


bare = partial(pal, examples=())


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("def solution():\n    return 0", 0),
        ("```\nanswer = 42\n```", 42),
        (fenced("é = 6; (é *\n 7)  # the product"), 42),
        (fenced("print(6 * 7)"), 42),
        (fenced("print('It is', 6 * 7)"), "It is 42"),
        ("1. Run:\n   ```py\n   if True:\n       answer = [42]\n   answer\n   ```", [42]),
    ],
)
def test_pal_finds_the_programs_answer(reply, value):
    assert run(bare, reply)[1].value == value


def test_pal_links_each_repair_to_the_program_that_failed_its_test():
    agent, outcome = run(partial(bare, tests="assert answer % 2 == 0"), "It is 42!", "6 + 7", "6 * 7")
    first, second, third = graphs(agent.runs.events(RUN))["programs"].values()
    assert outcome.value == 42 and (second.parents, third.parents) == ((first.id,), (second.id,))
    assert "SyntaxError" in first.data["result"] and "AssertionError" in second.data["result"]


def test_pal_accepts_no_answer_that_its_tests_did_not_see():
    tested = partial(bare, tests="assert answer != 13", repairs=1)
    assert run(tested, "for n in [13]:\n    print(n)", "6 * 7")[1].value == 42


def test_pal_has_a_number_that_is_not_finite_mended():
    assert run(bare, "float('nan')", "print(-1e308 * 10)", "6 * 7")[1].value == 42
    assert run(bare, "'Infinity'")[1].value == "Infinity"


def test_pal_does_not_choose_between_programs_or_run_one_that_is_disowned():
    wrong, right = (fenced(f"def solution():\n    return {number}") for number in (41, 42))
    assert run(bare, wrong + right, f"I can't tell. {wrong}", right + fenced("print(solution())"))[1].value == 42


def test_pal_has_no_tools_and_gives_up_in_order():
    world = World()
    outcome = run(partial(bare, repairs=1), "x = 1", "record('a')", tools=world.tools)[1]
    assert outcome.why is Why.NO_ANSWER and "NameError" in outcome.detail and not world.wrote


def test_half_a_block_is_never_run():
    world = World()
    assert run(code_actions, "```python\nrecord('a')\n", "Done.", tools=world.tools)[1].value == "Done."
    assert not world.wrote


WRITE = "```python\nprint(record('a'))\n```"


@pytest.mark.parametrize(
    "recap",
    [
        f"It is **recorded**. This is what I ran:\n\n{WRITE}",
        'Done, with:\n```py\nrecord(text="a")\n```',
        "Recorded. To add another, you could run:\n```python\nrecord('b')\n```",
        WRITE,
    ],
)
def test_code_that_an_answer_quotes_is_not_run(recap):
    world = World()
    assert run(code_actions, WRITE, recap, "Done.", tools=world.tools)[1].value == "Done." and world.wrote == ["a"]


@pytest.mark.parametrize("advice", [f"You could run:\n{WRITE}", f"{WRITE}\nwould do it, but do not run it yet."])
def test_a_first_reply_that_has_words_beside_a_write_runs_only_once_the_block_comes_alone(advice):
    world = World()
    assert run(code_actions, advice, "Use record.", tools=world.tools)[1].value == "Use record." and not world.wrote
    run(code_actions, advice, WRITE, "Done.", tools=world.tools)
    assert world.wrote == ["a"]


def test_quoted_code_cannot_write_by_a_name_that_it_puts_together():
    world = World()
    run(code_actions, fenced("eval('rec' + 'ord(\"a\")')"), "No.", tools=world.tools)
    assert not world.wrote


@pytest.mark.parametrize("language", ["", "tool_code"])
def test_a_call_in_another_fence_is_neither_run_nor_the_answer(language):
    world = World()
    assert run(code_actions, WRITE.replace("python", language), "No.", tools=world.tools)[1].value == "No."
    assert not world.wrote


def test_advice_after_a_read_is_not_run():
    world, advice = World(), f"It is missing. You could run:\n{WRITE}\nShall I?"
    outcome = run(code_actions, fenced("lookup('a')"), advice, advice, advice, tools=world.tools)[1]
    assert (outcome.why, world.wrote) == (Why.NO_ANSWER, [])


def test_a_second_write_runs_once_it_is_plainly_meant():
    world, other = World(), WRITE.replace("'a'", "'b'")
    run(code_actions, WRITE, f"Now:\n{other}", other, WRITE, WRITE, "Done.", tools=world.tools)
    assert world.wrote == ["a", "b", "a"]


def first_prompt(pattern, **options):
    agent = run(pattern, "42", **options)[0]
    return (
        next(entry.event for entry in agent.runs.events(RUN) if type(entry.event).__name__ == "Prompted").added[-1].text
    )


def test_the_model_is_shown_nested_and_optional_types():
    class Address(BaseModel):
        postcode: str
        care_of: "Address | None" = None

    def ship(to: list[Address], rush: bool | None = None) -> None:
        """Ship it."""

    shown = "to: list[{'postcode': str, 'care_of': dict[str, object] | None (optional)}], rush: bool | None = None"
    assert f"ship({shown})  # Ship it." in first_prompt(code_actions, tools=[ship])


def test_the_modules_that_the_model_is_told_of_exist():
    def reply(messages):
        seen.append(messages[-1].text)
        return f"import {', '.join(MODULES) if len(seen) > 1 else 'numpy'}\nanswer = 1"

    seen = []
    assert Agent(FunctionModel(reply), pattern=bare).run_sync("go").value == 1
    assert ", ".join(MODULES) in seen[1]


def test_the_model_reads_a_denial_as_untrusted_output():
    rules = policy("others: allow\ntools: {record: {require: {shut: {check: 'False', say: The book is shut.}}}}")
    seen = []

    async def watched(run, task):
        value = await code_actions(run, task, prompts={"result": "Saw: {output}"})
        seen.extend(run.messages)
        return value

    run(watched, WRITE, "I cannot.", tools=World().tools, policy=rules)
    assert "record(text: str)  # Write a line" in seen[0].text
    assert seen[2].text.startswith("Saw:") and "The book is shut." in seen[2].text and not seen[2].parts[0].trusted
