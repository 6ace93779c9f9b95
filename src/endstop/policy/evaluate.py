"""Turns the intermediate form into closures. No part of a policy is ever run as Python source."""

import decimal
import operator
from collections.abc import Callable, Collection, Iterator
from datetime import datetime, timedelta
from functools import reduce
from typing import Any

from endstop.core.codec import frozen, to_bytes
from endstop.policy.ir import Assign, Expr, If, SetUpdate, Statement, Tracker
from endstop.policy.types import DECIMAL, INT, is_mutable
from endstop.policy.values import convert, in_order

# What a rule that fails to evaluate raises: a missing key or item, a None, an empty `min`, or an overflow.
FAILURES = (LookupError, ValueError, ArithmeticError)

_DIGITS = 1000
_EXACT = decimal.Context(prec=_DIGITS, Emax=_DIGITS, Emin=-_DIGITS, traps=[decimal.Inexact, decimal.InvalidOperation])
_LARGEST = 10**_DIGITS
_ABSENT = object()


class Frame:
    """All that an expression can see."""

    __slots__ = ("actor", "approved", "args", "history", "locals", "now", "result", "undo", "variables")

    def __init__(
        self,
        variables: dict[str, Any],
        history: dict[Tracker, dict[Any, Any]],
        args: dict[str, Any],
        now: datetime | None,
        actor: str,
    ) -> None:
        self.variables, self.history, self.args, self.now, self.actor = variables, history, args, now, actor
        self.result: Any = None
        self.approved: Collection[str] = ()
        self.locals: dict[str, Any] = {}
        self.undo: list[Callable[[], object]] = []

    def put(self, holder: dict[Any, Any], key: Any, value: Any) -> None:
        """Change an entry so that `roll_back` can change it back."""
        old = holder.get(key, _ABSENT)
        self.undo.append(lambda: holder.pop(key) if old is _ABSENT else holder.__setitem__(key, old))
        holder[key] = value

    def roll_back(self) -> None:
        while self.undo:
            self.undo.pop()()


Compiled = Callable[[Frame], Any]


def add(a: Any, b: Any) -> Any:
    """The exact sum of two numbers."""
    return a + b if type(a) is int and type(b) is int else _EXACT.add(a, b)


def _multiply_ints(a: int, b: int) -> int:
    if abs(product := a * b) >= _LARGEST:
        raise OverflowError("a number is too large")
    return product


def _unwrap(value: Any) -> Any:
    if value is None:
        raise ValueError("a value that it needs is None")
    return value


def _duration(amount: Any, unit: int) -> timedelta:
    micros = _EXACT.multiply(amount, unit)
    if micros != int(micros):
        raise ValueError("a duration is finer than a microsecond")
    return timedelta(microseconds=int(micros))


_STRICT: dict[str, Callable[..., Any]] = {
    "unwrap": _unwrap,
    "is_none": lambda value: value is None,
    "not": operator.not_,
    "==": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    "in": lambda item, collection: item in collection,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "neg": operator.neg,
    "abs": abs,
    "len": len,
    "index": operator.getitem,
    "lookup": operator.getitem,
    "slice": lambda items, start, end: items[start:end],
    "list": lambda *items: items,
    "record": lambda *items: items,
    "set": lambda *items: set(items),
    "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "items": in_order,
    "values": lambda mapping: tuple(mapping[key] for key in sorted(mapping)),
    "zip": lambda *lists: tuple(zip(*lists, strict=False)),
    "collect": tuple,
    "any": any,
    "all": all,
    "sum": lambda items: reduce(add, items, 0),
    "min": min,
    "max": max,
    "startswith": str.startswith,
    "endswith": str.endswith,
    "lower": str.lower,
    "date": datetime.date,
}
# Python's own operators on a Decimal round to the thread's precision.
_ON_DECIMALS: dict[str, Callable[..., Any]] = {
    "+": add,
    "-": _EXACT.subtract,
    "*": _EXACT.multiply,
    "neg": _EXACT.minus,
    "abs": _EXACT.abs,
}


