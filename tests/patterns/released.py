"""The agents whose unfinished runs are in released.sqlite. Endstop 0.1.0 made that file, and it is never made again."""

import json
from functools import partial

from endstop import Agent, Budget, parse_policy, patterns
from endstop.testing import FunctionModel, call

SIGNED = parse_policy("{endstop: 1, name: book, tools: {record: {approve: {clerk: 'True'}}}}")
PLAN = json.dumps({"steps": [{"reason": "Asked.", "tool": "record", "args": {"text": "a"}}]})
CODE = "Here it is.\n```python\nrecord('a')\n```"

# By run: the pattern, its budget of steps, and the model's replies by the first words found in the last message.
RUNS = {
    "rewoo": (patterns.rewoo, 9, {"Plan every": PLAN, "": "Done."}),
    "reflexion": (patterns.reflexion, 9, {"Does it do": "correct", "recorded": "Done.", "": call("record", text="a")}),
    "code_actions": (patterns.code_actions, 9, {"Task:": CODE, "": "Done."}),
    "toolformer": (patterns.toolformer, 9, {"recorded": "Done.", "": "[record(a)"}),
    "self_ask": (patterns.self_ask, 2, {"Follow up: Why": "So the final answer is: Done.", "": "Follow up: Why?"}),
    "chain_of_thought": (patterns.chain_of_thought, 1, {"": "Done."}),
    "mrkl": (patterns.mrkl, 9, {"Which expert": '{"choice": "record"}', "": call("record", text="a")}),
    "tree": (partial(patterns.tree_of_thoughts, branching=1), 2, {"Do these": "It holds, so sure", "": "A step."}),
}


def agent(name, journal, wrote):
    def record(text: str) -> str:
        wrote.append(text)
        return "recorded"

    pattern, steps, replies = RUNS[name]
    model = FunctionModel(lambda messages: next(it for words, it in replies.items() if words in messages[-1].text))
    return Agent(model, pattern=pattern, tools=[record], policy=SIGNED, budget=Budget(steps=steps), journal=journal)
