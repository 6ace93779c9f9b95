"""Every pattern that takes another, around every other, under an output type."""

import json
from functools import partial

import pytest

from endstop import Budget, UsageError, Why, patterns, teams
from endstop.core.outcome import Stop
from endstop.kernel.guard import Guard, Verdict
from endstop.memory import Memory
from endstop.teams import Role
from endstop.testing import FunctionModel, call
from tests.patterns.helpers import by_words, listening
from tests.patterns.suite import RUN, Case
from tests.teams.scripts import Held, directing

LOOKUP = call("lookup", query="six")
REPLIES = {
    "needs_change": {"feedback": "Good.", "needs_change": False},
    "Plan every step": {"steps": [{"reason": "", "tool": "lookup", "args": {"query": "six"}}]},
    "sub-tasks": {"subtasks": [{"task": "Multiply.", "expert": "general"}]},
    "alternatives for the next": {"steps": ["Multiply."]},
    "Is this result sound": {"reason": "", "sound": True},
    "Call a tool if": "Final answer: 42",
    "Does it do the task": "correct",
    "verdict": "sure",
    "Write the next step": "Answer: 42",
    "follow_up": "So the final answer is: 42",
}


def obliging(messages):
    reply = next((reply for words, reply in REPLIES.items() if words in messages[-1].text), "42")
    return reply if isinstance(reply, str) else json.dumps(reply)


def in_team(pattern, name):
    return teams.assembly_line([Role(name, pattern=pattern, tools=["lookup"]), Role(f"{name}-clerk")])


OUTER = {
    "consistency": lambda inner: partial(patterns.self_consistency, pattern=inner, samples=2),
    "refine": lambda inner: partial(patterns.self_refine, pattern=inner),
    "reflexion": lambda inner: partial(patterns.reflexion, pattern=inner),
    "mrkl": lambda inner: partial(patterns.mrkl, fallback=inner),
    "atomic": patterns.atomic,
    "team": partial(in_team, name="outer"),
}
NAMES = "chain_of_thought deliberate graph_of_thoughts lats mrkl react reflexion rewoo self_ask self_consistency"
INNER = {name: getattr(patterns, name) for name in [*NAMES.split(), "self_refine", "tree_of_thoughts"]}
INNER["team"] = in_team(patterns.direct, "inner")


@pytest.mark.parametrize("inner", INNER)
@pytest.mark.parametrize("outer", ["team", *(pytest.param(name, marks=pytest.mark.heavy) for name in list(OUTER)[:-1])])
def test_each_nests_in_each(outer, inner):
    case = Case(OUTER[outer](INNER[inner]), obliging, 42)
    _, agent, outcome = case.run(output=int)
    case.check(outcome)
    assert agent.replay_sync(RUN) == outcome


def looking_up(messages):
    if "It failed" in messages[-1].text:
        return "Try again."
    return obliging(messages) if messages[-1].role == "tool" or "Does it do" in messages[-1].text else LOOKUP


def sixth_time_lucky(run, task, answer):
    return len(run.calls) == 6


@pytest.mark.parametrize(
    "pattern",
    [
        partial(patterns.self_consistency, pattern=patterns.react, samples=7),
        partial(patterns.reflexion, trials=6, evaluate=sixth_time_lucky),
        teams.assembly_line([Role(name, tools=["lookup"]) for name in "abcdef"]),
    ],
)
def test_attempts_that_each_make_the_same_read_are_not_taken_for_a_loop(pattern):
    case = Case(pattern, looking_up, "42")
    case.check(case.run(budget=Budget(steps=17))[2])  # so few that the samples come in waves


def test_a_loop_within_an_attempt_and_a_write_repeated_by_each_are_still_stopped():
    assert Case(patterns.reflexion, lambda _: LOOKUP, None).run()[2].why is Why.NO_PROGRESS
    line = teams.assembly_line([Role(name, tools=["record"]) for name in "abcdef"])
    case = Case(line, lambda messages: "42" if messages[-1].role == "tool" else call("record", text="x"), None)
    assert case.run()[2].why is Why.NO_PROGRESS


