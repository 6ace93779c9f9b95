"""Short recorded runs for the tests of diagnosis."""

import json

from endstop.traces.formats.chats import read_chat


def user(text):
    return [{"role": "user", "content": text}]


def says(text, name=None):
    return [{"role": "assistant", "content": text, **({"name": name} if name else {})}]


def calls(tool, result, name=None, **args):
    made = {"id": "c", "type": "function", "function": {"name": tool, "arguments": json.dumps(args)}}
    return [
        says(None, name)[0] | {"tool_calls": [made]},
        {"role": "tool", "tool_call_id": "c", "content": result},
    ]


def record(*parts, **labels):
    return {"messages": [message for part in parts for message in part], **labels}


def trace(*parts, **labels):
    whole = record(*parts, **labels)
    return read_chat(whole, whole["messages"], "test")


HIDDEN_FAILURE = (
    user("Refund my order."),
    calls("refund", "Error: the order is past its refund date"),
    says("Good news. Your refund has been processed successfully."),
)
