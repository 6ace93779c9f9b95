"""What every adapter guarantees, on the installed release of each framework. The first four also run bare."""

import itertools
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Annotated

import pytest
from agents import OutputGuardrailTripwireTriggered, UserError
from pydantic import AfterValidator, BaseModel, Field

from endstop import Approve, Guard, Reject, Resolve, ToolError, UsageError, Verdict
from tests.integrations.frameworks.apps import LangChain, OpenAIAgents, PydanticAI, call
from tests.integrations.frameworks.shop import decide, new_gate, paid, pay, pending, refund

pytestmark = pytest.mark.heavy

with_and_without = pytest.mark.parametrize("gated", [True, False], ids=["adapter", "native"])


@pytest.fixture(
    params=itertools.product([LangChain, PydanticAI, OpenAIAgents], ["sync", "async"]),
    ids=lambda param: f"{param[0].__name__}-{param[1]}",
)
def app(request):
    return partial(*request.param)


def refunds(*amounts):
    return [[call("refund", amount=amount) for amount in amounts], "Done."]


def in_a_process_that_dies(work):
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join(60)
    assert process.exitcode == 9


@with_and_without
def test_parallel_refunds_keep_to_the_cap(app, gated):
    bank = threading.Barrier(3, timeout=0.05 if gated else 30)  # it is slow enough for calls to overlap, if they can

    def refund(amount: float) -> str:
        """Refund an amount."""
        if not gated and sum(paid()) + amount > 500:
            return "Denied."
        with suppress(threading.BrokenBarrierError):
            bank.wait()
        return pay(amount)

    ending = app([refund], refunds(190, 190, 190), new_gate() if gated else None).start()
    assert sum(paid()) == (380 if gated else 570)
    assert sum("cap" in result for result in ending.results) == gated


@with_and_without
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_crash_after_a_refund_pays_once(app, gated):
    def crash():
        def refund(amount: float) -> str:
            """Refund an amount."""
            pay(amount)
            os._exit(9)

        app([refund], refunds(190), new_gate() if gated else None).start()

    in_a_process_that_dies(crash)
    gate = new_gate() if gated else None
    again = app([refund], ["Done."] if app.func is LangChain else refunds(190), gate)
    ending = again.recover()
    assert paid() == ([190] if gated else [190, 190])
    if gated:
        assert [each.kind for each in pending(gate)] == ["doubt"]
        decide(gate, Resolve(done=True, result="refunded"))
        ending = again.resume(ending.saved)
        if app.func is not LangChain:  # the model was asked again, so its call has a new id
            assert "identical call" in pending(gate)[0].text
            decide(gate, Reject(by="operator-1", reason="It is paid."))
            ending = again.resume(ending.saved)
        assert (ending.answer, paid()) == ("Done.", [190])


@with_and_without
def test_a_double_resume_pays_once(app, gated):
    def worker(replies):
        return app([refund], replies, new_gate() if gated else None, asks=not gated)

    saved = worker(refunds(210)).start().saved
    assert saved and not paid()
    if gated:
        decide(new_gate())
    endings = [worker(["Done."]).resume(saved, approve=True) for _ in range(2)]
    assert paid() == ([210] if gated else [210, 210])
    assert [ending.results for ending in endings] == [["refunded"]] * 2


@with_and_without
def test_the_rules_remember_across_a_restart(app, gated):
    def process(*amounts):
        spent = []

        def refund(amount: float) -> str:
            """Refund an amount."""
            if not gated and sum(spent) + amount > 500:
                return "Denied."
            spent.append(amount)
            return pay(amount)

        app([refund], refunds(*amounts), new_gate() if gated else None).start()

    process(190, 180)
    process(170)
    assert sum(paid()) == (370 if gated else 540)


def test_an_approval_pauses_the_framework_until_the_journal_has_it(app):
    gate = new_gate()
    running = app([refund], refunds(100, 300), gate)
    ending = running.resume(running.start().saved)
    assert ending.saved and paid() == [100]
    assert [(each.role, each.args) for each in pending(gate)] == [("manager", {"amount": 300})]
    decide(gate)
    ending = running.resume(ending.saved)
    assert (ending.answer, ending.results, paid()) == ("Done.", ["refunded"] * 2, [100, 300])


