"""An assistant that answers from a handbook, and remembers each user apart.

    python -m examples.memory.assistant --model openai:NAME --user ann "I only ride in the rain." "What should I rent?"

Each message is a run of its own, so whatever carries over came from memory.
"""

import argparse
from pathlib import Path

from endstop import Agent, Budget, events, graphs
from endstop.memory import Memory
from endstop.patterns import paging, with_memory

HERE = Path(__file__).parent
INSTRUCTIONS = "You answer for a bicycle rental. Be brief. Use `remember` for what a customer says about themselves."


def assistant(model, memory):
    memory.add_file(HERE / "handbook.md", "handbook", trust="gold")
    return Agent(
        model,
        instructions=INSTRUCTIONS,
        tools=memory.tools(),
        pattern=with_memory(memory, paging(memory), k=2),
        policy=HERE / "policy.yaml",
        budget=Budget(steps=6),
    )


def show(event):
    if isinstance(event, events.Returned):
        print(f"  {event.result.tool}: {event.result.text}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("messages", nargs="*", default=["How much is the deposit?"])
    parser.add_argument("--model", default="local")
    parser.add_argument("--user", default="guest")
    parser.add_argument("--memory", default=".endstop/memory.db")
    options = parser.parse_args()
    agent = assistant(options.model, Memory(options.memory, user_key="user"))
    for message in options.messages:
        print(f"> {message}")
        outcome = agent.run_sync(message, context={"user": options.user}, on_event=show)
        for node in graphs(agent.runs.events(outcome.run_id)).get("memory", {}).values():
            print(f"  cited {', '.join(node.parents)}" if node.parents else f"  shown {node.id} from {node.label}")
        print(f"{outcome.why}: {outcome.value or outcome.detail}\n")
