"""Any pattern on any model, answering questions about a boathouse. It has a calculator and the house rules.

python -m examples.reasoning.boathouse rewoo --model local
endstop eval examples.reasoning.boathouse:agent examples/reasoning/tasks.jsonl --pattern direct --pattern react
"""

import argparse
import inspect
import sys
from dataclasses import replace
from functools import partial

from endstop import Agent, Budget, EndstopError, patterns, tool
from endstop.cli import Timeline, print_outcome
from endstop.memory import Memory
from endstop.tools.ready import calculator

TASK = "What does it cost to hire a canoe for three hours, in euros?"
RULES = {
    "kayaks": "A kayak seats one person, and costs 12 euros an hour.",
    "canoes": "A canoe seats three people, and costs 18 euros an hour.",
    "opening": "The boathouse opens at 9:00 and closes at 18:00.",
}

memory = Memory(":memory:", embedder=None)
for source, rule in RULES.items():
    memory.add(rule, source)


@tool(effect="read")
def search_rules(question: str) -> list[str]:
    """Search the boathouse's prices and rules."""
    return [hit.text for hit in memory.search(question, k=2)]


# The patterns that need something of this task's own. The others run as they are.
few_shot = partial(patterns.few_shot, examples=[("What does a bicycle at 5 euros an hour cost for two hours?", "10")])
self_ask = partial(patterns.self_ask, search="search_rules")
rag = partial(patterns.rag, memory=memory)

agent = Agent("local", name="boathouse", tools=[search_rules, calculator], budget=Budget(steps=30))


def ready_patterns():
    found = {name: getattr(patterns, name) for name in patterns.__all__ if name.islower()}
    found |= {"few_shot": few_shot, "self_ask": self_ask, "rag": rag}
    return {name: pattern for name, pattern in found.items() if _required(pattern) == ["run", "task"]}


def _required(pattern):
    return [name for name, each in inspect.signature(pattern).parameters.items() if each.default is each.empty]


if __name__ == "__main__":
    ready = ready_patterns()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", choices=ready, metavar="pattern", help=", ".join(ready))
    parser.add_argument("task", nargs="?", default=TASK)
    parser.add_argument("--model", default="local")
    parser.add_argument("--steps", type=int, default=30, help="the most model calls")
    given, timeline = parser.parse_intermixed_args(), Timeline()
    try:
        chosen = replace(agent, model=given.model, pattern=ready[given.pattern], budget=Budget(steps=given.steps))
        print_outcome(chosen.run_sync(given.task, on_event=timeline), timeline)
    except EndstopError as error:
        sys.exit(str(error))
