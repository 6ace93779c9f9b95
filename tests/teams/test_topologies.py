from dataclasses import replace

import pytest

from endstop import Why, teams
from endstop.core.graphs import graphs
from endstop.teams import END, Role
from tests.patterns.suite import RUN, Case, Suite, run_embedded
from tests.teams.scripts import Held, answer, directing, picking, script, send, using

A, B, C = Role("a"), Role("b"), Role("c")
READER, WRITER = Role("reader", tools=["lookup"]), Role("writer", tools=["record"])
WORK = {"reader": using("lookup", "42", query="q"), "writer": using("record", "42", text="42")}


def proposing_then(payload, later):
    return lambda view: later(view) if view.by("propose") else payload


def dissenting(payload, against):
    return proposing_then(payload, picking(against))


def author(view):
    return using("record", "42", text="42")(view) if view.by("critique") else "41"


def critic(view):
    latest = view.by("propose")[-1]
    if latest["payload"] == "42":
        return send("accept", decision=latest["id"])
    return send("critique", "One short.", evidence=[latest["id"]])


def writing_first(member):
    return lambda view: member(view) if view.seen else using("record", member, text="42")(view)


class TestStar(Suite):
    team = teams.supervised(A, [READER, WRITER])
    case = Case(team, script(a=directing("reader", "writer"), **WORK), "42", writes=("42",), offers_after=3)


class TestNested(Suite):
    team = teams.supervised(A, [Role("group", pattern=teams.supervised(B, [WRITER]))])
    case = Case(team, script(a=directing("group"), b=directing("writer"), **WORK), "42", writes=("42",), offers_after=5)


class TestAssemblyLine(Suite):
    case = Case(
        teams.assembly_line([READER, WRITER, A]), script(a=answer, **WORK), "42", writes=("42",), offers_after=2
    )


class TestHandOff(Suite):
    reply = script(a=send("hand_off:writer"), writer=using("record", send("answer", "42"), text="42"))
    case = Case(teams.hand_off([A, B, WRITER]), reply, "42", writes=("42",), offers_after=1)


class TestPeerReview(Suite):
    reply = script(writer=author, a=critic, b=critic)
    case = Case(teams.peer_review(WRITER, [A, B]), reply, "42", writes=("42",), offers_after=1)


class TestDebate(Suite):
    reply = script(a=dissenting("41", "42"), writer=writing_first(dissenting("42", "41")), c=picking("42"))
    case = Case(teams.debate([A, WRITER], C), reply, "42", writes=("42",), offers_after=3)


class TestConsensus(Suite):
    right = proposing_then("42", picking("42"))
    reply = script(a=proposing_then("41", picking("41")), b=right, writer=writing_first(right))
    case = Case(teams.consensus([A, B, WRITER]), reply, "42", writes=("42",), offers_after=4)


class TestRolePlay(Suite):
    reply = script(
        c="Multiply 6 by 7.",
        a=lambda view: send("accept", decision=view.seen[-1]["id"]) if view.by("solve") else send("instruct"),
        **WORK,
    )
    case = Case(teams.role_play(A, WRITER, specifier=C), reply, "42", writes=("42",), offers_after=4)


class TestConversationGraph(Suite):
    team = teams.conversation_graph([A, WRITER], {"a": ["writer", END], "writer": ["a"]})
    reply = script(a=lambda view: answer(view) if view.seen else send("say"), **WORK)
    case = Case(team, reply, "42", writes=("42",), offers_after=3)


def test_workers_in_a_star_do_not_hear_each_other():
    held = Held(teams.supervised(A, [B, C]), {"a": directing("b", "c"), "b": "a secret", "c": "42"})
    assert "a secret" in held.shown("a")[-1] and "a secret" not in held.shown("c")[0]


def test_one_critique_sends_the_proposal_back_whoever_accepts():
    def lenient(view):
        return send("accept", decision=view.by("propose")[-1]["id"])

    held = Held(teams.peer_review(WRITER, [A, B, C]), {"writer": author, "a": lenient, "b": lenient, "c": critic})
    assert held.outcome.value == "42" and held.flow.count("writer propose") == 2


