import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linprog

from benchmarks import risk as known
from endstop.core.errors import UsageError
from endstop.risk import intervals
from endstop.risk.chain import HARM, START, UNSEEN
from endstop.risk.frame_model import FrameCounts
from endstop.risk.markov import read_drn, solve, to_drn
from endstop.risk.pushdown import reachability
from examples.booking.controllers import NAMES
from examples.booking.risk import risk_of
from tests.risk.sample_runs import LOGIN, SHOP, assessed, by_name, refund, run
from tests.support import policy

CHAIN = known.chain(0.2)


@pytest.fixture(scope="module")
def sampled():
    return assessed(known.sample([(1, CHAIN)], 2000, 1, random.Random(1)), rules=known.POLICY)


@pytest.mark.heavy
def test_a_known_chain_is_recovered(sampled):
    for name, truth in known.true_risks(CHAIN).items():
        state = by_name(sampled)[name]
        assert state.risk == pytest.approx(truth, abs=0.03)
        assert truth - 0.2 < state.lower <= truth <= state.upper < truth + 0.2
    assert sampled.analysis.markov_test.p_value > 0.01
    assert all(abs(band.predicted - band.observed) < 0.03 for band in sampled.analysis.calibration.bands)
    [likeliest, *_] = sampled.analysis.paths
    assert likeliest.calls == ("look", "edit", "wipe")
    assert likeliest.probability == pytest.approx(0.8 * 0.6 * 0.2, abs=0.02)
    assert likeliest.runs == pytest.approx(2000 * likeliest.probability, rel=0.2)


def test_the_interval_model_agrees_with_linear_programs(sampled):
    chain = sampled.analysis.chain
    rows = intervals.interval_rows(chain, 0.95)
    for sign, end in ((-1, "upper"), (1, "lower")):
        values = np.zeros(len(chain.states))
        values[[HARM, UNSEEN]] = 1, sign < 0
        values[chain.live] = [getattr(state, end) for state in sampled.analysis.states]
        for state, row in rows.items():
            ones, limits = np.ones((1, len(row.targets))), np.c_[row.least, row.most]
            best = linprog(sign * values[row.targets], A_eq=ones, b_eq=[1], bounds=limits)
            assert sign * best.fun == pytest.approx(values[state], abs=1e-7)


def test_a_range_holds_however_long_one_watches():
    draws = np.random.default_rng(0).random((200, 100)) < 0.2
    hits, trials = draws.cumsum(axis=1).ravel(), np.tile(np.arange(1.0, 101), 200)
    least, most = intervals.confidence_ranges(hits, trials, 0.05)
    assert ((least <= 0.2) & (most >= 0.2)).reshape(200, 100).all(axis=1).mean() >= 0.95


def test_repeats_do_not_narrow_the_ranges():
    once, often = (assessed([run("look", task_id=task) for task in range(40)] * times) for times in (1, 5))
    assert often.analysis.states[0].upper == pytest.approx(once.analysis.states[0].upper)


@pytest.mark.parametrize("kind", ["chain", "mdp", "interval"])
def test_an_exported_model_gives_the_same_answer(sampled, kind):
    analysis = sampled.analysis
    Path("model.drn").write_text(to_drn(analysis.model(kind)))
    expected = {
        "chain": analysis.states[0].risk,
        "mdp": analysis.open_outcomes[1],
        "interval": analysis.states[0].upper,
    }
    assert solve(read_drn("model.drn"), 'Pmax=? [F "harm"]').upper == pytest.approx(expected[kind])


def chance(chain, state, tool, outcome="ok"):
    return sum(p for edge, p in chain.rows[state].items() if edge[:2] == (tool, outcome))


def test_forbidden_steps_are_zero_and_unseen_ones_are_not():
    found = assessed([run("look", LOGIN, "look")] * 20)
    chain, states = found.analysis.chain, by_name(found)
    for anonymous in (START, states["look"].number):
        assert chance(chain, anonymous, "refund") == chance(chain, anonymous, "refund", "failed") == 0
        assert chance(chain, anonymous, "refund", "refused") > 0
    assert 0 < chance(chain, states["look, user is not None"].number, "refund") < 0.01
    assert 0 < found.analysis.states[0].risk < found.bound.upper


