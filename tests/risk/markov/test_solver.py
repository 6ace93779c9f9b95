import itertools
import json
import math
import random
from fractions import Fraction

import numpy as np
import pytest

from endstop.core.errors import UsageError
from endstop.risk.markov import Markov, iteration, read_drn, solve, to_drn, to_prism
from endstop.risk.markov.equations import Unsolved

QUERIES = [
    'P{}=? [F "goal"]',
    'P{}=? [!"wall" U "goal"]',
    'P{}=? [!"wall" U<=4 "goal"]',
    'P{}=? [G !"goal"]',
    'R{{"cost"}}{}=? [F "goal" | "wall"]',
    'R{{"cost"}}{}=? [C<=5]',
]


def random_model(seed, size, most_choices):
    """Few successors and many rewards of 0, so that end components, dead ends and free cycles are common."""
    rng = random.Random(seed)

    def row():
        targets = rng.sample(range(size), rng.choice([1, 1, 2, 2, 3]))
        cuts = [0, *sorted(rng.sample(range(1, 16), len(targets) - 1)), 16]
        return {target: (b - a) / 16 for target, (a, b) in zip(targets, itertools.pairwise(cuts), strict=True)}

    choices = [[row() for _ in range(rng.randint(1, most_choices))] for _ in range(size)]
    labels = {name: rng.sample(range(1, size), 1 + size // 12) for name in ("goal", "wall")}
    return Markov.of(choices, labels=labels, rewards={"cost": [[rng.choice([0, 0, 1, 3]) for _ in c] for c in choices]})


def ladder(rungs, chances=(0.5,)):
    """Haddad and Monmege's chain: each side is climbed without a slip, or begun again. It takes about 2^rungs steps."""
    top = 2 * rungs
    steps = [[{state + 2: up, 0: 1 - up} for up in chances] for state in range(1, top - 1)]
    choices = [[{1: 0.7, 2: 0.3}], *steps, [{top - 1: 1}], [{top: 1}]]
    return Markov.of(choices, labels={"goal": [top - 1]})


def assert_tight(found, truth):
    assert not found.unknown
    assert found.lower <= truth <= found.upper
    assert found.upper == found.lower or found.upper - found.lower <= 1e-6 * truth + 1e-200


@pytest.mark.parametrize("name", ["ec-trap", "haddad-monmege-100", "zeroconf-1000-8", "consensus-2-16", "brp-64-5"])
def test_benchmark_models(data, name):
    folder = data("markov-models")
    [entry] = [each for each in json.loads((folder / "manifest.json").read_text())["models"] if each["name"] == name]
    model = read_drn(folder / entry["file"])
    for query in entry["properties"]:
        assert_tight(solve(model, query["pctl"]), float(query["reference"]))


def storm_values(model, query):
    import stormpy

    result = stormpy.model_checking(model, stormpy.parse_properties(query)[0])
    return np.array([float(result.get_value(state)) for state in range(model.nr_states)])


@pytest.mark.parametrize("method", ["iteration", "elimination"])
@pytest.mark.parametrize("most_choices", [1, 3])
def test_random_models_agree_with_storm_in_every_state(tmp_path, monkeypatch, method, most_choices):
    stormpy = pytest.importorskip("stormpy")

    def give_up(*_, **__):
        raise Unsolved

    if method == "elimination":
        monkeypatch.setattr(iteration, "bounds", give_up)
    for seed in range(25):
        model = random_model(seed, [4, 7, 12, 30, 400][seed % (5 if method == "iteration" else 4)], most_choices)
        (tmp_path / "m.drn").write_text(to_drn(model))
        theirs = stormpy.build_model_from_drn(tmp_path / "m.drn")
        for query in (form.format(way) for form in QUERIES for way in ("min", "max")):
            found, expected = solve(model, query), storm_values(theirs, query)
            for bound in (found.lowers, found.uppers):
                np.testing.assert_allclose(bound, expected, rtol=1e-5, atol=2e-6, err_msg=f"{seed} {query}")


def test_storm_reads_the_prism_export(tmp_path):
    stormpy = pytest.importorskip("stormpy")
    for seed in range(6):
        model = random_model(seed, 9, 1 + seed % 3)
        (tmp_path / "m.prism").write_text(to_prism(model))
        theirs = stormpy.build_model(stormpy.parse_prism_program(tmp_path / "m.prism"))
        for query in (form.format("max") for form in QUERIES):
            expected = storm_values(theirs, query)[theirs.initial_states[0]]
            assert solve(model, query).upper == pytest.approx(expected, rel=1e-5, abs=2e-6)


def test_the_bounds_hold_a_value_that_no_float_can():
    for stay, win in itertools.product(
        [Fraction(1, 3), Fraction(999_999, 10**6)], [Fraction(1, 7), Fraction(1, 10**9)]
    ):
        rows = [
            [{1: float(stay), 2: float((1 - stay) * win), 3: float((1 - stay) * (1 - win))}],
            [{0: 1}],
            [{2: 1}],
            [{3: 1}],
        ]
        assert_tight(solve(Markov.of(rows, labels={"goal": [2]}), 'P=? [F "goal"]'), win)


@pytest.mark.parametrize("rungs", [30, 60, 1200])
def test_a_stiff_chain(rungs):
    assert_tight(solve(ladder(rungs), 'P=? [F "goal"]'), 0.7)


def test_a_stiff_decision_process():
    odds = Fraction(7, 3) * Fraction(5, 4) ** 59
    assert_tight(solve(ladder(60, (0.5, 0.625)), 'Pmax=? [F "goal"]'), odds / (1 + odds))


@pytest.mark.parametrize(("leak", "choices"), [(0.01, 1), (1e-6, 1), (0.01, 2)])
def test_one_large_random_cycle(leak, choices):
    rng, size = random.Random(1), 6000

    def row(win):
        onward = dict.fromkeys(rng.sample(range(size), 3), (1 - leak) / 3)
        return onward | {size: leak * win, size + 1: leak * (1 - win)}

    rows = [[row(win) for win in (0.25, 0.125)[:choices]] for _ in range(size)]
    model = Markov.of([*rows, [{size: 1}], [{size + 1: 1}]], labels={"goal": [size]})
    assert_tight(solve(model, 'Pmax=? [F "goal"]'), 0.25)


def test_long_paths_and_rings_of_single_steps():
    size = 1000
    ring = [[{(state + 1) % size: 0.999, size: 0.001}] for state in range(size)]
    line = [[{state + 1: 1}] for state in range(size)]
    for rows in (ring, line):
        model = Markov.of([*rows, [{size: 1}]], labels={"end": [size]}, rewards={"n": [[1]] * (size + 1)})
        assert_tight(solve(model, 'R=? [F "end"]'), 1000)


def test_a_long_fair_walk():
    size = 5000
    rows = [[{0: 1}], *([{state - 1: 0.5, state + 1: 0.5}] for state in range(1, size)), [{size: 1}]]
    model = Markov.of(rows, labels={"won": [size], "lost": [0]}, rewards={"n": [[1]] * (size + 1)}, initial=1000)
    assert_tight(solve(model, 'P=? [F "won"]'), Fraction(1, 5))
    assert_tight(solve(model, 'R=? [F "won" | "lost"]'), 4_000_000)
    assert_tight(solve(model, 'R=? [F "won"]'), math.inf)


def test_a_wrong_answer_from_the_linear_solver_is_never_passed_on(monkeypatch):
    monkeypatch.setattr(iteration.Linear, "solve", lambda self, policy, gains: np.full(len(policy), 1e-9))
    assert_tight(solve(ladder(5), 'P=? [F "goal"]'), 0.7)


def test_out_of_time_is_unknown():
    found = solve(ladder(60), 'P=? [F<=999999999999 "goal"]', seconds=0.01)
    assert (found.unknown, found.lower, found.upper) == ("The time ran out.", 0, 1)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ('P=? [F "goal"]', "Ask for Pmin or Pmax"),
        ('Pmax=? [F "gaol"]', "Did you mean 'goal'"),
        ("Pmax=? [F goal]", "a label in double quotes"),
        ('Pmax=? [F<=x "goal"]', "a number of steps"),
        ('Pmax=? [F "goal" "wall"]', "expected the end"),
        ('P>0.5 [F "goal"]', "Cannot read"),
        ('R{"time"}max=? [F "goal"]', "no rewards 'time'"),
        ("Pmax=? [F " + "(" * 2000 + "]", "nests at most"),
    ],
)
def test_a_bad_query_says_what_to_write(query, message):
    with pytest.raises(UsageError, match=message):
        solve(random_model(0, 8, 3), query)
