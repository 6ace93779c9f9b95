"""A small shop under the refund policy, for tests of the runtime."""

import asyncio
import time
from collections import Counter

from endstop import Agent, Runs, ToolError, tool
from endstop.journal import SqliteStore
from endstop.testing import FunctionModel, call
from tests.support import POLICIES

SIGN_IN = [call("find_user", email="ada"), call("get_order", order_id="A")]
DECLINED = 199


class Crash(BaseException):
    """Stands for the death of the process: nothing of Endstop's catches it."""


def refund(amount, order_id="A"):
    return call("refund", order_id=order_id, amount=amount)


class Script(FunctionModel):
    """Follows `replies`, then says "finished". `seen` is the last prompt."""

    def __init__(self, *replies, **options):
        self.seen, self.asked = [], 0

        def reply(messages):
            self.seen, self.asked = list(messages), self.asked + 1
            turn = sum(message.role == "assistant" for message in messages)
            return replies[turn] if turn < len(replies) else "finished"

        super().__init__(reply, **options)

    @property
    def results(self):
        return [message.text for message in self.seen if message.role == "tool"]


class Shop:
    def __init__(self, **refund_options):
        self.paid, self.after_paying = [], None

        @tool(effect="read")
        async def find_user(email: str) -> str:
            await asyncio.sleep(0)
            return f"user-{email}"

        @tool(effect="read")
        def get_order(order_id: str) -> dict:
            return {"order_id": order_id, "user_id": "user-ada" if order_id == "A" else "user-other", "total": 900}

        @tool(**refund_options)
        async def refund(order_id: str, amount: float) -> str:
            if amount == DECLINED:
                raise ToolError("the bank declined")
            await asyncio.sleep(0)
            self.paid.append(amount)
            if self.after_paying:
                await self.after_paying()
            return "refunded"

        self.tools = [find_user, get_order, refund]

    def agent(self, *replies, **options):
        self.model = Script(*SIGN_IN, *replies)
        options = {"policy": POLICIES / "refunds.yaml", "journal": "runs.db", "tools": self.tools, **options}
        return Agent(self.model, **options)

    def raise_once(self, error):
        async def fail():
            self.after_paying = None
            raise error

        self.after_paying = fail


def events(run_id, kind, journal="runs.db"):
    return [entry.event for entry in Runs(journal).events(run_id) if isinstance(entry.event, kind)]


def cut(store, run_id, length):
    """A journal that holds only the first `length` events of a run, as a crash there would leave it."""
    copy = SqliteStore(":memory:")
    copy.commit(list(store.read(run_id))[:length], [], durable=False)
    return copy


def repeated(items):
    return [item for item, count in Counter(items).items() if count > 1]


def skip_ahead(monkeypatch, seconds):
    """Moves the wall clock, as Endstop reads it."""
    real = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real() + int(seconds * 1e9))
    monkeypatch.setattr(time, "time", lambda: real() / 1e9 + seconds)
