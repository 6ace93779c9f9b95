"""Recorded runs, written briefly."""

import json
from dataclasses import replace
from pathlib import Path

from endstop.risk import assess
from endstop.traces.formats.chats import read_chat
from tests.support import policy

SHOP = policy("""
    error_prefix: Error
    state:
      user: str | None = None
    tools:
      login: {effect: read, args: {name: str}, after: user = args.name}
      look: {effect: read}
      refund:
        args: {amount: int}
        require: {known: user is not None}
      wipe: {}
""")
LOGIN = ("login", {"name": "ada"})


def refund(amount=10, result="ok"):
    return "refund", {"amount": amount}, result


def record(*calls, answer="Done.", **labels):
    """A call is a tool's name, or (tool, args, result). `ann.look` is ann's call, and a result of `None` is missing."""
    messages = []
    for number, call in enumerate(calls):
        name, args, result = (call, {}, "ok") if isinstance(call, str) else (*call, "ok")[:3]
        actor, _, tool = name.rpartition(".")
        made = {"id": str(number), "type": "function", "function": {"name": tool, "arguments": json.dumps(args)}}
        messages.append({"role": "assistant", "tool_calls": [made], **({"name": actor} if actor else {})})
        if result is not None:
            messages.append({"role": "tool", "tool_call_id": str(number), "content": result})
    return {"messages": messages + [{"role": "assistant", "content": answer}] * bool(answer), **labels}


def run(*calls, **labels):
    made = record(*calls, **labels)
    return read_chat(made, made["messages"], "runs.jsonl")


def written(path, records):
    Path(path).write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


def distinct(runs):
    """The same record twice would count once."""
    return [replace(each, id=f"{each.id}:{number}") for number, each in enumerate(runs)]


def assessed(runs, unsafe="called(wipe)", rules=SHOP, **options):
    [found] = assess(rules, distinct(runs), unsafe, **options)
    return found


def by_name(found):
    return {", ".join(state.name): state for state in found.analysis.states}
