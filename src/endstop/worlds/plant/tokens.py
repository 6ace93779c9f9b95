"""Capability tokens. A token holds nothing: its bounds are in the table of the layer that issued it.

So there is no field to widen, no secret to leak into a prompt or a journal, and no way to make one that is honoured.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NoReturn, final
from weakref import WeakKeyDictionary

from endstop.core.errors import UsageError, suggestion
from endstop.worlds.plant.interface import Command, Ranges, Refused, checked_ranges, outside, require_positive


@final
class Token:
    """The right to command one plant, from `SafetyLayer.grant`. It cannot be copied or stored."""

    __slots__ = ("__weakref__",)

    def __repr__(self) -> str:
        return "<Token>"

    def __reduce__(self) -> NoReturn:
        raise UsageError("A token cannot be copied or stored. Ask the safety layer for another.")


@dataclass
class Grant:
    """A token's bounds, and what it has spent. What a grant spends, those that it was narrowed from spend too."""

    ranges: Ranges
    expires: float
    uses: int | None
    totals: Mapping[str, float]
    parent: "Grant | None"
    revoked: bool = False
    used: int = 0
    spent: dict[str, float] = field(default_factory=dict)

    def lineage(self) -> Iterator["Grant"]:
        grant: Grant | None = self
        while grant:
            yield grant
            grant = grant.parent

    def is_live(self, now: float) -> bool:
        return all(now < each.expires and not each.revoked for each in self.lineage())

    def check(self, command: Command, seconds: float, now: float) -> None:
        for each in self.lineage():
            if problem := outside(command, each.ranges):
                raise Refused(f"The token does not cover this. {problem}")
            if now + seconds > each.expires:
                raise Refused("The token expires before this command would end.")
            if each.uses is not None and each.used >= each.uses:
                raise Refused(f"The token is used up. It was good for {each.uses}.")
            for name, most in each.totals.items():
                if each.spent.get(name, 0) + abs(command[name]) * seconds > most * (1 + 1e-12):
                    left = max(0, most - each.spent.get(name, 0))
                    raise Refused(f"The token has {left:g} left of {name} times seconds, and this needs more.")

    def spend(self, command: Command, seconds: float) -> None:
        for each in self.lineage():
            each.used += 1
            for name in each.totals:
                each.spent[name] = each.spent.get(name, 0) + abs(command[name]) * seconds


class Grants:
    def __init__(self, widest: Ranges) -> None:
        self._widest = widest
        self._table: WeakKeyDictionary[Token, Grant] = WeakKeyDictionary()

    def find(self, token: object) -> Grant:
        if type(token) is not Token or token not in self._table:
            raise Refused("That is no token of this plant's.")
        return self._table[token]

    def live(self, token: object, now: float) -> Grant:
        if not (grant := self.find(token)).is_live(now):
            raise Refused("The token has expired or was revoked.")
        return grant

    def issue(
        self, expires: float, ranges: Ranges, uses: int | None, totals: Mapping[str, float], parent: Grant | None
    ) -> Token:
        widest, ranges = parent.ranges if parent else self._widest, checked_ranges(ranges, "token's range")
        for name in (*ranges, *totals):
            if name not in widest:
                raise UsageError(f"The plant has no actuator {name!r}. {suggestion(name, widest)}")
        for name, (low, high) in ranges.items():
            if low < widest[name][0] or high > widest[name][1]:
                raise UsageError(f"A token cannot widen {name} from {widest[name]} to {(low, high)}.")
        require_positive(**{f"total of {name}": most for name, most in totals.items()})
        if uses is not None and (type(uses) is not int or uses < 1):
            raise UsageError(f"`uses` is {uses!r}. Give a whole number from 1 up, or None.")
        self._table[token := Token()] = Grant({**widest, **ranges}, expires, uses, dict(totals), parent)
        return token