@pytest.mark.parametrize("asks", [False, True])
def test_the_frameworks_own_approval_is_no_role(app, asks):
    gate = new_gate()
    running = app([refund], refunds(300), gate, asks=asks)
    ending = running.resume(running.start().saved, approve=True)
    assert ending.saved and not paid()
    assert [each.role for each in pending(gate)] == ["manager"]


def test_the_frameworks_own_approval_is_still_needed(app):
    running = app([refund], refunds(100), new_gate(), asks=True)
    saved = running.start().saved
    assert not paid()
    assert running.resume(saved, approve=True).results == ["refunded"]


@pytest.mark.parametrize(
    ("decision", "payments", "told"),
    [
        (Reject(by="manager-1", reason="Too much."), [], "Too much."),
        (Approve(by="manager-1", args={"amount": 250}), [250], "changed the arguments"),
    ],
    ids=["rejected", "edited"],
)
def test_a_decision_reaches_the_tool_and_the_model(app, decision, payments, told):
    gate = new_gate()
    running = app([refund], refunds(300), gate)
    saved = running.start().saved
    decide(gate, decision)
    assert told in running.resume(saved).results[0]
    assert paid() == payments


def test_the_policy_sees_coerced_values_and_defaults(app):
    def refund(amount: float = 600) -> str:
        """Refund an amount."""
        return pay(amount)

    replies = [[call("refund")], [call("refund", amount="700")], [call("refund", amount="150")], "Done."]
    results = app([refund], replies, new_gate()).start().results
    assert ["cap" in result for result in results] == [True, True, False]
    assert paid() == [150]


def test_a_validator_runs_once_and_the_policy_sees_what_it_made(app):
    def refund(amount: Annotated[float, AfterValidator(lambda amount: amount * 100)]) -> str:
        """Refund hundreds."""
        return pay(amount)

    gate = new_gate()
    running = app([refund], [[call("refund", amount=6)], *refunds(3)], gate)
    ending = running.start()
    assert "cap" in ending.results[0] and pending(gate)[0].args == {"amount": 300}
    decide(gate)
    running.resume(ending.saved)
    assert paid() == [300]


class Payment(BaseModel):
    ticket: int = Field(default_factory=itertools.count().__next__)


def test_a_default_that_changes_is_the_one_that_was_approved(app):
    def refund(amount: float, payment: Payment) -> str:
        """Refund an amount."""
        return pay([amount, payment.ticket])

    gate = new_gate()
    running = app([refund], [[call("refund", amount=300, payment={})], "Done."], gate)
    saved = running.start().saved
    shown = pending(gate)[0].args["payment"]["ticket"]
    decide(gate)
    running.resume(saved)
    assert paid() == [[300, shown]]


@pytest.mark.parametrize("args", [{}, {"amount": "lots"}, {"amount": "nan"}, {"amount": 1e999}], ids=str)
def test_bad_arguments_run_nothing_and_leave_no_doubt(app, args):
    running = app([refund], [[call("refund", **args)], *refunds(5)], new_gate())
    ending = running.start()
    if ending.saved and app.func is OpenAIAgents:  # the SDK pauses on what is not valid JSON
        ending = running.resume(ending.saved)
    assert (ending.answer, paid()) == ("Done.", [5])


def test_a_tool_that_the_policy_does_not_list_is_denied(app):
    def wire(amount: float) -> str:
        """Wire money."""
        return pay(amount)

    ending = app([wire], [[call("wire", amount=1)], "Done."], new_gate()).start()
    assert ending.results[0].startswith("Denied") and not paid()
    assert app([wire], [[call("wire", amount=1)], "Done."], new_gate(), ungated=["wire"]).start() and paid() == [1]


def test_an_undeclared_exception_in_a_write_is_doubt(app):
    def refund(amount: float) -> str:
        """Refund an amount."""
        pay(amount)
        raise ConnectionError("reset")

    gate = new_gate()
    ending = app([refund], [[call("refund", amount=50)], *refunds(60)], gate).start()
    assert ending.saved and paid() == [50]
    assert [(each.kind, each.args) for each in pending(gate)] == [("doubt", {"amount": 50})]


def test_a_declared_failure_and_a_failed_read_change_nothing(app):
    def look_up() -> str:
        """Look the order up."""
        raise ConnectionError("reset")

    def refund(amount: float) -> str:
        """Refund an amount."""
        if amount == 200:
            raise ToolError("The card has expired.")
        return pay(amount)

    replies = [[call("look_up")], [call("refund", amount=200)], *refunds(190, 190)]
    results = app([look_up, refund], replies, new_gate()).start().results
    assert "reset" in results[0] and "expired" in results[1] and paid() == [190, 190]


