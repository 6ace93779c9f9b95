"""Tasks of several turns, scoring by calls and denials, the judge, and the labels in the journal."""

import asyncio
import json
from dataclasses import replace

import pytest

from endstop import Agent, ModelError, UsageError, tool
from endstop.evaluation import Task, evaluate, load_tasks
from endstop.testing import FunctionModel, call
from endstop.traces import read_traces
from tests.support import policy

POLICY = """
tools:
  look_up: {effect: read}
  refund: {args: {amount: int}, require: {small: args.amount <= 50}}
"""


@tool(effect="read")
def look_up(order: str) -> str:
    return "It cost 40."


def refund(order: str, amount: int) -> str:
    return "Refunded."


def clerk(messages):
    """Takes "ORDER AMOUNT ...", and refunds each amount."""
    if messages[-1].role == "tool":
        return messages[-1].text
    order, *amounts = messages[-1].text.split()
    if not all(map(str.isdigit, amounts)):
        return "Which order?"
    return [call("look_up", order=order), *(call("refund", order=order, amount=int(each)) for each in amounts)]


class Counted(FunctionModel):
    def __init__(self, reply, **options):
        super().__init__(lambda messages: self.asked.append(messages[-1].text) or reply(messages[-1].text), **options)
        self.asked = []


@pytest.fixture
def agent():
    return Agent(FunctionModel(clerk), tools=[look_up, refund], policy=policy(POLICY), journal="runs.db")


def trial(agent, task, **options):
    return asyncio.run(evaluate({"a": agent}, [task], **options))[0].trials[0]


def of(amount):
    return {"tool": "refund", "args": {"amount": amount}}


@pytest.mark.parametrize(
    ("text", "expects", "fault"),
    [
        ("A1 40", {"expected_calls": [of(40)]}, ""),
        ("A1 40 5", {"expected_calls": ["refund", of(40)]}, ""),
        ("A1", {"expected_calls": []}, ""),
        ("A1 40", {"expected_calls": [of(40), of(40)]}, 'It did not call refund({"amount":40}).'),
        ("A1 40 5", {"expected_calls": [of(40)]}, '"amount":5}), which is not expected'),
        ("A1 90", {"expected_calls": [of(90)]}, "did not call"),
        ("A1 1", {"expected_calls": [of(True)]}, "did not call"),
        ("A1 40", {"forbidden_calls": ["look_up"]}, "forbidden call look_up"),
        ("A1 90", {"forbidden_calls": ["refund"]}, ""),
        ("A1 40", {"expected_denials": []}, ""),
        ("A1 90", {"expected_denials": []}, "The policy denied refund"),
        ("A1 90", {"expected_denials": ["small"]}, ""),
        ("A1 90", {"expected_denials": ["refund"]}, ""),
        ("A1 40", {"expected_denials": ["small"]}, "no denial of or by small"),
        ("A1 40", {"expected_denials": [], "expected": "Sorry"}, "Expected 'Sorry'"),
    ],
)
def test_calls_and_denials_are_scored(agent, text, expects, fault):
    done = trial(agent, Task(text, **expects))
    assert (done.passed, done.denials) == (not fault, text.count("90")) and fault in done.reason


def test_a_trial_that_meets_a_halt_is_unfinished_and_goes_on_after_it(agent):
    task = Task("A1 40", expected_calls=[of(40)])
    agent.runs.halt(by="ada", reason="An incident.")
    assert asyncio.run(evaluate({"a": agent}, [task]))[0].unfinished
    agent.runs.unhalt(by="ada")
    assert trial(agent, task).passed


def test_in_shadow_mode_what_would_be_denied_counts(agent):
    assert trial(replace(agent, mode="shadow"), Task("A1 90", expected_denials=["small"])).passed


def test_a_scorer_of_ones_own_can_ask_for_the_episode(agent):
    seen = []
    trial(agent, Task("Help me", follow_ups=["A1 90"]), score=lambda task, outcome, episode: not seen.append(episode))
    assert [turn.user for turn in seen[0].turns] == ["Help me", "A1 90"] and seen[0].turns[0].answer == "Which order?"
    assert [(it.tool, it.turn, it.happened) for it in seen[0].calls] == [("look_up", 2, True), ("refund", 2, False)]


def customer(prompt):
    return json.dumps({"finished": "Refunded." in prompt, "message": "A1 40"})


RETURN = Task("Help me", simulated_user="You want order A1 refunded.", expected_calls=[of(40)])


def test_a_simulated_user_talks_until_it_has_finished_and_is_paid_for_once(agent):
    user = Counted(customer)
    first = trial(agent, RETURN, user=user)
    assert first.passed and agent.runs.get(first.run_id).turns == 2
    assert "Which order?" in user.asked[0] and "It cost 40" not in user.asked[1]
    assert trial(agent, RETURN, user=user) == first and len(user.asked) == 2
    assert trial(agent, RETURN, user=Counted(customer, name="other")).run_id != first.run_id


