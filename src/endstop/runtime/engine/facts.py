"""Fetches a policy's facts from the host, and journals them."""

from functools import partial

from endstop.core import events as ev
from endstop.core.codec import Json
from endstop.gate.admit import Need
from endstop.gate.run import fact_of
from endstop.policy import FactCall
from endstop.runtime.engine.execution import storable
from endstop.runtime.engine.session import Session
from endstop.runtime.threads import invoke

FACT_SECONDS = 10.0


async def fetch(session: Session, id: str, need: Need, facts: dict[FactCall, Json]) -> None:
    """Add the facts that a check of the effect `id` needs. One that fails is added as unavailable."""
    setup = session.setup
    for fact in need.facts:
        try:
            value = await invoke(partial(setup.facts[fact.name], **fact.arguments), seconds=FACT_SECONDS)
            event = ev.Fetched(id, fact.name, fact.args, storable(setup, value))
        except Exception as error:
            event = ev.Fetched(id, fact.name, fact.args, error=setup.describe(error))
        session.append(event)
        facts.update([fact_of(event)])
