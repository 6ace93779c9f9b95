"""Roles and a protocol, checked once and then used as a pattern."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from endstop.core.codec import Json, jsonable
from endstop.core.errors import UsageError, suggestion
from endstop.kernel.run import Run
from endstop.kernel.wrappers import innermost
from endstop.patterns.prompts import Wording, at_least, schema_of
from endstop.teams.arbitration import RULES
from endstop.teams.board import Fact, check_facts
from endstop.teams.conversation import Conversation
from endstop.teams.oversight import Oversight
from endstop.teams.protocol import Edge, check_table
from endstop.teams.roles import Role
from endstop.teams.turns import PROMPTS

if TYPE_CHECKING:
    from endstop.runtime.agent import Agent

Member: TypeAlias = "Role | Agent[Any]"


def as_roles(members: Sequence[Member], least: int, what: str) -> tuple[Role, ...]:
    """Each `Agent` among them is made a role."""
    given = members if isinstance(members, Sequence) else ()
    roles = tuple(each if isinstance(each, Role) or not hasattr(each, "as_tool") else Role.of(each) for each in given)
    if len(roles) < least or not all(isinstance(role, Role) for role in roles):
        raise UsageError(f"{what} must be {least} or more of Role(...) or Agent(...), not {members!r}.")
    return cast(tuple[Role, ...], roles)


@dataclass(frozen=True, eq=False)
class Team:
    """It holds no state of any run. `dataclasses.replace` gives a variant.

    - `name`: keeps its lessons apart from those of other teams.
    - `supervisor`: the role that may pre-empt the others, and hears of their failures.
    - `rounds`: the most phases that a conversation goes through.
    - `arbitration`: the versioned rule by which decisions elect an answer.
    - `lasting`: the user's next turn starts in the phase in which this one was answered.
    """

    roles: Sequence[Role]
    protocol: Sequence[Edge]
    _: KW_ONLY
    name: str = "team"
    supervisor: str | None = None
    board: Sequence[Fact] = ()
    oversight: Oversight = field(default_factory=Oversight)
    rounds: int | None = 40
    arbitration: str = "majority/1"
    prompts: Wording = None
    lasting: bool = False

    def __post_init__(self) -> None:
        roles, protocol, board = as_roles(self.roles, 1, "A team's roles"), tuple(self.protocol), tuple(self.board)
        self.__dict__.update(roles=roles, protocol=protocol, board=board)
        name, times = Counter(name for role in roles for name in role.family).most_common(1)[0]
        if times > 1:
            raise UsageError(f"Two roles are named {name!r}, so a policy could not tell them apart. Rename one.")
        known = [role.name for role in roles]
        check_table(protocol, known)
        check_facts(board, roles)
        PROMPTS.replaced(self.prompts)
        if self.supervisor is not None and self.supervisor not in known:
            raise UsageError(f"The supervisor {self.supervisor!r} is no role. {suggestion(self.supervisor, known)}")
        if self.supervisor is None and (self.oversight.deadline or self.oversight.review_every):
            raise UsageError("`deadline` and `review_every` pre-empt a supervisor's workers. Give the team one.")
        if self.arbitration not in RULES:
            raise UsageError(f"There is no arbitration {self.arbitration!r}. {suggestion(self.arbitration, RULES)}")
        if self.rounds is not None:
            at_least(1, rounds=self.rounds)

    async def __call__(self, run: Run, task: str) -> Json:
        return await Conversation(self, run, task).hold()

    def describe(self) -> dict[str, Json]:
        """What the team enforces, as JSON. A nested team is described under its role's `team`."""
        roles = list(map(_described, self.roles))
        bounded = self.rounds is not None or all(edge.per is None for edge in self.protocol)
        return {
            "version": 1,
            "name": self.name,
            "supervisor": self.supervisor,
            "roles": roles,
            "edges": jsonable(self.protocol),
            "rounds": self.rounds,
            "lasting": self.lasting,
            "bounded": bounded and all(role["team"]["bounded"] for role in roles if role["team"]),
            "shares_board": bool(self.board),
            "board": jsonable(self.board),
            "learns": self.oversight.memory is not None,
            "status_reports": self.oversight.reports,
            "arbitration": self.arbitration,
        }


def _described(role: Role) -> dict[str, Json]:
    pattern = role.pattern.func if isinstance(role.pattern, partial) else role.pattern
    return {
        "name": role.name,
        "model": getattr(role.model, "name", role.model),
        "tools": list(role.tools),
        "budget": jsonable(role.budget),
        "window": role.window,
        "needs": list(role.needs),
        "output": None if role.output is None else schema_of(role.output),
        "recall": role.recall,
        "pattern": getattr(pattern, "__name__", type(pattern).__name__),
        "team": team.describe() if isinstance(team := innermost(role.pattern), Team) else None,
    }
