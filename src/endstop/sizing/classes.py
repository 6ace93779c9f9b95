"""The three classes, how an agent's parts add up to one, and what can be decided of each."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

from endstop.core.codec import Json

Kind = Literal["regular", "context-free", "turing-complete"]
Holds = Literal["finite", "stack", "unbounded"]

KINDS: tuple[Kind, ...] = ("regular", "context-free", "turing-complete")

_YES, _NO = "decidable", "undecidable"
_DECIDABLE: dict[str, tuple[str, str, str]] = {
    "Can it reach a bad state?": (_YES, f"{_YES}, at any depth", f"{_NO}; a proof is sound, but may not be found"),
    "Must it stop?": (_YES, _YES, _NO),
    "Does it behave as another does?": (_YES, f"{_NO} in general", _NO),
    "How likely is a bad state?": ("computable exactly", "computable to any precision", f"{_NO}; runs can be sampled"),
    "How likely, at the worst choices?": ("computable exactly", f"{_NO} in general; bounds by depth", _NO),
}


@dataclass(frozen=True)
class Construct:
    """One thing that carries information from step to step. `remedy` says how to make it hold less."""

    name: str
    holds: Holds
    why: str
    remedy: str = ""


@dataclass(frozen=True)
class Classification:
    """The class of an agent or a policy.

    `kind` is the weakest class that what is enforced guarantees, with every budget removed.

    `deciding` holds the constructs that keep it out of the class below, and `bounded` tells what the budget adds.
    """

    kind: Kind
    deciding: tuple[Construct, ...]
    constructs: tuple[Construct, ...]
    bounded: str
    is_bounded: bool = False

    @property
    def decidable(self) -> dict[str, str]:
        return {question: answers[KINDS.index(self.kind)] for question, answers in _DECIDABLE.items()}

    def to_json(self) -> dict[str, Json]:
        return {
            "class": self.kind,
            "deciding": [asdict(each) for each in self.deciding],
            "constructs": [asdict(each) for each in self.constructs],
            "decidable": self.decidable,
            "with_budget": {"class": "regular" if self.is_bounded else self.kind, "why": self.bounded},
        }


def add_up(parts: Iterable[Construct], bounded: str, *, is_bounded: bool = False) -> Classification:
    constructs = tuple(parts)
    unbounded = [each for each in constructs if each.holds == "unbounded"]
    stacks = [each for each in constructs if each.holds == "stack"]
    if len(stacks) > 1:
        names = " and ".join(each.name for each in stacks)
        unbounded.append(
            Construct(names, "unbounded", "Two stacks or counters can act as a tape.", "Bound all but one.")
        )
    kind: Kind = "turing-complete" if unbounded else "context-free" if stacks else "regular"
    return Classification(kind, tuple(unbounded or stacks), constructs, bounded, is_bounded)
