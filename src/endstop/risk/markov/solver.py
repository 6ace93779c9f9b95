"""Answers a query: first what the graph settles exactly, then the rest with bounds that allow for rounding."""

import math
import time
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from endstop.core.errors import UsageError
from endstop.risk.markov import certificates, elimination, graph
from endstop.risk.markov.equations import UNDERFLOW, Choices, Deadline, Equations, Unsolved, is_narrow, reduced
from endstop.risk.markov.model import Floats, Markov, Mask
from endstop.risk.markov.query import Query, parse


@dataclass(frozen=True, eq=False)
class Solution:
    """Bounds on the answer to a query.

    The true value lies from `lower` to `upper`, and each state's from `lowers[state]` to `uppers[state]`. If `unknown`
    gives a reason, no bounds were found, and these hold only because they say nothing.
    """

    lower: float
    upper: float
    lowers: Floats = field(repr=False)
    uppers: Floats = field(repr=False)
    unknown: str = ""


def solve(model: Markov, query: str, *, seconds: float = 60) -> Solution:
    """Bound the answer to a query about a model. `query` is PCTL, such as `Pmax=? [F "bad"]`."""
    if not seconds > 0:
        raise UsageError(f"The time limit is {seconds!r} seconds. Give a number above 0.")
    parsed, deadline, unknown = parse(query, model), Deadline(time.monotonic() + seconds), ""
    most = 1 if parsed.rewards is None else math.inf
    method = _step_bounded if parsed.steps is not None else _probability if parsed.rewards is None else _reward
    try:
        deadline.check()
        with np.errstate(all="ignore"):
            lowers, uppers = method(model, parsed, deadline)
    except Unsolved as error:
        lowers, uppers, unknown = np.zeros(model.size), np.full(model.size, float(most)), str(error)
    uppers = np.minimum(uppers, most)
    if parsed.negated:
        lowers, uppers = _complement(uppers, 0), _complement(lowers, 1)
    return Solution(float(lowers[model.initial]), float(uppers[model.initial]), lowers, uppers, unknown)


def _complement(values: Floats, towards: float) -> Floats:
    return np.where((values == 0) | (values == 1), 1 - values, np.nextafter(1 - values, towards))


def _probability(model: Markov, query: Query, deadline: Deadline) -> tuple[Floats, Floats]:
    free, best = query.through & ~query.goal, query.maximise
    positive = graph.possible(model, query.goal, free, best=best)
    sure = graph.certain(model, query.goal, free, positive, best=best)
    usable, values = (positive & ~sure)[model.owners], sure.astype(float)
    # A policy that maximises gains nothing by staying in an end component, and one that minimises has none left.
    idle, wanted = (usable, sure) if best else (None, ~positive)
    return _solve(model, values, usable, model.matrix @ values, idle, wanted, best, deadline)


def _reward(model: Markov, query: Query, deadline: Deadline) -> tuple[Floats, Floats]:
    assert query.rewards is not None
    free, best = ~query.goal, not query.maximise
    sure = graph.certain(model, query.goal, free, graph.possible(model, query.goal, free, best=best), best=best)
    usable = (sure & free)[model.owners] & (model.matrix @ ~sure == 0)
    if query.maximise or model.is_chain:
        usable &= graph.can_reach(model, _owning(model, usable & (query.rewards > 0)), usable)[model.owners]
    gains = query.rewards * model.sums
    idle = usable & (query.rewards == 0) if best else None  # staying for ever at no cost is no way to the goal
    values = np.where(sure, 0.0, math.inf)
    return _solve(model, values, usable, gains, idle, sure & ~_owning(model, usable), query.maximise, deadline)


def _owning(model: Markov, choices: Mask) -> Mask:
    found = np.zeros(model.size, bool)
    found[model.owners[choices]] = True
    return found


def _solve(
    model: Markov,
    values: Floats,
    usable: Mask,
    gains: Floats,
    idle: Mask | None,
    goal: Mask,
    maximise: bool,
    deadline: Deadline,
) -> tuple[Floats, Floats]:
    """`values` with bounds for the states that have a `usable` choice. End components of `idle` ones are merged."""
    if not usable.any():
        return values, values
    groups = nearest = None
    if not model.is_chain:
        nearest = graph.backwards(model, goal, usable)
        if idle is not None and idle.any():
            groups, inside = graph.end_components(model, idle)
            groups, usable = groups if inside.any() else None, usable & ~inside
    equations, unknowns = reduced(model, groups, usable, gains, nearest, maximise=maximise)
    lowers, uppers = _bounds(equations, int(unknowns[model.initial]), deadline)
    return np.where(unknowns < 0, values, lowers[unknowns]), np.where(unknowns < 0, values, uppers[unknowns])


def _bounds(equations: Equations, initial: int, deadline: Deadline) -> tuple[Floats, Floats]:
    """Tries ever slower methods until the initial state's bounds are narrow. Wide ones are better than none."""
    found, failure = None, None
    for method in (
        certificates.bounds,
        partial(certificates.bounds, patient=True),
        certificates.optimistic,
        elimination.bounds,
    ):
        try:
            lowers, uppers = method(equations, deadline)
        except Unsolved as error:
            failure = error
            continue
        if found:
            lowers, uppers = np.maximum(lowers, found[0]), np.minimum(uppers, found[1])
        found = lowers, uppers
        if initial < 0 or is_narrow(lowers[initial], uppers[initial]):
            break
    if not found:
        raise Unsolved(str(failure))
    return found


def _step_bounded(model: Markov, query: Query, deadline: Deadline) -> tuple[Floats, Floats]:
    """Bound the answer to a query with a limit on steps, by taking them one at a time.

    Only numbers from 0 up are added and multiplied, so each step adds at most one row's relative error.
    """
    assert query.steps is not None
    matrix, choices = model.matrix, Choices(model.first)
    scale = (query.through & ~query.goal)[model.owners] / model.sums
    values = query.goal.astype(float)
    gains = values[model.owners] if query.rewards is None else query.rewards
    for step in range(query.steps):
        worth = matrix @ values
        worth *= scale
        worth += gains
        values, before = choices.best(worth, query.maximise), values
        if step % 32 == 31:
            deadline.check()
            if np.array_equal(values, before):
                break
    error, lost = math.expm1(query.steps * model.rounding), query.steps * UNDERFLOW
    return np.maximum(values * (1 - error) - lost, query.goal), values * (1 + error) + lost