def test_a_trial_sees_no_call_of_a_branch_beside_it():
    async def beside(run, task):
        return (await run.gather(patterns.reflexion(run, task), run.call("lookup", query="a secret")))[0]

    script, prompts = listening(obliging)
    case = Case(beside, script, "42")
    case.check(case.run()[2])
    assert not any("secret" in message.text for prompt in prompts for message in prompt)


def ending_once(why):
    endings = [Stop(why, "It led nowhere.")]

    async def pattern(run, task):
        if endings:
            raise endings.pop()
        return "42"

    return pattern


@pytest.mark.parametrize("outer", ["consistency", "reflexion"])
@pytest.mark.parametrize(("why", "ends"), [(Why.DEADLOCK, Why.DONE), (Why.SAFE_HALT, Why.SAFE_HALT)])
def test_a_dead_end_costs_one_attempt_and_a_halt_ends_them_all(outer, why, ends):
    assert Case(OUTER[outer](ending_once(why)), obliging, None).run()[2].why is ends


class Stopper(Guard):
    async def on_call(self, run, call):
        return Verdict("stop", "No.")


@pytest.mark.parametrize("outer", ["consistency", "reflexion", "team"])
def test_no_pattern_carries_on_after_a_guard_stops_the_one_inside(outer):
    world, _, outcome = Case(OUTER[outer](patterns.react), looking_up, None).run(guards=[Stopper()])
    assert outcome.why is Why.BLOCKED and world.asked <= 2


@pytest.mark.parametrize("why", [Why.ANSWER_REJECTED, Why.BLOCKED])
def test_a_supervisor_hears_of_a_worker_whose_pattern_gave_up_and_can_ask_again(why):
    team = teams.supervised(Role("boss"), [Role("hand", pattern=ending_once(why))])
    held = Held(team, {"boss": directing("hand", "hand")})
    assert held.flow == ["boss assign", "hand failed", "boss assign", "hand report", "boss answer"]


@pytest.mark.parametrize("outer", ["atomic", "reflexion"])
def test_a_wrapped_team_in_a_role_keeps_its_tools_and_its_names(outer):
    group = Role("group", pattern=OUTER[outer](in_team(patterns.react, "reader")))
    world, _, outcome = Case(teams.assembly_line([group, Role("clerk")]), looking_up_if_able, None).run()
    assert (outcome.value, world.read) == ("42", ["six"])
    with pytest.raises(UsageError, match="Two roles are named 'reader'"):
        teams.assembly_line([group, Role("reader")])


def looking_up_if_able(messages):
    return looking_up(messages) if messages[0].text.startswith("You are reader,") else obliging(messages)


def test_rag_with_a_judge_works_in_a_team_that_has_a_role_of_that_name():
    memory = Memory(":memory:", embedder=None)
    memory.add("6 times 7 is 42.", "tables.md")
    cited = '{"citations": [{"passage": 1, "quote": "is 42"}], "answer": "42"}'
    rag = partial(patterns.rag, memory=memory, judge=FunctionModel(lambda _: '{"choice": "yes"}'))
    team = teams.assembly_line([Role("reader", pattern=rag), Role("judge")])
    case = Case(team, by_words(("Passages", cited), ("", "42")), "42")
    case.check(case.run()[2])


@pytest.mark.parametrize(
    ("name", "option"),
    [("reflexion", "pattern"), ("self_consistency", "pattern"), ("rewoo", "plan"), ("mrkl", "experts")],
)
def test_a_name_in_place_of_the_thing_is_refused(name, option):
    with pytest.raises(UsageError, match=f"`{option}` is"):
        Case(partial(getattr(patterns, name), **{option: "react"}), obliging, None).run()


def test_a_search_carries_any_text_and_a_team_takes_no_null_for_text():
    assert Case(patterns.lats, lambda _: "\ud800\nsure", None).run()[2].value == "\ud800\nsure"
    line = teams.assembly_line([Role("a"), Role("b")])
    assert Case(line, lambda _: '{"payload": null}', None).run()[2].why is Why.NO_ANSWER
