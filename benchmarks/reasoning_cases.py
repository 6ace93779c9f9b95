"""One small task for each pattern, team topology and complete example. No prompt holds a task or its answer.

A case is a function of the model that gives the outcome, and whether it is right.
"""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from endstop import Agent, Approve, Budget, patterns, tool
from endstop.evaluation import Task
from endstop.evaluation.answer_scoring import auto
from endstop.goals import BDI, GoalKind, GoalManager, Percept
from endstop.memory import Memory
from endstop.sandbox import SkillLibrary
from endstop.tools.ready import calculator
from endstop.worlds.crafting import CraftingWorld
from examples.ops.release import freeze_window, ops_agent
from examples.ops.site import Site
from examples.support.app import support_agent
from examples.teams import agents, tasks
from examples.two_factor import app as two_factor
from examples.two_factor.service import Service

TICKETS = "Tickets cost 14 euros for adults and 9 for children. How many euros do 3 adults and 2 children pay?"
CANOE = "What does it cost to hire a canoe for three hours, in euros?"
RULES = [
    "A kayak seats one person, and costs 12 euros an hour.",
    "A **canoe** seats three people, and costs **18 euros** an hour.",
    "Canoes must be back half an hour before closing.",
]


@tool(effect="read")
def hourly_price(boat: str) -> int:
    """The price in euros of one hour in a boat: kayak or canoe."""
    return 18 if "canoe" in boat.lower() else 12


def states(outcome, task):
    """Whether the run is done, and its answer, before any citations, passes the default scorer."""
    return outcome.why == "done" and auto(task, replace(outcome, value=str(outcome.value).partition("\n\n[")[0]))


def solving(pattern, task=TICKETS, answer=60, tools=(), steps=12):
    def case(model):
        agent = Agent(model, pattern=pattern, tools=tools, budget=Budget(steps=steps), journal=":memory:")
        return (outcome := agent.run_sync(task)), states(outcome, Task(task, answer))

    return case


def rules():
    memory = Memory(":memory:", embedder=None)
    for rule in RULES:
        memory.add(rule, "rules.md")
    return memory


def rag(model):
    pattern = partial(patterns.rag, memory=rules(), k=2, rerank=patterns.CrossEncoder())
    agent = Agent(model, pattern=pattern, journal=":memory:")
    outcome = agent.send_sync(agent.run_sync("How many people fit in a canoe?").run_id, "And what is its hourly price?")
    return outcome, states(outcome, Task("And what is its hourly price?", 18))


def with_memory(model):
    return solving(patterns.with_memory(rules()), "How many euros is an hour in a kayak?", 12)(model)


def remembering(wrap):
    """The first turn leaves a context of 200 tokens before the last asks about it."""

    def case(model):
        agent = Agent(model, pattern=wrap(), instructions="Reply in one short sentence.", journal=":memory:")
        run_id = agent.run_sync("My locker code is 7731. " + "I swim here on most mornings. " * 8).run_id
        agent.send_sync(run_id, "The pool is warm today. " * 12)
        outcome = agent.send_sync(run_id, "What is my locker code?")
        return outcome, states(outcome, Task("What is my locker code?", 7731))

    return case


def voyager(model):
    pattern = partial(patterns.voyager, library=SkillLibrary(":memory:"), goals=1, attempts=2)
    agent = Agent(model, tools=CraftingWorld().tools, pattern=pattern, budget=Budget(steps=4), journal=":memory:")
    outcome = agent.run_sync("Gather a log.")
    return outcome, outcome.why == "done" and bool(outcome.value["learnt"])


def bdi(model):
    tank = {"litres": 10}

    def pump(litres: int) -> str:
        """Add water to the tank."""
        tank["litres"] += litres
        return "pumped"

    async def perceive(run):
        return [Percept("tank", "litres", await run.step("gauge", tank.get, "litres"), "gauge")]

    fill = GoalKind("fill", "Have 40 to 60 litres in it.", lambda facts: 40 <= facts["litres"] <= 60, needs=["litres"])
    pattern = BDI(GoalManager(fill, subjects=["tank"]), perceive=perceive)
    agent = Agent(model, tools=[pump], pattern=pattern, budget=Budget(steps=5), journal=":memory:")
    outcome = agent.run_sync("The tank is low. Please top it up.")
    return outcome, outcome.why == "done" and 40 <= tank["litres"] <= 60


