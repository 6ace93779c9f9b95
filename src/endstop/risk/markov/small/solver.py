"""Turns a query on a small model into equations: what the graph settles is taken out, and end components merged."""

import math

import numpy as np

from endstop.risk.markov.model import Floats, Markov, Mask, row_rounding
from endstop.risk.markov.query import Query
from endstop.risk.markov.small import graph, iteration
from endstop.risk.markov.small.graph import Choice
from endstop.risk.markov.small.iteration import Row, Values

MAX_STATES = 48  # on random models, the general solver draws level at 60 to 100
MAX_EDGES = 250


def bounds(model: Markov, query: Query) -> tuple[Floats, Floats] | None:
    """Narrow bounds for every state, unless the model is too large or too stiff, or the query counts steps."""
    if query.steps is not None or model.size > MAX_STATES or len(model.matrix.data) > MAX_EDGES:
        return None
    small, goal = _Small(model), _as_set(query.goal)
    if query.rewards is None:
        found = small.probability(goal, _as_set(query.through) & ~goal, query.maximise)
    else:
        found = small.reward(goal, query.rewards, query.maximise)
    return found and (np.array(found[0]), np.array(found[1]))


def _as_set(states: Mask) -> int:
    return int.from_bytes(np.packbits(states, bitorder="little").tobytes(), "little")


class _Small:
    def __init__(self, model: Markov) -> None:
        self._model, self._states, self._is_chain = model, range(model.size), model.is_chain
        self._offsets: list[int] = model.matrix.indptr.tolist()
        self._targets: list[int] = model.matrix.indices.tolist()

    def probability(self, goal: int, free: int, maximise: bool) -> tuple[Values, Values] | None:
        usable = self._choices(free)
        hopeful = graph.possible(goal, usable, best=maximise or self._is_chain)
        sure = graph.certain(goal, usable, hopeful, best=maximise and not self._is_chain)
        usable = [choice for choice in usable if choice[0] & hopeful & ~sure]
        values = [1.0 if sure >> state & 1 else 0.0 for state in self._states]
        return self._solve(values, usable, None, usable if maximise else [], maximise)

    def reward(self, goal: int, rewards: Floats, maximise: bool) -> tuple[Values, Values] | None:
        usable, best = self._choices(~goal), not maximise and not self._is_chain
        sure = graph.certain(goal, usable, graph.possible(goal, usable, best=best or self._is_chain), best=best)
        usable = [choice for choice in usable if not (choice[0] | choice[1]) & ~sure]
        gains = (rewards * self._model.sums).tolist()
        if not best:
            earning = graph.can_reach(graph.owning([choice for choice in usable if gains[choice[2]]]), usable)
            usable = [choice for choice in usable if choice[0] & earning]
        values = [0.0 if sure >> state & 1 else math.inf for state in self._states]
        idle = [choice for choice in usable if not gains[choice[2]]] if best else []
        return self._solve(values, usable, gains, idle, maximise)

    def _choices(self, states: int) -> list[Choice]:
        first, offsets, targets, found = self._model.first.tolist(), self._offsets, self._targets, []
        for state in self._states:
            if states & (own := 1 << state):
                for choice in range(first[state], first[state + 1]):
                    successors = 0
                    for target in targets[offsets[choice] : offsets[choice + 1]]:
                        successors |= 1 << target
                    found.append((own, successors, choice))
        return found

    def _solve(
        self, values: Values, usable: list[Choice], earned: Values | None, idle: list[Choice], maximise: bool
    ) -> tuple[Values, Values] | None:
        """`values` with bounds for the states that have a `usable` choice. End components of `idle` ones are merged."""
        if not usable:
            return values, values
        groups = graph.end_components(idle) if idle and not self._is_chain else {}
        numbers: dict[int, int] = {}
        unknowns, leaving = [-1] * len(values), []
        for own, successors, choice in usable:
            group = groups.get(own, own)
            unknowns[own.bit_length() - 1] = numbers.setdefault(group, len(numbers))
            if successors & ~group:
                leaving.append((group, successors, choice))
        offsets, targets, weights = self._offsets, self._targets, self._model.matrix.data.tolist()
        rows: list[Row] = []
        gains, longest = [], 0
        for group, _, choice in leaving:
            # Loops are dropped and the rest is scaled up, which avoids the subtraction 1 - p.
            own, total, gain, onward = numbers[group], 0.0, earned[choice] if earned else 0.0, []
            for edge in (edges := range(offsets[choice], offsets[choice + 1])):
                if (target := unknowns[targets[edge]]) != own:
                    total += weights[edge]
                    if target < 0:
                        gain += weights[edge] * values[targets[edge]]
                    else:
                        onward.append((target, weights[edge]))
            rows.append((own, [(target, weight / total) for target, weight in onward]))
            gains.append(gain / total)
            longest = max(longest, len(edges))
        found = iteration.bounds(rows, gains, _way_out(leaving, numbers), maximise, row_rounding(longest))
        if not found:
            return None
        lowers, uppers = values, values.copy()
        for state, unknown in enumerate(unknowns):
            if unknown >= 0:
                lowers[state], uppers[state] = found[0][unknown], found[1][unknown]
        return lowers, uppers


def _way_out(choices: list[Choice], numbers: dict[int, int]) -> list[int]:
    """A policy that is sure to leave the unknowns: each takes a choice that can lead to one settled before it."""
    policy, found, before = [0] * len(numbers), ~graph.owning(choices), 0
    while found != before:
        before = found
        for at, (group, successors, _) in enumerate(choices):
            if successors & found and not group & found:
                policy[numbers[group]], found = at, found | group
    return policy
