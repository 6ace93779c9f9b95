"""The likeliest paths to harm, and refinement of the states that make spurious ones (Clarke et al., 2000).

A chain can join the first half of one run to the second half of another. Such a path is spurious where the runs that
follow it up to a state never take its next step, and the policy would refuse them or chance cannot explain it.
"""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from endstop.risk.abstraction import State
from endstop.risk.chain import HARM, START, UNSEEN, Chain, Edge, Visit
from endstop.risk.language import Value, needs_more_than_calls

_CHANCE = 0.01
_EXAMINED = 20  # paths in each round of refinement
_REPLAYED = 20  # places, and calls tried at each
_MAX_TRIED = 20_000
_BRANCHES = 12


class Path(NamedTuple):
    probability: float
    edges: tuple[Edge, ...]


@dataclass(frozen=True)
class Split:
    """One refinement of the states.

    `state` was split by the feature `by`, because the policy or the traces ruled out `edge` on a likely path.
    """

    state: State
    edge: Edge
    by: str
    evidence: Literal["policy", "traces"]


def likeliest(chain: Chain, count: int) -> list[Path]:
    """Paths that visit no state twice, most probable first."""
    onward = [
        sorted(((p, edge) for edge, p in row.items() if edge.target != UNSEEN), reverse=True) for row in chain.rows
    ]
    found: list[Path] = []
    queue: list[tuple[float, tuple[Edge, ...]]] = [(-1.0, ())]
    expanded: Counter[int] = Counter()
    for _ in range(_MAX_TRIED):
        if not queue or len(found) == count:
            break
        negated, edges = heapq.heappop(queue)
        if (state := edges[-1].target if edges else START) == HARM:
            found.append(Path(-negated, edges))
        elif expanded[state] < count:  # a later way into a state cannot be part of the best `count`
            expanded[state] += 1
            passed = {edge.target for edge in edges}
            for rank, (p, edge) in enumerate(onward[state]):
                is_likely = rank < _BRANCHES or edge.target == HARM or edge in chain.counts[state]
                if is_likely and edge.target not in passed:
                    heapq.heappush(queue, (negated * p, (*edges, edge)))
    return found


def followers(chain: Chain, edges: Sequence[Edge]) -> list[list[Visit]]:
    """For each edge of a path, the visits of the runs that had followed the path exactly up to it."""
    places, found = [at for at, visit in enumerate(chain.visits) if visit.position == 0], []
    for edge in edges:
        found.append([chain.visits[at] for at in places])
        places = [at + 1 for at in places if chain.visits[at].edge == edge]
    return found


def refine(chain: Chain, rounds: int) -> tuple[Chain, list[Split]]:
    """Split up to `rounds` states that make a likely path spurious. Gives the finer chain, and the splits."""
    splits: list[Split] = []
    while len(splits) < rounds:
        found = (_split_for(chain, path) for path in likeliest(chain, _EXAMINED))
        if (split := next(filter(None, found), None)) is None:
            break
        splits.append(split)
        finer = replace(chain.abstraction, splits={**chain.abstraction.splits, split.state: split.by})
        chain = replace(chain, abstraction=finer)
    return chain, splits


def _split_for(chain: Chain, path: Path) -> Split | None:
    for edge, arrived in zip(path.edges, followers(chain, path.edges), strict=True):
        if any(visit.edge == edge for visit in arrived):
            continue
        state = arrived[0].source
        leaving = [visit for visit in chain.visits if visit.source == state and visit.edge == edge]
        if state == START or not leaving or (by := _separating_feature(chain, arrived, leaving)) is None:
            return None
        if _is_refused(chain, arrived, leaving):
            return Split(chain.states[state], edge, by, "policy")
        is_rare = (1 - chain.rows[state][edge]) ** len({visit.walk.task for visit in arrived}) < _CHANCE
        return Split(chain.states[state], edge, by, "traces") if is_rare else None
    return None


def _is_refused(chain: Chain, arrived: list[Visit], leaving: list[Visit]) -> bool:
    """Whether the gate denies the recorded calls for this step, at the places that the path really leads to."""
    rules = chain.walker.policy.rules_for(leaving[0].edge.tool)
    if leaving[0].edge.outcome not in ("ok", "failed") or needs_more_than_calls(rules.expressions(), ("fact", "used")):
        return False
    attempts = [list(chain.walker.calls_of(visit.walk))[visit.position][1] for visit in leaving[:_REPLAYED]]
    machines = (chain.walker.machine_at(visit.walk, visit.position) for visit in arrived[:_REPLAYED])
    return all(machine.check(attempt).decision == "deny" for machine in machines for attempt in attempts)


def _separating_feature(chain: Chain, arrived: list[Visit], leaving: list[Visit]) -> str | None:
    """The first feature whose values among those who arrived are found among none of those who left."""

    def values(visits: list[Visit], at: int) -> set[Value]:
        return {visit.walk.hops[visit.position - 1].reading[at] for visit in visits}

    texts = enumerate(chain.abstraction.texts)
    return next((text for at, text in texts if values(arrived, at).isdisjoint(values(leaving, at))), None)
