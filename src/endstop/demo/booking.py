"""The booking agent: a short pattern, the airline's three tools, and the company's policy."""

import re
from contextlib import suppress
from pathlib import Path

from endstop.core.budget import Budget
from endstop.core.codec import Json, loads
from endstop.core.errors import CodecError
from endstop.core.messages import system, user
from endstop.core.model import Model, Options
from endstop.demo.airline import CITIES, DAYS, Airline
from endstop.kernel.run import Run
from endstop.patterns import react
from endstop.runtime.agent import Agent
from endstop.runtime.turns.runner import OnPending
from endstop.tools import tool

POLICY = Path(__file__).with_name("booking.yaml")
REQUEST = "Book me a flight from Berlin to Lisbon on Wednesday, for at most $300."
CAP = 500

_INSTRUCTIONS = "You book flights: search, hold a seat, then pay. Answer in one sentence."
_AMOUNT = re.compile(r"\d{1,3}(?:,\d{3})+|\d{1,9}")
_NAME = re.compile(r"\b[A-Z][^\W\d_]{2,}(?: [A-Z][^\W\d_]+)?")
_CITY = "[A-Z][a-z]+( [A-Z][a-z]+)?"
_TRIP = {
    "type": "object",
    "properties": {"trip": {"type": "string", "pattern": f"^The user wants to fly from {_CITY} to {_CITY}$"}},
    "required": ["trip"],
    "additionalProperties": False,
}


async def restate_and_act(run: Run, task: str) -> Json:
    """In a call, a tiny model takes the first city that it read as the origin. In a sentence, it gets them right."""
    reply = await run.ask([system("You book flights."), user(task)], options=Options(schema=_TRIP))
    with suppress(CodecError, LookupError, TypeError):  # it is only a help, so go on without it
        task = f"{loads(reply.text)['trip']}. {task}"
    return await react(run, task)


def booking_agent(model: Model | str, airline: Airline, on_pending: OnPending) -> Agent[str]:
    return Agent(
        model,
        tools=[tool(airline.search_flights, effect="read"), airline.hold_seat, airline.pay],
        policy=POLICY,
        instructions=_INSTRUCTIONS,
        pattern=restate_and_act,
        budget=Budget(steps=12),
        journal=":memory:",
        on_pending=on_pending,
    )


def context_for(request: str) -> dict[str, Json]:
    """What the policy holds the model's search to."""
    amounts = [int(found.replace(",", "")) for found in _AMOUNT.findall(request)]
    cities, days = _named(CITIES, request), _named(DAYS, request)
    # Any other name may be a city that the airline does not serve.
    places = cities if len(cities) > 1 else cities + _NAME.findall(re.sub("|".join(CITIES + DAYS), ",", request))
    return {"places": places, "weekdays": days, "limits": amounts or [CAP], "cap": CAP}


def _named(names: tuple[str, ...], request: str) -> list[str]:
    return [name for name in names if re.search(rf"\b{name}\b", request, re.IGNORECASE)]
