import math

import numpy as np
import pytest

from endstop.risk.markov import Markov, small, solve
from endstop.risk.markov.query import parse
from endstop.risk.markov.small import iteration
from endstop.risk.markov.small.solver import MAX_STATES
from tests.risk.markov.test_solver import QUERIES, assert_tight, ladder, random_model, use_only, without_small

UNBOUNDED = [form.format(way) for form in QUERIES if "<=" not in form for way in ("min", "max")]


@pytest.mark.parametrize("most_choices", [1, 2, 4])
def test_random_models_agree_with_the_general_solver_in_every_state(monkeypatch, most_choices):
    for seed in range(60):
        model = random_model(seed, [3, 5, 8, 13, 24, 40][seed % 6], most_choices)
        for query in UNBOUNDED:
            with monkeypatch.context() as patch:
                use_only(patch, "small")
                found = solve(model, query)
            with monkeypatch.context() as patch:
                without_small(patch)
                expected = solve(model, query)
            assert not found.unknown, (seed, query)
            assert (found.lowers <= expected.uppers).all() and (expected.lowers <= found.uppers).all(), (seed, query)
            for bound in (found.lowers, found.uppers):
                np.testing.assert_allclose(bound, expected.uppers, rtol=1e-7, atol=1e-12, err_msg=f"{seed} {query}")
            is_exact = expected.lowers == expected.uppers
            assert (found.lowers == found.uppers)[is_exact].all(), (seed, query)


def test_what_is_too_stiff_or_too_large_is_left_to_the_general_solver():
    stiff = ladder(15, (0.0625,))
    assert stiff.size <= MAX_STATES
    line = Markov.of([[{min(state + 1, MAX_STATES): 1}] for state in range(MAX_STATES + 1)], labels={"goal": [9]})
    for model, truth in ((stiff, 0.7), (line, 1)):
        assert small.bounds(model, parse('P=? [F "goal"]', model)) is None
        assert_tight(solve(model, 'P=? [F "goal"]'), truth)


@pytest.mark.parametrize("factor", [0, -1, 0.5, 1 - 1e-9, 1 + 1e-9, math.inf, math.nan])
def test_a_wrong_inverse_is_never_passed_on(monkeypatch, factor):
    inverse, model = np.linalg.inv, ladder(3, (0.5, 0.5))
    monkeypatch.setattr(np.linalg, "inv", lambda system: factor * inverse(system))
    for query in ('Pmin=? [F "goal"]', 'Pmax=? [F "goal"]'):
        assert_tight(solve(model, query), 0.7)


@pytest.mark.parametrize(
    ("lower", "upper", "holds_least", "holds_most"),
    [
        (0.2, 0.8, True, True),
        (0.0, 0.3, True, False),
        (0.7, 0.8, False, True),
        (0.3, 0.7, False, False),
        (0.25, 0.75, False, False),  # no room for rounding
        (0.2, math.inf, False, False),
        (math.nan, 0.8, False, False),
        (0.2, math.nan, False, False),
    ],
)
def test_the_check_on_a_choice_between_a_quarter_and_three(lower, upper, holds_least, holds_most):
    for maximise, expected in ((False, holds_least), (True, holds_most)):
        assert iteration.holds([(0, []), (0, [])], [0.25, 0.75], [lower], [upper], maximise, 1e-15) == expected
