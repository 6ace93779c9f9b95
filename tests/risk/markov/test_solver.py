import itertools
import json
import math
import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from endstop.core.errors import UsageError
from endstop.risk.markov import Markov, certificates, elimination, policy_iteration, read_drn, solve, to_drn, to_prism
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


def give_up(*_, **__):
    raise Unsolved


def use_only(monkeypatch, method):
    first = certificates.bounds
    chosen = {"plain": first, "patient": lambda *given, **_: first(*given, patient=True)}
    monkeypatch.setattr(certificates, "bounds", chosen.get(method, give_up))
    if method != "optimistic":
        monkeypatch.setattr(certificates, "optimistic", give_up)
    if method != "elimination":
        monkeypatch.setattr(elimination, "bounds", give_up)


def exact_values(rows, ends):
    """Of a chain whose every state but the last two can leave to them. Each row is (successors, reward)."""
    size = len(rows)
    table = [
        [Fraction(at == to) - row.get(to, 0) for to in range(size)] + [gain + ends * row.get(size, 0)]
        for at, (row, gain) in enumerate(rows)
    ]
    for at in range(size):
        pivot = [each / table[at][at] for each in table[at]]
        table = [[a - line[at] * b for a, b in zip(line, pivot, strict=True)] for line in table]
        table[at] = pivot
    return [line[-1] for line in table]


@pytest.mark.parametrize("method", ["plain", "patient", "optimistic", "elimination"])
def test_each_method_holds_the_exact_values_of_stiff_decision_processes(monkeypatch, method):
    use_only(monkeypatch, method)
    rng, size, solved = random.Random(1), 3, 0

    def row():
        weights = {to: Fraction(rng.randint(1, 3), 10 ** rng.choice([0, 0, 5])) for to in rng.sample(range(size), 2)}
        weights |= {end: Fraction(1, 10 ** rng.choice([1, 9, 14, 30])) for end in (size, size + 1)}
        return {to: weight / sum(weights.values()) for to, weight in weights.items()}

    for _ in range(12):
        choices = [[row(), row()] for _ in range(size)]
        rows = [[{to: float(p) for to, p in each.items()} for each in own] for own in choices]
        rows += [[{size: 1}], [{size + 1: 1}]]
        labels, steps = {"won": [size], "end": [size, size + 1]}, [[1] * len(own) for own in rows]
        model = Markov.of(rows, labels=labels, rewards={"n": steps})
        for form, gain in (('P{}=? [F "won"]', 0), ('R{}=? [F "end"]', 1)):
            every = [exact_values([(row, gain) for row in policy], 1 - gain) for policy in itertools.product(*choices)]
            for pick in (min, max):
                found = solve(model, form.format(pick.__name__))
                solved += not found.unknown
                for at in range(size):
                    assert float(found.lowers[at]) <= pick(each[at] for each in every) <= float(found.uppers[at])
    assert solved >= {"elimination": 48}.get(method, 24)


def storm_values(model, query):
    import stormpy

    result = stormpy.model_checking(model, stormpy.parse_properties(query)[0])
    return np.array([float(result.get_value(state)) for state in range(model.nr_states)])


@pytest.mark.heavy
@pytest.mark.parametrize("method", ["iteration", "elimination"])
@pytest.mark.parametrize("most_choices", [1, 3])
def test_random_models_agree_with_storm_in_every_state(tmp_path, monkeypatch, method, most_choices):
    stormpy = pytest.importorskip("stormpy")
    if method != "iteration":
        use_only(monkeypatch, method)
    for seed in range(25):
        model = random_model(seed, [4, 7, 12, 30, 400][seed % (5 if method == "iteration" else 4)], most_choices)
        (tmp_path / "m.drn").write_text(to_drn(model))
        theirs = stormpy.build_model_from_drn(tmp_path / "m.drn")
        for query in (form.format(way) for form in QUERIES for way in ("min", "max")):
            found, expected = solve(model, query), storm_values(theirs, query)
            for bound in (found.lowers, found.uppers):
                np.testing.assert_allclose(bound, expected, rtol=1e-5, atol=2e-6, err_msg=f"{seed} {query}")


