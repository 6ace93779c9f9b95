"""Small traces, written by hand in each format."""

import json
from pathlib import Path

from endstop.traces import read_traces


def asks(*calls, **more):
    """An assistant's message. Each call is (id, tool, args)."""
    listed = [
        {"id": id, "type": "function", "function": {"name": tool, "arguments": json.dumps(args)}}
        for id, tool, args in calls
    ]
    return {"role": "assistant", "content": None, "tool_calls": listed, **more}


def answers(id, result, **more):
    content = result if isinstance(result, str) else json.dumps(result)
    return {"role": "tool", "tool_call_id": id, "content": content, **more}


def chat(*steps, **labels):
    """A run. Each step is (tool, args, result)."""
    messages = [{"role": "user", "content": "go"}]
    for number, (tool, args, result) in enumerate(steps):
        messages += [asks((f"c{number}", tool, args)), answers(f"c{number}", result)]
    return {"messages": messages, **labels}


def saved(*records, name="runs.jsonl"):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def read(*records):
    return list(read_traces(saved(*records)))


def calls_of(trace):
    return [(call.tool, call.args, call.result and call.result.value) for call in trace.calls]


def claude(second, role, content, **more):
    """A line of a Claude Code session."""
    where = {"sessionId": "s", "cwd": "/p", "uuid": f"u{second}", "timestamp": f"2025-01-01T00:00:{second:02}Z"}
    return {"type": role, "message": {"role": role, "content": content}, **where, **more}


def claude_call(second, id, tool, args, **more):
    return claude(second, "assistant", [{"type": "tool_use", "id": id, "name": tool, "input": args}], **more)


def claude_result(second, id, text, is_error=False, **more):
    part = {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": is_error}
    return claude(second, "user", [part], **more)


def codex(kind, /, **payload):
    """A line of a Codex rollout."""
    return {"timestamp": "2025-01-01T00:00:00Z", "type": kind, "payload": payload}