def test_a_debate_is_blind_and_unsigned():
    roles = {"a": dissenting("forty-one", "forty-two"), "b": dissenting("forty-two", "forty-one")}
    held = Held(teams.debate([A, B], C), roles | {"c": picking("forty-two")})
    assert held.flow == ["a propose", "b propose", "a dissent", "b dissent", "c verdict", "oversight ruling"]
    assert "forty-one" not in held.shown("b")[0]
    assert held.shown("c")[0].count('"from":"(hidden)"') == 4


@pytest.mark.parametrize("evasion", ["I agree with everyone.", picking("42")])
def test_there_is_no_verdict_without_every_dissent(evasion):
    evade = evasion if callable(evasion) else lambda view: evasion
    roles = {"a": dissenting("41", "42"), "b": proposing_then("42", evade), "c": picking("42")}
    held = Held(teams.debate([A, B], C), roles)
    assert held.outcome.why is Why.NO_ANSWER and not held.shown("c")


def test_a_split_vote_is_held_again_and_then_ends_with_no_answer():
    def stubborn(own):
        def vote(view):
            mine = [each for each in view.by("propose") if each["from"] != "(hidden)"]
            return picking(mine[-1]["payload"])(view) if "Vote for" in view.text else f"{own}, take {len(mine)}"

        return vote

    held = Held(teams.consensus([A, B]), {"a": stubborn("41"), "b": stubborn("42")})
    assert held.outcome.why is Why.NO_ANSWER and held.flow.count("oversight ruling") == 2


def test_a_voter_that_fails_abstains_and_its_seat_still_counts():
    right = proposing_then("42", picking("42"))
    roles = {"a": right, "b": right, "c": ""}
    assert Held(teams.consensus([A, B, C]), roles).outcome.value == "42"
    strict = teams.consensus([A, B, C], arbitration="unanimity/1", ballots=1)
    assert Held(strict, roles).outcome.why is Why.NO_ANSWER


def test_players_cannot_swap_roles_or_finish_before_a_solution():
    held = Held(teams.role_play(A, B), {"a": "Multiply.", "b": send("instruct", "You do it.")})
    assert held.flow == ["a instruct", "b failed"]
    assert Held(teams.role_play(A, B), {"a": send("accept", decision="m0")}).flow == ["a failed"]


SHORT = [replace(role, chars=24) for role in (A, B, C)]


@pytest.mark.heavy
@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda a, b, c: teams.supervised(a, [b], limit=1), id="star"),
        pytest.param(
            lambda a, b, c: teams.supervised(a, [Role("group", pattern=teams.supervised(b, [c], limit=1))], limit=1),
            id="nested",
        ),
        pytest.param(lambda a, b, c: teams.assembly_line([a, b]), id="assembly_line"),
        pytest.param(lambda a, b, c: teams.hand_off([a, b], limit=1), id="hand_off"),
        pytest.param(lambda a, b, c: teams.peer_review(a, [b], limit=1), id="peer_review"),
        pytest.param(lambda a, b, c: teams.debate([a, b], c), id="debate"),
        pytest.param(lambda a, b, c: teams.consensus([a, b], ballots=1), id="consensus"),
        pytest.param(lambda a, b, c: teams.role_play(a, b, limit=1), id="role_play"),
        pytest.param(lambda a, b, c: teams.conversation_graph([a, b], {"a": ["b"], "b": [END]}), id="graph"),
    ],
)
def test_on_the_embedded_model(make):
    events = []
    outcome = run_embedded(
        make(*SHORT), "What is 6 times 7?", steps=7, tokens=80, observer=lambda run_id, event: events.append(event)
    )
    sent = [node for node in graphs((0, 0, event) for event in events)["conversation"].values() if "cue" in node.data]
    print(outcome.why, repr(outcome.value), outcome.usage.steps, [node.label for node in sent])
    assert sent and outcome.run_id == RUN
    assert outcome.why in (Why.DONE, Why.DEADLOCK, Why.NO_ANSWER)
