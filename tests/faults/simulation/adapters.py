"""The doors that are adapters, each in its real framework with that framework's fake model."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir

from endstop import Gate
from tests.faults.simulation.interfaces import Door
from tests.integrations.frameworks import apps

_WORKER = ThreadPoolExecutor(1)  # a saved checkpoint can only be used on the thread that made it


class AdapterDoor(Door):
    """Each order is a turn of the conversation. The model gives every call the same id, as some do."""

    fates, overlaps = (*Door.fates, "paid, then crash"), False
    app: type

    def __init__(self, owner):
        self.owner, self.gate = owner, Gate(owner.policy, **owner.options)

    async def ask(self, order):
        with chdir(os.path.dirname(self.owner.world.path)):
            ending = await asyncio.wrap_future(_WORKER.submit(self._turn, order))
        order.saved = ending.saved
        if ending.saved or not ending.results:
            return None
        text = ending.results[-1]
        if text.startswith(("Waiting", "Stopped")):
            return None
        return "ok" if text.startswith("receipt") else "denied" if "Denied" in text else "failed"

    def _turn(self, order):
        def pay(order: str, amount: int, memo: str | None = None) -> str:
            """Pay."""
            return self.owner.pay_from_thread({"order": order, "amount": amount, "memo": memo})

        replies = ["Done."] if order.saved else [[apps.call("pay", "call-0", **order.args)], "Done."]
        app = self.app("sync", [pay], replies, self.gate, run_id=order.run, context={"customer": order.customer})
        return app.resume(order.saved) if order.saved else app.start()

    def evict(self, run_id):
        self.gate._leases.cache.take(run_id)


class LangChainDoor(AdapterDoor):
    app = apps.LangChain


class PydanticAIDoor(AdapterDoor):
    app = apps.PydanticAI


class OpenAIAgentsDoor(AdapterDoor):
    app = apps.OpenAIAgents
