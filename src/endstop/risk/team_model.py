"""A team as the product of one chain for each member and the state that they share, under any order of turns.

A member picks its next tool from its own last call alone. What the call does depends on the shared state alone. Where
no run made that call in that state, the policy decides if it can, and otherwise the risk is left open.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from endstop.risk.abstraction import State
from endstop.risk.chain import DONE, HARM, LABELS, START, UNSEEN, Chain, TooLarge, solve_or_raise
from endstop.risk.markov import Markov
from endstop.risk.walks import Walk

MAX_PRODUCT_STATES = 20_000

Last = tuple[str, str] | None  # a member's last tool and outcome, or `None` once it has made its last call


class Joint(NamedTuple):
    """A state of the team: what its members share, and each one's last call."""

    shared: State
    lasts: tuple[Last, ...]


@dataclass(frozen=True)
class TeamRisk:
    """A team's risk when turns are random, and when they are the worst possible.

    Each pair counts what no run has shown first as safe, and then as unsafe.
    """

    members: tuple[str, ...]
    states: int
    random: tuple[float, float]
    worst: tuple[float, float]
    model: Markov = field(repr=False, compare=False)


def members_of(chain: Chain) -> tuple[str, ...]:
    return tuple(dict.fromkeys(hop.actor for walk in chain.walks for hop in walk.hops if hop.tool))


def solve_team(chain: Chain) -> TeamRisk:
    """Build the product of the members' chains, and solve it."""
    product = _Product(chain)
    choices = product.choices()
    mixed = [[_mean(each)] for each in choices]
    random, worst = Markov.of(mixed, labels=LABELS), Markov.of(choices, labels=LABELS)
    return TeamRisk(product.members, len(choices), _risk(random), _risk(worst), worst)


def _mean(choices: list[dict[int, float]]) -> dict[int, float]:
    mean: dict[int, float] = defaultdict(float)
    for target, probability in (pair for choice in choices for pair in choice.items()):
        mean[target] += probability / len(choices)
    return mean


def _risk(model: Markov) -> tuple[float, float]:
    return solve_or_raise(model, 'Pmax=? [F "harm"]').lower, solve_or_raise(model, 'Pmax=? [F "harm" | "unseen"]').upper


class _Product:
    def __init__(self, chain: Chain) -> None:
        self._chain, self.members = chain, members_of(chain)
        self._starts: Counter[Joint | int] = Counter()
        self._picks: dict[tuple[str, Last], Counter[tuple[str, bool]]] = defaultdict(Counter)
        self._effects: dict[tuple[str, State], Counter[tuple[str, State | int]]] = defaultdict(Counter)
        for walk in chain.walks:
            self._count(walk)

    def _count(self, walk: Walk) -> None:
        chain = self._chain
        shared = chain.permissions.persistent_part(chain.abstraction.state(walk.start))
        finals = {hop.actor: at for at, hop in enumerate(walk.hops) if hop.tool}
        lasts: dict[str, Last] = dict.fromkeys(finals, ("", ""))
        self._starts[
            HARM if walk.hops[0].outcome == "start" else Joint(shared, tuple(map(lasts.get, self.members)))
        ] += 1
        for at, hop in enumerate(walk.hops):
            after = chain.permissions.persistent_part(chain.abstraction.state(hop.reading))
            if hop.outcome != "start" and (walk.harm is None or at <= walk.harm):
                self._effects[hop.tool, shared][
                    hop.outcome, HARM if at == walk.harm else after if hop.tool else DONE
                ] += 1
            if hop.tool:
                for last in (lasts[hop.actor], None):  # under `None`, whatever its last call was
                    self._picks[hop.actor, last][hop.tool, at == finals[hop.actor]] += 1
                lasts[hop.actor] = hop.tool, hop.outcome
            shared = after

    def choices(self) -> list[list[dict[int, float]]]:
        """Explore the product. Each state has a choice for each member that has more to do."""
        numbers: dict[Joint, int] = {}
        queue: list[Joint] = []

        def numbered(steps: Iterator[tuple[Joint | int, float]]) -> dict[int, float]:
            row: dict[int, float] = defaultdict(float)
            for target, probability in steps:
                if isinstance(target, Joint) and target not in numbers:
                    numbers[target] = len(queue) + UNSEEN + 1
                    queue.append(target)
                row[numbers[target] if isinstance(target, Joint) else target] += probability
            return row

        found = [[{state: 1.0}] for state in range(UNSEEN + 1)]
        found[START] = [numbered((start, count / self._starts.total()) for start, count in self._starts.items())]
        for joint in queue:
            if len(queue) > MAX_PRODUCT_STATES:
                raise TooLarge(f"The team's product has more than {MAX_PRODUCT_STATES:,} states.")
            turns = [self._member_step(joint, at) for at, last in enumerate(joint.lasts) if last]
            found.append(list(map(numbered, turns or [self._ending(joint)])))
        return found

    def _member_step(self, joint: Joint, at: int) -> Iterator[tuple[Joint | int, float]]:
        picks = self._picks.get((self.members[at], joint.lasts[at])) or self._picks[self.members[at], None]
        for (tool, is_final), picked in picks.items():
            effects = self._effects.get((tool, joint.shared)) or self._unseen_effects(tool, joint.shared)
            for (outcome, after), count in effects.items():
                lasts = (*joint.lasts[:at], None if is_final else (tool, outcome), *joint.lasts[at + 1 :])
                target = after if isinstance(after, int) else Joint(after, lasts)
                yield target, picked / picks.total() * count / effects.total()

    def _unseen_effects(self, tool: str, shared: State) -> Counter[tuple[str, State | int]]:
        """The effects of a call that no run made in this state.

        A call that the policy can only refuse changes nothing.
        """
        possible_calls = [each for each in self._chain.permissions.possible_calls(shared) if each.tool == tool]
        if all(each.must_harm for each in possible_calls):
            return Counter([("", HARM)])
        is_harmless = len(possible_calls) == 1 and not possible_calls[0].may_harm
        return Counter([("refused", shared) if is_harmless else ("", UNSEEN)])

    def _ending(self, joint: Joint) -> Iterator[tuple[Joint | int, float]]:
        endings = self._effects.get(("", joint.shared)) or Counter([("", UNSEEN)])
        return ((after, count / endings.total()) for (_, after), count in endings.items() if isinstance(after, int))
