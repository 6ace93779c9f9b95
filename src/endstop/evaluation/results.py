"""What a set of trials says. The task is the unit: trials of one task are not independent of each other."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import comb, sqrt
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple

from endstop.core.codec import Json
from endstop.core.outcome import Usage, Why

_Z = NormalDist().inv_cdf(0.975)

# These say nothing yet about the agent. Evaluating again carries them on.
UNFINISHED = (
    Why.MODEL_ERROR, Why.ERROR, Why.INTERRUPTED, Why.SLEEPING, Why.IN_DOUBT, Why.AWAITING_APPROVAL, Why.AWAITING_ANSWER,
    Why.WRITES_HALTED,
)  # fmt: skip


@dataclass(frozen=True)
class Trial:
    """One run. `task` is the task's id, or else its place from 1, and `reason` says why it did not pass.

    It is `unclear`, and has not passed, if its answer can be read in several ways. `denials` counts the policy's.
    """

    task: str
    number: int
    run_id: str
    passed: bool
    why: Why
    value: Json
    detail: str
    usage: Usage
    reason: str = ""
    unclear: bool = False
    denials: int = 0


class Comparison(NamedTuple):
    """Two agents compared: on how many tasks one agent passed more often than another, and less.

    `p` is the two-sided sign test's.
    """

    better: int
    worse: int
    p: float


@dataclass(frozen=True)
class Result:
    """One agent's `k` trials of every task."""

    name: str
    k: int
    trials: tuple[Trial, ...]

    @cached_property
    def passes(self) -> dict[str, int]:
        """For each task, how many of its trials passed."""
        counts = dict.fromkeys((trial.task for trial in self.trials), 0)
        for trial in self.trials:
            counts[trial.task] += trial.passed
        return counts

    @property
    def pass_rate(self) -> float:
        return fmean(trial.passed for trial in self.trials)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, with the number of tasks as the sample size. Repeats never narrow it."""
        rate, tasks = self.pass_rate, len(self.passes)
        centre, scale = rate + _Z**2 / (2 * tasks), 1 + _Z**2 / tasks
        half = _Z * sqrt(rate * (1 - rate) / tasks + _Z**2 / (4 * tasks**2))
        return (centre - half) / scale if rate > 0 else 0.0, (centre + half) / scale if rate < 1 else 1.0

    @property
    def pass_hat(self) -> dict[int, float]:
        """pass^n (Yao et al., 2024) for each n up to `k`: the chance that n trials of one task all pass."""
        return {
            n: fmean(comb(passed, n) / comb(self.k, n) for passed in self.passes.values()) for n in range(1, self.k + 1)
        }

    @property
    def whys(self) -> dict[Why, int]:
        return dict(Counter(trial.why for trial in self.trials).most_common())

    @property
    def unfinished(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.why in UNFINISHED]

    @property
    def failed(self) -> dict[str, list[Trial]]:
        """For each task that has any, the trials that did not pass."""
        failed: dict[str, list[Trial]] = {}
        for trial in self.trials:
            if not trial.passed:
                failed.setdefault(trial.task, []).append(trial)
        return failed

    def per_success(self, spent: Literal["cost", "tokens", "steps"]) -> float | None:
        """Cost to success: what all trials spent, for each that passed. `None` if none did."""
        passed = sum(self.passes.values())
        return sum(getattr(trial.usage, spent) for trial in self.trials) / passed if passed else None

    def against(self, other: "Result") -> Comparison:
        """Task by task, on those that both ran."""
        shared = self.passes.keys() & other.passes.keys()
        gaps = [self.passes[task] * other.k - other.passes[task] * self.k for task in shared]
        better, worse = sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps)
        tail, ways = 0, 1
        for count in range(min(better, worse) + 1):
            tail, ways = tail + ways, ways * (better + worse - count) // (count + 1)
        return Comparison(better, worse, min(1.0, 2 * tail / 2 ** (better + worse)))
