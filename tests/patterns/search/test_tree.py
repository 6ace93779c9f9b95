from dataclasses import dataclass
from functools import partial

import pytest

from endstop import Agent, Budget, UsageError, Why
from endstop.patterns.search import Control, tree_of_thoughts
from endstop.testing import FunctionModel
from tests.patterns.helpers import verdict
from tests.patterns.search.puzzles import GREEDY, asks, doubling, ladder, section, solve
from tests.patterns.suite import Case, Suite, run_embedded

wide = partial(tree_of_thoughts, generate="propose", depth=4, beam=4)


def multiplier(messages):
    if asks(messages, "verdict"):
        return verdict("sure")
    if section(messages, "Steps so far:"):
        return '{"step": "So it is 36 and 6.", "final_answer": 42}'
    return '{"step": "6 times 7 is 6 times 6, and 6 more.", "final_answer": null}'


class TestBare(Suite):
    case = Case(tree_of_thoughts, multiplier, "42", offers_after=3)

    @pytest.mark.heavy
    @pytest.mark.slow
    def test_on_the_embedded_model(self):
        outcome = run_embedded(
            partial(tree_of_thoughts, depth=1, branching=1, control=GREEDY), "What is the capital of France?"
        )
        assert "Paris" in outcome.value


@pytest.mark.heavy
class TestDepthFirstWithVotes(Suite):
    case = Case(
        partial(tree_of_thoughts, order="depth", generate="propose", evaluate="vote"),
        lambda messages: verdict(2) if asks(messages, "Which choice") else "Answer: 41\nAnswer: 42",
        "42",
        offers_after=1,
    )


@pytest.mark.parametrize("order", ["breadth", "depth", "bandit"])
def test_one_setting_solves_two_unrelated_tasks(order):
    pattern = partial(wide, order=order)
    assert solve(pattern, ladder, "Turn cold into ward, a letter at a time.")[0].value == "cord card ward"
    assert solve(pattern, doubling, "Get from 3 to 14 by doubling or adding one.")[0].value == "6 7 14"


def test_a_beam_of_one_is_misled_where_depth_first_backtracks():
    assert solve(partial(wide, beam=1), ladder)[0].value == "I could not."
    outcome, nodes = solve(partial(wide, order="depth"), ladder)
    assert [node.label for node in nodes.values()][1:7] == ["bold", "cord", "bolt", "boat", "boats", "card"]
    found = outcome.value
    assert (found.quality, found.ending, found.complete, found.verified) == (1, "solved", True, False)
    assert [nodes[id].label for id in nodes[found.thought.id].data["sources"]][1:4] == ["cord", "card", "ward"]


def test_a_pruned_thought_is_not_built_on():
    nodes = solve(partial(wide, score=lambda run, task, thought: 0 if thought.text == "bold" else None), ladder)[1]
    assert nodes["1"].status == "pruned" and "bolt" not in [node.label for node in nodes.values()]


def test_an_answer_that_code_refutes_is_never_the_answer():
    outcome = solve(partial(wide, score=lambda run, task, thought: None if thought.answer is None else False), ladder)[
        0
    ]
    assert outcome.why is Why.NO_ANSWER and not outcome.value.complete


@pytest.mark.parametrize("steps", [2, 3, 50])
def test_neither_a_repeat_nor_a_short_budget_gets_an_answer_past_the_check(steps):
    def check(run, task, thought):
        return None if thought.answer is None else False

    assert solve(partial(tree_of_thoughts, score=check), multiplier, steps=steps)[0].why is not Why.DONE
    assert solve(partial(tree_of_thoughts, score=check), lambda _: "Answer: 1", steps=steps)[0].why is not Why.DONE


def test_a_small_budget_narrows_the_search_so_that_it_still_reaches_an_answer():
    def endless(messages):
        if asks(messages, "verdict"):
            return "likely"
        return "Answer: 42" if section(messages, "Steps so far:").count("\n") == 2 else "- a\n- b\n- c"

    whole = solve(wide, endless)[0].usage.steps
    for steps in (9, 15, 25):
        outcome = solve(wide, endless, steps=steps)[0]
        assert (outcome.why, outcome.value, outcome.value.quality) == (Why.DONE, "42", 0.5) and steps < whole


