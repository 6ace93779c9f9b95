"""Solves x = b + A x for one policy, approximately. Nothing here is trusted: the caller checks what comes out."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csc_array, csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, bicgstab, spilu, splu

from endstop.risk.markov.equations import Deadline, Equations, Unsolved
from endstop.risk.markov.graph import adjacency, components
from endstop.risk.markov.model import Floats, Ints, expanded, offsets_of

Solver = Callable[[Floats], Floats]

DENSE = 48  # unknowns
_SMALL_CYCLE = 40  # states in a component, up to which no reordering pays
_LARGE_CYCLE = 1000  # and up to which a factorisation is cheap however it fills
_AFFORDABLE = 2000  # operations of a factorisation, for each edge
_BEARABLE = 1e11  # and in all, when nothing else has helped
_KRYLOV_STEPS = 150
_GUIDES = ((0.05, 5), (1e-8, 30))  # the faintest edge that a factorisation keeps, and how far it may fill
_DIAGONAL_PIVOTS = {"diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True, "Equil": False}}


class Linear:
    """Solves the linear system of one policy at a time.

    `noise` is the error to expect in every unknown, relative to the largest. It is 0 where small ones stay sharp.
    """

    def __init__(self, equations: Equations, deadline: Deadline, patient: bool) -> None:
        self._most_work = _BEARABLE if patient else _AFFORDABLE * equations.matrix.nnz
        self._matrix, self.deadline, self.noise = equations.matrix, deadline, 0.0
        self._policy: Ints | None = None
        self._solver: Solver

    def solve(self, policy: Ints, gains: Floats) -> Floats:
        self.deadline.check()
        try:
            if self._policy is None or not np.array_equal(policy, self._policy):
                self._policy, self._solver = policy, self._prepare(policy)
            values = self._solver(gains[policy])
        except (RuntimeError, np.linalg.LinAlgError):
            raise Unsolved("The equations are singular in floating point.") from None
        if not np.isfinite(values).all():
            raise Unsolved("The values overflow.")
        return values

    def _prepare(self, policy: Ints) -> Solver:
        size = len(policy)
        if size <= DENSE:
            # Transposed, the diagonal dominates each column, so no rows are swapped and a value of 0 stays 0.
            inverse = np.linalg.inv(np.eye(size) - self._matrix.toarray()[policy].T).T
            return lambda gains: inverse @ gains
        step = self._matrix if size == self._matrix.shape[0] else self._matrix[policy]
        groups, rows = components(step.indptr, step.indices), expanded(step.indptr)
        largest = np.bincount(groups).max()
        if largest > _LARGE_CYCLE and _factoring_cost(step, rows, groups) > self._most_work:
            self.noise = 1e-9
            return _Krylov(_transposed_system(step, rows, np.arange(size)).T, self.deadline)
        order = np.argsort(groups, kind="stable")
        place = np.empty(size, int)
        place[order] = np.arange(size)
        factors = splu(
            _transposed_system(step, rows, place),
            "NATURAL" if largest <= _SMALL_CYCLE else "COLAMD",
            relax=1,
            panel_size=1,
            **_DIAGONAL_PIVOTS,
        )
        return lambda gains: factors.solve(gains[order], "T")[place]


def _transposed_system(step: csr_array, rows: Ints, place: Ints) -> csc_array:
    """(I - step) transposed, with the unknowns renumbered."""
    size, lengths = len(place), np.zeros(len(place) + 1, np.int32)
    lengths[place + 1] = np.diff(step.indptr) + 1
    offsets = lengths.cumsum(dtype=np.int32)
    targets, weights = np.empty(step.nnz + size, np.int32), np.ones(step.nnz + size)
    targets[offsets[:-1]] = np.arange(size)
    at = (offsets[place] + 1 - step.indptr[:-1])[rows] + np.arange(step.nnz)
    targets[at], weights[at] = place[step.indices], -step.data
    return csc_array((weights, targets, offsets), shape=step.shape)


def _factoring_cost(step: csr_array, rows: Ints, groups: Ints) -> float:
    """The work on a band, or on the widest cut if that is less, as in a grid. Both are huge where states mix well."""
    inside, size = groups[rows] == groups[step.indices], len(groups)
    sources, targets = rows[inside], step.indices[inside]
    place = np.empty(size, int)
    place[reverse_cuthill_mckee(adjacency(offsets_of(sources, size), targets))] = np.arange(size)
    a, b, widths = place[sources], place[targets], np.zeros(size, int)
    np.maximum.at(widths, np.maximum(a, b), abs(a - b))
    return min(float(widths.astype(float) @ widths), 4 * float(widths.max()) ** 3)


class _Krylov:
    """BiCGSTAB, which is quick where states mix well. Elsewhere it is given a factorisation of bounded size."""

    def __init__(self, system: csr_array, deadline: Deadline) -> None:
        self._system, self._deadline = system, deadline
        self._guide: LinearOperator | None = None
        self._tries = list(_GUIDES)

    def __call__(self, gains: Floats) -> Floats:
        values, residual = np.zeros(len(gains)), gains
        for _ in range(12):
            if not (scale := abs(residual).max()) > 1e-14 * abs(values).max():
                break
            # A few plain steps spread a gain that sits in one state, on which BiCGSTAB would break down.
            start = residual / scale
            for _ in range(3):
                start = start + residual / scale - self._system @ start
            change, _ = bicgstab(
                self._system,
                residual / scale,
                start,
                rtol=1e-8,
                maxiter=_KRYLOV_STEPS,
                M=self._guide,
                callback=lambda _: self._deadline.check(),
            )
            left = gains - self._system @ (better := values + scale * change)
            if abs(left).max() < scale:
                values, residual = better, left
            if self._tries and not abs(left).max() < max(scale / 100, 1e-14 * abs(values).max()):
                self._guide = self._factorised(*self._tries.pop(0))
        return values

    def _factorised(self, faintest: float, fill: int) -> LinearOperator:
        strong = self._system.tocsc(copy=True)
        strong.data[abs(strong.data) < faintest] = 0
        strong.eliminate_zeros()
        factors = spilu(strong, drop_tol=faintest / 10, fill_factor=fill, **_DIAGONAL_PIVOTS)
        return LinearOperator(strong.shape, factors.solve)
