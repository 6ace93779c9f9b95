from functools import partial

import pytest

from endstop import Agent, Budget, ToolCall, ToolError, UsageError, Why, tool
from endstop.memory import Memory
from endstop.patterns import atomic, react
from endstop.patterns.methods.reflexion import reflexion
from endstop.patterns.search import tree_of_thoughts
from endstop.testing import FunctionModel, call
from examples.search import slogan
from tests.patterns.helpers import verdict
from tests.patterns.search.puzzles import asks, solve
from tests.patterns.suite import Case, Suite, World, run_embedded

LESSON = "Multiply, and do not add."


def pupil(messages, act=None, lead=""):
    if asks(messages, "what to do differently"):
        return LESSON
    if asks(messages, "Does it do the task"):
        return verdict("correct" if "Answer: 42" in messages[-1].text else "incorrect")
    if asks(messages, "verdict"):
        return "sure"
    if act and messages[-1].role != "tool":
        return act
    return lead + ("42" if asks(messages, LESSON) else "13")


reader = partial(pupil, act=call("lookup", query="six"))
writer = partial(pupil, act=call("record", text="a"))


def check(run, task, answer):
    return answer == "42", "Too small."


class TestBare(Suite):
    case = Case(reflexion, reader, "42", offers_after=2)

    @pytest.mark.heavy
    def test_on_the_embedded_model(self):
        def unsaid_rule(run, task, answer):
            return "oven" in answer.lower(), 'It must use the word "oven".'

        outcome = run_embedded(partial(reflexion, evaluate=unsaid_rule, trials=2), slogan.TASK)
        assert outcome.value and outcome.usage.steps >= 3


@pytest.mark.heavy
class TestAroundASearchWithMemory(Suite):
    case = Case(
        None,
        partial(pupil, lead="Answer: "),
        "42",
        build=lambda world: {
            "pattern": partial(
                reflexion,
                pattern=partial(tree_of_thoughts, branching=1),
                evaluate=check,
                memory=Memory(":memory:", embedder=None),
            )
        },
        offers_after=1,
    )


@pytest.mark.parametrize(
    ("judged", "why"),
    [
        (verdict("incorrect", "Only the first step is correct"), Why.ANSWER_REJECTED),
        ("It does not crash.\n\ncorrect", Why.DONE),
        ("**Verdict: Correct**\n\nIt does the task.", Why.DONE),
        ("**Incorrect.** It is 84; only the first step is correct.", Why.NO_ANSWER),
        ("It is only partially correct.", Why.NO_ANSWER),
    ],
)
def test_the_judge_is_read_or_asked_again_and_never_guessed_at(judged, why):
    outcome = solve(reflexion, lambda messages: judged if asks(messages, "Does it do the task") else "48")[0]
    assert outcome.why is why and ("no usable reply" in outcome.detail) == (why is Why.NO_ANSWER)


def test_the_reflection_sees_the_calls_the_answer_and_the_feedback():
    seen = []
    pattern = partial(reflexion, evaluate=check)
    nodes = solve(pattern, lambda messages: seen.append(messages[-1].text) or reader(messages), tools=World().tools)[1]
    assert all(each in seen[2] for each in ("fact about six", "Answer: 13", "Too small."))
    assert [(node.status, node.data.get("lesson")) for node in nodes.values()] == [("failed", LESSON), ("passed", None)]


def test_when_every_trial_fails_the_best_is_offered_and_not_called_done():
    answers = iter(["1", "3", "2"])
    pattern = partial(reflexion, evaluate=lambda run, task, answer: int(answer) / 10)
    outcome = solve(pattern, lambda messages: LESSON if asks(messages, "It failed") else next(answers))[0]
    assert (outcome.why, outcome.value, outcome.usage.steps) == (Why.ANSWER_REJECTED, "3", 5)


def test_an_enclosing_budget_is_not_taken_for_a_failed_trial():
    def inside(run, task):
        return reflexion(run.scope(budget=Budget(steps=1)), task, evaluate=check)

    outcome = solve(inside, reader, tools=World().tools)[0]
    assert (outcome.why, outcome.usage.steps) == (Why.BUDGET_STEPS, 1)


def test_a_trial_that_wrote_is_not_repeated_unless_that_is_asked_for():
    world = World()
    outcome = solve(reflexion, writer, tools=world.tools)[0]
    assert outcome.why is Why.ANSWER_REJECTED and "made a write" in outcome.detail and world.wrote == ["a"]
    assert solve(partial(reflexion, retry_writes=True), writer, tools=world.tools)[0].value == "42"


def test_a_trial_whose_writes_were_undone_is_repeated():
    held = []

    @tool
    def release() -> None:
        held.pop()

    @tool(compensate=lambda *args, **kwargs: ToolCall("release", {}))
    def hold() -> None:
        held.append("seat")

    @tool
    def pay() -> None:
        raise ToolError("Declined.")

    def reply(messages):
        return pupil(messages, act=[call("hold")] if asks(messages, LESSON) else [call("hold"), call("pay")])

    outcome = solve(partial(reflexion, pattern=atomic(react)), reply, tools=[hold, release, pay])[0]
    assert (outcome.value, held) == ("42", ["seat"])


def test_lessons_and_repairs_are_linked_to_the_failure_and_help_a_later_run():
    memory = Memory(":memory:", embedder=None)
    pattern = partial(reflexion, evaluate=check, memory=memory)
    assert solve(pattern, pupil)[0].usage.steps == 3
    kept = {item.meta["reflexion"]: item for item in memory.items("published", kind="episodic")}
    failure, lesson, repair = kept["failure"], kept["lesson"], kept["repair"]
    assert "Answer: 13" in failure.text and "Answer: 42" in repair.text
    assert list(lesson.links) == [failure.id] and list(repair.links) == [failure.id, lesson.id]
    later = solve(pattern, pupil, "What is 7 times 6?")[0]
    assert (later.value, later.usage.steps) == ("42", 1)


def test_a_task_too_long_for_one_memory_still_leaves_its_lesson():
    pattern = partial(reflexion, evaluate=check, memory=Memory(":memory:", embedder=None))
    assert [solve(pattern, pupil, "Six sevens? " * 20_000)[0].usage.steps for _ in range(2)] == [3, 1]


def test_a_lesson_drawn_from_an_untrusted_tool_reaches_no_other_run():
    pattern = partial(reflexion, evaluate=check, memory=Memory(":memory:", embedder=None))
    assert [solve(pattern, reader, tools=World().tools)[0].usage.steps for _ in range(2)] == [5, 5]


def test_the_next_turn_sees_the_answer_that_passed():
    seen = []
    model = FunctionModel(lambda messages: seen.append([each.text for each in messages]) or pupil(messages))
    agent = Agent(model, pattern=partial(reflexion, evaluate=check))
    agent.send_sync(agent.run_sync("Six sevens?").run_id, "Again?")
    assert seen[3] == ["Six sevens?", "42", "Again?"]


@pytest.mark.parametrize("setting", [{"trials": 0}, {"window": 0}, {"enough": 0}, {"prompts": {"x": "y"}}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(UsageError, match=next(iter(setting)).rstrip("s")):
        solve(partial(reflexion, **setting), pupil)
