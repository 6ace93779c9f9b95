"""What a member remembers, how its replies are read, typed roles, and agents as roles."""

import json
from dataclasses import dataclass, replace

import jsonschema
import pytest

from endstop import Agent, Guard, UsageError, Why, events, teams, tool
from endstop.patterns import atomic, chain_of_thought
from endstop.teams import Role, part
from endstop.testing import FunctionModel, ScriptedModel, call
from tests.patterns.suite import RUN
from tests.support import policy
from tests.teams.scripts import Held, answer, directing, script, send, using

A, B = Role("a"), Role("b")
READER = Role("reader", tools=["lookup"])


def remembering(view):
    return "I know it." if "fact about q" in view.text else call("lookup", query="q")


@pytest.mark.parametrize(("recall", "reads"), [(20, 1), (0, 3)])
def test_a_worker_is_shown_its_own_earlier_results_and_nobody_else_is(recall, reads):
    team = teams.supervised(A, [replace(READER, recall=recall), Role("other", tools=["lookup"])])
    held = Held(team, {"a": directing("reader", "other", "reader"), "reader": remembering, "other": "42"})
    assert held.agent.send_sync(RUN, "Again.").why is Why.DONE
    assert len(held.world.read) == reads + (not recall)
    assert "fact about q" not in "".join(held.shown("a") + held.shown("other"))


def test_a_turn_that_recalled_a_result_can_be_played_alone():
    team = teams.supervised(A, [READER])
    held = Held(team, {"a": directing("reader", "reader"), "reader": remembering})
    again = replace(held.agent, pattern=part(team, held.entries, [held.nodes[4].id])).run_sync("Replay.")
    assert again.value[0]["payload"] == "I know it."


def test_what_is_recalled_is_bounded_and_says_where_it_is_cut():
    @tool(effect="read")
    def long(n: int) -> str:
        return f"page {n} " + "x" * 9000

    def reader(view):
        return "Done." if view.results or view.by("report") else [call("long", n=n) for n in range(9)]

    team = teams.supervised(A, [Role("b", tools=["long"])])
    shown = Held(team, {"a": directing("b", "b"), "b": reader}, tools=[long]).shown("b")[-1]
    assert shown.count('"cut":true') == 4 and len(shown) < 22_000


FRAMED = """
tools:
  lookup: {effect: read}
frames:
  main: {tools: [study]}
  study: {tools: [lookup], leave: {args: {gist: str}}}
"""


def test_of_a_sub_task_only_its_result_is_recalled():
    def reply(messages):
        if messages[0].text.startswith("You are doing"):
            return call("leave_study", gist="the gist") if messages[-1].role == "tool" else call("lookup", query="q")
        return script(
            a=directing("b", "b"), b=lambda view: "Ok." if len(view.seen) > 1 else using("study", "Ok.")(view)
        )(messages)

    @tool(effect="read")
    def lookup(query: str) -> str:
        return "an inner page"

    team = teams.supervised(A, [Role("b", tools=["study"])])
    agent = Agent(FunctionModel(reply), tools=[lookup], policy=policy(FRAMED), pattern=team, journal=":memory:")
    assert agent.run_sync("Go.", run_id=RUN).why is Why.DONE
    journal = str([each.event for each in agent.runs.events(RUN) if isinstance(each.event, events.Prompted)][-2])
    assert "the gist" in journal and "an inner page" not in journal


MESSAGE = json.dumps(send("answer", "42"))


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        (f"Sure! Here is my message:\n\n```json\n{MESSAGE}\n```\n\nI hope that helps.", "42"),
        (f"<think>Easy.</think>\n**{MESSAGE}**", "42"),
        (f"{MESSAGE}\n\nOr rather:\n\n{json.dumps(send('answer', '41'))}", None),
        ("I will answer 42.", None),
    ],
)
def test_a_message_is_read_through_markdown_and_never_guessed_at(reply, value):
    assert Held(teams.hand_off([A, B]), {"a": reply}).outcome.value == value


@pytest.mark.parametrize(("reply", "value"), [('It is {"n": 42}.', 'It is {"n": 42}.'), ('{"payload": "4', None)])
def test_plain_text_may_hold_json_but_a_broken_message_is_not_passed_on(reply, value):
    assert Held(teams.assembly_line([A, B]), {"a": "Go.", "b": reply}).outcome.value == (value or "Go.")


@dataclass
class Line:
    amount: int


@dataclass
class Bill:
    lines: list[Line]


BILL = {"lines": [{"amount": 42}]}


@tool(effect="read")
def price(item: str) -> int:
    return 42


