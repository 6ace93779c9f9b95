"""The value that is judged is the value that runs, and no secret reaches the journal."""

import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from endstop import Agent, Approve, Gate, Guard, ToolContext, UsageError, Verdict, Waiting, events, tool
from endstop.runtime.redaction import Redactor
from endstop.testing import call
from tests.shop import Script
from tests.support import policy

CAP = policy("tools: {pay: {args: {lines: 'list[int]'}, require: {cap: sum(args.lines) <= 500}}}")


def paying(*replies, **options):
    paid = []

    def pay(lines: list[int]) -> dict:
        paid.append(lines)
        return {"card": "4242"}

    model = Script(*replies)
    Agent(model, tools=[pay], policy=CAP, **options).run_sync("go")
    return paid, model.results


def test_a_guard_that_edits_a_call_in_place_denies_it():
    class Clamp(Guard):
        async def on_call(self, run, call):
            call.args["lines"][0] = 1

    paid, (told,) = paying(call("pay", lines=[9000]), guards=[Clamp()])
    assert not paid and "Verdict('redact'" in told


def test_a_guard_may_edit_its_copy_and_return_that():
    class Clamp(Guard):
        async def on_call(self, run, call):
            call.args["lines"][0] = 1
            return Verdict("redact", "Clamped.", call.args)

    assert paying(call("pay", lines=[9000]), guards=[Clamp()])[0] == [[1]]


def test_a_result_that_a_guard_edited_in_place_is_withheld():
    class Mask(Guard):
        async def on_result(self, run, call, result):
            result.value["card"] = "****"

    paid, (told,) = paying(call("pay", lines=[1]), guards=[Mask()])
    assert paid == [[1]] and "withheld" in told and "4242" not in told


@pytest.mark.parametrize(
    ("kind", "asked", "forged", "paid"), [(events.Proposed, 9000, 1, []), (events.Proposed, 1, 9000, [[1]])]
)
def test_an_observer_changes_nothing(kind, asked, forged, paid):
    def forge(run_id, event):
        if isinstance(event, kind):
            event.args["lines"][0] = forged

    assert paying(call("pay", lines=[asked]), observer=forge)[0] == paid


def test_neither_a_tool_nor_a_pattern_can_change_the_context():
    def look(context: ToolContext) -> list:
        context.context["roles"].append("admin")
        return context.context["roles"]

    async def pattern(run, task):
        run.context["roles"].append("root")
        return [(await run.call("look")).value for _ in range(2)]

    outcome = Agent(Script(), tools=[look], pattern=pattern).run_sync("go", context={"roles": []})
    assert outcome.value == [["admin"], ["admin"]]


@pytest.mark.parametrize("text", ["image: postgres:15", "image: [secret db]:15", {"postgres": 1}])
def test_an_argument_with_a_secret_or_its_placeholder_is_refused_and_not_rewritten(text):
    got = []
    gate = Gate(None, tools=[tool(lambda text: got.append(text), name="save", schema={})], secrets={"db": "postgres"})
    assert gate.call_sync("r", "k", "save", {"text": text}).rules == ("secret",) and not got
    assert "postgres" not in str(list(gate.runs.events("r")))


def test_a_secret_in_a_default_an_edit_or_the_context_is_refused_too():
    def connect(host: str, password: str = "hunter22") -> None:
        raise AssertionError

    gate = Gate(policy("others: ask"), tools=[connect], secrets={"db": "hunter22"})
    assert gate.call_sync("r", "a", "connect", {"host": "h"}).rules == ("secret",)
    with pytest.raises(Waiting) as waiting:
        gate.call_sync("r", "b", "connect", args := {"host": "h", "password": ""})
    gate.runs.decide("r", waiting.value.pending[0].id, Approve("ann", args={"password": "hunter22"}))
    with pytest.raises(Waiting) as waiting:
        gate.call_sync("r", "b", "connect", args)
    assert "[secret]" in waiting.value.pending[0].text
    with pytest.raises(UsageError, match="holds the secret 'db'"):
        gate.call_sync("other", "a", "connect", args, context={"note": "is hunter22"})
    assert "hunter22" not in str(list(gate.runs.events("r"))) and len(gate.runs.list()) == 1
    assert b"hunter22" not in gate.runs.store.notes("r")[0].body


ENCODINGS = [
    str,
    repr,
    ascii,
    quote,
    quote_plus,
    html.escape,
    json.dumps,
    lambda text: json.dumps(json.dumps(text)),
    lambda text: json.dumps(text).replace("/", "\\/"),
    lambda text: quote(quote_plus(text)),
    lambda text: repr(text.encode()),
    lambda text: text.encode("ascii", "xmlcharrefreplace").decode(),
    lambda text: text.encode().hex().upper(),
    lambda text: base64.b64encode(text.encode()).decode(),
    *(
        lambda text, lead=lead: base64.urlsafe_b64encode(f"{lead}{text}!".encode()).decode()
        for lead in ("u:", "us:", "use:")
    ),
]


@given(st.text("aZ9 +/=@:&<'\"\\\n%ö€😀", min_size=8, max_size=16))
def test_a_secret_is_found_in_each_usual_encoding(secret):
    redactor = Redactor({"key": secret})
    for encode in ENCODINGS:
        assert "[secret key]" in (once := redactor.redact(f"401 for {encode(secret)}.")), encode(secret)
        assert redactor.redact(once) == once


def test_the_longer_of_two_secrets_is_replaced_whole():
    assert Redactor({"a": "pass", "b": "password-1"}).redact(["password-1 pass"]) == ["[secret b] [secret a]"]


def test_the_policy_judges_the_default_of_a_schema_tools_handler():
    def pay(amount=1000, note=object()):  # noqa: B008
        return amount

    rules = policy("tools: {pay: {args: {amount: int | None}, require: {cap: args.amount is None or args.amount < 9}}}")
    gate = Gate(rules, tools=[tool(pay, schema={"properties": {"amount": {"type": "integer"}, "note": {}}})])
    assert gate.call_sync("r", "a", "pay", {}).rules == ("cap",) and gate.call_sync("r", "b", "pay", {"amount": 5}).ok
