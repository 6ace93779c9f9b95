"""`Team`: roles and a protocol, used as a pattern."""

from __future__ import annotations

from dataclasses import dataclass

from endstop.core.codec import Json, jsonable
from endstop.kernel.pattern_wrappers import innermost, pattern_name
from endstop.kernel.run import Run
from endstop.patterns.prompts import schema_of
from endstop.teams.conversation import Conversation
from endstop.teams.roles import Role
from endstop.teams.settings import TeamSettings


@dataclass(frozen=True, eq=False)
class Team(TeamSettings):
    """Roles that talk by a protocol. It holds no state of any run. `dataclasses.replace` gives a variant.

    - `name`: keeps its lessons apart from those of other teams.
    - `supervisor`: the role that may pre-empt the others, and hears of their failures.
    - `rounds`: the most phases that a conversation goes through.
    - `arbitration`: the versioned rule by which decisions elect an answer.
    - `lasting`: the user's next turn starts in the phase in which this one was answered.
    """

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
    return {
        "name": role.name,
        "model": getattr(role.model, "name", role.model),
        "tools": list(role.tools),
        "budget": jsonable(role.budget),
        "window": role.window,
        "needs": list(role.needs),
        "output": None if role.output is None else schema_of(role.output),
        "recall": role.recall,
        "pattern": pattern_name(role.pattern),
        "team": team.describe() if isinstance(team := innermost(role.pattern), Team) else None,
    }
