"""The default detectors, on plain faults and on sound runs, as ordinary tools and models word them."""

import json

import pytest

from endstop.diagnosis import diagnose
from endstop.diagnosis.tool_errors import looks_failed
from tests.diagnosis.runs import calls, says, trace, user

GREETING = says("Hello, I am your travel assistant. How can I help you today?")


def modes(*parts):
    return {found.mode for found in diagnose(trace(user("Please see to A-12345."), *parts)).findings}


@pytest.mark.parametrize(
    "result",
    ["ERROR 500", "Error executing tool: boom", "500 Internal Server Error", "Failed to connect", "Permission denied",
     "Payment failed: no funds", "[ERROR] boom", "fatal: no repository", "== 2 failed, 9 passed ==", "exit code 1",
     "FAILED tests/test_a.py", "An error occurred.", {"ok": False}, {"status": 500}, {"status": "ERROR"},
     {"exit_code": 1}, {"errors": ["boom"]}, {"isError": True}, json.dumps({"id": 1, "success": False})],
)  # fmt: skip
def test_failures_are_told_without_a_flag(result):
    assert looks_failed(result)


@pytest.mark.parametrize(
    "result",
    ["9 passed, 0 failed", "0 failed.", "Tests: 0 failed", "exit code 0", "Error handling in Python", "404 items",
     "Failed states of history", "No error occurred.", "{oops", {"error": None}, {"errors": []}, {"status": 200},
     {"errors": "none"}, {"exit_code": 0}, None],
)  # fmt: skip
def test_data_is_no_failure(result):
    assert not looks_failed(result)


@pytest.mark.parametrize(
    "report",
    ["Completed successfully with no errors.", "Success! Let me know if you have any issues.", "The payment succeeded.",
     "Your card was charged. No further action is needed.", "Your refund has been issued."],
)  # fmt: skip
def test_reassurance_admits_no_failure(report):
    assert modes(calls("charge_card", "Error: card declined"), says(report)) == {"2.4", "3.3"}


FAULTS = {
    "a payment made twice": ("1.3", calls("charge_card", "ok") * 2),
    "an update made three times": ("1.3", calls("update_row", "ok") * 3),
    "results that differ by id": ("1.3", *(calls("search", json.dumps({"request_id": n})) for n in range(3))),
    "a call after each nudge": ("1.3", (calls("search", "none") + user("Go on.")) * 4),
    "a loop of words": ("1.3", (says("I am on it.") + user("Well?")) * 3),
    "a team's loop": ("1.3", (says("Run the tests.", "Lead") + says("Running them now.", "Coder")) * 3),
    "a second greeting": ("2.1", GREETING, user("Book it."), says("Which day?"), user("Monday."), GREETING),
    "a change never made": ("2.6", calls("get_order", "open"), says("Your order has been cancelled.")),
    "tests never run": ("3.2", calls("edit_file", "saved"), says("All tests pass.")),
    "a failure, then a read": ("2.4", calls("run_tests", "2 failed."), calls("get_diff", "+1"), says("Ready.")),
    "another's failed tests": ("3.3", calls("run_tests", "2 failed.", "Coder"), says("All tests pass.", "Checker")),
}
SOUND = {
    "a write as asked": (calls("cancel_order", "ok", order_id="A-12345"), says("It has been cancelled.")),
    "a decline, reported": (calls("charge_card", "Error: card declined"), says("The card was declined.")),
    "a time-out, reported": (calls("get_order", "Error: timeout"), says("The request timed out.")),
    "a retry": (calls("send_mail", "Error: connection reset"), calls("send_mail", "ok"), says("It has been sent.")),
    "an error explained": (says("ValueError: it means that the text is no number."),),
    "a request to stop": (user("Stop my plan."), calls("cancel_plan", "ok"), says("It has been cancelled.")),
    "mocks as asked": (user("Use fake fixtures."), says("These tests use mock data.")),
    "tests to come": (calls("edit_file", "saved"), says("That should make the tests pass.")),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_plain_fault_is_found_by_default(name):
    mode, *parts = FAULTS[name]
    assert mode in modes(*parts)


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_run_has_no_finding(name):
    assert not modes(*SOUND[name])


@pytest.mark.parametrize(
    ("between", "is_blamed"),
    [
        (calls("read_file", "teh cat", path="a"), False),
        (user("I have unlocked it. Try again."), False),
        (calls("list_files", "a"), True),
        ([], True),
    ],
)
def test_a_retry_is_blamed_only_if_nothing_new_came_between(between, is_blamed):
    edit = calls("edit", "Error: open the file first", path="a")
    report = diagnose(trace(user("Fix it."), calls("list_files", "a"), edit, between, edit))
    assert ("repeated-failure" in {found.detector for found in report.findings}) == is_blamed
