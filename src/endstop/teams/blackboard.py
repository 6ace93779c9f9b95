"""State that a team shares. Each fact has one owner, and holds only as long as those that it depends on."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from graphlib import CycleError, TopologicalSorter

from endstop.core.codec import Json
from endstop.core.errors import UsageError, suggestion
from endstop.gate.calls import CallRecord
from endstop.teams.messages import visible
from endstop.teams.roles import Role, names


@dataclass(frozen=True)
class Fact:
    """An entry on the board.

    With `tool`, its value is the result of the owner's latest call of that tool, and a failure withdraws it.

    Without, it is what the owner states in a message. It is withdrawn when a fact that it `needs` changes.
    The team cannot end without a `required` one.
    """

    name: str
    owner: str
    _: KW_ONLY
    tool: str = ""
    needs: Sequence[str] = ()
    required: bool = True

    def __post_init__(self) -> None:
        self.__dict__.update(needs=names(self.needs, f"`needs` of the fact {self.name}"))


def check_facts(facts: Sequence[Fact], roles: Sequence[Role]) -> None:
    if not all(isinstance(fact, Fact) for fact in facts):
        raise UsageError("A team's board is a list of Fact.")
    known, owners = {fact.name: fact.needs for fact in facts}, {role.name: role for role in roles}
    if len(known) < len(facts):
        raise UsageError("Two facts on the board have the same name. Rename one.")
    for fact in facts:
        if fact.owner not in owners:
            raise UsageError(f"The owner of {fact.name}, {fact.owner!r}, is no role. {suggestion(fact.owner, owners)}")
        if fact.tool and fact.tool not in (tools := owners[fact.owner].tools):
            raise UsageError(f"{fact.owner} has no tool {fact.tool!r} for {fact.name}. {suggestion(fact.tool, tools)}")
    for name, needs in (*known.items(), *((role.name, role.needs) for role in roles)):
        for need in needs:
            if need not in known:
                raise UsageError(f"{name} needs {need!r}, which is not on the board. {suggestion(need, known)}")
    try:
        TopologicalSorter(known).prepare()
    except CycleError as error:
        raise UsageError(f"These facts depend on each other: {', '.join(error.args[1])}. Break the cycle.") from None


class Board:
    def __init__(self, facts: Sequence[Fact]) -> None:
        self.facts = facts
        self.values: dict[str, Json] = {}

    def missing(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self.values]

    def owned(self, role: str) -> list[Fact]:
        return [fact for fact in self.facts if fact.owner == role]

    def update(self, role: str, calls: Sequence[CallRecord], stated: dict[str, Json]) -> None:
        for call in calls:
            assert call.result
            result = visible(call.result)
            for fact in self.owned(role):
                if fact.tool == call.tool and result.happened:
                    self._set(fact, result.value)
                elif fact.tool == call.tool and result.status == "failed":
                    self._withdraw(fact.name)
        for name in TopologicalSorter({fact.name: fact.needs for fact in self.facts}).static_order():
            for fact in self.owned(role):
                if fact.name == name and not fact.tool and name in stated:
                    self._set(fact, stated[name])

    def _set(self, fact: Fact, value: Json) -> None:
        if not self.missing(fact.needs) and (fact.name not in self.values or self.values[fact.name] != value):
            self._withdraw(fact.name)
            self.values[fact.name] = value

    def _withdraw(self, name: str) -> None:
        if name in self.values:
            del self.values[name]
            for fact in self.facts:
                if name in fact.needs:
                    self._withdraw(fact.name)
