"""A finite Markov decision process. A chain is one with a single choice in every state."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from endstop.core.errors import UsageError

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

SMALLEST = 1e-150  # so that the product of two probabilities cannot underflow
LARGEST = 1e150
_SUM_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class Markov:
    """A Markov chain or decision process, as a sparse matrix.

    State `s` has the choices `first[s]` up to `first[s + 1]`, which are rows of `matrix`. A row stands for its entries
    divided by their sum. `labels` are masks over states, and `rewards` hold what each choice earns.
    """

    first: Ints
    matrix: csr_array
    _: KW_ONLY
    labels: Mapping[str, Mask] = field(default_factory=dict)
    rewards: Mapping[str, Floats] = field(default_factory=dict)
    initial: int = 0
    sums: Floats = field(init=False, repr=False)

    def __post_init__(self) -> None:
        matrix = self.matrix
        object.__setattr__(self, "sums", sums := matrix @ np.ones(matrix.shape[1]))
        if not 0 <= self.initial < self.size:
            raise UsageError(f"The initial state is {self.initial}, but the states are 0 to {self.size - 1}.")
        if len(odd := np.flatnonzero(~(matrix.data >= SMALLEST))):
            state, found = self.sources[odd[0]], matrix.data[odd[0]]
            raise UsageError(f"State {state} has the probability {found:g}. Give 0, or from {SMALLEST:g} to 1.")
        if len(odd := np.flatnonzero(abs(sums - 1) > _SUM_TOLERANCE)):
            raise UsageError(f"A choice of state {self.owners[odd[0]]} sums to {sums[odd[0]]:.9g}. It must sum to 1.")

    @classmethod
    def of(
        cls,
        choices: Sequence[Sequence[Mapping[int, float]]],
        *,
        labels: Mapping[str, Iterable[int]] | None = None,
        rewards: Mapping[str, Sequence[Sequence[float]]] | None = None,
        initial: int = 0,
    ) -> Markov:
        """Build one from each state's choices, as `{successor: probability}`. A choice has a reward under each name."""
        size, rows = len(choices), [{t: p for t, p in sorted(row.items()) if p} for each in choices for row in each]
        targets = [target for row in rows for target in row]
        marked = {name: list(states) for name, states in (labels or {}).items()}
        if not all(choices):
            raise UsageError("Every state needs a choice. Give one that has no way out a loop to itself.")
        if not all(0 <= state < size for states in (targets, *marked.values()) for state in states):
            raise UsageError(f"A successor or a label names a state that is not among 0 to {size - 1}.")
        if any(list(map(len, earned)) != list(map(len, choices)) for earned in (rewards or {}).values()):
            raise UsageError("Rewards need one number for each choice of each state.")
        probabilities = np.array([p for row in rows for p in row.values()], float)
        return cls(
            np.cumsum([0, *map(len, choices)]),
            csr_array((probabilities, targets, np.cumsum([0, *map(len, rows)])), shape=(len(rows), size)),
            labels={name: np.isin(np.arange(size), states) for name, states in marked.items()},
            rewards={
                name: np.array([r for each in earned for r in each], float) for name, earned in (rewards or {}).items()
            },
            initial=initial,
        )

    @property
    def size(self) -> int:
        return len(self.first) - 1

    @property
    def is_chain(self) -> bool:
        return bool(self.first[-1] == self.size)

    def successors(self, choice: int) -> dict[int, float]:
        found: dict[int, float] = {}
        for edge in range(self.matrix.indptr[choice], self.matrix.indptr[choice + 1]):
            target = int(self.matrix.indices[edge])
            found[target] = found.get(target, 0.0) + float(self.matrix.data[edge])
        return dict(sorted(found.items()))

    @cached_property
    def owners(self) -> Ints:
        """The state of each choice."""
        return expanded(self.first)

    @cached_property
    def rows(self) -> Ints:
        """The choice of each edge."""
        return expanded(self.matrix.indptr)

    @cached_property
    def sources(self) -> Ints:
        """The state that each edge leaves."""
        return self.owners[self.rows]

    @cached_property
    def incoming(self) -> tuple[Ints, Ints]:
        """Offsets by state into the second array, which holds the choices that can lead to it."""
        columns = self.matrix.tocsc()
        return columns.indptr, columns.indices

    @cached_property
    def rounding(self) -> float:
        """The `row_rounding` of the longest row."""
        offsets = self.matrix.indptr
        return row_rounding(int((offsets[1:] - offsets[:-1]).max()))


def row_rounding(edges: int) -> float:
    """A bound on the relative error of reading, scaling and summing one row in floating point."""
    return (3 * edges + 8) * 2.0**-53


def expanded(offsets: Ints) -> Ints:
    """For each item of consecutive groups, the number of its group."""
    return np.bincount(offsets[1:], minlength=offsets[-1] + 1)[:-1].cumsum()


def offsets_of(groups: Ints, count: int) -> Ints:
    offsets = np.zeros(count + 1, np.int32)
    np.bincount(groups, minlength=count).cumsum(out=offsets[1:])
    return offsets


def identifier(name: str) -> str:
    """A label's name as other tools accept it. Any other character is spelt by its code, so names stay apart."""
    return re.sub(r"^\d|[^A-Za-z0-9_]", lambda found: f"_{ord(found[0]):x}_", name) or "_"
