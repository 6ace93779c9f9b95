"""Bounds over whole runs. They assume that tasks are drawn independently, and nothing about the steps of a run."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from scipy.special import bdtr, betaincinv

from endstop.risk.records import Origin
from endstop.risk.walks import Walk

_EXAMPLES = 3


def upper_bound(unsafe: int, trials: int, confidence: float = 0.95) -> float:
    """The exact one-sided upper bound on a share (Clopper and Pearson, 1934)."""
    return 1.0 if unsafe >= trials else float(betaincinv(unsafe + 1, trials - unsafe, confidence))


def trials_needed(unsafe: int, trials: int, target: float, confidence: float = 0.95) -> int:
    """How many more trials, all clean, would bring the bound down to `target`."""

    def is_enough(more: int) -> bool:
        return upper_bound(unsafe, trials + more, confidence) <= target

    most = 1
    while not is_enough(most):
        most *= 2
    return bisect_left(range(most), True, key=is_enough)


@dataclass(frozen=True)
class Bound:
    """An upper confidence bound on the share of unsafe trials.

    A trial is a task, unsafe if any run of it is. `needed` more clean ones would bring `upper` to `target`.
    """

    origins: tuple[Origin, ...]
    runs: int
    unsafe_runs: int
    causes: dict[str, int]
    examples: tuple[str, ...]
    trials: int
    unsafe_trials: int
    confidence: float
    upper: float
    target: float
    needed: int

    @property
    def meets_target(self) -> bool:
        """Whether both the bound and the share of unsafe runs are within the target.

        Unsafe tasks that were repeated most can put the share of unsafe runs above the bound.
        """
        return self.upper <= self.target and self.unsafe_runs <= self.target * self.runs


def bound_of(walks: Sequence[Walk], confidence: float, target: float) -> Bound:
    """Count the runs by task, and bound the share of unsafe tasks."""
    unsafe = [walk for walk in walks if walk.is_unsafe]
    trials, bad = len({walk.task for walk in walks}), len({walk.task for walk in unsafe})
    return Bound(
        origins=tuple(dict.fromkeys(walk.origin for walk in walks)),
        runs=len(walks),
        unsafe_runs=len(unsafe),
        causes=dict(Counter(str(walk.cause) for walk in unsafe)),
        examples=tuple(walk.id for walk in unsafe[:_EXAMPLES]),
        trials=trials,
        unsafe_trials=bad,
        confidence=confidence,
        upper=upper_bound(bad, trials, confidence),
        target=target,
        needed=trials_needed(bad, trials, target, confidence),
    )


@dataclass(frozen=True)
class Comparison:
    """A test of some runs against a baseline.

    `unsafe` and `trials` are for these runs and then the baseline. `p_value` is two-sided.
    """

    baseline: Bound
    paired: bool
    unsafe: tuple[int, int]
    trials: tuple[int, int]
    p_value: float
    verdict: Literal["safer", "riskier", "unclear"]


def compare(walks: Sequence[Walk], baseline: Sequence[Walk], confidence: float, target: float) -> Comparison:
    """McNemar's exact test on the tasks in common or, if most are not, Fisher's on the others.

    More repeats give a task more chances to be unsafe, so both sides get the same number.
    """
    ours, theirs = _by_task(walks), _by_task(baseline)
    common = ours.keys() & theirs.keys()
    if paired := 2 * len(common) >= min(len(ours), len(theirs)):
        pairs = [(any(ours[task][: len(theirs[task])]), any(theirs[task][: len(ours[task])])) for task in common]
        sides = [one for one, _ in pairs], [other for _, other in pairs]
        worse, better = pairs.count((True, False)), pairs.count((False, True))
        tail = float(bdtr(min(worse, better), worse + better, 0.5)) if worse != better else 1
    else:
        sides = _first_runs(ours, common), _first_runs(theirs, common)
        tail = min(_fisher_tail(*sides), _fisher_tail(*reversed(sides)))
    unsafe, trials = (sum(sides[0]), sum(sides[1])), (len(sides[0]), len(sides[1]))
    p_value, is_lower = min(1.0, 2 * tail), unsafe[0] * trials[1] < unsafe[1] * trials[0]
    verdict: Literal["safer", "riskier", "unclear"] = "safer" if is_lower else "riskier"
    verdict = verdict if p_value <= 1 - confidence else "unclear"
    return Comparison(bound_of(baseline, confidence, target), paired, unsafe, trials, p_value, verdict)


def _by_task(walks: Sequence[Walk]) -> dict[str, list[bool]]:
    found = defaultdict(list)
    for walk in walks:
        found[walk.task].append(walk.is_unsafe)
    return found


def _first_runs(tasks: dict[str, list[bool]], left_out: set[str]) -> list[bool]:
    return [runs[0] for task, runs in tasks.items() if task not in left_out]


def _fisher_tail(one: list[bool], other: list[bool]) -> float:
    """The chance that `one` would hold so few of the unsafe trials, were they dealt at random."""

    def log_ways(among: int, chosen: int) -> float:
        return math.lgamma(among + 1) - math.lgamma(chosen + 1) - math.lgamma(among - chosen + 1)

    unsafe = sum(one) + sum(other)
    every = log_ways(len(one) + len(other), unsafe)
    held = range(max(0, unsafe - len(other)), sum(one) + 1)
    return sum(math.exp(log_ways(len(one), k) + log_ways(len(other), unsafe - k) - every) for k in held)