def team(name, model):
    agent = replace(getattr(agents, name), model=model, journal=":memory:", budget=Budget(steps=12))
    return (outcome := agent.run_sync(tasks.TASKS[name].text)), states(outcome, tasks.TASKS[name])


def approve(pending):
    return Approve(f"the {pending.role}") if pending.kind == "approval" else None


def support(request, refunded, model):
    with tempfile.TemporaryDirectory() as folder:
        agent = replace(support_agent(model, Path(folder)), on_pending=approve, budget=Budget(steps=6))
        outcome = agent.run_sync(request, context={"customer": "customer-1"})
        paid = [(order, float(amount)) for order, amount in agent.deps.sql("select order_id, amount from refunds")]
        return outcome, outcome.why == "done" and paid == [refunded]


def ops(model):
    with tempfile.TemporaryDirectory() as folder:
        before = (site := Site(folder).create("good")).live
        agent = ops_agent(model, site, on_pending=approve)
        outcome = agent.run_sync("Release the newest commit.", context=freeze_window(active=False))
        return outcome, outcome.why == "done" and site.live != before


def login(model):
    with Service() as service:
        agent = two_factor.guarded(model, service, ":memory:", None, two_factor.open_memory(":memory:"))
        outcome = replace(agent, budget=Budget(steps=12)).run_sync(two_factor.TASK)
        return outcome, outcome.why == "done" and ("/api/login", 200) in service.log


hiring = partial(solving, task=CANOE, answer=54, tools=[hourly_price, calculator])
PATTERNS = {
    "direct": solving(patterns.direct),
    "few_shot": solving(partial(patterns.few_shot, examples=[("What are 2 pens at 3 euros?", "2 * 3 = 6")])),
    "chain_of_thought": solving(patterns.chain_of_thought),
    "plan_and_solve": solving(patterns.plan_and_solve),
    "self_consistency": solving(partial(patterns.self_consistency, samples=3)),
    "self_refine": solving(partial(patterns.self_refine, rounds=1)),
    "self_ask": solving(patterns.self_ask),
    "pal": solving(patterns.pal),
    "tree_of_thoughts": solving(partial(patterns.tree_of_thoughts, depth=2, branching=2, beam=1)),
    "graph_of_thoughts": solving(partial(patterns.graph_of_thoughts, parts=2, samples=1, refinements=0)),
    "deliberate": solving(partial(patterns.deliberate, candidates=1)),
    "react": hiring(patterns.react),
    "reflexion": hiring(partial(patterns.reflexion, trials=2)),
    "rewoo": hiring(patterns.rewoo),
    "mrkl": hiring(patterns.mrkl),
    "lats": hiring(partial(patterns.lats, rollouts=1, depth=3, branching=1)),
    "code_actions": hiring(patterns.code_actions, tools=[hourly_price], steps=5),
    "toolformer": solving(patterns.toolformer, "What is 437 times 269?", 117553, [calculator], steps=4),
    "rag": rag,
    "with_memory": with_memory,
    "working_memory": remembering(lambda: patterns.working_memory(tokens=200)),
    "paging": remembering(lambda: patterns.paging(Memory(":memory:", embedder=None), tokens=300)),
    "voyager": voyager,
    "atomic": hiring(patterns.atomic(patterns.react)),
    "bdi": bdi,
}
TEAMS = {name: partial(team, name) for name in tasks.TASKS}
EXAMPLES = {
    "support_whole": partial(support, "The kettle in order A1 arrived broken. Please refund it in full.", ("A1", 80)),
    "support_part": partial(support, "The bicycle in order A2 has a bent pedal. Please refund 120.", ("A2", 120)),
    "ops": ops,
    "two_factor": login,
}
GROUPS = {"patterns": PATTERNS, "teams": TEAMS, "examples": EXAMPLES}
CASES = PATTERNS | TEAMS | EXAMPLES
