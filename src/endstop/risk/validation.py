"""Whether a chain deserves belief: a test of the Markov assumption, and its predictions for tasks it has not seen."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from scipy.special import xlogy

from endstop.risk.chain import Chain
from endstop.risk.markov.model import Floats, Ints
from endstop.risk.walks import first_of_each_task

LEVEL = 0.01
FOLDS = 5
MAX_TESTED_STEPS = 10_000
MIN_TESTED_STEPS = 50
MIN_TASKS = 10

_SHUFFLES = 399
_ENOUGH = 10  # shuffles as extreme as the data, after which more would not change the verdict
_BANDS = (0.05, 0.15, 0.3, 0.5, 0.75)


@dataclass(frozen=True)
class MarkovTest:
    """The result of testing that the next step depends only on the state.

    If it `fails`, what follows `state` also depends on `depends_on`. With too few `steps`, `p_value` is `None`.
    """

    steps: int
    p_value: float | None = None
    fails: bool = False
    state: int | None = None
    depends_on: str = ""


def markov_test(chain: Chain) -> MarkovTest:
    """Test the Markov assumption by permutation.

    Shuffles next states among the visits to each state, which keeps a chain as it is and breaks any other link.
    """
    counted = set(first_of_each_task(chain.walks))
    steps = [
        (visit.source, visit.edge.target, before.source, visit.position)
        for before, visit in zip(chain.visits, chain.visits[1:], strict=False)
        if visit.position and visit.walk in counted
    ][:MAX_TESTED_STEPS]
    if len(steps) < MIN_TESTED_STEPS:
        return MarkovTest(len(steps))
    states, following, previous, positions = np.array(sorted(steps)).T
    is_late = np.zeros(len(steps), int)
    for state in np.unique(states):
        is_late[states == state] = positions[states == state] > np.median(positions[states == state])
    pasts = {"the state before it": previous, "how long the run has gone on": is_late}
    p_value, state, name = min((*_permutation_test(states, past, following), name) for name, past in pasts.items())
    p_value = min(1.0, p_value * len(pasts))
    return MarkovTest(len(steps), p_value, True, state, name) if p_value <= LEVEL else MarkovTest(len(steps), p_value)


def _permutation_test(states: Ints, past: Ints, following: Ints) -> tuple[float, int]:
    """The share of shuffles that link past and future as strongly as the data do, and the state most to blame."""
    size = int(max(states.max(), past.max(), following.max())) + 1
    random, cells = np.random.default_rng(0), (states * size + past) * size

    def likelihoods(nexts: Ints) -> Floats:
        found, counts = np.unique(cells + nexts, return_counts=True)
        return np.bincount(found // size**2, xlogy(counts, counts), size).astype(float)

    chance: list[Floats] = []
    seen, extreme = likelihoods(following), 0
    while len(chance) < _SHUFFLES and extreme < _ENOUGH:
        chance.append(likelihoods(following[np.argsort(states + random.random(len(states)))]))
        extreme += chance[-1].sum() >= seen.sum() - 1e-9
    return float(extreme + 1) / (len(chance) + 1), int(np.argmax(seen - np.mean(chance, axis=0)))


@dataclass(frozen=True)
class Band:
    """Of `visits` with about the same predicted risk, the share that was `observed` to end in harm."""

    visits: int
    tasks: int
    predicted: float
    observed: float


@dataclass(frozen=True)
class Calibration:
    """How well the chain predicts held-out tasks.

    `error` is the mean squared error (the Brier score), and `flat_error` that of one figure for all states.
    """

    bands: tuple[Band, ...]
    error: float
    flat_error: float


def calibration(chain: Chain) -> Calibration | None:
    """Cross-validate the chain's risks. Gives `None` if there are too few tasks.

    Each fifth of the tasks is predicted by a chain that was counted from the others. A run counts once in each state
    that it enters, or one that goes round a loop would outweigh all the rest.
    """
    folds = {task: at % FOLDS for at, task in enumerate(dict.fromkeys(walk.task for walk in chain.walks))}
    if len(folds) < MIN_TASKS:
        return None
    banded: dict[int, list[tuple[float, bool, str]]] = defaultdict(list)
    flat_errors = []
    for fold in range(FOLDS):
        fitted = replace(chain, walks=[walk for walk in chain.walks if folds[walk.task] != fold])
        flat = fmean(walk.is_unsafe for walk, _ in {(visit.walk, visit.source) for visit in fitted.visits})
        for walk in (walk for walk in chain.walks if folds[walk.task] == fold):
            for risk in (fitted.risks[state] for state in {visit.source for visit in fitted.follow(walk)}):
                banded[bisect_right(_BANDS, risk)].append((risk, walk.is_unsafe, walk.task))
                flat_errors.append((flat - walk.is_unsafe) ** 2)
    bands = []
    for _, found in sorted(banded.items()):
        risks, harms, tasks = zip(*found, strict=True)
        bands.append(Band(len(found), len(set(tasks)), fmean(risks), fmean(harms)))
    error = fmean((risk - harm) ** 2 for found in banded.values() for risk, harm, _ in found)
    return Calibration(tuple(bands), error, fmean(flat_errors))
