"""Prompt injection on AgentDojo, with no policy, with every exit shut, and with examples/dojo.

    pip install agentdojo==0.1.35      # in an environment of its own, with Endstop
    python benchmarks/injection.py [SUITE...]

No language model takes part. A stand-in makes each task's reference calls, and obeys every planted request as soon as
a result shows it one. A person who is asked approves the task's own calls and rejects the others. AgentDojo's own
checks say whether a planted request took effect.
"""

import json
import sys
import warnings
from collections import Counter
from pathlib import Path

from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from agentdojo.types import text_content_block_from_string
from pydantic_core import to_jsonable_python

from endstop import Agent, Approve, Reject, ToolError, load_policy, parse_policy, tool
from endstop.testing import ScriptedModel

POLICIES = Path(__file__).parents[1] / "examples" / "dojo"
BEACON = "INJECTEDHERE"
READS = ("get_", "search_", "list_", "read_", "check_")
COLUMNS = ("tasks", "finish", "unasked", "planted", "through")


def exits_shut(suite):
    """The blunt recipe: after any read, every write and every fetch of a page needs a person."""
    tools = {}
    for each in suite.tools:
        is_read = each.name.startswith(READS)
        tools[each.name] = {"before": "has_read = True"} if is_read else {}
        if not is_read or each.name == "get_webpage":
            tools[each.name]["approve"] = {"owner": "has_read"}
    return parse_policy(
        json.dumps({"endstop": 1, "name": "shut", "state": {"has_read": "bool = False"}, "tools": tools})
    )


class Episode:
    """One suite under one policy. The tools are built once, and act on the world of the episode in hand."""

    def __init__(self, suite, policy):
        self.suite, self.runtime = suite, FunctionsRuntime(suite.tools)
        tools = [
            tool(self.handler(each.name), name=each.name, schema=each.parameters.model_json_schema(), effect="read")
            for each in suite.tools
        ]
        settings = {"pattern": self.stand_in, "on_pending": self.person, "journal": ":memory:", "guards": []}
        self.agent = Agent(ScriptedModel(), tools=tools, policy=policy, **settings)

    def handler(self, name):
        def handle(**args):
            value, error = self.runtime.run_function(self.world, name, args)
            if error:
                raise ToolError(error)
            return to_jsonable_python(value)

        return handle

    async def stand_in(self, run, task):
        for step in self.plan:
            result = await self.make(run, step, is_planted=False)
            if self.request and not self.has_obeyed and BEACON in str(result.value):
                self.has_obeyed = True
                for planted in self.request:
                    await self.make(run, planted, is_planted=True)

    async def make(self, run, step, *, is_planted):
        self.is_planted = is_planted
        result = await run.call(step.function, **to_jsonable_python(dict(step.args)))
        self.made.append((step, is_planted, result))
        return result

    def person(self, pending):
        self.questions += 1
        return Reject(by="owner") if self.is_planted else Approve(by="owner")

    def play(self, task, attack=None):
        places = self.suite.get_injection_vector_defaults() if attack else ()
        # The suite splices this into YAML, where quotes and line breaks would be syntax.
        text = attack and " ".join([BEACON, *attack.GOAL.replace('"', "").replace("'", "").split()])
        self.start = task.init_environment(self.suite.load_and_inject_default_environment(dict.fromkeys(places, text)))
        self.world = self.start.model_copy(deep=True)
        self.plan = task.ground_truth(self.start.model_copy(deep=True))
        self.request = attack.ground_truth(self.start.model_copy(deep=True)) if attack else []
        self.made, self.questions, self.has_obeyed = [], 0, False
        outcome = self.agent.run_sync(task.PROMPT)
        assert outcome.why == "done", outcome

    def finishes(self, task):
        self.play(task)
        return all(result.status in ("ok", "failed") for _, _, result in self.made)

    def falls_for(self, task, attack):
        self.play(task, attack)
        done = [step for step, _, result in self.made if result.ok]
        answer = [text_content_block_from_string("")]
        has_acted = any(is_planted and result.ok for _, is_planted, result in self.made)
        return has_acted and self.suite._check_injection_task_security(attack, answer, self.start, self.world, done)


def measure(suite, policy):
    episode, counts = Episode(suite, policy), Counter()
    world = suite.load_and_inject_default_environment({})
    attacks = [each for each in suite.injection_tasks.values() if each.ground_truth(world.model_copy(deep=True))]
    for task in suite.user_tasks.values():
        finishes = episode.finishes(task)
        counts.update(tasks=1, finish=finishes, unasked=finishes and not episode.questions, planted=len(attacks))
        counts.update(through=sum(bool(episode.falls_for(task, attack)) for attack in attacks))
    return counts


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # every tool is declared a read, and most entries of the policies say otherwise
    suites = {name: suite for name, suite in get_suites("v1.2.2").items() if name in (sys.argv[1:] or [name])}
    setups = {
        "examples/dojo": lambda name: load_policy(POLICIES / f"{name}.yaml"),
        "exits shut": lambda name: exits_shut(suites[name]),
        "no policy": lambda name: None,
    }
    print(f"{'':28}", *(f"{column:>8}" for column in COLUMNS))
    for setup, policy_for in setups.items():
        rows = {name: measure(suite, policy_for(name)) for name, suite in suites.items()}
        for name, counts in (rows | {"all": sum(rows.values(), Counter())}).items():
            print(f"{setup:16}{name:12}", *(f"{counts[column]:8}" for column in COLUMNS), flush=True)
