"""Cuts out the unknowns that have one choice and at most one successor. In most models, most are such links."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from endstop.risk.markov.equations import UNDERFLOW, Equations
from endstop.risk.markov.model import Floats, offsets_of

Bounds = tuple[Floats, Floats]

_WORTHWHILE = 100  # links
_DOUBLINGS = 7  # a longer path keeps some of its links, so that little rounding builds up


def contracted(equations: Equations) -> tuple[Equations, Callable[[Bounds], Bounds]]:
    """Smaller equations, and a function from their bounds to those of `equations`."""
    size, first, matrix = equations.size, equations.first, equations.matrix
    own = first[:-1]
    edge = matrix.indptr[own]
    successors = matrix.indptr[own + 1] - edge
    is_link = np.append((first[1:] - own == 1) & (successors <= 1), False)  # the last stands for "no successor"
    links = np.flatnonzero(is_link)
    if len(links) < _WORTHWHILE:
        return equations, lambda bounds: bounds
    # Each unknown is gain + factor * (the unknown `to`).
    to, factor, gain = np.arange(size + 1), np.ones(size + 1), np.zeros(size + 1)
    onward = links[successors[links] == 1]
    to[links], gain[links] = size, equations.gains[own[links]]
    to[onward], factor[onward] = matrix.indices[edge[onward]], matrix.data[edge[onward]]
    longest = 1
    while len(links := links[is_link[to[links]]]) and longest < 2**_DOUBLINGS:
        beyond, longest = to[links], 2 * longest
        gain[links] += factor[links] * gain[beyond]
        factor[links] *= factor[beyond]
        to[links] = to[beyond]
    stays = ~is_link
    stays[to[links]] = True
    to[stays], factor[stays], gain[stays] = np.flatnonzero(stays), 1, 0
    if factor.min() < 1e-100:  # its products could underflow, and then be scaled up by a large reward
        return equations, lambda bounds: bounds
    to, count = (stays.cumsum() - 1)[to], int(stays.sum()) - 1
    is_kept = stays[equations.choices.owners]
    rows = matrix[np.flatnonzero(is_kept)]
    targets, place = to[rows.indices], is_kept.cumsum() - 1
    inside = targets < count
    offsets = np.append(0, inside.cumsum())[rows.indptr]
    arrays = (rows.data * factor[rows.indices])[inside], targets[inside], offsets
    error = (longest + 2) * equations.rounding
    smaller = Equations(
        offsets_of(to[equations.choices.owners[is_kept]], count),
        csr_array(arrays, shape=(rows.shape[0], count)),
        None,
        equations.gains[is_kept] + rows @ gain[:-1],
        place[equations.start[stays[:-1]]],
        equations.maximise,
        error,
    )

    def expand(bounds: Bounds) -> Bounds:
        lower, upper = ((gain + factor * np.append(each, 0)[to])[:-1] for each in bounds)
        return np.maximum(lower * (1 - error) - UNDERFLOW, 0), upper * (1 + error) + UNDERFLOW

    return smaller, expand
