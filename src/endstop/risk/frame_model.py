"""A pushdown model from a policy's sub-task frames. Unlike a chain, it returns each sub-task to its own caller.

The top of the stack is the current frame with the abstract state. Below it wait the callers, each with the features
that are local to it. A return carries the other features back in the control state.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from endstop.policy.frames import CURRENT, MAIN, stack_move
from endstop.risk.chain import DONE, EXTRA_VISITS, HARM, START, Chain, Edge, TooLarge, split_by_tool
from endstop.risk.language import reads
from endstop.risk.pushdown import Answer, Move, Pushdown, expected_cost, reachability, termination
from endstop.risk.pushdown.model import Choice, Head

MAX_HEADS = 200
DEPTH = 6

_HARM, _UNSEEN, _OVER = ("", "harm"), ("", "unseen"), "over"


@dataclass(frozen=True)
class Nesting:
    """The risk, chance of ending, steps and cost under the pushdown model.

    `best` and `worst` leave open whether each call works or fails. `deepest` is the most frames seen open.
    """

    deepest: int
    risk: Answer
    termination: Answer
    steps: Answer
    cost: Answer
    best: Answer
    worst: Answer


def solve_frames(chain: Chain) -> Nesting:
    """Build the pushdown model of a chain's runs, and solve it."""
    counted = FrameCounts(chain)
    model, open_model = counted.model("steps"), counted.model("steps", is_open=True)
    return Nesting(
        counted.deepest,
        reachability(model, [_HARM]),
        termination(model),
        expected_cost(model),
        expected_cost(counted.model("cost")) if any(chain.spent["cost"]) else Answer(0, 0),
        reachability(open_model, [_HARM], way="min", depth=DEPTH),
        reachability(open_model, [_HARM], way="max", depth=DEPTH),
    )


class FrameCounts:
    """The runs' steps, counted by frame and state, and their returns, counted by caller."""

    def __init__(self, chain: Chain) -> None:
        self._chain, self._policy = chain, chain.walker.policy
        local = {CURRENT, *(name for frame in self._policy.frames.values() for name in frame.state)}
        self._local = {term.text for term in chain.walker.features if not reads(term.expr).isdisjoint(local)}
        self._counts: dict[tuple[str, int], Counter[Edge]] = defaultdict(Counter)
        self._returns: dict[Head, Counter[str]] = defaultdict(Counter)
        self.deepest = 1
        stack: list[tuple[str, int]] = []
        frame = MAIN
        for visit in chain.visits:
            stack, frame = ([], MAIN) if visit.position == 0 else (stack, frame)
            self._counts[frame, visit.source][visit.edge] += 1
            if (move := self._move_of(visit.edge, frame)) > 0:
                stack.append((frame, visit.source))
                frame, self.deepest = visit.edge.tool, max(self.deepest, len(stack) + 1)
            elif move < 0:
                frame, state = stack.pop()
                self._returns[self._return_state(visit.edge), self._caller_symbol(frame, state)][
                    f"{frame} {visit.edge.target}"
                ] += 1
        if len(self._counts) > MAX_HEADS:
            raise TooLarge(f"The frames have {len(self._counts):,} states, and a pushdown model takes {MAX_HEADS}.")

    def _move_of(self, edge: Edge, frame: str) -> int:
        move = stack_move(self._policy, edge.tool) if edge.outcome == "ok" and edge.target not in (HARM, DONE) else 0
        return 0 if move < 0 and frame == MAIN else move

    def _caller_symbol(self, frame: str, state: int) -> str:
        return f"{frame} waits {[pair for pair in self._chain.states[state] if pair[0] in self._local]}"

    def _return_state(self, edge: Edge) -> str:
        return str([pair for pair in self._chain.states[edge.target] if pair[0] not in self._local])

    def model(self, reward: str, *, is_open: bool = False) -> Pushdown:
        """The pushdown model that the counts give.

        As in the chain, each state has half a visit for the unseen, after which a run has the usual risk.
        """
        rate = self._chain.base_rate
        moves: dict[Head, list[Choice]] = {
            _HARM: [[Move(1, (), _OVER)]],
            _UNSEEN: [[Move(rate, _HARM[1:]), Move(1 - rate, (), _OVER)]],
        }
        for (frame, state), counts in self._counts.items():
            symbol, cost, visits = f"{frame} {state}", self._chain.spent[reward][state], counts.total() + EXTRA_VISITS
            row = {edge: count / visits for edge, count in counts.items()}
            settled, calls = split_by_tool(row) if is_open else (row, {})
            own = [Move(EXTRA_VISITS / visits, _UNSEEN[1:], cost=cost), *self._moves(frame, state, settled, cost)]
            for tool, (weight, outcomes) in calls.items():
                own.append(Move(weight, (f"{symbol} calls {tool}",), cost=cost))
                moves["", f"{symbol} calls {tool}"] = [list(self._moves(frame, state, each, 0)) for each in outcomes]
            moves["", symbol] = [own]
        carried = {control for control, _ in self._returns}
        for waiting in dict.fromkeys(self._caller_symbol(*place) for place in self._counts):
            moves[_OVER, waiting] = [[Move(1, (), _OVER)]]
            for control in sorted(carried):
                seen = self._returns.get((control, waiting)) or Counter(_UNSEEN[1:])
                moves[control, waiting] = [[Move(count / seen.total(), (symbol,)) for symbol, count in seen.items()]]
        return Pushdown(moves, ("", f"{MAIN} {START}"))

    def _moves(self, frame: str, state: int, row: Mapping[Edge, float], cost: float) -> Iterator[Move]:
        for edge, probability in row.items():
            move = self._move_of(edge, frame)
            if edge.target == DONE or move < 0:
                yield Move(probability, (), self._return_state(edge) if move else _OVER, cost)
            elif move > 0:
                yield Move(probability, (f"{edge.tool} {edge.target}", self._caller_symbol(frame, state)), cost=cost)
            else:
                yield Move(probability, _HARM[1:] if edge.target == HARM else (f"{frame} {edge.target}",), cost=cost)
