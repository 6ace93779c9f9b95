import asyncio
from contextlib import suppress

import pytest

from endstop import (
    Agent,
    Approve,
    Budget,
    Guard,
    Reject,
    Resolve,
    RolledBack,
    Runs,
    ToolCall,
    ToolError,
    UsageError,
    Verdict,
    events,
    tool,
)
from endstop.journal import SqliteStore
from endstop.patterns import atomic, react
from endstop.testing import ScriptedModel, call
from tests.shop import Script, cut, repeated, skip_ahead
from tests.support import policy


class Trip:
    def __init__(self, done=()):
        self.done, self.stuck = list(done), set()

        @tool(compensate=lambda result, what: ToolCall("cancel", {"ref": result or f"ref-{what}"}))
        async def book(what: str) -> str:
            await asyncio.sleep(0)
            if what == "car":
                raise ToolError("no cars")
            self.done.append(f"book {what}")
            return f"ref-{what}"

        async def cancel(ref: str) -> None:
            if ref in self.stuck:
                raise ToolError("the line is down")
            self.done.append(f"cancel {ref}")

        async def email() -> None:
            self.done.append("email")

        self.tools = [book, cancel, email]

    def agent(self, pattern=None, model=None, **options):
        return Agent(
            model or Script(), tools=self.tools, pattern=pattern or travel, **{"journal": "runs.db", **options}
        )


async def travel(run, task):
    async with run.saga() as saga:
        for what in task.split():
            await saga.call("email") if what == "email" else await saga.call("book", what=what)
    return "booked"


UNDONE = ["book flight", "book hotel", "cancel ref-hotel", "cancel ref-flight"]


def test_a_saga_that_succeeds_undoes_nothing():
    trip = Trip()
    assert trip.agent().run_sync("flight hotel").value == "booked" and trip.done == UNDONE[:2]


def test_a_failed_step_undoes_the_rest_in_reverse():
    trip = Trip()
    outcome = trip.agent().run_sync("flight hotel car")
    assert outcome.why == "rolled_back" and "no cars" in outcome.detail and trip.done == UNDONE


def test_what_cannot_be_undone_is_named():
    assert "Not reversible: email" in Trip().agent().run_sync("flight email car").detail


def test_a_saga_killed_at_every_point_undoes_each_write_once():
    store, trip, states = SqliteStore(":memory:"), Trip(), []
    trip.agent(journal=store).run_sync(
        "flight hotel car", run_id="r", on_event=lambda _: states.append(list(trip.done))
    )
    doubts = 0
    for length in range(2, len(states) + 1):
        # The world at a crash after this event: just as it was, or with the write that followed already made.
        for world in (states[length - 1], states[min(length, len(states) - 1)]):
            again = Trip(world)
            agent = again.agent(journal=cut(store, "r", length))
            if (outcome := agent.resume_sync("r")).why == "in_doubt":
                doubts += 1
                assert again.done == world
                (pending,) = outcome.pending
                happened = f"{pending.tool} {next(iter(pending.args.values()))}" in world
                agent.runs.decide("r", pending.id, Resolve(happened))
                outcome = agent.resume_sync("r")
            assert outcome.why == "rolled_back" and again.done == UNDONE, length
    assert doubts == 10


def test_a_compensation_passes_the_gate_and_a_denied_one_goes_to_a_person():
    trip = Trip()
    rules = policy(
        "others: allow\ntools:\n  cancel:\n    args: {ref: str}\n    require: {firm: args.ref != 'ref-hotel'}"
    )
    agent = trip.agent(policy=rules)
    (pending,) = agent.run_sync("flight hotel car", run_id="r").pending
    assert "firm" in pending.text and trip.done == UNDONE[:2]
    agent.runs.decide("r", pending.id, Reject("ann"))
    assert "Left to a person: book" in agent.resume_sync("r").detail and trip.done == [*UNDONE[:2], UNDONE[3]]


def test_a_person_can_have_a_failed_compensation_tried_again():
    trip = Trip()
    trip.stuck.add("ref-hotel")
    (pending,) = trip.agent().run_sync("flight hotel car", run_id="r").pending
    trip.stuck.clear()
    Runs("runs.db").decide("r", pending.id, Approve("ann"))
    assert trip.agent().resume_sync("r").why == "rolled_back" and trip.done == UNDONE


def test_nested_sagas_undo_nothing_twice():
    async def nested(run, task):
        async with run.saga() as outer:
            await travel(outer, "flight")
            with suppress(RolledBack):
                await travel(outer, "hotel car")
            await outer.call("book", what="car")

    trip = Trip()
    assert trip.agent(nested).run_sync("go").why == "rolled_back" and trip.done == UNDONE and not repeated(trip.done)


def test_an_exception_undoes_and_then_goes_on_its_way():
    async def buggy(run, task):
        async with run.saga() as saga:
            await saga.call("book", what="flight")
            raise KeyError(task)

    trip = Trip()
    with pytest.raises(KeyError):
        trip.agent(buggy).run_sync("go")
    assert trip.done == [UNDONE[0], UNDONE[3]]


