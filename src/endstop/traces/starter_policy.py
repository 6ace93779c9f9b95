"""A first policy from recorded runs or a tool list: every tool, with its types and likely effect, and no rules yet."""

import json
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from endstop.core.codec import Json, loads
from endstop.core.errors import CodecError, UsageError
from endstop.core.results import TOOL_EFFECTS, ToolEffect
from endstop.traces.building import first
from endstop.traces.files import STDIN, Record, Source, expand
from endstop.traces.formats.chats import listed_messages, tool_schemas
from endstop.traces.reading import read_traces
from endstop.traces.trace import Problem, RecordedCall
from endstop.traces.type_inference import Shape

ERROR_PREFIX = "Error"
MAX_TOOLS = 500

_READS = {
    *("get", "list", "search", "find", "read", "fetch", "lookup", "look", "query", "retrieve", "describe", "show"),
    *("view", "count", "calculate", "compute", "think", "inspect", "grep", "glob"),
}
_WRITES = {
    *("create", "update", "delete", "remove", "set", "add", "send", "write", "post", "put", "book", "cancel", "modify"),
    *("edit", "pay", "refund", "transfer", "execute", "run", "replace", "save", "insert", "mark", "submit", "drop"),
}
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_BARE = re.compile("[A-Za-z_][A-Za-z0-9_.-]*")
_HEADER = """\
# A starting point: it names each tool and its types, and has no rules yet.
# Effects are guesses, from names and servers' hints. Check each one that is not `write`: it may be retried unasked.
# Then add rules, and try them with `endstop audit`. A rule looks like this:
#
#     require:
#       cap: args.amount <= 500
#     approve:
#       manager: args.amount > 200
endstop: 1
name: starter
"""


def likely_effect(tool: str) -> ToolEffect:
    """The effect that a tool's name suggests.

    `write` unless the name clearly says otherwise, since that is the safe mistake.
    """
    words = [word.lower() for word in _WORD.findall(tool)]
    if not words or "and" in words or "or" in words:
        return "write"
    return "read" if _verb(tool) in _READS and (words[0] in _READS or _WRITES.isdisjoint(words)) else "write"


def names_a_write(tool: str) -> bool:
    return _verb(tool) in _WRITES


def _verb(tool: str) -> str:
    """The first known verb among a name's first two words."""
    return next((word for word in map(str.lower, _WORD.findall(tool)[:2]) if word in _READS or word in _WRITES), "")


class Described(NamedTuple):
    """A tool as its server lists it. `effect` overrules the one that its name suggests."""

    schema: Json
    note: str = ""
    effect: ToolEffect | None = None


@dataclass
class _Tool:
    note: str = ""
    effect: ToolEffect | None = None
    args: Shape = field(default_factory=Shape)
    as_given: Shape = field(default_factory=Shape)
    as_json: Shape = field(default_factory=Shape)
    described: bool = False
    calls: int = 0
    failed: int = 0
    malformed: int = 0
    errors_as_text: bool = False

    def describe(self, schema: Json) -> None:
        if schema and not self.described:
            self.args.allow(schema, schema)
            self.described = True

    def see(self, call: RecordedCall) -> None:
        self.calls += 1
        if call.malformed:
            self.malformed += 1
        else:
            self.args.see(call.args)
        if (result := call.result) is None:
            return
        is_text = type(result.value) is str
        if result.error or (is_text and result.value.startswith(ERROR_PREFIX)):
            self.failed += 1
            self.errors_as_text |= not result.error
            return
        self.as_given.see(result.value)
        try:
            self.as_json.see(loads(result.value) if is_text else result.value)
        except CodecError:
            self.as_json.kinds.add("any")

    def returns(self, name: str, records: dict[str, dict[str, str]]) -> str | None:
        noun = "_".join(w for w in _WORD.findall(name) if w.lower() not in {*_READS, *_WRITES, "details", "all"})
        noun = noun if likely_effect(name) == "read" else f"{name}_result"
        if self.as_json.kinds.isdisjoint(("str", "date", "datetime")) and (kind := self.as_json.written(noun, records)):
            return kind
        return self.as_given.written(noun, records) if self.as_given.kinds.isdisjoint(("list", "object")) else None


