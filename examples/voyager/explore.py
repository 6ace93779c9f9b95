"""Voyager learns skills in a crafting world. Run it again, and a new world starts with the skills of the last.

python -m examples.voyager.explore --model openai:NAME
"""

import argparse
from functools import partial

from endstop import Agent, Budget, graphs
from endstop.cli import Timeline
from endstop.patterns import voyager
from endstop.sandbox import SkillLibrary
from endstop.worlds.crafting import CraftingWorld


def simulate(state):
    return CraftingWorld(state).tools


def build(model, library, goals):
    pattern = partial(voyager, library=library, goals=goals, simulate=simulate)
    budget = Budget(steps=9 * goals)
    return Agent(model, tools=CraftingWorld().tools, pattern=pattern, budget=budget, journal=":memory:")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("aim", nargs="?", default="Gather a diamond.")
    parser.add_argument("--model", default="local")
    parser.add_argument("--library", default="skills.db")
    parser.add_argument("--goals", type=int, default=12)
    given = parser.parse_args()
    library = SkillLibrary(given.library)
    for name, reason in library.retest(simulate).items():
        Timeline().show(f"Retired {name}: {reason}")
    agent = build(given.model, library, given.goals)
    outcome = agent.run_sync(given.aim)
    for node in graphs(agent.runs.events(outcome.run_id)).get("voyager", {}).values():
        Timeline().show(f"[{node.status}] {node.label}\n{node.data.get('post') or node.data.get('problem', '')}\n")
    Timeline().show(f"{outcome.why}. {outcome.detail}".strip())
    Timeline().show(f"Skills: {', '.join(f'{s.name} v{s.version}' for s in library.skills()) or 'none'}")


if __name__ == "__main__":
    main()
