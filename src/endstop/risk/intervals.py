"""An interval model: each transition's probability is known only to lie in a range, and all ranges hold at once.

- How often a state is visited depends on what happened, so each range is one that holds at every sample size
  (Robbins, 1970). The chance of error is shared equally among all transitions that the policy leaves possible.
- Only the first run of each task is counted.
- The states that no run was in are taken as one, whose risk may be anything.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, xlog1py, xlogy

from endstop.risk.chain import DONE, HARM, LABELS, UNSEEN, Chain, TooLarge, by_target, solve_or_raise
from endstop.risk.markov import Markov
from endstop.risk.markov.model import Floats, Ints
from endstop.risk.walks import first_of_each_task

_ROUNDS = 100
_HALVINGS = 50
_NEGLIGIBLE = 1e-13  # a choice that gains less than this is the same choice, but for rounding


class Row(NamedTuple):
    """One state's successors, each with the range of its probability."""

    targets: Ints
    least: Floats
    most: Floats

    def extreme(self, values: Floats) -> dict[int, float]:
        """The distribution within the ranges that leans most towards high values."""
        order = np.argsort(-values[self.targets], kind="stable")
        room, spare = (self.most - self.least)[order], 1 - self.least.sum()
        weights = self.least[order] + np.clip(spare - (room.cumsum() - room), 0, room)
        return {int(at): float(weight) for at, weight in zip(self.targets[order], weights, strict=True) if weight}


class Ranges(NamedTuple):
    """The least and the most risk of each state. `model` holds the choices that attain them."""

    lowers: list[float]
    uppers: list[float]
    model: Markov


def confidence_ranges(hits: Floats, trials: Floats, error: float) -> tuple[Floats, Floats]:
    """The probabilities under which `hits` is at least `error` times as likely as under a uniform guess."""
    floor, ends = np.log(error) + betaln(hits + 1, trials - hits + 1), []
    for end in (0.0, 1.0):
        inside, outside = np.where(trials > 0, hits / np.maximum(trials, 1), 0.5), np.full(len(hits), end)
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            fits = xlogy(hits, middle) + xlog1py(trials - hits, -middle) >= floor
            inside, outside = np.where(fits, middle, inside), np.where(fits, outside, middle)
        ends.append(outside)
    return ends[0], ends[1]


def interval_rows(chain: Chain, confidence: float) -> dict[int, Row]:
    """The ranges of each state's transition probabilities, which all hold at once with this confidence."""
    counted = set(first_of_each_task(chain.walks))
    counts: dict[int, Counter[int]] = defaultdict(Counter)
    for visit in chain.visits:
        counts[visit.source][visit.edge.target] += visit.walk in counted
    targets = {state: list(by_target(chain.rows[state])) for state in chain.live}
    hits = np.array([counts[state][target] for state, each in targets.items() for target in each], float)
    sizes = list(map(len, targets.values()))
    trials = np.repeat([float(counts[state].total()) for state in targets], sizes)
    least, most = (
        np.split(ends, np.cumsum(sizes)) for ends in confidence_ranges(hits, trials, (1 - confidence) / len(hits))
    )
    return {state: Row(np.array(each), least[at], most[at]) for at, (state, each) in enumerate(targets.items())}


def ranges(chain: Chain, confidence: float) -> Ranges:
    """Solve the interval model for the least and the most risk of each state."""
    rows = interval_rows(chain, confidence)
    choices: list[list[dict[int, float]]] = [[] if at in rows else [{at: 1}] for at in range(len(chain.states))]
    choices[UNSEEN] = [{HARM: 1}, {DONE: 1}]
    # Both are maxima, for which a bound that one more step cannot raise is a true bound.
    harm, safety = _maximise(rows, choices, "harm"), _maximise(rows, choices, "done")
    return Ranges((1 - safety).tolist(), harm.tolist(), Markov.of(choices, labels=LABELS))


def _maximise(rows: dict[int, Row], choices: list[list[dict[int, float]]], goal: str) -> Floats:
    """Adds each state's extreme distribution to `choices`, until no state has a better one."""
    values = np.zeros(len(choices))
    values[[*LABELS[goal], UNSEEN]] = 1

    def worth(choice: dict[int, float]) -> float:
        return float(values[list(choice)] @ list(choice.values()))

    for done in range(_ROUNDS):
        is_settled = done > 0
        for state, row in rows.items():
            best = row.extreme(values)
            if worth(best) > max(map(worth, choices[state]), default=-1) + _NEGLIGIBLE:
                choices[state].append(best)
                is_settled = False
        if is_settled:
            return values
        values = solve_or_raise(Markov.of(choices, labels=LABELS), f'Pmax=? [F "{goal}"]').uppers
    raise TooLarge(f"The interval model did not settle in {_ROUNDS} rounds. Give coarser expressions with --state.")
