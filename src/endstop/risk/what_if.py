"""What a tighter rule or budget would have changed, by replay.

Nobody knows what a model would do after a refusal that it never got, so a run is taken to stop there.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from endstop.risk.walks import Hop, Walk

_TOOLS_SHOWN = 3
_MOST_CALLS = 5
_QUANTILES = (0.95, 0.75, 0.5)


@dataclass(frozen=True)
class Tightening:
    """A tighter rule or budget, and what it would have changed.

    It would have stopped `prevented` unsafe runs in time and `interrupted` safe ones, and left `left` unsafe.
    """

    change: str
    prevented: int
    interrupted: int
    left: int


def tightenings(walks: Sequence[Walk], proposed: Sequence[str]) -> list[Tightening]:
    """The proposed rules; then the limits on one tool that would help most, and some budgets of steps."""
    found = [
        _effect_of(walks, f"require {text}", lambda hop, _, text=text: text in hop.stopped_by) for text in proposed
    ]
    limits = []
    for tool in dict.fromkeys(hop.tool for walk in walks if walk.is_unsafe for hop in walk.until_harm if hop.tool):
        best = max((_with_call_limit(walks, tool, most) for most in range(_MOST_CALLS, -1, -1)), key=_gain)
        limits += [best] if _gain(best) > 0 else []
    found += sorted(limits, key=_gain, reverse=True)[:_TOOLS_SHOWN]
    lengths = sorted(walk.hops[-1].steps for walk in walks)
    for most in dict.fromkeys(lengths[math.ceil(share * len(lengths)) - 1] for share in _QUANTILES):
        budget = _effect_of(walks, f"a budget of {most} steps", lambda hop, _, most=most: hop.steps > most)
        found += [budget] if budget.prevented else []
    return found


def _gain(tightening: Tightening) -> int:
    return tightening.prevented - tightening.interrupted


def _with_call_limit(walks: Sequence[Walk], tool: str, most: int) -> Tightening:
    change = f"at most {most} call{'s' * (most > 1)} of {tool}" if most else f"never call {tool}"
    return _effect_of(walks, change, lambda hop, made: hop.tool == tool and made >= most)


def _effect_of(walks: Sequence[Walk], change: str, stops: Callable[..., bool]) -> Tightening:
    """Count the runs that a change would have stopped.

    `stops` is given each hop, and the number of earlier calls of its tool.
    """
    stopped = Counter(walk.is_unsafe for walk in walks if _is_stopped(walk, stops))
    return Tightening(change, stopped[True], stopped[False], sum(walk.is_unsafe for walk in walks) - stopped[True])


def _is_stopped(walk: Walk, stops: Callable[[Hop, int], bool]) -> bool:
    made: Counter[str] = Counter()
    for hop in walk.until_harm:
        # Where the harm is in how a run ends, to end it sooner prevents nothing.
        if stops(hop, made[hop.tool]):
            return not walk.is_unsafe or bool(walk.until_harm[-1].tool)
        made[hop.tool] += 1
    return False
