"""The program that wrote the journal of format 1. It stands for a user's, so it must keep working unchanged."""

from decimal import Decimal
from pathlib import Path

from endstop import Agent, Breaker, Budget, BudgetExceeded, Gate, Guard, RateLimit, Retry, ToolError, Verdict, tool
from endstop.teams import Role, assembly_line
from endstop.testing import FunctionModel, call

KEPT = Path(__file__).with_name("1")

# What the model does for each request, before it says "Done."
PLANS = {
    "Look up the order.": [call("look", order="A1")],
    "Refund 50, then 900.": [call("refund", amount=50), call("refund", amount=900)],
    "Refund 300.": [call("refund", amount=300)],
    "Wire it.": [call("wire")],
    "Inquire.": [call("inquire")],
}


def model(messages):
    start = max(at for at, message in enumerate(messages) if message.role == "user")
    done = sum(message.role == "tool" for message in messages[start:])
    plan = PLANS.get(messages[start].text, [])
    if start and "leave_inquire" in messages[0].text + messages[start].text:
        plan = [call("look", order="B2"), call("leave_inquire", found=True)]
    return plan[done] if done < len(plan) else "Done."


class Careful(Guard):
    async def on_call(self, run, call):
        return Verdict("warn", "Orders are private.") if call.tool == "look" else None


async def busy(run, task):
    """Every effect that the model's own loop does not ask for."""
    await run.note("steps", {"id": "a", "parents": [], "label": "Köln \ud800 😀", "price": Decimal("0.10")})
    await run.step("double", lambda number: 2 * number, 21)
    await run.race(run.sleep(30), run.random())
    await run.gather(run.call("look", order="A1"), run.call("look", order="A2"))
    await run.call("flaky")
    narrow = run.scope(budget=Budget(steps=1))
    try:
        await narrow.ask("One.")
        await narrow.ask("Two.")
    except BudgetExceeded:
        return await run.question("Which colour?")


class Desk:
    def __init__(self, journal):
        self.journal, self.paid, self.line_is_down = journal, [], False

        @tool(effect="read", rate=RateLimit(1, 0.2))
        def look(order: str, copies: int = 1) -> dict:
            return {"order": order, "total": Decimal("380.00")}

        @tool(effect="read", retry=Retry(3, first=0.001), breaker=Breaker(2, 60))
        def flaky() -> str:
            raise ToolError("The service is down.", retry=True)

        @tool(simulate=lambda amount: "queued")
        def refund(amount: Decimal) -> str:
            self.paid.append(amount)
            return "refunded"

        def wire() -> str:
            if self.line_is_down:
                raise ConnectionError("The line went dead.")
            return "wired"

        self.tools = [look, flaky, refund, wire]

    def agent(self, run_id=""):
        options = {
            "busy": {"pattern": busy},
            "shadow": {"mode": "shadow"},
            "team": {"pattern": assembly_line([Role("clerk", "You answer."), Role("editor", "You check.")])},
        }.get(run_id, {})
        parts = {"tools": self.tools, "policy": KEPT / "desk.yaml", "guards": [Careful()], "journal": self.journal}
        return Agent(FunctionModel(model), name="desk", instructions="Serve the customer.", **parts, **options)

    def gate(self):
        return Gate(KEPT / "desk.yaml", tools=self.tools, journal=self.journal)


def letters(texts):
    """An embedder that needs no model: how often each letter occurs."""
    return [[text.lower().count(letter) for letter in "abcdefghijklmnopqrstuvwxyz"] for text in texts]