def billing(*replies, **options):
    options = {"name": "billing", "instructions": "You bill.", "tools": [price], "output": Bill, **options}
    return Agent(ScriptedModel(*replies), **options)


def test_an_agent_is_a_role_with_its_own_model_tools_and_output_type():
    member = billing(call("price", item="tea"), "It costs 42.", f"Here it is:\n\n```json\n{json.dumps(BILL)}\n```")
    held = Held(teams.supervised(A, [member]), {"a": directing("billing")})
    assert json.loads(held.outcome.value) == BILL and held.messages[2]["calls"][0]["tool"] == "price"
    proposed = [each.event for each in held.entries if isinstance(each.event, events.Proposed)]
    assert [each.actor for each in proposed] == ["billing"]
    assert held.agent.replay_sync(RUN) == held.outcome


def test_the_teams_policy_gates_an_agent_in_it():
    rules = policy("others: allow\ntools:\n  price: {effect: read, require: {not-billing: actor != 'billing'}}")
    member = billing(call("price", item="tea"), json.dumps(BILL), policy=rules)
    held = Held(teams.assembly_line([member, A]), {"a": "Done."}, policy=rules)
    assert held.messages[1]["calls"][0]["status"] == "denied"


@pytest.mark.parametrize(("output", "value"), [(None, BILL), (Bill, Bill([Line(42)]))])
def test_a_typed_roles_answer_is_the_teams_value(output, value):
    member = billing("Tea is 42.", json.dumps(BILL), pattern=chain_of_thought, tools=[])
    assert Held(teams.assembly_line([A, member]), {"a": "Bill it."}, output=output).outcome.value == value


def test_a_typed_role_that_chooses_an_act_gives_its_type_only_where_it_answers():
    def typed(view):
        return send("answer", BILL if view.tries else "Forty-two.") if view.seen else send("hand_off:b", "Yours.")

    held = Held(teams.hand_off([Role("a", output=Bill), B]), {"a": typed, "b": send("hand_off:a")})
    assert held.outcome.value == BILL and held.flow == ["a hand_off", "b hand_off", "a answer"]
    schema = next(each.event for each in held.entries if isinstance(each.event, events.Prompted)).options.schema
    jsonschema.validate(send("answer:user", BILL), schema)


def test_a_role_that_never_gives_its_type_fails_and_the_supervisor_is_told():
    held = Held(teams.supervised(A, [Role("b", output=Bill, restarts=0)]), {"a": directing("b"), "b": "Lots."})
    assert held.flow == ["a assign", "b failed", "a answer"] and "did not fit its type" in held.outcome.value


@pytest.mark.parametrize(
    "nest", [lambda team: team, atomic, lambda team: teams.supervised(B, [Role("g", pattern=team)])]
)
@pytest.mark.parametrize("own", [{"guards": [Guard()]}, {"policy": policy("tools: {price: {effect: read}}")}])
def test_an_agent_that_would_lose_a_protection_is_refused(nest, own):
    with pytest.raises(UsageError, match=f"As a role, billing .* its own {next(iter(own))}"):
        Agent(ScriptedModel(), pattern=nest(teams.assembly_line([billing(**own), A])))


def test_an_agent_in_a_team_that_a_wrapper_hides_does_not_run_unchecked():
    team = teams.assembly_line([billing(guards=[Guard()], tools=[]), A])

    async def wrapper(run, task):
        return await team(run, task)

    with pytest.raises(UsageError, match="could not be checked"):
        Held(wrapper, {"a": answer})


def test_mistakes_are_named():
    with pytest.raises(UsageError, match="needs a name"):
        teams.assembly_line([Agent(ScriptedModel()), A])
    with pytest.raises(UsageError, match="instructions"):
        Role.of(billing(instructions=lambda context: "You bill."))
    with pytest.raises(UsageError, match="no JSON form"):
        Role("a", output=Guard)
    with pytest.raises(UsageError, match="Two tools are named 'price'"):
        Agent(ScriptedModel(), tools=[tool(lambda: 1, name="price")], pattern=teams.assembly_line([billing(), A]))
    assert Role.of(billing(), name="till", window=2).tools == ("price",)


def test_what_members_say_to_each_other_is_not_streamed_to_the_user():
    seen = []
    agent = Agent(FunctionModel(script(a="A secret.", b="42")), pattern=teams.assembly_line([A, B]), journal=":memory:")
    assert agent.run_sync("Go.", on_event=seen.append).value == "42"
    assert "secret" not in "".join(each.text for each in seen if isinstance(each, events.TextDelta))
