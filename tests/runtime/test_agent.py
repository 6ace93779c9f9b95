import asyncio
import subprocess
import sys
from dataclasses import dataclass
from typing import Literal

import pytest

from endstop import Agent, Budget, Outcome, UsageError, events, stream, tool
from endstop.core.model import ModelError
from endstop.testing import FunctionModel, ScriptedModel, call
from tests import shop as shops
from tests.shop import Script, Shop, refund
from tests.support import policy


def test_importing_loads_nothing_heavy():
    heavy = "{'openai', 'anthropic', 'z3', 'numpy', 'pydantic', 'jsonschema', 'onnxruntime', 'typer'}"
    code = f"import sys, endstop, endstop.testing; sys.exit(str({heavy} & set(sys.modules) or '') or None)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == ""


def test_a_conversation_keeps_its_history_and_policy_state():
    replies = refund(200), "Done.", refund(198), "Done again.", refund(150)
    shop = Shop()
    assert shop.agent(*replies).run_sync("one", run_id="r").value == "Done."
    assert shop.agent(*replies).send_sync("r", "two").value == "Done again."
    shop.agent(*replies).send_sync("r", "three")
    assert shop.paid == [200, 198] and [m.text for m in shop.model.seen if m.role == "user"] == ["one", "two", "three"]
    assert shop.agent().replay_sync("r").usage.steps == 8


def test_starting_a_run_twice_points_to_resume():
    Shop().agent().run_sync("go", run_id="r")
    with pytest.raises(UsageError, match="resume"):
        Shop().agent().run_sync("go", run_id="r")


@pytest.mark.parametrize("run_id", ["", "a\nb", "shared:x", 7, "x" * 201])
def test_a_bad_run_id_is_refused(run_id):
    with pytest.raises(UsageError, match=r"(?i)id"):
        Shop().agent().run_sync("go", run_id=run_id)


def test_the_sync_form_works_inside_a_running_loop():
    async def notebook():
        return Shop().agent().run_sync("go")

    assert asyncio.run(notebook()).why == "done"


@dataclass
class Total:
    amount: int


@dataclass
class Range:
    name: str
    low: float
    high: float = float("inf")


@pytest.mark.parametrize(
    ("output", "replies", "value"),
    [
        (Total, ["five", '{"amount": "x"}', '```json\n{"amount": 5}\n```'], Total(5)),
        (Literal["yes"], ["no", "yes"], "yes"),
        (float, ["NaN", '"-inf"', "1e999", "2.5"], 2.5),
        (list[Range], ['[{"name": "a", "low": "NaN"}]', '[{"name": "NaN", "low": 1}]'], [Range("NaN", 1)]),
    ],
)
def test_a_typed_answer_is_asked_for_until_it_fits(output, replies, value):
    model = Script(*replies)
    agent = Agent(model, output=output, journal="runs.db")
    assert agent.run_sync("go", run_id="r").value == agent.replay_sync("r").value == value
    assert "does not fit" in model.seen[-1].text


FINISH = policy("tools:\n  pay:\nfinish:\n  paid: {check: called(pay), say: Pay first.}")


def test_a_finish_rule_sends_the_model_back():
    model = Script("All done.", call("pay"))
    outcome = Agent(model, tools=[tool(lambda: 1, name="pay")], policy=FINISH, journal="runs.db").run_sync("go")
    assert outcome.value == "finished" and "Pay first." in model.seen[2].text


def test_an_answer_that_is_refused_again_and_again_is_no_progress():
    outcome = Agent(Script(), policy=FINISH, journal="runs.db").run_sync("go")
    assert (outcome.why, outcome.usage.steps) == ("no_progress", 5)


def test_no_pattern_gets_round_a_finish_rule():
    async def hasty(run, task):
        return "All done."

    outcome = Agent(Script(), pattern=hasty, policy=FINISH, journal="runs.db").run_sync("go")
    assert (outcome.why, outcome.value) == ("answer_rejected", None)


@pytest.mark.parametrize(
    "bad", ["", "  ", '{"name": "refund", "arguments": {"amount": 1}}', "Refund(amount: 1)", call("nope")]
)
def test_an_unusable_reply_is_asked_for_again(bad):
    shop = Shop()
    assert shop.agent(bad, "finished").run_sync("go").value == "finished" and shop.model.asked > 3 and not shop.paid


def test_a_model_error_keeps_the_work():
    def down(messages):
        raise ModelError("The key is wrong.")

    outcome = Agent(FunctionModel(down), journal="runs.db").run_sync("go", run_id="r")
    assert (outcome.why, outcome.detail) == ("model_error", "The key is wrong.")
    assert Agent(Script(), journal="runs.db").resume_sync("r").usage.steps == 1


def test_a_fallback_answers_after_the_retries_and_all_is_journalled():
    def busy(messages):
        raise ModelError("busy", retry=True, wait=0)

    agent = Agent(FunctionModel(busy), fallback=Script(name="spare"), journal="runs.db")
    assert agent.run_sync("go", run_id="r").value == "finished"
    assert [each.model for each in shops.events("r", events.Retried)] == [""] * 4 + ["spare"]
    assert shops.events("r", events.Replied)[0].reply.model == "spare"


def test_a_window_trims_what_the_model_sees_and_each_message_is_stored_once():
    sizes = []

    def model(messages):
        sizes.append(messages.tokens)
        return call("note", n=len(sizes)) if len(sizes) < 40 else "finished"

    def note(n: int) -> str:
        return f"note {n} " * 20

    agent = Agent(FunctionModel(model), tools=[note], window=500, budget=Budget(steps=40), journal="runs.db")
    assert agent.run_sync("go", run_id="r").why == agent.replay_sync("r").why == "done" and 300 < max(sizes) <= 500
    assert sum(b"note 3 note" in row.body for row in agent.journal.read("r")) == 1


def test_a_stream_ends_with_the_outcome():
    async def watch():
        return [event async for event in stream(Shop().agent(refund(1)).run, "go", run_id="r")]

    *seen, outcome = asyncio.run(watch())
    assert isinstance(outcome, Outcome) and [e.text for e in seen if isinstance(e, events.TextDelta)] == ["finished"]
    assert [e for e in seen if not isinstance(e, events.TextDelta)] == shops.events("r", object)


def test_a_standing_observer_sees_each_event_once():
    seen = []
    agent = Shop().agent(
        observer=lambda run_id, event: isinstance(event, events.TextDelta) or seen.append((run_id, event))
    )
    agent.run_sync("go", run_id="r")
    agent.send_sync("r", "more")
    agent.replay_sync("r")
    assert seen == [("r", event) for event in shops.events("r", object)]


def test_an_observer_that_raises_changes_nothing():
    assert Shop().agent().run_sync("go", on_event=lambda event: 1 / 0).why == "done"


def test_images_are_checked_and_journalled():
    model = Script()
    agent = Agent(model, journal="runs.db")
    agent.run_sync("What is this?", run_id="r", images=[b"\x89PNG\r\n"])
    assert model.seen[0].parts[1].url.startswith("data:image/png;base64,") and agent.replay_sync("r").why == "done"
    for bad in (b"text", "missing.png"):
        with pytest.raises(UsageError):
            agent.run_sync("go", images=[bad])


@pytest.mark.parametrize(("replies", "is_told"), [(["", ""], True), (["", call("look")], False)])
def test_a_budget_that_ends_on_an_unusable_reply_names_its_problem(replies, is_told):
    outcome = Agent(ScriptedModel(*replies), budget=Budget(steps=2)).run_sync("Go.")
    assert outcome.why == "budget_steps" and ("reply was empty" in outcome.detail) == is_told