def starter_policy(paths: list[str]) -> str:
    """The text of a policy that admits every well-formed call in these traces. It quotes no value from them."""
    tools: dict[str, _Tool] = {}
    problems: list[Problem] = []

    def tool(name: str) -> _Tool:
        if name not in tools and len(tools) >= MAX_TOOLS:
            raise UsageError(f"These files name more than {MAX_TOOLS} tools. Start from one agent's traces.")
        return tools.get(name) or tools.setdefault(name, _Tool())

    lists = {path: _tool_list(path) for path in expand(paths)}
    for name, schema in (entry for listed in lists.values() for entry in listed.items()):
        tool(name).describe(schema)
    for trace in read_traces(*(path for path, listed in lists.items() if not listed), on_problem=problems.append):
        for name, schema in trace.tools.items():
            tool(name).describe(schema)
        for call in trace.calls:
            tool(call.tool).see(call)
    tools = {name: found for name, found in tools.items() if name.strip()}  # no policy can admit a nameless call
    if not tools:
        raise UsageError(f"{problems[0]}." if problems else "These files name no tool. Give traces with tool calls.")
    if problems:
        more = f" So were {len(problems) - 1:,} more records." if problems[1:] else ""
        warnings.warn(f"{problems[0]}. It was left out.{more}", stacklevel=2)
    return _written(tools)


def described_policy(listed: Mapping[str, Described]) -> str:
    if len(listed) > MAX_TOOLS:
        raise UsageError(f"These servers list more than {MAX_TOOLS} tools. Start from fewer servers.")
    tools = {name: _Tool(each.note, each.effect) for name, each in listed.items()}
    for name, tool in tools.items():
        tool.describe(listed[name].schema)
    return _written(tools)


def _tool_list(path: str) -> dict[str, Json]:
    """The tools in a file that is a list of them, or an MCP server's answer to `tools/list`."""
    record = None if path == STDIN else next(iter(Source(path)), None)
    if not isinstance(record, Record) or (type(record.value) is dict and listed_messages(record.value) is not None):
        return {}
    listed = first(first(record.value, "result") or record.value, "tools", "functions") or record.value
    keys = ("function", "parameters", "input_schema", "inputSchema", "description")
    is_list = type(listed) is list and all(first(entry, *keys) is not None for entry in listed)
    return tool_schemas(listed) if is_list else {}


def _written(tools: dict[str, _Tool]) -> str:
    records: dict[str, dict[str, str]] = {}
    entries = []
    effects = {name: tool.effect or likely_effect(name) for name, tool in tools.items()}
    for name in sorted(tools, key=lambda name: (TOOL_EFFECTS.index(effects[name]), name)):
        tool = tools[name]
        counts = {"calls": tool.calls, "failed": tool.failed, "malformed, which any policy denies": tool.malformed}
        note = tool.note or ", ".join(f"{what}: {count:,}" for what, count in counts.items() if count)
        entries += [f"  {_key(name)}:" + (f"  # {note}" if note else ""), f"    effect: {effects[name]}"]
        if args := tool.args.written_fields(records):
            entries += ["    args:", *(f"      {arg}: {kind}" for arg, kind in args.items())]
        if returns := tool.returns(name, records):
            entries.append(f"    returns: {returns}")
    lines = [f"error_prefix: {ERROR_PREFIX}"] if any(tool.errors_as_text for tool in tools.values()) else []
    lines += ["", "tools:", *entries]
    if records:
        lines += [
            "",
            "# Keep the fields that rules use. Fields that are not declared pass through unchecked.",
            "types:",
        ]
    for name, fields in records.items():
        lines += [f"  {name}:", *(f"    {field}: {kind}" for field, kind in fields.items())]
    return _HEADER + "\n".join(lines) + "\n"


def _key(name: str) -> str:
    if _BARE.fullmatch(name):
        return name
    # YAML takes JSON's escapes, except that it spells a character past U+FFFF with \U and not as a pair.
    return '"' + "".join(json.dumps(c)[1:-1] if c <= "\uffff" else f"\\U{ord(c):08x}" for c in name) + '"'
