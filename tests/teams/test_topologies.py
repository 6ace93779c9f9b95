from dataclasses import replace

import pytest

from endstop import Diverged, ModelError, Why, events, teams
from endstop.core.note_graphs import graphs
from endstop.teams import END, Role
from endstop.testing import FunctionModel
from tests.patterns.suite import RUN, Case, Suite, run_embedded
from tests.teams.scripts import Held, answer, directing, picking, script, send, using

A, B, C = Role("a"), Role("b"), Role("c")
READER, WRITER = Role("reader", tools=["lookup"]), Role("writer", tools=["record"])
WORK = {"reader": using("lookup", "42", query="q"), "writer": using("record", "42", text="42")}


def proposing_then(payload, later):
    return lambda view: later(view) if view.by("propose") else payload


def dissenting(payload, against, revised=None):
    def debater(view):
        if "best objection" in view.text:
            return picking(against)(view)
        if "Answer the objections" in view.text:
            return "I stand by it."
        return revised if revised and view.seen else payload

    return debater


def verdict(payload):
    return picking(payload, act="verdict")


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
        teams.assembly_line([READER, WRITER, A]),
        script(a=lambda view: view.seen[-1]["payload"], **WORK),
        "42",
        writes=("42",),
        offers_after=2,
    )


class TestHandOff(Suite):
    reply = script(a=send("hand_off:writer"), writer=using("record", send("answer", "42"), text="42"))
    case = Case(teams.hand_off([A, B, WRITER]), reply, "42", writes=("42",), offers_after=1)


class TestPeerReview(Suite):
    reply = script(writer=author, a=critic, b=critic)
    case = Case(teams.peer_review(WRITER, [A, B]), reply, "42", writes=("42",), offers_after=1)


class TestDebate(Suite):
    reply = script(a=dissenting("41", "42"), writer=writing_first(dissenting("42", "41")), c=verdict("42"))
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


def test_a_critic_is_asked_for_its_reasons_before_its_verdict():
    held = Held(teams.peer_review(WRITER, [A]), {"writer": author, "a": critic})
    asked = next(it.event for it in held.entries if isinstance(it.event, events.Prompted) and it.event.actor == "a")
    assert list(asked.options.schema["properties"])[:2] == ["payload", "act"]


def test_a_debate_is_blind_and_unsigned():
    roles = {"a": dissenting("forty-one", "forty-two"), "b": dissenting("forty-two", "forty-one")}
    held = Held(teams.debate([A, B], C), roles | {"c": verdict("forty-two")})
    acts = [f"{side} {act}" for act in ("propose", "dissent", "rebut", "propose") for side in "ab"]
    assert held.flow == [*acts, "c verdict", "oversight ruling"]
    assert "forty-one" not in held.shown("b")[0]
    assert held.shown("c")[0].count('"from":"(hidden)"') == 8


def test_the_referee_picks_among_revised_proposals_only():
    roles = {"a": dissenting("41", "40", revised="42"), "b": dissenting("40", "41")}
    assert Held(teams.debate([A, B], C), roles | {"c": verdict("42")}).outcome.value == "42"
    assert Held(teams.debate([A, B], C), roles | {"c": verdict("41")}).outcome.why is Why.NO_ANSWER
    twice = Held(teams.debate([A, B], C, revisions=2), roles | {"a": dissenting("41", "40"), "c": verdict("40")})
    assert twice.outcome.value == "40" and twice.flow.count("a rebut") == 2


@pytest.mark.parametrize(("act", "why"), [({"act": "reject"}, Why.ANSWER_REJECTED), ({}, Why.NO_ANSWER)])
def test_a_proposal_that_the_referee_calls_wrong_is_never_the_answer(act, why):
    ruling = {"payload": "Both are wrong. It is 42.", "decision": "m7", "evidence": ["m7"], **act}
    outcome = Held(
        teams.debate([A, B], C), {"a": dissenting("41", "40"), "b": dissenting("40", "41"), "c": ruling}
    ).outcome
    assert outcome.why is why
    assert not act or (outcome.value is None and "It is 42." in outcome.detail)


