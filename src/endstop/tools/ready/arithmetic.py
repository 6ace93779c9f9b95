"""A calculator in decimal arithmetic. The text is parsed and walked, never executed."""

import ast
import decimal
import math
import operator
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from endstop.core.errors import ToolError
from endstop.tools.tool import tool

MAX_CHARS = 1000
MAX_DEPTH = 200
SHOWN_DIGITS = 30

# Every whole number in range fits the precision, so none is ever rounded, and no operation takes long.
_TRAPS = [decimal.Overflow, decimal.Underflow, decimal.Subnormal, decimal.DivisionByZero, decimal.InvalidOperation]
_WORKING = decimal.Context(prec=110, Emax=99, Emin=-100, traps=_TRAPS)


# Rounding looks a few digits short of the precision, so that 1 / 3 * 3 counts as 1 and not as 0.999...
_settled = decimal.Context(prec=105).plus


def _round(number: Decimal, places: Decimal = Decimal(0)) -> Decimal:
    return _settled(number).quantize(Decimal(1).scaleb(-places), decimal.ROUND_HALF_UP)


def _floor_divide(left: Decimal, right: Decimal) -> Decimal:
    return Decimal(Fraction(left) // Fraction(right))  # Decimal's own rounds towards zero


_OPERATORS: dict[type, Callable[..., Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: _floor_divide,
    ast.Mod: lambda left, right: left - right * _floor_divide(left, right),
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Decimal]] = {
    "abs": abs,
    "ceil": lambda number: Decimal(math.ceil(_settled(number))),
    "exp": lambda number: number.exp(),
    "floor": lambda number: Decimal(math.floor(_settled(number))),
    "ln": lambda number: number.ln(),
    "log10": lambda number: number.log10(),
    "max": lambda *numbers: max(numbers),
    "min": lambda *numbers: min(numbers),
    "round": _round,
    "sqrt": lambda number: number.sqrt(),
}
_PI = Decimal("3.14159265358979323846264338327950288419716939937510")
_GRAMMAR = f"numbers, pi, brackets, + - * / // % ** and the functions {', '.join(_FUNCTIONS)}"


@tool(effect="read", description=f"Work out an arithmetic expression, such as (19.99 * 3) / 2. Use {_GRAMMAR}.")
def calculator(expression: str) -> Decimal:
    if len(expression) > MAX_CHARS:
        raise ToolError(f"The expression has {len(expression)} characters, and the limit is {MAX_CHARS}.")
    source = " ".join(expression.split())
    try:
        tree = ast.parse(source, mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ToolError(f"That is not an arithmetic expression. Use {_GRAMMAR}.") from None
    try:
        with decimal.localcontext(_WORKING) as context:
            value = _value(tree.body, source, 0)
            if value != value.to_integral_value():
                context.prec = max(SHOWN_DIGITS, value.adjusted() + 11)
                value = value.normalize()
            return Decimal(int(value)) if value == value.to_integral_value() else value
    except ZeroDivisionError:
        raise ToolError("The expression divides by zero.") from None
    except (decimal.Overflow, decimal.Subnormal):
        raise ToolError("A number is out of range: its size must be 0, or from 1e-100 to below 1e100.") from None
    except ArithmeticError:
        raise ToolError("The expression has no real value.") from None


def _value(node: ast.expr, source: str, depth: int) -> Decimal:
    if depth > MAX_DEPTH:
        raise ToolError(f"The expression is more than {MAX_DEPTH} operations deep. Work it out in parts.")
    operands: list[ast.expr]
    match node:
        case ast.Constant(value) if type(value) in (int, float):
            return +Decimal(value if isinstance(value, int) else ast.get_source_segment(source, node) or "")
        case ast.Name("pi"):
            return _PI
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            function, operands = _OPERATORS[type(sign)], [operand]
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            function, operands = _OPERATORS[type(sign)], [left, right]
        case ast.Call(ast.Name(name), operands, []) if name in _FUNCTIONS:
            function = _FUNCTIONS[name]
        case _:
            raise ToolError(f"Cannot work out `{ast.get_source_segment(source, node)}`. Use {_GRAMMAR}.")
    numbers = [_value(operand, source, depth + 1) for operand in operands]
    try:
        result = +function(*numbers)
    except (TypeError, ValueError):
        raise ToolError(f"`{ast.get_source_segment(source, node)}` has the wrong number of arguments.") from None
    if not result.is_finite():
        raise decimal.InvalidOperation
    return result
