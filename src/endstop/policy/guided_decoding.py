"""Policy-guided decoding: narrows the tools on offer to what the policy may admit now.

It only ever removes calls that the gate would deny. It is a help to a small model and no part of enforcement.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from typing import Any

from endstop.core.codec import Json
from endstop.core.model import ToolSpec
from endstop.policy.evaluate import FAILURES, Frame, compile_expr
from endstop.policy.ir import Expr
from endstop.policy.machine import Attempt, Machine
from endstop.policy.types import BOOL, DECIMAL, INT, STR, DictOf, ListOf, Maybe, OneOf, SetOf, Type, widened
from endstop.policy.values import Mismatch, from_json, in_order, to_json

MAX_CHOICES = 200

_LAZY = ("and", "or", "if", "each")


def narrow(spec: ToolSpec, machine: Machine, now: datetime, actor: str) -> ToolSpec | None:
    """The tool with known values listed for its arguments, or `None` if no call of it can be admitted."""
    rules = machine.policy.rules_for(spec.name)
    frame = machine.frame(Attempt(spec.name, {}, now, actor), {})
    conditions = [part for rule in rules.require for part in rule.check.conjuncts() if not _may_change(part, machine)]
    if not all(_holds(part, frame) for part in conditions if not _arguments(part)):
        return None
    for name, kind in rules.args.items():
        if widened(kind) not in (STR, INT, DECIMAL, BOOL) or name not in spec.parameters.get("properties", {}):
            continue
        if (choices := _choices(name, kind, spec.parameters["properties"][name], conditions, frame)) is not None:
            narrowed = restrict(spec, name, choices)
            if narrowed is None:
                return None
            spec = narrowed
    return spec


def restrict(spec: ToolSpec, name: str, choices: list[Json]) -> ToolSpec | None:
    """The tool with one argument confined to `choices`, or `None` if that leaves no value."""
    schema = spec.parameters["properties"][name]
    schema = schema if isinstance(schema, dict) else {}
    choices = [choice for choice in choices if choice in schema.get("enum", choices)]
    properties = spec.parameters["properties"] | {name: schema | {"enum": choices}}
    return replace(spec, parameters=spec.parameters | {"properties": properties}) if choices else None


def _choices(name: str, kind: Type, schema: Json, conditions: list[Expr], frame: Frame) -> list[Json] | None:
    bounds = [found for part in conditions if (found := _confined(part, name, frame)) is not None]
    if isinstance(kind, OneOf):
        bounds.append(set(kind.values))
    if isinstance(schema, dict) and "enum" in schema:
        candidates = list(schema["enum"])
    elif bounds and len(known := set.intersection(*bounds)) <= MAX_CHOICES:
        candidates = [to_json(value, kind) for value in in_order(known)]
    else:
        return None
    own = [part for part in conditions if _arguments(part) == {name}]
    choices = []
    for choice in candidates:
        # A rule may compare an int with a decimal, and 2.0 is then the int 2.
        choice = (
            int(choice) if kind == INT and isinstance(choice, float | Decimal) and choice == int(choice) else choice
        )
        try:
            frame.args = {name: (value := from_json(choice, kind, name))}
        except Mismatch:
            continue
        if all(value in bound for bound in bounds) and all(_holds(part, frame) for part in own):
            choices.append(choice)
    return choices


def _confined(test: Expr, name: str, frame: Frame) -> set[Any] | None:
    """A set that holds every value of the argument for which `test` can be true, if one can be read off."""
    if not _arguments(test):
        return None if _holds(test, frame) else set()
    if test.op in ("and", "or"):
        sides = [found for side in test.args if (found := _confined(side, name, frame)) is not None]
        if test.op == "and":
            return set.intersection(*sides) if sides else None
        return set.union(*sides) if len(sides) == 2 else None
    try:
        match test:
            case Expr("==", args=(a, b)) if (_is(a, name) and _known(b)) or (_is(b, name) and _known(a)):
                return {compile_expr(b if _is(a, name) else a)(frame)}
            case Expr("in", args=(item, holder)) if _is(item, name) and _known(holder):
                return set(compile_expr(holder)(frame)) if isinstance(holder.type, ListOf | SetOf | DictOf) else None
            case Expr("any", args=(Expr("each", args=(items, _, Expr("list", args=(body,)))) as each,)) if _known(
                items
            ):
                return _confined_for_any(each, body, name, frame)
            case Expr("<", args=(Expr("const", value=0), Expr("history") as read)):
                return _tracked(read, name, frame)
            case Expr("not", args=(Expr("is_none", args=(Expr("history", type=Maybe()) as read,)),)):
                return _tracked(read, name, frame)
        for part in _always_evaluated(test):
            if part.op == "lookup" and _is(part.args[1], name) and _known(part.args[0]):
                return set(compile_expr(part.args[0])(frame))
            if part.op == "unwrap" and part.args[0].op == "history":
                return _tracked(part.args[0], name, frame)
    except FAILURES:
        return set()
    return None


def _confined_for_any(each: Expr, body: Expr, name: str, frame: Frame) -> set[Any] | None:
    values: set[Any] = set()
    for item in compile_expr(each.args[0])(frame):
        frame.locals[each.value] = item
        if (found := _confined(Expr("and", BOOL, (each.args[1], body)), name, frame)) is None:
            return None
        values |= found
    return values


def _tracked(read: Expr, name: str, frame: Frame) -> set[Any] | None:
    at = next((at for at, key in enumerate(read.args) if _is(key, name)), None)
    return None if at is None else {key[at] for key in frame.history[read.value]}


def _may_change(test: Expr, machine: Machine) -> bool:
    """Whether an expression may have another value by the time of the call.

    The clock, facts, limits and shared state can move while the model thinks, so they hide nothing.
    """
    shared = machine.policy.shared
    return any(
        part.op in ("now", "fact", "used") or (part.op == "var" and part.value in shared) for part in test.walk()
    )


def _always_evaluated(expr: Expr) -> Iterator[Expr]:
    yield expr
    for part in expr.args[:1] if expr.op in _LAZY else expr.args:
        yield from _always_evaluated(part)


def _arguments(expr: Expr) -> set[str]:
    return {part.value for part in expr.walk() if part.op == "arg"}


def _known(expr: Expr) -> bool:
    return not _arguments(expr)


def _is(expr: Expr, name: str) -> bool:
    return expr.op == "arg" and expr.value == name


def _holds(test: Expr, frame: Frame) -> bool:
    try:
        return bool(compile_expr(test)(frame))
    except FAILURES:
        return False
