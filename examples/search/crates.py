"""LATS plans how to restack crates on a simulation. Only the plan that passes moves the real ones.

python -m examples.search.crates --model openai:NAME
"""

import argparse
from copy import deepcopy
from dataclasses import dataclass, field

from endstop import Agent, Budget, Stop, ToolError, Why, tool
from endstop.patterns import lats
from examples.search.report import report

TASK = "Bay a holds a red crate with a blue one on top. Bays b and c are empty. Get the red crate into bay c."


@dataclass
class Yard:
    bays: dict = field(default_factory=lambda: {"a": ["red", "blue"], "b": [], "c": []})

    def move(self, source: str, target: str) -> dict:
        """Move the top crate of one bay onto another. Gives every bay, bottom crate first."""
        if not self.bays.get(source) or target not in self.bays:
            raise ToolError(f"There is no crate in bay {source!r}, or no bay {target!r}.")
        self.bays[target].append(self.bays[source].pop())
        return self.bays


def crane(model, yard, steps=40):
    start = deepcopy(yard)

    def check(run, task, thought):
        """An answer counts only if the moves on the way to it did the job."""
        trial = deepcopy(start)
        for call in thought.calls:
            trial.move(**call.args)
        if "red" in trial.bays["c"]:
            return True
        return (False, "The red crate is not in bay c.") if thought.answer is not None else None

    async def plan_then_move(run, task):
        found = await lats(run, task, simulation=start, score=check)
        for call in found.thought.calls:
            if not (result := await run.call(call)).ok:
                raise Stop(Why.ERROR, f"The yard differs from its simulation. {result.text}")
        return found

    return Agent(model, tools=[tool(yard.move)], pattern=plan_then_move, budget=Budget(steps=steps))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="local")
    parser.add_argument("--steps", type=int, default=40, help="the most model calls")
    options = parser.parse_args()
    agent = crane(options.model, yard := Yard(), options.steps)
    report(agent, agent.run_sync(TASK))
    print(f"The real yard: {yard.bays}")
