"""A scripted model with the habits behind the failure: it retries blindly, and reports vaguely.

It is the same with and without the guardrails, and acts only on what its prompt holds.
"""

import json
import re

from endstop.testing import FunctionModel, call


def reply(messages):
    role = re.match(r"You are (\w+)", messages[0].text)[1]
    results = [message for message in messages if message.role == "tool"]
    if role == "supervisor":
        return supervise([json.loads(line) for line in messages[1].text.splitlines() if line.startswith('{"id"')])
    if role == "planner":
        return "phone sends a code through the API, auth adds a field for it, and qa tests the login."
    if role == "phone":
        return phone(results, knows_format=any("@lab.local" in message.text for message in messages))
    if not results:
        return call("add_code_field" if role == "auth" else "test_login")
    if role == "auth":
        return "The form asks for a code now."
    return "Login tests are failing: no OTP was received." if results[-1].error else "The login test passed."


def phone(results, *, knows_format):
    if results and not results[-1].error:
        return "The API accepts the username as a full address, and the code is on its way."
    if knows_format and len(results) < 3:
        return call("send_otp", username="ada@lab.local")
    return call("send_otp", username="ada") if len(results) < 2 else "Connection established, retrying authentication."


def supervise(seen):
    last = seen[-1] if seen else {"from": ""}
    act, payload = {
        "": ("assign:planner", "Define the subtasks."),
        "planner": ("assign:auth", "Make the form ask for a code."),
        "auth": ("assign:phone", "Send a code to the user, and confirm the call."),
        "phone": ("assign:qa", "Test the login."),
    }.get(last["from"], ("assign:phone", "Codes are not arriving. Check the API's connectivity again."))
    if last["from"] == "qa" and "passed" in last["payload"]:
        act, payload = "answer", "Two-factor login works."
    return json.dumps({"act": act, "payload": payload})


MODEL = FunctionModel(reply, name="script")
