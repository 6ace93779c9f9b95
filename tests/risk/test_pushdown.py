import itertools
import math
import random
from decimal import Decimal
from fractions import Fraction

import pytest

from endstop.core.errors import UsageError
from endstop.risk.markov import solve
from endstop.risk.pushdown import Answer, Move, Pushdown, expected_cost, reachability, termination
from endstop.risk.pushdown.unfolding import unfold

HALF, THIRD = Fraction(1, 2), Fraction(1, 3)
X = ("", "X")


def branching(*chances):
    """X becomes X X with one of these chances, and else nothing."""
    return Pushdown({X: [[Move(p, ("X", "X"), cost=1), Move(1 - p, cost=1)] for p in chances]}, X)


def assert_close(found, truth, width=1e-9):
    assert found.lower <= truth <= found.upper <= found.lower + width


def test_known_termination_probabilities():
    assert_close(termination(branching(2 * THIRD)), HALF)
    assert termination(branching(HALF)) == termination(branching(THIRD)) == Answer(1, 1)
    assert_close(termination(Pushdown.of({"X": {"X X X": 0.5, "": 0.5}})), (Decimal(5).sqrt() - 1) / 2)
    assert termination(Pushdown.of({"X": {"X X": 1}})) == Answer(0, 0)


def test_five_nested_critical_levels_end_for_certain():
    levels = {f"L{n}": {f"L{n} L{n}": 0.5, f"L{n + 1}" if n < 4 else "": 0.5} for n in range(5)}
    assert termination(Pushdown.of(levels)) == Answer(1, 1)


def test_a_hair_past_critical_is_not_certain():
    p = HALF + Fraction(1, 10**10)
    found = termination(branching(p))
    assert_close(found, (1 - p) / p, 1e-14)


@pytest.mark.parametrize("again", [THIRD, HALF])
def test_a_sub_task_with_two_outcomes_ends_for_certain(again):
    moves = [Move(again, ("X", "X"), "a"), Move((1 - again) / 3, (), "a"), Move(2 * (1 - again) / 3, (), "b")]
    assert termination(Pushdown({("a", "X"): [moves], ("b", "X"): [moves]}, ("a", "X"))) == Answer(1, 1)


def test_expected_cost():
    assert_close(expected_cost(branching(THIRD)), 3)
    assert expected_cost(branching(HALF)) == expected_cost(branching(2 * THIRD)) == Answer(math.inf, math.inf)
    assert_close(expected_cost(branching(THIRD, 0.25), way="min"), 2)
    assert_close(expected_cost(branching(THIRD, 0.25), way="max"), 3)
    assert expected_cost(branching(THIRD, HALF), way="max").lower == math.inf


def test_reachability():
    model = Pushdown.of({"X": {"X X": 0.25, "": 0.5, "Harm": 0.25}})
    assert_close(reachability(model, [("", "Harm")]), Decimal(2).sqrt() - 1)
    assert reachability(model, [("", "Other")]) == Answer(0, 0)


def test_best_and_worst_case():
    assert_close(termination(branching(0.75, 2 * THIRD), way="max"), HALF)
    assert_close(termination(branching(HALF, 0.75, THIRD), way="min"), THIRD)
    assert (
        termination(branching(0.75, HALF), way="max") == termination(branching(THIRD, HALF), way="min") == Answer(1, 1)
    )
    idling = Pushdown({X: [[Move(1, ("X",))], *branching(0.75).moves[X]]}, X)
    assert termination(idling, way="min") == Answer(0, 0)
    assert_close(termination(idling, way="max"), THIRD)


def random_model(seed, states, most_choices):
    rng = random.Random(seed)

    def choice():
        pushes = [(), *(tuple(rng.choices("XYZ", k=rng.randint(0, 2))) for _ in range(2))]
        weights = [rng.randint(1, 5) for _ in pushes]
        return [Move(Fraction(w, sum(weights)), p, rng.choice(states), 1) for w, p in zip(weights, pushes, strict=True)]

    heads = itertools.product(states, "XYZ")
    return Pushdown({head: [choice() for _ in range(rng.randint(1, most_choices))] for head in heads}, (states[0], "X"))


@pytest.mark.parametrize("seed", range(3))
def test_newton_agrees_with_unfolding(seed):
    model, goal = random_model(seed, "ab", 1), [("b", "Z")]
    found, finite = reachability(model, goal), unfold(model, goal, 7)
    assert found.upper - found.lower < 1e-9
    assert solve(finite, 'P=? [F "goal"]').lower <= found.upper
    assert found.lower <= solve(finite, 'P=? [F "goal" | "cut"]').upper
    assert solve(unfold(model, (), 7), "R=? [C<=200]").lower <= expected_cost(model).upper


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("ask", [termination, expected_cost])
def test_the_optimum_is_that_of_the_best_fixed_policy(seed, ask):
    model = random_model(seed, "a", 2)
    policies = itertools.product(*model.moves.values())
    each = [ask(Pushdown({h: [c] for h, c in zip(model.moves, p, strict=True)}, model.start)).upper for p in policies]
    for way, best in (("min", min(each)), ("max", max(each))):
        found = ask(model, way=way)
        assert (found.lower, found.upper) == pytest.approx((best, best), rel=1e-9)


def test_with_choices_and_several_outcomes_the_bounds_narrow_with_depth():
    model = random_model(1, "ab", 2)
    shallow, deep = (termination(model, way="min", depth=depth) for depth in (2, 6))
    assert (shallow.depth, deep.depth) == (2, 6)
    assert shallow.lower < deep.lower <= deep.upper <= shallow.upper


def test_bad_models_are_refused():
    with pytest.raises(UsageError, match=r"sums to 0\.9"):
        Pushdown.of({"X": {"": 0.9}})
    with pytest.raises(UsageError, match="'min' or its 'max'"):
        termination(branching(HALF, THIRD))


@pytest.mark.parametrize("goal", [["harm"], ("", "harm")])
def test_a_goal_that_is_no_list_of_heads_is_refused_and_not_called_unreachable(goal):
    with pytest.raises(UsageError, match="pairs of a control state and a symbol"):
        reachability(Pushdown.of({"task": {"harm": 1}}), goal)


def test_the_cost_is_infinite_where_no_policy_is_sure_to_end():
    choices = [[Move(up, ("X", "X"), "p", 1), *(Move((1 - up) / 2, (), to, 1) for to in "pq")] for up in (0.75, 0.875)]
    model = Pushdown({("p", "X"): choices, ("q", "X"): [[Move(1, ("X",), "q", 1)]]}, ("p", "X"))
    assert expected_cost(model, way="min", depth=4) == Answer(math.inf, math.inf)
