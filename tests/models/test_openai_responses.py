import pytest

from endstop import Agent, Why
from endstop.models import OpenAIResponses
from endstop.models.replies import CUT
from tests.models.fake_server import answer, calls, connected, output_text, payer, responses, serving, stream

CALL = {"type": "function_call", "call_id": "c1", "name": "pay", "arguments": '{"amount": 1}'}


def test_reasoning_and_phases_go_back_and_nothing_is_stored():
    thought = {"type": "reasoning", "id": "rs_1", "summary": [{"text": "Hm."}], "encrypted_content": "c2VjcmV0"}
    unsendable = {"type": "reasoning", "id": "rs_2", "summary": []}
    first = responses(thought, unsendable, output_text("Paying.", phase="commentary"), CALL)
    last = responses(output_text("Checking.", phase="commentary"), output_text("Paid.", phase="final_answer"))
    with serving(first, last) as server:
        outcome = Agent(connected(OpenAIResponses, server, "gpt-5"), tools=[payer([])]).run_sync("go")
    sent = server.requests[1]
    assert (outcome.value, sent["store"], sent["tools"][0]["strict"]) == ("Paid.", False, False)
    assert sent["input"][1:] == [
        thought,
        {"role": "assistant", "content": "Paying.", "phase": "commentary"},
        CALL | {"arguments": '{"amount":1}'},
        {"type": "function_call_output", "call_id": "c1", "output": "paid"},
    ]


def test_text_is_shown_once():
    shown, deltas = [], [{"type": "response.output_text.delta", "delta": piece} for piece in ("He", "llo")]
    reply = answer(responses(output_text("Hello"), before=deltas), OpenAIResponses, on_text=shown.append)
    assert (shown, reply.text) == (["He", "llo"], "Hello")


def test_items_that_the_last_event_does_not_repeat():
    response = responses(before=[{"type": "response.output_item.done", "item": CALL}])
    assert calls(answer(response, OpenAIResponses)) == [("pay", {"amount": 1})]


@pytest.mark.parametrize(
    "response",
    [
        responses(CALL, status="incomplete", incomplete_details={"reason": "max_output_tokens"}),
        responses(CALL, CALL | {"status": "incomplete"}),
    ],
)
def test_a_cut_reply_has_no_calls(response):
    reply = answer(response, OpenAIResponses)
    assert (reply.problem, reply.calls) == (CUT, ())


def failed(code):
    return responses(status="failed", error={"code": code, "message": "No."})


@pytest.mark.parametrize(
    ("response", "why", "retry"),
    [
        (responses({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}), Why.MODEL_REFUSED, False),
        (responses(status="incomplete", incomplete_details={"reason": "content_filter"}), Why.MODEL_REFUSED, False),
        (failed("misalignment_policy_violation"), Why.MODEL_REFUSED, False),
        (failed("context_length_exceeded"), Why.CONTEXT_TOO_LONG, False),
        (failed("server_error"), Why.MODEL_ERROR, True),
        (failed("invalid_prompt"), Why.MODEL_ERROR, False),
        (failed("invalid_image"), Why.MODEL_ERROR, False),
        (stream({"type": "error", "code": "rate_limit_exceeded", "message": "Slow down."}), Why.MODEL_ERROR, True),
        (stream({"type": "response.output_item.done", "item": CALL}), Why.MODEL_ERROR, True),
    ],
)
def test_each_bad_ending_has_its_outcome(response, why, retry):
    error = answer(response, OpenAIResponses)
    assert (error.why, error.retry) == (why, retry)