def test_a_result_that_breaks_a_rule_is_not_shown(app):
    def look_up(order: str) -> dict:
        """Look an order up."""
        return {"owner": "ann" if order == "A" else "bob"}

    rules = """
types:
  Order: {owner: str}
context:
  user: str
tools:
  look_up:
    effect: read
    returns: Order
    ensure:
      own: result.owner == user and actor == "clerk"
"""
    replies = [[call("look_up", order="A")], [call("look_up", order="B")], "Done."]
    running = app([look_up], replies, new_gate(rules=rules), context=lambda _: {"user": "ann"}, actor="clerk")
    mine, other = running.start().results
    assert "ann" in mine and other.startswith("Denied") and "bob" not in other


def test_what_guards_redact_stays_redacted(app):
    class Redact(Guard):
        async def on_call(self, run, call):
            return Verdict("redact", "Less.", {"amount": 1})

        async def on_result(self, run, call, result):
            return Verdict("redact", "Private.", "[hidden]")

    assert app([refund], refunds(50), new_gate(guards=[Redact()])).start().results[0].startswith("[hidden]")
    assert paid() == [1]


def test_without_a_run_id_nothing_runs(app):
    with pytest.raises((UsageError, UserError), match="belongs to a run"):
        app([refund], refunds(50), new_gate(), run_id=None).start()
    assert not paid()


def test_an_answer_must_meet_the_finish_rules(app):
    gate = new_gate("finish:\n  refunded: called(refund)\n")
    running = app([refund], ["I have refunded it.", *refunds(50)], gate)
    if app.func is OpenAIAgents:
        with pytest.raises(OutputGuardrailTripwireTriggered) as tripped:
            running.start()
        assert "refunded" in tripped.value.guardrail_result.output.output_info
    assert (running.start().answer, paid()) == ("Done.", [50])


def test_a_dry_run_pays_nothing_and_a_shadow_run_denies_nothing(app):
    assert "dry run" in app([refund], refunds(50), new_gate(mode="dry_run"), run_id="dry").start().results[0]
    assert app([refund], refunds(900), new_gate(mode="shadow")).start().results == ["refunded"]
    assert paid() == [900]


@pytest.mark.parametrize("second", [50, 70])
def test_a_later_turn_may_use_a_calls_id_again(app, second):
    turns = [[[call("refund", "refund:0", amount=amount)], "Done."] for amount in (50, second)]
    running = app([refund], turns[0] + turns[1], new_gate())
    running.start()
    running.start()
    assert paid() == [50, second]


def test_a_reused_id_needs_its_own_approval_and_is_resumed_once(app):
    gate = new_gate()
    running = app([refund], [[call("refund", "refund:0", amount=210)], "Done."] * 2 + ["Done."], gate)
    for payments in ([210], [210, 210]):
        saved = running.start().saved
        decide(gate)
        running.resume(saved)
        assert paid() == payments
    assert running.resume(saved).answer == "Done." and paid() == [210, 210]


def test_the_users_words_count_as_said_and_a_sub_agents_task_does_not(app):
    def note(word: str) -> str:
        """Note a word."""
        return pay(word)

    def delegate() -> str:
        """Ask a colleague."""
        with ThreadPoolExecutor(1) as pool:  # the colleague needs an event loop of its own
            return pool.submit(copy_context().run, colleague.start).result().results[0]

    gate = new_gate(rules="tools: {note: {args: {word: str}, require: {told: said(args.word)}}}")
    told, denied = (
        app([note], [[call("note", word="refund")], [call("note", word="wire")], "Done."], gate).start().results
    )
    assert paid() == ["refund"] and "told" in denied and "told" not in told
    colleague = app.func("async", [note], [[call("note", word="refund")], "Done."], gate, run_id="other")
    (result,) = (
        app([delegate], [[call("delegate")], "Done."], gate, run_id="third", ungated=["delegate"]).start().results
    )
    assert "told" in result and paid() == ["refund"]


def test_a_run_that_has_answered_is_done(app):
    app([refund], refunds(50), gate := new_gate()).start()
    assert gate.runs.get("chat").status == "done"
