"""PAL works a sum out in a sandbox. With --act, the model's programs call tools, under a policy.

python -m examples.code.solve --model local
"""

import argparse
from functools import partial

from endstop import Agent, Budget, ToolError, graphs, parse_policy, tool
from endstop.cli import Timeline
from endstop.patterns import code_actions, pal
from endstop.sandbox import Sandbox

SUM = "A crate holds 37 jars. A shop buys 46 crates and sells 1200 jars. How many jars are left?"
CHORE = "Order enough of each item to bring its stock up to 20."
POLICY = """
endstop: 1
name: stock
others: allow
tools:
  order:
    args: {item: str, count: int}
    require:
      cap:
        check: 0 < args.count and total(order.count) + args.count <= 25
        say: At most 25 units may be ordered in all.
"""


def shop():
    held = {"flour": 4, "salt": 31, "yeast": 7}

    @tool(effect="read")
    def stock() -> dict[str, int]:
        """How many of each item there are, as {item: count}."""
        return held

    @tool
    def order(item: str, count: int) -> int:
        """Order more of an item. Gives its new stock."""
        if item not in held:
            raise ToolError(f"The shop sells no {item}.")
        held[item] += count
        return held[item]

    return [stock, order]


def build(model, *, act=False, backend="monty"):
    pattern = partial(code_actions if act else pal, sandbox=Sandbox(backend))
    governed = {"tools": shop(), "policy": parse_policy(POLICY)} if act else {}
    return Agent(model, pattern=pattern, budget=Budget(steps=6), journal=":memory:", **governed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?")
    parser.add_argument("--model", default="local")
    parser.add_argument("--act", action="store_true")
    parser.add_argument("--sandbox", choices=["monty", "cpython"], default="monty")
    given = parser.parse_args()
    agent = build(given.model, act=given.act, backend=given.sandbox)
    outcome = agent.run_sync(given.task or (CHORE if given.act else SUM))
    for node in graphs(agent.runs.events(outcome.run_id)).get("programs", {}).values():
        Timeline().show(f"{node.label}\n--- {node.status}\n{node.data['result']}\n")
    Timeline().show(f"{outcome.why}: {outcome.detail or outcome.value}")


if __name__ == "__main__":
    main()