def test_a_debate_that_began_without_revisions_is_left_unchanged_and_goes_on_without():
    def referee(view):
        raise ModelError("It is down.")

    roles = {"a": dissenting("41", "42"), "b": dissenting("42", "41"), "c": referee}
    held = Held(teams.debate([A, B], C, revisions=0), roles)
    heads, agent = held.agent.runs.verify(), replace(held.agent, model=FunctionModel(script(c=verdict("42"))))
    with pytest.raises(Diverged, match="asks for something else"):
        replace(agent, pattern=teams.debate([A, B], C)).resume_sync(RUN)
    assert agent.runs.verify() == heads and agent.resume_sync(RUN).value == "42"


def both(view):
    also = [send("assign:writer", "Write it.")]
    return answer(view) if view.by("report") else send("assign:reader", "Read it.", also=also)


class TestParallelStar(Suite):
    case = Case(teams.supervised(A, [READER, WRITER]), script(a=both, **WORK), "42", writes=("42",))


def test_workers_that_are_assigned_together_work_at_once_and_hear_only_their_own_assignment():
    held = Held(teams.supervised(A, [READER, WRITER]), {"a": both, **WORK})
    assert held.flow == ["a assign", "a assign", "reader report", "writer report", "a answer"]
    assert "Write it." in held.shown("writer")[0] and "Read it." not in held.shown("writer")[0]
    actors = [each.event.actor for each in held.entries if isinstance(each.event, events.Prompted)]
    assert actors[1:3] == ["reader", "writer"]  # the reader's turn takes two model calls


@pytest.mark.parametrize("also", [[send("assign:b")], [send("answer")], [send("assign:d")], ["assign:c"], "c"])
def test_only_open_parallel_rows_go_together_and_each_once(also):
    held = Held(teams.supervised(A, [B, C]), {"a": send("assign:b", also=also)})
    assert held.flow == ["a failed"]


def test_the_supervisor_hears_of_one_workers_failure_beside_the_others_report():
    held = Held(teams.supervised(A, [Role("reader"), Role("writer")]), {"a": both, "reader": "", "writer": "42"})
    assert held.flow[2:] == ["reader failed", "writer report", "a answer"] and held.outcome.value == "42"


@pytest.mark.parametrize(("options", "second"), [({}, ["b"]), ({"lasting": False}, ["a", "b"])])
def test_a_hand_off_lasts_until_the_task_is_handed_on_again(options, second):
    def specialist(view):
        return send("hand_off:c") if "task: Something else" in view.text else send("answer", "From b.")

    roles = {"a": send("hand_off:b"), "b": specialist, "c": send("answer", "From c.")}
    held = Held(teams.hand_off([A, B, C], **options), roles)

    def speakers(text):
        held.prompts.clear()
        assert held.agent.send_sync(RUN, text).why is Why.DONE
        return [prompt[0].text.removeprefix("You are ")[0] for prompt in held.prompts]

    assert speakers("And 6 times 8?") == second and 'the assistant said: "From b."' in held.shown("b")[0]
    assert speakers("Something else") == [*second, "c"]
    assert speakers("More") == (["a", "b"] if options else ["c"])
    assert held.agent.replay_sync(RUN).why is Why.DONE


@pytest.mark.parametrize("evasion", ["I agree with everyone.", picking("42")])
def test_there_is_no_verdict_without_every_dissent(evasion):
    evade = evasion if callable(evasion) else lambda view: evasion
    roles = {"a": dissenting("41", "42"), "b": proposing_then("42", evade), "c": verdict("42")}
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
        pytest.param(lambda a, b, c: teams.debate([a, b], c, revisions=0), id="debate"),
        pytest.param(lambda a, b, c: teams.consensus([a, b], ballots=1), id="consensus"),
        pytest.param(lambda a, b, c: teams.role_play(a, b, limit=1), id="role_play"),
        pytest.param(lambda a, b, c: teams.conversation_graph([a, b], {"a": ["b"], "b": [END]}), id="graph"),
    ],
)
@pytest.mark.slow
def test_on_the_embedded_model(make):
    events = []
    outcome = run_embedded(
        make(*SHORT), "What is 6 times 7?", steps=7, tokens=80, observer=lambda run_id, event: events.append(event)
    )
    sent = [node for node in graphs((0, 0, event) for event in events)["conversation"].values() if "cue" in node.data]
    print(outcome.why, repr(outcome.value), outcome.usage.steps, [node.label for node in sent])
    assert sent and outcome.run_id == RUN
    assert outcome.why in (Why.DONE, Why.DEADLOCK, Why.NO_ANSWER, Why.ANSWER_REJECTED)