def compile_pattern(pattern: str) -> Callable[[str], bool]:
    """RE2 matches in linear time. It raises `ValueError` for a pattern that it cannot take."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(to_bytes(pattern), options)
    except re2.error as error:
        reason = error.args[0]
        raise ValueError(reason.decode(errors="replace") if isinstance(reason, bytes) else reason) from None
    return lambda text: compiled.fullmatch(text.encode()) is not None


def compile_expr(expr: Expr) -> Compiled:
    parts = [compile_expr(arg) for arg in expr.args]
    if special := _reader(expr, parts) or _lazy(expr, parts):
        return special
    function = _function(expr)
    if len(parts) == 1:
        (only,) = parts
        return lambda frame: function(only(frame))
    if len(parts) == 2:
        left, right = parts
        return lambda frame: function(left(frame), right(frame))
    return lambda frame: function(*[part(frame) for part in parts])


def _function(expr: Expr) -> Callable[..., Any]:
    value = expr.value
    match expr.op:
        case "field":
            return operator.itemgetter(value)
        case "matches":
            return compile_pattern(value)
        case "duration":
            return lambda amount: _duration(amount, value)
        case "convert":
            return lambda item: convert(item, expr.args[0].type, expr.type)
        case "*" if expr.type == INT:
            return _multiply_ints
    return _ON_DECIMALS[expr.op] if expr.type == DECIMAL and expr.op in _ON_DECIMALS else _STRICT[expr.op]


def _reader(expr: Expr, keys: list[Compiled]) -> Compiled | None:
    value = expr.value
    match expr.op:
        case "const":
            return lambda frame: value
        case "var":
            return lambda frame: frame.variables[value]
        case "arg":
            return lambda frame: frame.args[value]
        case "local":
            return lambda frame: frame.locals[value]
        case "result" | "now" | "actor":
            return operator.attrgetter(expr.op)
        case "approved":
            return lambda frame: value in frame.approved
        case "history":
            empty = None if value.kind == "last" else 0
            return lambda frame: frame.history[value].get(tuple([frozen(key(frame)) for key in keys]), empty)
    return None


def _lazy(expr: Expr, parts: list[Compiled]) -> Compiled | None:
    match expr.op, parts:
        case "and", [left, right]:
            return lambda frame: left(frame) and right(frame)
        case "or", [left, right]:
            return lambda frame: left(frame) or right(frame)
        case "if", [test, then, otherwise]:
            return lambda frame: then(frame) if test(frame) else otherwise(frame)
        case "each", [items, test, body]:

            def each(frame: Frame) -> Iterator[Any]:
                for item in items(frame):
                    frame.locals[expr.value] = item
                    if test(frame):
                        yield from body(frame)

            return each
    return None


def constant(expr: Expr) -> Any:
    """The value of an expression that reads nothing."""
    return compile_expr(expr)(Frame({}, {}, {}, None, ""))


def compile_block(statements: tuple[Statement, ...]) -> Compiled:
    steps = [_statement(statement) for statement in statements]

    def block(frame: Frame) -> None:
        for step in steps:
            step(frame)

    return block


def _copying(expr: Expr) -> Compiled:
    return compile_expr(Expr("convert", expr.type, (expr,)) if is_mutable(expr.type) else expr)


def _statement(statement: Statement) -> Compiled:
    if isinstance(statement, Assign | SetUpdate):
        return _update(statement)
    if isinstance(statement, If):
        test = compile_expr(statement.test)
        then, otherwise = compile_block(statement.then), compile_block(statement.otherwise)
        return lambda frame: then(frame) if test(frame) else otherwise(frame)
    items, body = _copying(statement.items), compile_block(statement.body)

    def loop(frame: Frame) -> None:
        for item in items(frame):
            frame.locals[statement.local] = item
            body(frame)

    return loop


def _update(statement: Assign | SetUpdate) -> Compiled:
    keys = [compile_expr(key) for key in statement.keys]
    compute = _copying(statement.value if isinstance(statement, Assign) else statement.item)

    def update(frame: Frame) -> None:
        value, holder, place = compute(frame), frame.variables, statement.variable
        for key in keys:
            holder, place = _unwrap(holder[place]), key(frame)
        if isinstance(statement, Assign):
            frame.put(holder, place, value)
        elif (value in (members := _unwrap(holder[place]))) != statement.add:
            members ^= {value}
            frame.undo.append(lambda: members.symmetric_difference_update({value}))

    return update
