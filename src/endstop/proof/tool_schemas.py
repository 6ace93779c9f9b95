"""Compares an agent's tools with the policy's entries for them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from endstop.core.codec import Json
from endstop.core.errors import suggestion
from endstop.policy import types as t
from endstop.policy.frames import stack_move
from endstop.policy.ir import Policy, ToolRules, covers
from endstop.proof.report import Finding
from endstop.tools.tool import AnyTool, as_tool

_JSON_TYPES: dict[t.Type, set[str]] = {t.BOOL: {"boolean"}, t.INT: {"integer"}, t.DECIMAL: {"integer", "number"}}
_UNLISTED = {
    "deny": "every call is denied",
    "ask": "every call waits for an operator",
    "allow": "no rule of its own covers it",
}


def disagreements(policy: Policy, functions: Iterable[Callable[..., Any]]) -> Iterator[Finding]:
    """A finding for each way in which the tools differ from the policy's entries."""
    tools = {tool.name: tool for tool in map(as_tool, functions)}
    applying = {name: policy.rules_for(name) for name in (*policy.tools, *tools)}
    for name in (name for name in tools if not applying[name].listed):
        yield Finding("disagrees", name, f"The policy has no entry for {name}, so {_UNLISTED[policy.others]}.")
    for pattern in (each for each in policy.patterns if not any(covers(each, name) for name in tools)):
        yield Finding("disagrees", pattern, f"No tool of the agent matches {pattern}.", policy.rules_for(pattern).line)
    for name, rules in applying.items():
        if stack_move(policy, name):  # the runtime supplies these
            continue
        messages = (
            _compare(rules, tools[name]) if name in tools else [_missing(f"The agent has no tool {name}.", name, tools)]
        )
        yield from (Finding("disagrees", name, message, rules.line) for message in messages)


def _missing(text: str, name: str, known: Iterable[str]) -> str:
    hint = suggestion(name, known)
    return f"{text} {hint}" if hint.startswith("Did") else text


def _compare(rules: ToolRules, tool: AnyTool) -> Iterator[str]:
    if rules.listed and tool.effect != rules.effect and not tool.inline:
        yield f"The effect of {tool.name} is {tool.effect!r} in the code and {rules.effect!r} in the policy."
    schema = tool.spec.parameters
    yield from _misfits(schema, t.Record(tuple(rules.args.items())), tool.name, schema)


def _options(schema: Json, root: Json, seen: tuple[str, ...] = ()) -> Iterator[dict[str, Json]]:
    """The alternatives of a schema, each with at most one type."""
    if not isinstance(schema, dict):
        return
    if isinstance(link := schema.get("$ref"), str):
        target = root
        for part in link.split("/")[1:]:
            target = target.get(part) if isinstance(target, dict) else None
        yield from () if link in seen else _options(target, root, (*seen, link))
    elif branches := schema.get("anyOf") or schema.get("oneOf"):
        yield from (option for branch in branches for option in _options(branch, root, seen))
    elif isinstance(schema.get("type"), list):
        yield from (schema | {"type": each} for each in schema["type"])
    else:
        yield schema


def _wanted(kind: t.Type) -> set[str]:
    if isinstance(kind, t.Maybe):
        return {"null"} | _wanted(kind.item)
    if isinstance(kind, t.Scalar | t.OneOf):
        return _JSON_TYPES.get(kind, {"string"})
    return {"array" if isinstance(kind, t.ListOf | t.SetOf) else "object"}


def _misfits(schema: Json, kind: t.Type, where: str, root: Json) -> Iterator[str]:
    options, inner = list(_options(schema, root)), t.present(kind)
    if inner == t.DECIMAL and any(option.get("type") == "number" for option in options):
        options = [option for option in options if option.get("type") != "string"]  # how pydantic describes a Decimal
    if extra := sorted({option["type"] for option in options if "type" in option} - _wanted(kind)):
        yield f"{where} is {kind} in the policy, but the tool takes {' or '.join(extra)}. Such calls are denied."
        return
    for option in (option for option in options if option.get("type") != "null"):
        choices = option.get("enum", [option["const"]] if "const" in option else None)
        if isinstance(inner, t.OneOf) and choices and set(map(str, filter(None, choices))) != inner.values - {""}:
            yield f"{where} is {kind} in the policy, but the tool takes one of {choices}."
        elif isinstance(inner, t.ListOf | t.SetOf):
            yield from _misfits(option.get("items"), inner.item, f"{where}[]", root)
        elif isinstance(inner, t.DictOf):
            yield from _misfits(option.get("additionalProperties"), inner.item, f"{where}[]", root)
        elif isinstance(inner, t.Record) and isinstance(fields := option.get("properties"), dict):
            for name, item in inner.fields:
                if name in fields:
                    yield from _misfits(fields[name], item, f"{where}.{name}", root)
                elif option.get("additionalProperties") is not True:
                    yield _missing(f"The policy reads {where}.{name}, which the tool does not take.", name, fields)
