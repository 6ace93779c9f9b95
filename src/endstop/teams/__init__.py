"""Several roles in one run, under one policy. A team is a pattern: `Agent(model, tools=..., pattern=team)`."""

from endstop.teams.blackboard import Fact
from endstop.teams.oversight import Oversight
from endstop.teams.partial_replay import part
from endstop.teams.protocol import ALL, END, USER, Edge
from endstop.teams.roles import AgentLike, Role
from endstop.teams.team import Team
from endstop.teams.topologies import (
    assembly_line,
    consensus,
    conversation_graph,
    debate,
    hand_off,
    peer_review,
    role_play,
    supervised,
)

__all__ = [
    "ALL", "END", "USER", "AgentLike", "Edge", "Fact", "Oversight", "Role", "Team", "assembly_line",
    "consensus", "conversation_graph", "debate", "hand_off", "part", "peer_review", "role_play", "supervised",
]  # fmt: skip
