"""The equations that are left once the graph has settled what it can: x = best of (gains + matrix @ x)."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import cached_property
from typing import overload

import numpy as np
from scipy.sparse import csr_array

from endstop.risk.markov.model import Floats, Ints, Markov, Mask, expanded, offsets_of

UNDERFLOW = 1e-300
PRECISION = 1e-7  # relative; with wider bounds than this, a slower method is tried


@overload
def is_narrow(lower: float, upper: float) -> bool: ...
@overload
def is_narrow(lower: Floats, upper: Floats) -> Mask: ...
def is_narrow(lower: float | Floats, upper: float | Floats) -> bool | Mask:
    return upper - lower <= PRECISION * lower + 1e-200


class Unsolved(Exception):
    """This method gives no bounds."""


@dataclass(frozen=True)
class Deadline:
    at: float

    def check(self) -> None:
        if time.monotonic() > self.at:
            raise Unsolved("The time ran out.")


@dataclass(frozen=True, eq=False)
class Equations:
    """The Bellman equations of a model's undecided states.

    They have one solution. With `exits`, each choice's probability of leaving the unknowns, no choice has a loop. Every
    number is within the relative error `rounding` of the true one. `start` is a policy that is sure to leave.
    """

    first: Ints
    matrix: csr_array
    exits: Floats | None
    gains: Floats
    start: Ints
    maximise: bool
    rounding: float

    @property
    def size(self) -> int:
        return len(self.first) - 1

    @property
    def is_chain(self) -> bool:
        return len(self.gains) == self.size

    @cached_property
    def choices(self) -> Choices:
        return Choices(self.first)


class Choices:
    """Picks among each state's choices. Most states have one or two, which `np.maximum.reduceat` is slow at."""

    def __init__(self, first: Ints) -> None:
        self.owners, self._first = expanded(first), first[:-1].astype(int)
        self._later = np.flatnonzero(np.arange(len(self.owners)) != first[self.owners])
        self._later_owners = self.owners[self._later]
        most = int((first[1:] - self._first).max(initial=1))
        # Where states have about as many choices, a table with the last repeated is quicker still.
        is_even = most * len(self._first) <= 1.5 * len(self.owners)
        self._table = np.minimum(self._first + np.arange(most)[:, None], first[1:] - 1) if is_even else None

    def best(self, values: Floats, maximise: bool) -> Floats:
        if not len(self._later):
            return values
        pick = np.maximum if maximise else np.minimum
        if self._table is not None:
            return np.asarray(pick.reduce(values.take(self._table)))
        found: Floats = values[self._first]
        pick.at(found, self._later_owners, values[self._later])
        return found

    def taking(self, values: Floats, best: Floats) -> Ints:
        """For each state, a choice with its best value."""
        found = self._first.copy()
        hit = values[self._later] == best[self._later_owners]
        found[self._later_owners[hit]] = self._later[hit]
        return found


def reduced(
    model: Markov, groups: Ints | None, usable: Mask, gains: Floats, nearest: Ints | None, *, maximise: bool
) -> tuple[Equations, Ints]:
    """The equations of the `usable` choices, with one unknown for each group of states; and each state's unknown.

    A state with no unknown has -1. `gains` are not yet divided by their row's sum. `nearest` lists the states in the
    order of their distance from the goal.
    """
    matrix = model.matrix
    is_unknown, group = np.zeros(model.size, bool), np.arange(model.size) if groups is None else groups
    is_unknown[group[model.owners[usable]]] = True
    size = int(is_unknown.sum())
    unknowns = np.where(is_unknown, is_unknown.cumsum() - 1, -1)[group]
    # Loops are dropped and the rest is scaled up, which avoids the subtraction 1 - p.
    edges = np.flatnonzero(usable[model.rows])
    rows, targets = model.rows[edges], unknowns[matrix.indices[edges]]
    away = targets != unknowns[model.sources[edges]]
    rows, targets, weights = rows[away], targets[away], matrix.data[edges[away]]
    sums = np.bincount(rows, weights, len(usable))
    kept = np.flatnonzero(sums)
    if groups is not None:
        kept = kept[np.argsort(unknowns[model.owners[kept]], kind="stable")]
    place = np.zeros(len(usable), int)
    place[kept] = np.arange(len(kept))
    weights, rows, inside = weights / sums[rows], place[rows], targets >= 0
    exits = np.bincount(rows[~inside], weights[~inside], len(kept)).astype(float)
    order = np.flatnonzero(inside)
    if groups is not None:
        order = order[np.argsort(rows[order], kind="stable")]
    arrays = weights[order], targets[order].astype(np.int32), offsets_of(rows[order], len(kept))
    first = offsets_of(unknowns[model.owners[kept]], size)
    start = first[:-1]
    if nearest is not None and len(kept) > size:
        rank = np.full(size + 1, model.size)
        np.minimum.at(rank, unknowns[nearest], np.arange(len(nearest)))
        rank[-1] = -1
        choices = Choices(first)
        closer = np.bincount(rows, weights * (rank[targets] < rank[choices.owners[rows]]), len(kept)).astype(float)
        start = choices.taking(closer, choices.best(closer, maximise=True))
    square = csr_array(arrays, shape=(len(kept), size))
    return Equations(first, square, exits, gains[kept] / sums[kept], start, maximise, model.rounding), unknowns
