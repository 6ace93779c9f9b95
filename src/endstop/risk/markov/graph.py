"""What follows from a model's edges alone, and so is exact: where a probability is 0 or 1, and the end components.

The algorithms are those of Baier and Katoen, "Principles of Model Checking" (2008), section 10.6.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from endstop.risk.markov.model import Ints, Markov, Mask, offsets_of

_WIDE = 24  # a frontier with fewer states is quicker without numpy
_SMALL = 300  # and so is a whole search over fewer edges


def adjacency(offsets: Ints, targets: Ints) -> csr_array:
    size = len(offsets) - 1
    arrays = np.ones(len(targets)), targets.astype(np.int32), offsets.astype(np.int32)
    return csr_array(arrays, shape=(size, size))


def backwards(model: Markov, goal: Mask, usable: Mask) -> Ints:
    """The states with a path to `goal` over `usable` choices, nearest first."""
    offsets, choices = model.incoming
    roots = np.flatnonzero(goal)
    # An edge that may not be used leads to the extra root, which the search has seen already.
    before = np.where(usable, model.owners, model.size)[choices]
    graph = adjacency(np.append(offsets, len(before) + len(roots)), np.concatenate([before, roots]))
    order: Ints = breadth_first_order(graph, model.size, return_predecessors=False)[1:]
    return order


def can_reach(model: Markov, goal: Mask, usable: Mask) -> Mask:
    """Whether each state has a path to `goal` over `usable` choices."""
    if model.matrix.nnz < _SMALL or not goal.any():
        return _attractor(model, goal, usable, np.ones(model.size, int))[0]
    found = np.zeros(model.size, bool)
    found[backwards(model, goal, usable)] = True
    return found


def cannot_avoid(model: Markov, goal: Mask, usable: Mask) -> tuple[Mask, Mask]:
    """The states from which every way of taking `usable` choices may lead to `goal`, and the choices that cannot."""
    return _attractor(model, goal, usable, np.bincount(model.owners[usable], minlength=model.size))


def _attractor(model: Markov, goal: Mask, usable: Mask, needed: Ints) -> tuple[Mask, Mask]:
    """Grow `goal` backwards to its attractor.

    A state joins `goal` once `needed` of its usable choices can lead there.
    """
    offsets, choices = model.incoming
    owners, found, safe = model.owners, goal.copy(), usable.copy()
    frontier: Ints = np.flatnonzero(goal)
    # Memory views read and write single items of the same arrays at a fraction of numpy's cost.
    starts, before, owner, is_found, is_safe, left = (a.data for a in (offsets, choices, owners, found, safe, needed))
    while len(frontier):
        stack = frontier.tolist() if len(frontier) < _WIDE else []
        while 0 < len(stack) < 2 * _WIDE:
            state = stack.pop()
            for choice in before[starts[state] : starts[state + 1]]:
                if is_safe[choice]:
                    is_safe[choice], source = False, owner[choice]
                    left[source] -= 1
                    if not left[source] and not is_found[source]:
                        is_found[source] = True
                        stack.append(source)
        if len(frontier) < _WIDE:
            frontier = np.array(stack, int)
            continue
        begin = offsets[frontier]
        counts = offsets[frontier + 1] - begin
        ends = counts.cumsum()
        hit = choices[np.repeat(begin - ends + counts, counts) + np.arange(ends[-1])]
        hit = _distinct(hit[safe[hit]])
        safe[hit] = False
        np.subtract.at(needed, sources := owners[hit], 1)
        frontier = _distinct(sources[(needed[sources] <= 0) & ~found[sources]])
        found[frontier] = True
    return found, safe


def _distinct(values: Ints) -> Ints:
    values.sort()
    first = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return values[first]


def possible(model: Markov, goal: Mask, free: Mask, *, best: bool) -> Mask:
    """Where `goal` is reached through `free` states with a probability above 0, under the best or the worst choices."""
    usable = free[model.owners]
    return can_reach(model, goal, usable) if best or model.is_chain else cannot_avoid(model, goal, usable)[0]


def certain(model: Markov, goal: Mask, free: Mask, positive: Mask, *, best: bool) -> Mask:
    """Where that probability is 1. `positive` is where it is above 0."""
    usable = free[model.owners]
    if positive.all():
        return positive
    if not best or model.is_chain:
        return ~can_reach(model, ~positive, usable)
    while True:
        doomed, usable = cannot_avoid(model, ~positive, usable)
        positive = can_reach(model, goal, usable & ~doomed[model.owners])
        if (positive | doomed).all():
            return positive


def end_components(model: Markov, usable: Mask) -> tuple[Ints, Mask]:
    """A group for each state, shared within a maximal end component of `usable` choices; and the choices inside."""
    targets = model.matrix.indices
    while True:
        stuck = np.bincount(model.owners[usable], minlength=model.size) == 0
        _, usable = cannot_avoid(model, stuck, usable)
        if not usable.any():
            return np.arange(model.size), usable
        kept = usable[model.rows]
        groups = components(offsets_of(model.sources[kept], model.size), targets[kept])
        leaving = model.rows[kept & (groups[model.sources] != groups[targets])]
        if not len(leaving):
            return groups, usable
        usable[leaving] = False


def components(offsets: Ints, targets: Ints) -> Ints:
    """The strongly connected component of each state. An edge never leads to one with a higher number."""
    graph = adjacency(offsets, targets)
    graph.sum_duplicates()  # scipy's search does not end on a graph with parallel edges
    found: Ints = connected_components(graph, connection="strong")[1]
    return found
