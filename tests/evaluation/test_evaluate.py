import asyncio
from dataclasses import replace
from functools import partial

import pytest

from endstop import Agent, Budget, Price, Usage, UsageError, Why
from endstop.core.model import ModelError
from endstop.evaluation import SCORERS, Result, Task, Trial, evaluate, load_tasks
from endstop.patterns import chain_of_thought, direct
from endstop.testing import FunctionModel

TASKS = [Task(f"Double {n}", 2 * n) for n in (1, 2, 3)]


class Doubler(FunctionModel):
    def __init__(self):
        super().__init__(self.reply, price=Price(1, 1))
        self.asked, self.busy, self.most, self.down = 0, 0, 0, ""

    async def reply(self, messages):
        self.asked, self.busy = self.asked + 1, self.busy + 1
        self.most = max(self.most, self.busy)
        await asyncio.sleep(0.002)
        self.busy -= 1
        if messages[0].text == self.down:
            raise ModelError("It is down.")
        return f"It is {2 * int(messages[0].text.split()[1])}."


@pytest.fixture
def agent():
    return Agent(Doubler(), pattern=direct, journal="runs.db")


def one(agent, tasks=TASKS, **options):
    return asyncio.run(evaluate({"a": agent}, tasks, **options))[0]


def test_each_task_runs_k_times_and_no_more_at_once_than_asked(agent):
    result = one(agent, [*TASKS, Task("Double 4", 9)], k=2, concurrency=3)
    assert (result.passes, result.pass_rate) == ({"1": 2, "2": 2, "3": 2, "4": 0}, 0.75)
    assert (agent.model.asked, agent.model.most, result.per_success("steps")) == (8, 3, 8 / 6)
    assert result.per_success("cost") == pytest.approx(result.per_success("tokens") / 1e6)


def test_only_what_is_new_or_unfinished_runs_again(agent):
    agent.model.down = "Double 2"
    assert one(agent).whys == {"done": 2, "model_error": 1}
    agent.model.down, agent.model.asked = "", 0
    again = one(agent, [Task("Double 9", 18), *reversed(TASKS)])
    assert (again.pass_rate, again.unfinished, agent.model.asked) == (1, [], 2)
    assert one(agent, [replace(TASKS[0], expected=5)]).pass_rate == 0 and agent.model.asked == 2
    assert one(agent, name="fresh").pass_rate == 1 and agent.model.asked == 5


def test_an_interrupted_evaluation_keeps_the_steps_that_it_paid_for(agent):
    agent = replace(agent, pattern=chain_of_thought)

    async def interrupted():
        work = asyncio.ensure_future(evaluate({"a": agent}, TASKS, concurrency=1))
        while agent.model.asked < 4:
            await asyncio.sleep(0)
        work.cancel()
        await asyncio.wait([work])

    asyncio.run(interrupted())
    assert one(agent).pass_rate == 1 and agent.model.asked == 6 + 1  # only the call in flight is made again


@pytest.mark.parametrize(
    "change",
    [{"pattern": partial(direct, prompts={"question": "{task} please"})}, {"budget": Budget(steps=9)}],
)
def test_a_changed_agent_is_never_scored_on_old_runs(agent, change):
    one(agent)
    changed = replace(agent, **change)
    assert one(changed) == one(changed) and agent.model.asked == 6


def test_a_best_answer_so_far_does_not_pass(agent):
    result = one(replace(agent, pattern=chain_of_thought, budget=Budget(steps=1)))
    assert (result.trials[0].value, result.pass_rate, result.whys) == ("It is 2.", 0, {"budget_steps": 3})
    assert result.per_success("cost") is None


def test_a_pattern_that_raises_fails_its_trial_alone(agent):
    async def fragile(run, task):
        return await direct(run, task) if task != "Double 2" else 1 / 0

    for _ in range(2):
        result = one(replace(agent, pattern=fragile))
        assert result.whys == {"done": 2, "error": 1} and "ZeroDivisionError" in result.unfinished[0].detail


def test_copies_of_a_task_are_separate_runs(agent):
    assert len({trial.run_id for trial in one(agent, TASKS[:1] * 3).trials}) == 3


@pytest.mark.parametrize(
    ("tasks", "options", "error"),
    [
        ([], {}, "at least one task"),
        (TASKS, {"k": 0}, "k from 1"),
        ([Task("x")], {}, "expects nothing"),
        ([Task("x", "y")], {"score": SCORERS["number"]}, "no number"),
        ([Task("x", 1, id="a"), Task("y", 1, id="a")], {}, "Two tasks"),
        (TASKS, {"score": lambda task, outcome: 0.5}, "not True or False"),
        (TASKS, {"score": lambda task, outcome: task.data["gold"]}, "KeyError"),
    ],
)
def test_mistakes_are_named(agent, tasks, options, error):
    with pytest.raises(UsageError, match=error):
        one(agent, tasks, **options)


def result_of(passes, k=1):
    trials = [
        Trial(str(at), n, "", n < won, Why.DONE, None, "", Usage()) for at, won in enumerate(passes) for n in range(k)
    ]
    return Result("", k, tuple(trials))


def test_the_statistics_match_their_definitions():
    assert result_of([1] * 8 + [0] * 2).interval == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert result_of([0] * 10).interval == pytest.approx((0, 0.2775), abs=1e-4)
    assert result_of([4] * 8 + [0] * 2, k=4).interval == result_of([1] * 8 + [0] * 2).interval
    assert result_of([3, 2, 0], k=3).pass_hat == pytest.approx({1: 5 / 9, 2: 4 / 9, 3: 1 / 3})
    assert result_of([1] * 8 + [0, 0, 1]).against(result_of([0] * 8 + [1, 1, 1])) == (8, 2, 112 / 1024)
    assert result_of([1]).against(result_of([1])) == (0, 0, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", ['{"question": "é", "answer": 0, "id": 7}\r\n\r\n', '[\n{"task": "é", "expected": 0, "id": "7"}\n]']
)
def test_a_file_is_read_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "t").write_text(text, encoding)
    assert [(task.text, task.expected, task.id) for task in load_tasks("t")] == [("é", 0, "7")]


@pytest.mark.parametrize(
    "line", ['{"task": ', '"text"', '{"tsak": "x"}', '{"task": 3}', '{"task": "x", "context": "y"}']
)
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "t").write_text(f'{{"task": "x"}}\n{line}\n')
    with pytest.raises(UsageError, match="t:2"):
        load_tasks("t")