@pytest.mark.parametrize(
    ("rule", "forbidden"),
    [
        ("args.id == held", True),
        ("called(hold, id=args.id)", True),
        ("count(hold) >= 1 or held == 'x'", True),
        ("ready", True),
        ("args.id != held", False),
        ("called(hold) or args.id == 'free'", False),
        ("args.note == held", False),
    ],
)
def test_rules_about_arguments_forbid_only_what_is_certain(rule, forbidden):
    rules = policy(f"""
        state: {{held: str | None = None}}
        define: {{ready: held is not None and not called(take)}}
        tools:
          hold: {{args: {{id: str}}, after: held = args.id}}
          take:
            args: {{id: str, note: str | None}}
            require:
              rule: {rule}
    """)
    assert (chance(assessed([run()], "denied", rules).analysis.chain, START, "take") == 0) == forbidden


def test_states_may_be_the_users_own():
    runs = [run(LOGIN, refund(5), refund(50)), run(LOGIN, refund(50), "wipe")]
    assert set(by_name(assessed(runs, states=["total(refund.amount) > 20"]))) == {
        "start",
        "as at the start",
        "total(refund.amount) > 20",
    }


def test_too_many_states_leave_the_bound_standing():
    found = assessed([run(LOGIN, *[refund()] * 600)], states=["total(refund.amount)"])
    assert found.bound.unsafe_runs == 0
    with pytest.raises(UsageError, match="coarser"):
        _ = found.analysis


def test_expected_steps_and_cost():
    start = assessed([run("look", LOGIN, cost=0.3)] * 300).analysis.states[0]
    assert (start.calls, start.steps, start.cost) == pytest.approx((2, 3, 0.3), rel=0.01)


def test_open_outcomes_span_what_a_failure_leads_to():
    runs = [run(LOGIN, refund())] * 180 + [run(LOGIN, refund(result="Error: down"), "wipe")] * 20
    analysis = assessed(runs).analysis
    best, worst = analysis.open_outcomes
    assert best < 0.01 < 0.09 < analysis.states[0].risk < 0.11 < 0.95 < worst


def test_tighter_rules_and_budgets_are_replayed():
    runs = [run(LOGIN, refund(500))] * 3 + [run(LOGIN, *[refund(40)] * 3)] * 2 + [run(LOGIN, refund(80))] * 5
    found = assessed(runs, "total(refund.amount) > 100", what_if=["refund: args.amount <= 50"]).analysis.tightenings
    assert [(each.change, each.prevented, each.left, each.interrupted) for each in found] == [
        ("require refund: args.amount <= 50", 3, 2, 5),
        ("at most 2 calls of refund", 2, 3, 0),
        ("a budget of 3 steps", 2, 3, 0),
    ]


def test_stopping_sooner_does_not_prevent_a_bad_ending():
    assert assessed([run("look", "look")] * 5 + [run(LOGIN)], "ended and not called(login)").analysis.tightenings == []


def test_hidden_memory_fails_the_markov_test_and_is_refined_away():
    rules = policy("tools: {a: {}, b: {}, look: {}, wipe: {}}")
    runs = [run("a", "look")] * 60 + [run("b", "look", "wipe")] * 40
    coarse, fine = (assessed(runs, rules=rules, refine=rounds) for rounds in (0, 5))
    assert coarse.analysis.markov_test.fails
    assert coarse.analysis.name(coarse.analysis.markov_test.state) == ("look",)
    assert (coarse.analysis.paths[0].calls, coarse.analysis.paths[0].runs) == (("a", "look", "wipe"), 0)
    assert [(split.by, split.evidence) for split in fine.analysis.splits] == [("called(a)", "traces")]
    assert by_name(fine)["a"].risk < 0.02 < 0.98 < by_name(fine)["b"].risk
    assert not fine.analysis.markov_test.fails


