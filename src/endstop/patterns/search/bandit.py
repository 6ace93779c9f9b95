"""Decides which branch gets the next call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar


@dataclass(eq=False, kw_only=True)
class Arm:
    pulls: int = 0
    total: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / self.pulls if self.pulls else 0.0

    def reward(self, value: float) -> None:
        self.pulls += 1
        self.total += value


A = TypeVar("A", bound=Arm)


def choose(arms: Sequence[A], exploration: float, floor: float) -> A:
    """UCB1 (Auer et al., 2002), except that an arm with less than `floor` of an even share of the pulls goes first."""
    pulls = sum(arm.pulls for arm in arms)
    starved = min(arms, key=lambda arm: arm.pulls)
    if not starved.pulls or starved.pulls < floor * pulls / len(arms):
        return starved
    return max(arms, key=lambda arm: arm.mean + exploration * math.sqrt(math.log(pulls) / arm.pulls))
