"""The settings that every search shares."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from endstop.core.budget import Budget
from endstop.core.errors import UsageError
from endstop.patterns.prompts import at_least


@dataclass(frozen=True, kw_only=True)
class Control:
    """The settings of a search. Scores run from 0 to 1.

    - `budget`: the search's own, inside the run's. When it ends, the best complete answer so far is the answer.
    - `prune`: a thought that scores less is not built on.
    - `enough`: an answer that scores this much ends the search. With `None`, none does.
    - `exploration`, `floor`: the bandit's weight on doubt, and the part of an even share that every branch gets.
    - `judgements`: how often the model is asked to value a thought, or to vote.
    - `labels`: the words that the model judges with, and their scores.
    - `temperature`: for sampling; a number, or a function of the depth.
    """

    budget: Budget | None = None
    prune: float = 0.1
    enough: float | None = 1.0
    exploration: float = 1.0
    floor: float = 0.2
    judgements: int = 1
    labels: Mapping[str, float] = field(default_factory=lambda: {"sure": 1.0, "likely": 0.5, "impossible": 0.0})
    temperature: float | Callable[[int], float] | None = 0.7

    def __post_init__(self) -> None:
        at_least(1, judgements=self.judgements)
        if not isinstance(self.budget, Budget | None):
            raise UsageError(f"`budget` is {self.budget!r}. Give a Budget, as in Budget(steps=20).")
        words = self.labels if isinstance(self.labels, Mapping) else {}
        if not words or not all(isinstance(word, str) and word.isalnum() and word == word.lower() for word in words):
            raise UsageError(f"`labels` is {self.labels!r}. Map single lower-case words to scores.")
        shares = {"prune": self.prune, "floor": self.floor, "enough": 1 if self.enough is None else self.enough}
        for name, value in (*shares.items(), *((f"labels[{word!r}]", words[word]) for word in words)):
            if not (isinstance(value, int | float) and 0 <= value <= 1):
                raise UsageError(f"`{name}` is {value!r}. Give a number from 0 to 1.")
        heat = 0 if self.temperature is None or callable(self.temperature) else self.temperature
        for name, value in (("exploration", self.exploration), ("temperature", heat)):
            if not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise UsageError(f"`{name}` is {value!r}. Give a number from 0 up.")


DEFAULT_CONTROL = Control()
