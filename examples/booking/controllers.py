"""One task and one set of tools, under three controllers that differ in what they can keep.

endstop classify examples.booking.controllers:context_free
endstop check examples/booking/context-free.yaml
"""

from pathlib import Path

from endstop import Agent, Budget
from endstop.memory import Memory
from examples.booking.airline import TOOLS, Airline, traveller_decides

NAMES = ("regular", "context-free", "turing-complete")
FLAT = "You book flights. Call search_flights, then confirm for the flight that you choose, then book."
INSTRUCTIONS = {
    "regular": FLAT,
    "context-free": "You book flights. Call find_flight, then purchase for the flight that it gives.",
    "turing-complete": f"{FLAT} You may keep notes with remember, and read them with recall.",
}


def build(name, model, journal=None, airline=None):
    keeps_notes = name == "turing-complete"
    notes = [each for each in Memory(":memory:", embedder=None).tools() if each.name != "forget"] if keeps_notes else []
    return Agent(
        model,
        name=name,
        tools=[*TOOLS, *notes],
        policy=Path(__file__).with_name(f"{name}.yaml"),
        instructions=INSTRUCTIONS[name],
        history=None if keeps_notes else 4,
        budget=Budget(steps=30),
        on_pending=traveller_decides,
        deps=airline or Airline(),
        journal=journal,
    )


regular, context_free, turing_complete = (build(name, "local") for name in NAMES)
