"""The abstraction: which state a place in a run counts as, and what that state is called."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from endstop.risk.language import Value
from endstop.risk.walks import Reading

State = tuple[tuple[str, Value], ...]  # features, by their text, with their values

_OUTCOMES = {"ok": "", "failed": " failed", "refused": " refused", "breach": " against the policy"}


@dataclass(frozen=True)
class Abstraction:
    """Maps the values of features to an abstract state.

    A state holds the first `width` of the features `texts`. One in `splits` is told apart further, by that one.
    """

    texts: tuple[str, ...]
    width: int
    splits: Mapping[State, str] = field(default_factory=dict)

    def state(self, reading: Reading) -> State:
        state = tuple(zip(self.texts[: self.width], reading, strict=False))
        while text := self.splits.get(state):
            state += ((text, reading[self.texts.index(text)]),)
        return state


def call_name(tool: str, outcome: str) -> str:
    return tool + _OUTCOMES[outcome] if tool else outcome


def describe_state(state: State, start: State) -> list[str]:
    """The last call, and then each feature that is not as it was at the start."""
    values, lines = dict(state), []
    if "last_tool" in values and values.get("last_outcome") in _OUTCOMES:
        lines.append(call_name(str(values.pop("last_tool")), str(values.pop("last_outcome"))))
    lines += [_fact(text, value) for text, value in values.items() if (text, value) not in start]
    return lines or ["as at the start"]


def _fact(text: str, value: Value) -> str:
    if isinstance(value, bool):
        return text if value else f"not ({text})" if " " in text else f"not {text}"
    return f"{text} = {value}"