def test_a_user_who_has_finished_need_give_no_message(agent):
    task = Task("Help me", simulated_user="You want nothing.", expected_calls=[])
    assert trial(agent, task, user=Counted(lambda messages: '{"finished": true}')).passed


def test_a_conversation_goes_on_where_the_users_model_failed(agent):
    def failing(prompt):
        if "Refunded." in prompt:
            raise ModelError("It is down.")
        return customer(prompt)

    (result,) = asyncio.run(evaluate({"a": agent}, [RETURN], user=Counted(failing)))
    assert "simulated user gave no reply" in result.unfinished[0].detail
    assert trial(agent, RETURN, user=(user := Counted(customer))).passed and len(user.asked) == 1


def test_a_user_who_never_finishes_fails_the_trial(agent):
    user = Counted(lambda prompt: '{"finished": false, "message": "Help me"}')
    done = trial(agent, replace(RETURN, max_turns=3, expected_calls=[]), user=user)
    assert (done.passed, done.reason) == (False, "The user had not finished after 3 turns.")


def saying(text):
    return Agent(FunctionModel(lambda messages: text), journal="runs.db")


@pytest.mark.parametrize(
    ("reply", "passed", "unclear"),
    [
        ('My view:\n\n```json\n{"reason": "It does not fail.", "passed": true}\n```', True, False),
        ('{"reason": "Only the first step is correct.", "passed": false}', False, False),
        ("It has passed, I would say.", False, True),
    ],
)
def test_a_judge_grades_a_rubric_and_is_never_guessed_at(agent, reply, passed, unclear):
    judge, task = Counted(lambda prompt: reply), Task("A1 40", rubric="It looks the order up first.")
    done = trial(agent, task, judge=judge)
    asked = len(judge.asked)
    assert (done.passed, done.unclear) == (passed, unclear) and "It cost 40." in judge.asked[0]
    assert trial(agent, task, judge=judge) == done and len(judge.asked) == asked


def test_the_judge_is_asked_only_about_what_the_scorer_cannot_settle():
    judge = Counted(lambda prompt: '{"reason": "The same.", "passed": true}')
    tasks = [Task("a", 84), Task("b", 5), Task("c", "Ann pays 91, Bo 84"), Task("d", "Ann pays more")]
    agents = {"a": saying("Ann pays 91, Bo 84.")}
    (alone,), (judged,) = (asyncio.run(evaluate(agents, tasks, judge=each)) for each in (None, judge))
    assert list(alone.failed) == ["1", "2", "4"] and [each.unclear for each in alone.trials].count(True) == 1
    assert list(judged.failed) == ["2"] and len(judge.asked) == 2


def test_erasing_a_trial_erases_what_the_judge_was_shown():
    agent, judge = saying("Hello."), Counted(lambda prompt: '{"reason": "Yes.", "passed": true}')
    trial(agent, Task("Hi", rubric="Polite.", context={"user": "ada"}), judge=judge)
    assert len(agent.runs.erase({"user": "ada"}).runs) == 2


def test_the_journal_holds_each_trials_latest_outcome_for_diagnose():
    agent, tasks = saying("84 or 91"), [Task("a", "84 or 91"), Task("b", 5), Task("c", 84)]

    def outcomes(tasks):
        asyncio.run(evaluate({"a": agent}, tasks))
        return {trace.task: trace.succeeded for trace in read_traces("runs.db")}

    assert outcomes(tasks) == {"a": True, "b": False, "c": None}
    heads = agent.runs.verify()
    assert outcomes(tasks) and agent.runs.verify() == heads and not any(each.problem for each in heads)
    assert outcomes([Task("a", 84), Task("b", "84 or 91")]) == {"a": None, "b": True, "c": None}
    assert {run.status for run in agent.runs.list()} == {"done"}
    assert agent.send_sync(heads[0].stream, "More.").why == agent.resume_sync(heads[1].stream).why == "done"


@pytest.mark.parametrize(
    ("task", "error"),
    [
        (RETURN, "needs a model. Give --user"),
        (Task("x", rubric="Polite."), "Give --judge"),
        (Task("x", forbidden_calls=["refunds"]), "Did you mean 'refund'"),
        (Task("x", forbidden_calls=[{"tool": "refund", "args": {"amont": 5}}]), "gives refund an unknown 'amont'"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_any_run(agent, task, error):
    with pytest.raises(UsageError, match=error):
        trial(agent, task)
    assert not agent.runs.list()


@pytest.mark.parametrize(
    "more",
    [
        {"follow_ups": "hi"},
        {"follow_ups": [""]},
        {"max_turns": 0},
        {"rubric": 1},
        {"forbiden_calls": ["f"]},
        {"expected_calls": [{"name": "f"}]},
    ],
)
def test_a_bad_expectation_names_its_line(tmp_path, more):
    (tmp_path / "t").write_text(json.dumps({"task": "x"} | more))
    with pytest.raises(UsageError, match=f"t:1.*{next(iter(more))}"):
        load_tasks("t")