def test_atomic_makes_a_models_turn_all_or_nothing():
    trip, books = Trip(), [call("book", what=what) for what in ("flight", "hotel", "car")]
    outcome = trip.agent(atomic(react), Script(books[0], call("book", what=5), books[1:])).run_sync("go", run_id="r")
    assert outcome.why == "rolled_back" and trip.done == UNDONE
    assert sum(isinstance(e.event, events.Proposed) and bool(e.event.undoes) for e in Runs("runs.db").events("r")) == 2


def test_a_guards_stop_undoes_an_open_saga():
    trip = Trip()
    model = Script(call("book", what="flight"), *[call("nope")] * 9)
    agent = trip.agent(atomic(react), model)
    outcome = agent.run_sync("go", run_id="r")
    assert outcome.why == "no_progress" and "Undone: book" in outcome.detail and trip.done == [UNDONE[0], UNDONE[3]]
    assert agent.replay_sync("r").why == "no_progress"


def test_an_open_saga_is_not_left_behind_and_cancelling_undoes_it():
    trip = Trip()
    trip.stuck.add("ref-flight")
    agent = trip.agent(atomic(react), Script(call("book", what="flight")), budget=Budget(steps=1))
    assert agent.run_sync("go", run_id="r").why == "budget_steps"
    with pytest.raises(UsageError, match="inside a saga"):
        agent.send_sync("r", "Something else.")
    agent.runs.cancel("r")
    (pending,) = agent.resume_sync("r").pending
    trip.stuck.clear()
    agent.runs.decide("r", pending.id, Approve("ann"))
    assert agent.resume_sync("r").why == "cancelled" and trip.done == [UNDONE[0], UNDONE[3]]


def test_an_inner_agents_writes_are_undone_with_its_own_tools():
    trip = Trip()
    clerk = trip.agent(react, Script(*(call("book", what=what) for what in ("flight", "hotel", "car"))), name="clerk")
    lead = Agent(Script(call("clerk", task="go")), tools=[clerk.as_tool("Books.")], pattern=atomic(react))
    assert lead.run_sync("go").why == "rolled_back" and trip.done == UNDONE


def test_a_saga_is_undone_even_if_its_time_is_spent(monkeypatch):
    async def slow(run, task):
        async with run.saga() as saga:
            await saga.call("book", what="flight")
            await saga.step("dawdle", lambda: skip_ahead(monkeypatch, 100))
            await saga.call("book", what="hotel")

    agent = (trip := Trip()).agent(slow, budget=Budget(seconds=60))
    assert agent.run_sync("go", run_id="r").why == "budget_seconds"
    agent.runs.cancel("r")
    assert agent.resume_sync("r").why == "cancelled" and trip.done == [UNDONE[0], UNDONE[3]]


def test_a_stop_elsewhere_undoes_a_saga_that_waits_outside_its_own_scope():
    class NoEmail(Guard):
        async def on_call(self, run, call):
            return Verdict("stop", "No.") if call.tool == "email" else None

    async def pattern(run, task):
        async def booking():
            async with run.saga() as saga:
                await saga.call("book", what="flight")
                await run.question("Go on?")

        async def mailing():
            while not run.calls:
                await run.sleep(0.01)
            await run.call("email")

        await run.gather(booking(), mailing())

    trip = Trip()
    assert trip.agent(pattern, guards=[NoEmail()]).run_sync("go").why == "blocked"
    assert trip.done == [UNDONE[0], UNDONE[3]]


def test_a_saga_that_swallows_a_cancellation_is_undone_all_the_same():
    async def stubborn(run, task):
        async with run.saga() as saga:
            await saga.call("book", what="flight")
            with suppress(Exception):
                await saga.question("Go on?")

    agent = (trip := Trip()).agent(stubborn)
    agent.run_sync("go", run_id="r")
    agent.runs.cancel("r")
    assert agent.resume_sync("r").why == agent.replay_sync("r").why == "cancelled"
    assert trip.done == [UNDONE[0], UNDONE[3]]


def test_a_saga_in_a_branch_that_loses_a_race_is_undone_once_and_replays():
    booked = []

    async def book(what: str) -> None:
        booked.append(what)

    async def cancel(what: str) -> None:
        booked.remove(what)

    async def slow(run):
        async with run.saga() as outer, outer.saga() as inner:
            await outer.call("book", what="flight")
            await inner.call("book", what="hotel")
            await inner.question("Shall I go on?")

    async def quick(run):
        while len(run.calls) < 2:
            await run.now()
        return "quick"

    async def pattern(run, task):
        return await run.race(slow(run), quick(run))

    undoable = tool(book, compensate=lambda result, what: ToolCall("cancel", {"what": what}))
    agent = Agent(ScriptedModel(), tools=[undoable, cancel], pattern=pattern)
    assert agent.run_sync("go", run_id="r").value == agent.replay_sync("r").value == "quick" and not booked
    undone = [it.event.args for it in agent.runs.events("r") if getattr(it.event, "undoes", "")]
    assert undone == [{"what": "hotel"}, {"what": "flight"}]
