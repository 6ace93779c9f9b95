"""Two unrelated tasks for each search, with scripted models that make mistakes. They show control flow only."""

import json
import re
from collections import Counter

from endstop import Agent, Budget
from endstop.core.note_graphs import graphs
from endstop.patterns.search import Control
from endstop.testing import FunctionModel
from tests.patterns.helpers import verdict

GREEDY = Control(temperature=0)


def solve(pattern, reply, task="What is 6 times 7?", steps=200, **options):
    """The outcome, and the nodes of the first graph."""
    agent = Agent(FunctionModel(reply), pattern=pattern, budget=Budget(steps=steps), journal=":memory:", **options)
    outcome = agent.run_sync(task)
    return outcome, next(iter(graphs(agent.runs.events(outcome.run_id)).values()), {})


def section(messages, heading):
    """The paragraph of the request that follows `heading`."""
    text = messages[-1].text.partition(heading + "\n")[2].partition("\n\n")[0]
    return "" if text == "(none)" else text


def asks(messages, words):
    return any(words in message.text for message in messages if message.role == "user")


def walker(start, goal, moves, promising):
    """Proposes `moves(state)` under the default prompts, and likes a state if it is `promising`, rightly or not."""

    def reply(messages):
        steps = section(messages, "Steps so far:").splitlines()
        state = steps[-1] if steps else start
        if asks(messages, "List different ways"):
            return json.dumps({"steps": [f"Answer: {' '.join(steps)}"] if state == goal else moves(state)})
        if asks(messages, "Give the final answer"):
            return "I could not."
        return verdict("sure" if state.startswith("Answer") or state == goal or promising(state) else "likely")

    return reply


WORDS = {"cold": ["bold", "cord"], "bold": ["bolt"], "bolt": ["boat"], "cord": ["card"], "card": ["ward"]}
ladder = walker("cold", "ward", lambda word: WORDS.get(word, [word + "s"]), lambda word: word == "bold")
doubling = walker("3", "14", lambda n: [str(int(n) * 2), str(int(n) + 1)], lambda n: n in ("4", "7"))

TEXT = ["red blue red", "blue blue green", "green red red", "red"]


def tally(text):
    return " ".join(f"{word}={count}" for word, count in sorted(Counter(re.findall("red|green|blue", text)).items()))


def counter(messages):
    """Counts words under the default prompts. It miscounts the first part until it is asked to correct that."""
    problem = section(messages, "Problem to solve now:")
    if asks(messages, "Split this"):
        return "Here are the parts:\n" + "\n".join(f"{at}. {part}" for at, part in enumerate(TEXT, 1))
    if asks(messages, "Is it correct?"):
        return verdict("sure" if section(messages, "Solution:") == tally(problem) else "impossible")
    if asks(messages, "Combine them"):
        sums = Counter()
        for word, count in re.findall(r"(\w+)=(\d+)", messages[-1].text):
            sums[word] += int(count)
        return tally(" ".join(sums.elements()))
    return "red=1" if problem == TEXT[0] and not asks(messages, "corrected") else tally(problem)


COUNTING = "Count the colours: " + " ".join(TEXT)
COUNTED = "blue=3 green=2 red=5"
