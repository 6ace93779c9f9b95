"""One agent for each topology.

endstop run examples/teams/agents.py:debate "Is 91 a prime number?" --model local
endstop run examples/teams/agents.py:valve "Set valve V1 to 40 percent." --model local
endstop check examples/teams/valve.yaml
"""

from functools import partial
from pathlib import Path

from endstop import Agent, Budget, teams, tool
from endstop.teams import END, Role

role = partial(Role, chars=200)  # short enough for a small model to finish its message
agent = partial(Agent, "local", budget=Budget(steps=40))

lead = role("lead", "You direct the team, and answer as soon as you can.")
analyst = role("analyst", "You work the problem out.")
sceptic = role("sceptic", "You look for mistakes.")
writer = role("writer", "You put the answer in one sentence.")
research = Role(
    "research", "A group that works problems out.", pattern=teams.supervised(role("head"), [analyst], limit=1)
)

star = agent(pattern=teams.supervised(lead, [analyst, writer], limit=1))
nested = agent(pattern=teams.supervised(lead, [research, writer], limit=1))
assembly_line = agent(pattern=teams.assembly_line([analyst, sceptic, writer]))
hand_off = agent(pattern=teams.hand_off([role("desk", "You find who should answer."), analyst], limit=1))
peer_review = agent(pattern=teams.peer_review(analyst, [sceptic], limit=2))
debate = agent(pattern=teams.debate([analyst, sceptic], role("referee", "You judge by the evidence.")))
consensus = agent(pattern=teams.consensus([analyst, sceptic, writer]))
role_play = agent(pattern=teams.role_play(role("client", "You want the task done."), analyst, limit=2))
graph = {"analyst": ["sceptic"], "sceptic": ["writer", "analyst"], "writer": [END]}
conversation_graph = agent(pattern=teams.conversation_graph([analyst, sceptic, writer], graph, limit=2))

OPENINGS = {}


@tool(effect="idempotent")
def sign_off(valve: str, percent: int) -> str:
    """Approve one setting of a valve."""
    return f"{valve} may be set to {percent}%."


@tool
def set_valve(valve: str, percent: int) -> str:
    """Open a valve by this much."""
    OPENINGS[valve] = percent
    return f"{valve} is at {percent}%."


stations = [
    role("planner", "You say which valve to set, and to what."),
    Role("verifier", "You sign the setting off if it is what the task asks for.", tools=["sign_off"]),
    Role("executor", "You make the setting that was signed off.", tools=["set_valve"]),
]
valve = agent(
    pattern=teams.assembly_line(stations), tools=[sign_off, set_valve], policy=Path(__file__).with_name("valve.yaml")
)
