"""A question that a rule puts to the host, and its answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from endstop.core.codec import Json, loads
from endstop.policy.ir import Fact
from endstop.policy.types import Record
from endstop.policy.values import Mismatch, Unevaluable, as_key, from_json

MAX_FACTS = 100


class FactCall(NamedTuple):
    """A fact and its arguments. `args` is a JSON object, as text that is the same for equal values."""

    name: str
    args: str

    @property
    def arguments(self) -> dict[str, Json]:
        return dict(loads(self.args))


@dataclass(frozen=True)
class Unavailable:
    """Stands for the value of a fact whose function raised or timed out."""

    reason: str = ""


Facts = Mapping[FactCall, Json | Unavailable]


class Undetermined(Unevaluable):
    """A value is not known yet. It is that of `fact` or, with none, one that a preview cannot foresee."""

    def __init__(self, fact: FactCall | None = None) -> None:
        super().__init__(f"the fact {fact.name} has not been fetched" if fact else "a value is not known yet")
        self.fact = fact


def fact_call(fact: Fact, values: Sequence[Any]) -> FactCall:
    return FactCall(fact.name, as_key(tuple(values), Record(tuple(fact.args.items()))))


def read_fact(fact: Fact, values: Sequence[Any], known: Facts) -> Any:
    """A fact's value for these arguments. Raises `Undetermined` if it has yet to be fetched."""
    if (call := fact_call(fact, values)) not in known:
        if len(known) >= MAX_FACTS:
            raise Unevaluable(f"one check can fetch at most {MAX_FACTS} facts")
        raise Undetermined(call)
    if isinstance(value := known[call], Unavailable):
        raise Unevaluable(f"the fact {fact.name} could not be fetched")
    try:
        return from_json(value, fact.returns, f"the fact {fact.name}")
    except Mismatch as error:
        raise Unevaluable(str(error)) from None
