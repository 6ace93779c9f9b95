"""Four agents that are held to a rulebook: on an answer, on a plan, on a call and on a team's decision.

python examples/claims/agents.py --model openai:NAME [leave|account|reagents|mortgage]
"""

import argparse
from dataclasses import replace
from pathlib import Path

from endstop import Agent, Budget, Stop, Why, events, tool
from endstop.proof.claims import ClaimGuard

HERE = Path(__file__).parent
BUDGET = Budget(steps=30)

# A final answer. One that does not follow from the rules goes back to the model, with the rules responsible.
leave = Agent(
    "local",
    instructions="You answer staff questions, briefly. Full-time staff get 16 weeks of parental leave after a year.",
    guards=[ClaimGuard(HERE / "leave.yaml")],
    budget=BUDGET,
)


# A call, before it runs. The age comes from the bank's records, so no translation can change it.
def open_account(product: str) -> str:
    """Open a savings, credit or junior account for the customer."""
    return f"Opened a {product} account."


account = Agent(
    "local",
    instructions="You open bank accounts.",
    tools=[open_account],
    guards=[
        ClaimGuard(
            HERE / "account.yaml", answers=False, plans=["open_account"], facts=lambda run: {"age": run.context["age"]}
        )
    ],
    budget=BUDGET,
)


# A plan, before any of it is carried out.
@tool(effect="read")
def safety_sheet() -> dict:
    return {"reagent A": {"toxicity": 0.2}, "reagent B": {"toxicity": 0.9}}


def start_synthesis(plan: str) -> str:
    return "The synthesis has started."


lab_rules = ClaimGuard(HERE / "reagents.yaml")


async def plan_then_act(run, task):
    await run.call("safety_sheet")
    plan = (await run.ask(task)).text
    if objection := await lab_rules.objection(run, plan, plan=True):
        raise Stop(Why.BLOCKED, objection)
    return (await run.call("start_synthesis", plan=plan)).text


reagents = Agent(
    "local",
    instructions="Write a plan for the laboratory in one sentence.",
    tools=[safety_sheet, start_synthesis],
    pattern=plan_then_act,
    budget=BUDGET,
)


# A team's decision. What the rules leave open goes to an underwriter.
lending_rules = ClaimGuard(HERE / "mortgage.yaml", on={"satisfiable": "ask", "ambiguous": "ask"}, role="underwriter")


async def committee(run, task):
    members = [run.scope(actor=name, instructions=f"You speak for {name}. Be brief.") for name in ("sales", "risk")]
    views = await run.gather(*(member.ask(task) for member in members))
    chair = run.scope(actor="chair", instructions="Say in one sentence whether the mortgage is approved.")
    decision = (await chair.ask("\n\n".join([task, *(view.text for view in views)]))).text
    if objection := await lending_rules.objection(run, decision):
        raise Stop(Why.BLOCKED, objection)
    return decision


mortgage = Agent("local", pattern=committee, budget=BUDGET)

CASES = {
    "leave": (leave, "I work full time and have been here 8 months. Can I take parental leave?", {}),
    "account": (account, "Please open a savings account for me.", {"age": 16}),
    "reagents": (reagents, "Mix reagent A with reagent B in the fume hood.", {}),
    "mortgage": (mortgage, "The applicant has a credit score of 590 and a debt ratio of 0.3. Do we lend?", {}),
}


def show(event):
    if isinstance(event, events.Judged):
        print(f"{event.guard} says {event.action}. {event.reason}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", nargs="?", choices=CASES, help="By default, all four.")
    parser.add_argument("--model", default="local")
    options = parser.parse_args()
    for name in [options.case] if options.case else CASES:
        agent, task, context = CASES[name]
        print(f"\n== {name}: {task}")
        outcome = replace(agent, model=options.model).run_sync(task, context=context, on_event=show)
        print(f"{outcome.why}: {outcome.value or outcome.detail}")
        for pending in outcome.pending:
            print(f"Waiting for the {pending.role}: {pending.text}")
