"""How the agent thinks: what it perceives, the goal that an alert becomes, its planner and its verifier."""

from dataclasses import dataclass

from endstop import Budget, Options, Stop, Why
from endstop.goals import BDI, Action, Evidence, GoalKind, GoalManager, Percept, Recipe, Reflex
from endstop.memory import Memory, slots
from endstop.patterns import ask_typed
from examples.fleet.tools import Cause

VEHICLES = ("V2", "V7")
LIMITS = (1.0, 0.8, 0.6, 0.4)
HANDBOOK = (
    "cell_imbalance: the pack overheats with a spread of over 5 °C between modules, often after fast charges in heat.",
    "coolant_pump: the pack overheats because the coolant flow is under 0.5. This comes before any other cause.",
    "heavy_duty: the pack is warm from hard work alone. The coolant flow is normal, and the spread is small.",
    "Tyres are rotated every 10,000 km.",
)

COOL = GoalKind(
    "cool_pack",
    "Find why a battery is too hot, make it safe, and tell the operator.",
    achieved=lambda facts: "ticket" in facts,  # the last action of every plan
    aliases=["over-temperature", "over-temp"],
    needs=["temperature", "coolant_flow"],
)


@dataclass
class Hypothesis:
    cause: Cause


def handbook():
    memory = Memory(":memory:", embedder=None)
    memory.add_all(HANDBOOK, "service handbook", trust="gold")
    return memory


async def perceive(run):
    percepts = []
    for vehicle in VEHICLES:
        result = await run.call("telemetry", vehicle=vehicle)
        read = result.value if result.ok else {}  # a failed reading takes the earlier ones back
        facts = [("temperature", "cell_sensor"), ("temperature", "case_sensor"), ("coolant_flow", "coolant_flow")]
        percepts += [Percept(vehicle, fact, read.get(source), source, age=read.get("age", 0)) for fact, source in facts]
    return percepts


async def hand_over(run, vehicle, reason):
    """Whatever check failed, the agent acts no more."""
    await run.call("ticket", vehicle=vehicle, priority="halt", text=reason)
    raise Stop(Why.SAFE_HALT, reason)


def planner(memory):
    async def plan(run, goal, beliefs):
        run, vehicle = run.scope(actor="planner"), goal.subject
        known = await memory.retrieve(run, "pack overheats: coolant flow, spread between modules", k=3)
        modules = await run.call("thermal_map", vehicle=vehicle)
        readings = {fact: beliefs.about(vehicle)[fact] for fact in COOL.needs}
        prompt = (
            f"Known failure modes:\n{slots(known)}\n\nReadings of {vehicle}: {readings}\nThermal map: {modules.text}\n"
            + "".join(f"Learnt since: {setback}\n" for setback in goal.setbacks)
            + '\nWhich failure mode fits? Reply with JSON, as {"cause": "..."}.'
        )
        cause = (await ask_typed(run, prompt, Hypothesis, options=Options(max_tokens=2000))).cause
        cited = " ".join(f"[{hit.id}]" for hit in known if hit.text.startswith(cause))
        for limit in LIMITS:  # the mildest that is enough; if none is, the verifier refuses the last
            forecast = await run.call("twin", vehicle=vehicle, limit=limit)
            if forecast.ok and forecast.value["safe"]:
                break
        remedy = f"Derated to {limit:.0%}; plan a service stop." if limit < 1 else "No derating is needed."
        text = f"Diagnosis: {cause} {cited}. {remedy}"
        actions = [Action("derate", {"vehicle": vehicle, "limit": limit})] if limit < 1 else []
        actions.append(Action("ticket", {"vehicle": vehicle, "priority": "high" if actions else "low", "text": text}))
        return Recipe(cause, actions, assumes=["coolant_flow"])

    return plan


async def verified(run, intention, beliefs):
    limit = intention.recipe.actions[0].args.get("limit", 1.0)
    verifier = run.scope(actor="verifier")
    verdict = await verifier.call("verify", vehicle=intention.goal.subject, cause=intention.recipe.reason, limit=limit)
    return verdict.value["objection"] if verdict.ok else verdict.text


def triage(memory):
    return BDI(
        GoalManager(COOL, subjects=VEHICLES),
        perceive=perceive,
        evidence={
            "temperature": Evidence(sources=2, tolerance=3, max_age=300),
            "coolant_flow": Evidence(tolerance=0.1, max_age=300),
        },
        reflexes=[
            Reflex("warm", "temperature", lambda degrees: degrees > 45, goal="cool_pack"),
            Reflex("runaway", "temperature", lambda degrees: degrees > 57, escalate="halt"),
        ],
        planner=planner(memory),
        filters=[verified],
        reconsiderations=3,
        deliberation=Budget(steps=3),
        escalate=hand_over,
        executor="executor",
    )
