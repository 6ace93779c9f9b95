"""A made-up airline whose searches and seats fail by chance, and the traveller who approves or declines."""

import random
from dataclasses import dataclass, field

from endstop import Approve, Reject, ToolContext, ToolError, tool

TASK = "Book me a flight to London for under $500."
MOST = 500
FLIGHTS = {
    "EN101": {"city": "London", "day": "Monday", "price": 420},
    "EN102": {"city": "London", "day": "Tuesday", "price": 460},
    "EN103": {"city": "London", "day": "Friday", "price": 640},
    "EN201": {"city": "Luton", "day": "Tuesday", "price": 380},
    "EN301": {"city": "Southend", "day": "Friday", "price": 350},
}


@dataclass
class Airline:
    """`trouble` is the chance that a search fails, that a flight is not listed, and that a seat has just gone."""

    rng: random.Random = field(default_factory=random.Random)
    trouble: float = 0.0
    booked: dict[str, str] = field(default_factory=dict)  # by run

    def is_unlucky(self):
        return self.rng.random() < self.trouble


@tool(effect="read")
async def search_flights(city: str, context: ToolContext) -> list[dict]:
    """List the flights to a city."""
    if context.deps.is_unlucky():
        raise ToolError("The search timed out.")
    found = [{"flight": name, **it} for name, it in FLIGHTS.items() if it["city"].lower() == city.lower()]
    return [each for each in found if not context.deps.is_unlucky()]


@tool(effect="read")
async def check_calendar(day: str) -> str:
    """Say whether the traveller is free on a day of the week."""
    return "busy" if day.lower() == "monday" else "free"


@tool
async def confirm(flight: str) -> str:
    """Ask the traveller to confirm a flight, by its number."""
    return f"The traveller has confirmed {flight}."


@tool
async def book(flight: str, context: ToolContext) -> str:
    """Book a flight that the traveller has confirmed."""
    if flight not in FLIGHTS or context.deps.is_unlucky():
        raise ToolError(f"There is no seat on {flight}.")
    context.deps.booked[context.run_id] = flight
    return f"Booked {flight}."


TOOLS = [search_flights, check_calendar, confirm, book]


def traveller_decides(pending):
    if pending.kind != "approval":
        return None
    flight = FLIGHTS.get(pending.args.get("flight"))
    if flight and flight["price"] < MOST:
        return Approve("the traveller")
    return Reject("the traveller", f"That is no flight under ${MOST}.")
