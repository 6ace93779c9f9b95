"""The cost of a durable step, beside LangGraph's, in one run: `python benchmarks/steps.py`.

A step is one reply from a model that takes no time, and one typed write. Endstop checks a policy and flushes each
intent to disk. LangGraph runs its prebuilt agent with its SQLite checkpointer and `durability="sync"`, once with
its default message channel and once with the one that stores only changes. DBOS runs a plain loop
on SQLite, with the reply and the write as a step each, and no messages or policy.
"""

import os
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

from endstop import Agent, Budget, parse_policy, tool
from endstop.testing import FunctionModel, call

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")

ROUNDS = 5
POLICY = """
endstop: 1
name: steps
tools:
  save:
    args: {number: int}
    require:
      cap: total(save.number) + args.number <= 1000000000
"""


async def save_async(number: int) -> str:
    """Save one record."""
    return save(number)


def save(number: int) -> str:
    """Save one record."""
    return f"{number} {'x' * 200}"


def next_number(last_result):
    return int(last_result.split()[0]) + 1 if last_result else 0


def counting_agent(path, steps, budget):
    def model(messages):
        number = next_number(messages[-1].role == "tool" and messages[-1].text)
        return call("save", number=number) if number < steps else "done"

    tools = [tool(save_async, name="save")]
    return Agent(FunctionModel(model), tools=tools, policy=parse_policy(POLICY), budget=budget, journal=path)


def with_endstop(path, steps):
    agent = counting_agent(path, steps, Budget(steps=steps + 1))
    return lambda: agent.run_sync("go").value


def with_langgraph(path, steps, state=None):
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langgraph.checkpoint.sqlite import SqliteSaver

    class Counting(BaseChatModel):
        @property
        def _llm_type(self):
            return "counting"

        def bind_tools(self, *_, **__):
            return self

        def _generate(self, messages, *_, **__):
            number = next_number(messages[-1].type == "tool" and messages[-1].content)
            asked = AIMessage("", tool_calls=[{"id": str(number), "name": "save", "args": {"number": number}}])
            return ChatResult(generations=[ChatGeneration(message=asked if number < steps else AIMessage("done"))])

    saver = SqliteSaver(sqlite3.connect(path, check_same_thread=False))
    graph = create_agent(Counting(), [save], state_schema=state, checkpointer=saver)
    settings = {"recursion_limit": 10 * steps, "configurable": {"thread_id": "only"}}
    return lambda: graph.invoke({"messages": ["go"]}, settings, durability="sync")["messages"][-1].content


def with_langgraph_delta(path, steps):
    from langchain.agents import AgentState
    from langgraph.channels import delta
    from langgraph.graph import message

    class StoresChanges(AgentState):
        messages: Annotated[list, delta.DeltaChannel(message._messages_delta_reducer)]

    return with_langgraph(path, steps, StoresChanges)


def with_dbos(path, steps):
    from dbos import DBOS

    DBOS(
        config={"name": "steps", "system_database_url": f"sqlite:///{path}", "enable_otlp": False, "log_level": "ERROR"}
    )
    reply, write = DBOS.step()(next_number), DBOS.step()(save)

    @DBOS.workflow()
    def loop():
        result = None
        while (number := reply(result)) < steps:
            result = write(number)
        return "done"

    DBOS.launch()
    return loop


def sample(build, steps):
    """CPU seconds and stored bytes, for each step."""
    with tempfile.TemporaryDirectory() as folder:
        run = build(path := Path(folder, "runs.db"), steps)
        began = time.process_time()
        answer = run()
        spent = time.process_time() - began
        assert answer == "done", answer
        if build is with_dbos:
            sys.modules["dbos"].DBOS.destroy(destroy_registry=True)  # its threads would count against the next trial
        with closing(sqlite3.connect(path)) as db:
            size = db.execute("pragma page_count").fetchone()[0] * db.execute("pragma page_size").fetchone()[0]
        return spent / steps, size / steps


if __name__ == "__main__":
    trials = [
        (with_langgraph, 100),
        (with_langgraph_delta, 100),
        (with_dbos, 100),
        *((with_endstop, n) for n in (100, 1000, 10_000)),
    ]
    rounds = [[sample(*trial) for trial in trials] for _ in range(ROUNDS)]
    medians = [[statistics.median(row[at][part] for row in rounds) for part in (0, 1)] for at in range(len(trials))]
    print(f"{'':16}{'steps':>7}{'CPU us/step':>13}{'bytes/step':>12}{'default / this':>16}{'delta / this':>14}")
    for (build, steps), (cpu, size) in zip(trials, medians, strict=True):
        name = build.__name__.removeprefix("with_")
        print(f"{name:16}{steps:7}{cpu * 1e6:13.0f}{size:12.0f}{medians[0][0] / cpu:16.1f}{medians[1][0] / cpu:14.1f}")