def test_a_budget_of_tokens_narrows_it_too():
    agent = Agent(FunctionModel(doubling), pattern=wide, budget=Budget(tokens=1200), journal=":memory:")
    outcome = agent.run_sync("Get from 3 to 14.")
    assert outcome.why is Why.DONE and outcome.usage.steps < solve(wide, doubling)[0].usage.steps


def test_its_own_budget_ends_with_the_best_answer_and_the_run_goes_on():
    async def costly(run, task, thought):
        await run.ask("One more call.")
        return 0.5

    pattern = partial(wide, score=costly, control=Control(budget=Budget(steps=2)))
    found = solve(pattern, lambda messages: "Answer: 1\nAnswer: 2")[0].value
    assert (found, found.quality, found.ending) == ("1", 0.5, "budget")


def test_a_resume_under_a_larger_budget_keeps_the_path_taken():
    agent = Agent(FunctionModel(multiplier), pattern=tree_of_thoughts, budget=Budget(steps=1), journal=":memory:")
    first = agent.run_sync("What is 6 times 7?")
    assert first.why is Why.BUDGET_STEPS and not first.value.complete and first.value.quality is None
    assert agent.resume_sync(first.run_id, budget=Budget(steps=50)).value == "42"
    assert agent.replay_sync(first.run_id).value == "42"


def test_the_answer_is_restated_to_fit_an_output_type():
    @dataclass
    class Product:
        value: int

    def reply(messages):
        return '{"value": 42}' if asks(messages, "not accepted") else multiplier(messages)

    assert solve(tree_of_thoughts, reply, output=Product)[0].value == Product(42)


def test_a_later_turn_sees_the_earlier_answer_and_none_of_the_search():
    seen = []
    model = FunctionModel(lambda messages: seen.append([each.text for each in messages[:-1]]) or multiplier(messages))
    agent = Agent(model, pattern=tree_of_thoughts, instructions="Be brief.", journal=":memory:")
    agent.send_sync(agent.run_sync("Six sevens?").run_id, "Again?")
    assert seen[-1] == ["Be brief.", "Six sevens?", "42"]


@pytest.mark.parametrize(
    "setting",
    [{"order": "width"}, {"generate": "x"}, {"evaluate": "x"}, {"depth": 0}, {"branching": None}, {"beam": 1.5},
     {"score": 3}, {"control": {}}],
)  # fmt: skip
def test_a_bad_setting_is_named(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        solve(partial(tree_of_thoughts, **setting), multiplier)


@pytest.mark.parametrize(
    "reply", ["**Answer: 42**", "So far so good. **Final answer:** 42", "### The answer is: **42**"]
)
def test_an_answer_in_markdown_comes_without_its_marks(reply):
    assert solve(tree_of_thoughts, lambda messages: "sure" if asks(messages, "verdict") else reply)[0].value == "42"


def test_a_list_is_read_by_its_items_and_a_reason_does_not_change_a_verdict():
    ways = "Certainly! Two ways.\n\n1. **Move Ann**\n   - frees Tuesday\n2. Move Bo\n\nBoth work."
    judged = "The meetings do not overlap.\n\nsure"
    nodes = solve(partial(wide, depth=1), lambda messages: judged if asks(messages, "verdict") else ways)[1]
    assert [(node.label, node.score) for node in nodes.values()][1:3] == [
        ("Move Ann\n- frees Tuesday", 1),
        ("Move Bo", 1),
    ]


@pytest.mark.parametrize("evaluate", ["value", "vote"])
def test_a_verdict_that_cannot_be_read_ends_the_turn(evaluate):
    def reply(messages):
        return "Sure!\n\nI doubt that 2 is likely" if asks(messages, "verdict") else "- a\n- b"

    outcome = solve(partial(wide, evaluate=evaluate), reply)[0]
    assert outcome.why is Why.NO_ANSWER and "could not be read" in outcome.detail
