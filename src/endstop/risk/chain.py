"""A Markov chain over abstract states, counted from walks.

Each state gets half a visit more than it had, shared among all the steps that the policy leaves possible there, by
how common each is elsewhere. So a forbidden step has probability zero, and one that is merely unseen does not.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from endstop.core.errors import UsageError
from endstop.risk.abstraction import Abstraction, State
from endstop.risk.language import Value
from endstop.risk.markov import Markov, Solution, solve
from endstop.risk.possible_calls import PossibleCall, PossibleCalls
from endstop.risk.walks import CUT, END, Hop, Walk, Walker

START, HARM, DONE, UNSEEN = range(4)  # UNSEEN stands for all the states that no run was in
MAX_STATES = 500
MAX_EDGES = 150_000
EXTRA_VISITS = 0.5

_COARSER = "Give fewer or coarser expressions with --state, such as `spent > 100` in place of `spent`."

LABELS = {"harm": [HARM], "done": [DONE], "unseen": [UNSEEN]}
RISK, UNTIL_OVER = 'P=? [F "harm"]', '=? [F "harm" | "done"]'


class TooLarge(UsageError):
    """A model would have more states than are solved."""


class Edge(NamedTuple):
    """A call of `tool` with its outcome, and the state that it leads to. With no tool, the run ends."""

    tool: str
    outcome: str
    target: int


class Visit(NamedTuple):
    """One step of one run in the chain. A walk was in `source` before its hop at `position`, and took `edge`."""

    walk: Walk
    position: int
    source: int
    edge: Edge

    @property
    def hop(self) -> Hop:
        return self.walk.hops[self.position]


def solve_or_raise(model: Markov, query: str) -> Solution:
    """Answer a query, or raise `TooLarge` if the solver gives no bounds."""
    if (solution := solve(model, query)).unknown:
        raise TooLarge(f"The model could not be solved. {solution.unknown}")
    return solution


@dataclass(eq=False)
class Chain:
    """A Markov chain whose probabilities are counted from recorded runs.

    `states[n]` is what state `n` stands for. That of `START` holds the features on which all runs start alike.
    """

    walker: Walker
    walks: Sequence[Walk]
    abstraction: Abstraction
    permissions: PossibleCalls
    states: list[State] = field(init=False)
    counts: defaultdict[int, Counter[Edge]] = field(init=False)

    @classmethod
    def of(cls, walker: Walker, walks: Sequence[Walk]) -> "Chain":
        hops = [hop for walk in walks for hop in walk.hops if hop.tool]
        tools = list(dict.fromkeys([*walker.policy.expanded().tools, *(hop.tool for hop in hops)]))
        if len(tools) > MAX_STATES:
            raise TooLarge(f"The runs call {len(tools):,} different tools, and a model takes {MAX_STATES:,}.")
        permissions = PossibleCalls(walker, tools, unenforced=any(hop.outcome == "breach" for hop in hops))
        return cls(walker, walks, Abstraction(tuple(term.text for term in walker.features), walker.width), permissions)

    def __post_init__(self) -> None:
        starts = {self.abstraction.state(walk.start) for walk in self.walks}
        self.states = [tuple(pair for pair in next(iter(starts)) if all(pair in each for each in starts)), (), (), ()]
        self.numbers: dict[State, int] = {}
        for walk in self.walks:
            for hop in walk.until_harm[:-1]:
                if (state := self.abstraction.state(hop.reading)) not in self.numbers:
                    self.numbers[state] = len(self.states)
                    self.states.append(state)
        if len(self.numbers) > MAX_STATES:
            raise TooLarge(f"The runs have {len(self.numbers):,} states, and a model takes {MAX_STATES}. {_COARSER}")
        self.visits = [visit for walk in self.walks for visit in self.follow(walk)]
        self.counts = defaultdict(Counter)
        for visit in self.visits:
            self.counts[visit.source][visit.edge] += 1
        self._matches: dict[State, list[int]] = {}

    def follow(self, walk: Walk) -> Iterator[Visit]:
        """The steps that a walk takes through the chain. The walk need not be one that the chain was counted from."""
        source, hops = START, walk.until_harm
        for position, hop in enumerate(hops):
            if position < len(hops) - 1:
                target = self.numbers.get(self.abstraction.state(hop.reading), UNSEEN)
            else:
                target = HARM if walk.is_unsafe else DONE
            yield Visit(walk, position, source, Edge(hop.tool, hop.outcome, target))
            source = target

    @property
    def live(self) -> list[int]:
        """The states that runs were in and left."""
        return [START, *self.numbers.values()]

    @cached_property
    def base_rate(self) -> float:
        """The smoothed share of unsafe runs, which is the risk of a state that no run was in."""
        return (sum(walk.is_unsafe for walk in self.walks) + 0.5) / (len(self.walks) + 1)

    @cached_property
    def rows(self) -> list[dict[Edge, float]]:
        """Each state's possible steps, with their probabilities."""
        anywhere = Counter(visit.edge for visit in self.visits)
        rows: list[dict[Edge, float]] = [{Edge("", END, state): 1.0} for state in range(len(self.states))]
        rows[UNSEEN] = {Edge("", END, HARM): self.base_rate, Edge("", END, DONE): 1 - self.base_rate}
        size = 0
        for state in self.live:
            seen = self.counts[state]
            edges = dict.fromkeys([*seen, *self._possible(state)])
            if (size := size + len(edges)) > MAX_EDGES:
                raise TooLarge(f"The policy leaves over {MAX_EDGES:,} steps possible between these states. {_COARSER}")
            weights = {edge: anywhere[edge] + 1 / len(edges) for edge in edges}
            share, visits = EXTRA_VISITS / sum(weights.values()), seen.total() + EXTRA_VISITS
            rows[state] = {edge: (seen[edge] + share * weight) / visits for edge, weight in weights.items()}
        return rows

    def _possible(self, state: int) -> Iterator[Edge]:
        yield from (Edge("", END, DONE), Edge("", END, HARM), Edge("", CUT, HARM))
        for possible in self.permissions.possible_calls(self.states[state]):
            targets = [HARM] * possible.may_harm + ([] if possible.must_harm else self._targets(possible))
            yield from (Edge(possible.tool, possible.outcome, target) for target in targets)

    def _targets(self, possible: PossibleCall) -> list[int]:
        if possible.certain not in self._matches:
            certain: Mapping[str, Value] = dict(possible.certain)
            found = [n for state, n in self.numbers.items() if all(certain.get(at, it) == it for at, it in state)]
            is_only = any(all(text in certain for text, _ in self.states[n]) for n in found)
            self._matches[possible.certain] = found if is_only else [*found, UNSEEN]
        return self._matches[possible.certain]

    @cached_property
    def spent(self) -> dict[str, list[float]]:
        """For each state, the mean tool calls, model calls and cost of leaving it. A run's cost is spread evenly."""
        sums = {name: [0.0] * len(self.states) for name in ("calls", "steps", "cost")}
        for visit in self.visits:
            walk, share = visit.walk, 1 / self.counts[visit.source].total()
            steps = max(0, visit.hop.steps - (walk.hops[visit.position - 1].steps if visit.position else 0))
            sums["calls"][visit.source] += share * bool(visit.edge.tool)
            sums["steps"][visit.source] += share * steps
            sums["cost"][visit.source] += share * steps * walk.cost / max(walk.hops[-1].steps, 1)
        return sums

    @cached_property
    def model(self) -> Markov:
        rewards = {name: [[amount] for amount in amounts] for name, amounts in self.spent.items()}
        return Markov.of([[by_target(row)] for row in self.rows], labels=LABELS, rewards=rewards)

    @cached_property
    def risks(self) -> list[float]:
        return [float(risk) for risk in solve_or_raise(self.model, RISK).uppers]

    def expected(self, reward: str) -> list[float]:
        """The expected reward from each state, until the run ends or becomes unsafe."""
        return [float(amount) for amount in solve_or_raise(self.model, f'R{{"{reward}"}}{UNTIL_OVER}').uppers]

    @cached_property
    def open_model(self) -> Markov:
        """A decision process: the model picks tools as in the chain, and a choice says whether each works or fails."""
        choices: list[list[dict[int, float]]] = [[] for _ in self.rows]
        for state, row in enumerate(self.rows):
            settled, calls = split_by_tool(row)
            onward = by_target(settled)
            for weight, outcomes in calls.values():
                onward[len(choices)] = weight
                choices.append(list(map(by_target, outcomes)))
            choices[state].append(onward)
        return Markov.of(choices, labels=LABELS)


def by_target(row: Mapping[Edge, float]) -> dict[int, float]:
    """Add up a row's probabilities for each state that it leads to."""
    found: dict[int, float] = defaultdict(float)
    for edge, probability in row.items():
        found[edge.target] += probability
    return found


def split_by_tool(
    row: Mapping[Edge, float],
) -> tuple[dict[Edge, float], dict[str, tuple[float, list[dict[Edge, float]]]]]:
    """The steps that no tool decides; and for each tool, its chance of being run and what follows each outcome."""
    settled: dict[Edge, float] = {}
    tools: dict[str, dict[str, dict[Edge, float]]] = defaultdict(lambda: defaultdict(dict))
    for edge, probability in row.items():
        (tools[edge.tool][edge.outcome] if edge.outcome in ("ok", "failed") else settled)[edge] = probability
    calls = {}
    for tool, outcomes in tools.items():
        parts = [(sum(edges.values()), edges) for edges in outcomes.values()]
        scaled = [{edge: probability / total for edge, probability in edges.items()} for total, edges in parts]
        calls[tool] = sum(total for total, _ in parts), scaled
    return settled, calls
