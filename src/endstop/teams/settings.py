"""What a team is made of, checked once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TypeAlias, cast

from endstop.core.errors import UsageError, suggestion
from endstop.patterns.prompts import Wording, at_least
from endstop.teams.arbitration import RULES
from endstop.teams.blackboard import Fact, check_facts
from endstop.teams.oversight import Oversight
from endstop.teams.protocol import Edge, check_table
from endstop.teams.roles import AgentLike, Role
from endstop.teams.turns import PROMPTS

Member: TypeAlias = Role | AgentLike


def as_roles(members: Sequence[Member], least: int, what: str) -> tuple[Role, ...]:
    """Check the members, and make a role of each `Agent` among them."""
    given = members if isinstance(members, Sequence) else ()
    roles = tuple(each if isinstance(each, Role) or not hasattr(each, "as_tool") else Role.of(each) for each in given)
    if len(roles) < least or not all(isinstance(role, Role) for role in roles):
        raise UsageError(f"{what} must be {least} or more of Role(...) or Agent(...), not {members!r}.")
    return cast(tuple[Role, ...], roles)


@dataclass(frozen=True, eq=False)
class TeamSettings:
    """The fields of a `Team`, which describes them. This is all that a conversation needs of one."""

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
