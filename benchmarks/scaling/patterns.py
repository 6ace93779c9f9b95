"""Rows for work that is longer at each size, and so is timed per item: patterns, a team, and the prover."""

import json
from functools import partial

from benchmarks.scaling.measuring import row
from endstop import Agent, Budget, parse_policy
from endstop.patterns import direct, self_consistency, self_refine, tree_of_thoughts
from endstop.proof import check
from endstop.teams import ALL, END, USER, Edge, Role, Team
from endstop.testing import FunctionModel


def team(steps):
    """Two roles take turns until its rounds run out. Each sees the last ten messages."""
    talk = [Edge(name, name, "say", ALL, other, limit=steps) for name, other in ("ab", "ba")]
    roles = [Role(name, "You discuss the task.", window=10) for name in "ab"]
    return Team(roles, [*talk, Edge("b", "b", "answer", USER, END)], rounds=steps)


def playing(pattern_of, case):
    """A run of about a tenth as many model calls as the size."""

    def model(messages):
        text, asked = case.calls.text(), messages[-1].text
        if "needs_change" in asked:
            return json.dumps({"feedback": text, "needs_change": True})
        return json.dumps({"act": "say", "payload": text}) if "payload" in asked else text

    def play():
        outcome = agent.run_sync(case.calls.text())
        assert steps * 0.8 <= outcome.usage.steps <= steps * 1.2, outcome

    steps = case.size // 10
    agent = Agent(FunctionModel(model), pattern=pattern_of(steps), budget=Budget(steps=None), journal=case.journal)
    yield play


for name, pattern_of in {
    "pattern: self_refine": lambda steps: partial(self_refine, rounds=steps // 2),
    "pattern: self_consistency": lambda steps: partial(self_consistency, pattern=direct, samples=steps),
    "pattern: tree_of_thoughts": lambda steps: partial(
        tree_of_thoughts, depth=2, beam=1, branching=steps // 2, score=lambda *_: 0.5
    ),
    "team: two roles take turns": team,
}.items():
    row(name, per_item=True)(partial(playing, pattern_of))


@row("prover: one cap among many tools", per_item=True)
def prover(case):
    """A policy with a hundredth as many tools as the size, each with a cap. One of those is proved."""

    def prove():
        assert check(policy, findings=False).ok

    tools = [f"pay{number}" for number in range(case.size // 100)]
    rules = {it: {"args": {"n": "int"}, "require": {"cap": f"total({it}.n) + args.n <= 500"}} for it in tools}
    properties = {"capped": {"always": "total(pay0.n) <= 500"}}
    policy = parse_policy(json.dumps({"endstop": 1, "name": "caps", "tools": rules, "prove": properties}))
    yield prove