@pytest.mark.heavy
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


@pytest.mark.parametrize("rungs", [30, 60, pytest.param(1200, marks=pytest.mark.heavy)])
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


def test_rare_events_in_a_large_random_cycle_are_sharp_without_elimination(monkeypatch):
    use_only(monkeypatch, "plain")
    rng, width, levels = random.Random(1), 800, 8
    size = width * levels

    def row(level):
        up = size if level == levels - 1 else (level + 1) * width + rng.randrange(width)
        same = dict.fromkeys((level * width + each for each in rng.sample(range(width), 3)), 0.25)
        return {rng.randrange(width): 1e-40} | same | {up: 0.00025, size + 1: 0.24975}

    rows = [[row(state // width)] for state in range(size)]
    model = Markov.of([*rows, [{size: 1}], [{size + 1: 1}]], labels={"goal": [size]})
    assert_tight(solve(model, 'P=? [F "goal"]'), Fraction(1, 1000) ** levels)


def test_a_slippery_grid_on_which_a_policy_could_linger_for_ages(monkeypatch):
    monkeypatch.setattr(elimination, "bounds", give_up)
    width, ways = 30, [(0, 1), (1, 0), (0, -1), (-1, 0)]

    def row(x, y, meant):
        found = Counter()
        for way in ways:
            to = (min(max(at + step, 0), width - 1) for at, step in zip((x, y), way, strict=True))
            found[next(to) * width + next(to)] += 13 / 16 if way == meant else 1 / 16
        return found

    rows = [[row(x, y, way) for way in ways] for x in range(width) for y in range(width)]
    goal, hole = width * width - 1, width - 1
    rows[goal], rows[hole] = [{goal: 1}], [{hole: 1}]
    model = Markov.of(rows, labels={"goal": [goal], "hole": [hole]})
    won, lost = solve(model, 'Pmax=? [F "goal"]'), solve(model, 'Pmin=? [F "hole"]')
    assert 1 - 1e-7 < won.lower <= 1 - lost.upper and 0 < lost.upper < lost.lower * (1 + 1e-7)


def test_a_gain_that_passes_back_along_a_long_path_takes_few_policies(monkeypatch):
    monkeypatch.setattr(policy_iteration, "_POLICIES", 20)
    use_only(monkeypatch, "plain")
    size = 2000
    rows = [[{size: 0.5, size + 1: 0.5}, {state + 1: 1}] for state in range(size)]
    model = Markov.of(
        [*rows[:-1], [{size: 0.75, size + 1: 0.25}], [{size: 1}], [{size + 1: 1}]], labels={"won": [size]}
    )
    assert_tight(solve(model, 'Pmax=? [F "won"]'), 0.75)


@pytest.mark.heavy
def test_a_long_fair_walk(monkeypatch):
    monkeypatch.setattr(elimination, "bounds", give_up)
    size = 25_000
    rows = [[{0: 1}], *([{state - 1: 0.5, state + 1: 0.5}] for state in range(1, size)), [{size: 1}]]
    model = Markov.of(rows, labels={"won": [size], "lost": [0]}, rewards={"n": [[1]] * (size + 1)}, initial=5000)
    assert_tight(solve(model, 'P=? [F "won"]'), Fraction(1, 5))
    assert_tight(solve(model, 'R=? [F "won" | "lost"]'), 100_000_000)
    assert_tight(solve(model, 'R=? [F "won"]'), math.inf)


def test_a_wrong_answer_from_the_linear_solver_is_never_passed_on(monkeypatch):
    monkeypatch.setattr(certificates.Linear, "solve", lambda self, policy, gains: np.full(len(policy), 1e-9))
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