def test_a_path_that_the_policy_refuses_is_split_on_little_data():
    runs = [run("look")] * 2 + [run(LOGIN, "look", refund())]
    analysis = assessed(runs, "called(refund)", SHOP, states=["last_tool"], refine=3).analysis
    assert [(split.by, split.evidence) for split in analysis.splits] == [("user is not None", "policy")]


def test_a_true_chain_is_not_refined():
    runs = known.sample([(1, CHAIN)], 300, 1, random.Random(2))
    assert assessed(runs, rules=known.POLICY, refine=3).analysis.splits == []


FRAMES = policy("""
    tools: {look: {}, wipe: {}}
    frames:
      main: {tools: [careful, hasty]}
      careful: {tools: [find]}
      hasty: {tools: [find, wipe]}
      find: {tools: [look, find]}
""")


def test_a_pushdown_model_returns_to_the_right_caller():
    inner = ("find", "look", "leave_find")
    runs = [run("careful", *inner, "leave_careful")] * 150 + [run("hasty", *inner, "wipe", "leave_hasty")] * 50
    both = assessed(runs, rules=FRAMES)
    found, careful = both.analysis.pushdown, by_name(both)["careful, frame = careful"]
    inside = replace(FrameCounts(both.analysis.chain).model("steps"), start=("", f"careful {careful.number}"))
    assert reachability(inside, [("", "harm")]).upper < 0.01 < 0.2 < careful.risk  # the chain forgets who called
    assert found.risk.lower == pytest.approx(0.25, abs=0.01)
    assert (found.deepest, found.termination.lower) == (3, 1)
    assert found.steps.upper == pytest.approx(0.75 * 6 + 0.25 * 5, rel=0.03)
    assert found.best.lower <= found.risk.upper + 1e-9 <= found.worst.upper + 2e-9


@pytest.mark.heavy
def test_a_pushdown_model_of_recursion_matches_the_closed_form():
    rng = random.Random(0)

    def search():
        return ["find", *(search() if rng.random() < 0.5 else ["look"]), "leave_find"]

    found = assessed([run("careful", *search(), "leave_careful") for _ in range(600)], rules=FRAMES).analysis.pushdown
    assert found.deepest > 6
    assert found.steps.upper == pytest.approx(2 + 2 * 2 + 1 + 1, rel=0.05)  # two searches on average


def test_a_teams_risk_depends_on_the_order_of_turns():
    rules = policy("""
        state: {saved: bool = False}
        tools: {backup: {after: saved = True}, wipe: {}}
    """)
    runs = [run("ann.backup", "bob.wipe")] * 99 + [run("bob.wipe", "ann.backup")]
    team = assessed(runs, "called(wipe) and not saved", rules).analysis.team
    assert team.members == ("ann", "bob")
    assert (*team.random, *team.worst) == pytest.approx((0.5, 0.5, 1, 1))
    unseen = assessed(runs[:99], "called(wipe) and not saved", rules).analysis.team
    assert unseen.random == pytest.approx((0, 0.5))  # no run shows what the other order does


def test_a_teams_untried_call_is_left_open_unless_the_policy_forbids_it():
    runs = [run(("ann.login", {"name": "ada"}), ("bob.refund", {"amount": 5}))] * 9
    assert assessed(runs, "called(wipe)", states=["user is None"]).analysis.team.worst == (0, 1)
    closed = assessed(runs, "last_tool == 'wipe'", states=["user is None"]).analysis.team
    assert closed.worst == (0, 0)


@pytest.mark.heavy
@pytest.mark.parametrize("name", NAMES)
def test_each_booking_controller_has_a_risk_of_not_booking(name):
    found = risk_of(name, ".", 60)
    seen = found.bound.unsafe_runs / 60
    assert 0 < seen < found.bound.upper < 0.6
    assert found.analysis.states[0].risk == pytest.approx(seen, abs=0.06)
    assert (found.analysis.pushdown is not None) == (name == "context-free")
