"""The typing rules of operators and built-in functions. Each takes checked operands and gives a checked expression."""

import ast
from collections.abc import Callable

from endstop.core.errors import suggestion
from endstop.policy.ir import Expr
from endstop.policy.paths import compile_glob, resolve
from endstop.policy.regex import compile_pattern
from endstop.policy.syntax import Invalid
from endstop.policy.types import (
    BOOL,
    DATE,
    DATETIME,
    DECIMAL,
    DURATION,
    INT,
    NEVER,
    NONE,
    STR,
    DictOf,
    ListOf,
    Maybe,
    OneOf,
    Record,
    SetOf,
    Type,
    fits,
    is_mutable,
    join,
    present,
    widened,
)
from endstop.policy.values import Unevaluable, parse_time
from endstop.policy.zones import find_zone

TRUE = Expr("const", BOOL, value=True)
NULL = Expr("const", NONE)
NO_KEY = Expr("const", STR, value="")

_ORDERED = (INT, DECIMAL, STR, DATE, DATETIME, DURATION)
_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}
_TIME_ARITHMETIC: dict[tuple[Type, str, Type], Type] = {
    **{(time, sign, DURATION): time for time in (DATE, DATETIME, DURATION) for sign in "+-"},
    **{(DURATION, "+", time): time for time in (DATE, DATETIME)},
    **{(time, "-", time): DURATION for time in (DATE, DATETIME)},
    (DURATION, "*", INT): DURATION,
    (INT, "*", DURATION): DURATION,
}
_MICROSECONDS = {"seconds": 1_000_000, "minutes": 60_000_000, "hours": 3_600_000_000, "days": 86_400_000_000}
_HOW_TO_GET: dict[Type, str] = {
    BOOL: ". Compare it with something, as in `x != 0`, `len(x) > 0` or `x is not None`",
    DATE: '. Use date("2024-05-15") or t.date()',
    DATETIME: '. Use datetime("2024-05-15T15:00:00") or `now`',
}
FUNCTIONS = (
    "len",
    "abs",
    "min",
    "max",
    "any",
    "all",
    "sum",
    "zip",
    "set",
    "date",
    "datetime",
    "matches",
    "hours",
    "days",
)
# A policy may define these names itself, and then its own meaning holds.
YIELDING_FUNCTIONS = ("seconds", "minutes", "said", "path", "under", "glob", "url", "commands", "local")

URL = Record((("host", STR), ("path", STR), ("port", Maybe(INT)), ("scheme", STR)), "Url")
_COMMAND_FIELDS: dict[str, Type] = {
    **dict.fromkeys(("program", "path"), STR),
    **dict.fromkeys(("args", "flags", "env", "reads", "writes", "upstream"), ListOf(STR)),
    **dict.fromkeys(("literal", "parsed"), BOOL),
}
COMMAND = Record(tuple(sorted(_COMMAND_FIELDS.items())), "Command")
_LOCAL_TIME = Record((("date", DATE), ("hour", INT), ("minute", INT), ("weekday", INT)), "LocalTime")
_USAGE = {
    "matches": 's, "regex"',
    "date": '"2024-05-15"',
    "datetime": '"2024-05-15T15:00:00"',
    "zip": "xs, ys",
    "set": "",
    "path": "p, base",
    "under": "p, folder",
    "glob": 'p, "pattern"',
    "local": 't, "Europe/Berlin"',
}


def unwrapped(expr: Expr) -> Expr:
    """The expression as one that cannot be `None`. It fails to evaluate where it is."""
    if expr.type == NONE:
        raise Invalid("None can only be compared, with `is None` or `==`")
    return Expr("unwrap", expr.type.item, (expr,)) if isinstance(expr.type, Maybe) else expr


def coerce(expr: Expr, wanted: Type) -> Expr:
    """The expression as a value of `wanted`. Raises `Invalid` if it does not fit."""
    if not isinstance(wanted, Maybe) and expr.type != NONE:
        expr = unwrapped(expr)
    if not fits(expr.type, wanted):
        check_spelling(expr, wanted)
        raise Invalid(f"expected {wanted}, found {expr.type}{_HOW_TO_GET.get(present(wanted), '')}")
    return expr if join(expr.type, wanted) == wanted else Expr("convert", wanted, (expr,))


def check_spelling(expr: Expr, against: Type) -> None:
    """Refuse a text constant that a `Literal` can never equal, since it is a typo."""
    choices = present(against)
    if expr.op == "const" and isinstance(expr.value, str) and isinstance(choices, OneOf):  # noqa: SIM102
        if choices.declared and expr.value not in choices.values:
            raise Invalid(f"{expr.value!r} is not one of {choices}. {suggestion(expr.value, choices.values)}")


def common(exprs: list[Expr]) -> Type:
    """The one type that holds the values of all the expressions."""
    kind: Type = NEVER
    for expr in exprs:
        if not (joined := join(kind, expr.type)):
            raise Invalid(f"{kind} and {expr.type} do not mix")
        kind = joined
    return kind


def negated(expr: Expr) -> Expr:
    return Expr("not", BOOL, (expr,))


def as_list(expr: Expr) -> Expr:
    """What iterating gives."""
    expr = unwrapped(expr)
    if isinstance(expr.type, SetOf | DictOf):
        return Expr("items", ListOf(expr.type.item if isinstance(expr.type, SetOf) else STR), (expr,))
    if not isinstance(expr.type, ListOf):
        raise Invalid(f"expected a list, a set or `d.values()`, found {expr.type}")
    return expr


def item_type(items: Expr) -> Type:
    assert isinstance(items.type, ListOf)
    return items.type.item


def field(record: Expr, name: str) -> Expr:
    record = unwrapped(record)
    if not isinstance(record.type, Record):
        hint = f'; write ["{name}"]' if isinstance(record.type, DictOf) else ""
        raise Invalid(f"{record.type} has no fields{hint}")
    if name not in record.type.names:
        raise Invalid(f"{record.type} has no field {name!r}. {suggestion(name, record.type.names)}")
    position = record.type.names.index(name)
    return Expr("field", record.type.fields[position][1], (record,), position)


def subscript(holder: Expr, index: Expr) -> Expr:
    holder = unwrapped(holder)
    if isinstance(holder.type, Record) and index.op == "const":
        return field(holder, str(index.value))
    if isinstance(holder.type, DictOf):
        return Expr("lookup", holder.type.item, (holder, coerce(index, STR)))
    if isinstance(holder.type, ListOf):
        return Expr("index", holder.type.item, (holder, coerce(index, INT)))
    if widened(holder.type) == STR:
        return Expr("index", STR, (holder, coerce(index, INT)))
    raise Invalid(f"{holder.type} cannot be indexed")


def sliced(holder: Expr, start: Expr | None, end: Expr | None) -> Expr:
    holder = unwrapped(holder)
    if not isinstance(holder.type, ListOf) and widened(holder.type) != STR:
        raise Invalid(f"{holder.type} cannot be sliced")
    return Expr("slice", widened(holder.type), (holder, *(coerce(x, INT) if x else NULL for x in (start, end))))


def arithmetic(op: ast.operator, left: Expr, right: Expr) -> Expr:
    if not (symbol := _SYMBOLS.get(type(op))):
        raise Invalid("the arithmetic operators are +, -, *, // and %. In place of `a / b < c`, write `a < c * b`")
    left, right = unwrapped(left), unwrapped(right)
    a, b = widened(left.type), widened(right.type)
    both = join(a, b)
    if symbol in ("//", "%"):
        if both != INT or right.op != "const" or right.value <= 0:
            raise Invalid(f"`{symbol}` takes an int and a positive constant")
        return Expr(symbol, INT, (left, right))
    joins = symbol == "+" and (both == STR or isinstance(both, ListOf))
    if both and (both in (INT, DECIMAL) or joins or (symbol == "-" and isinstance(both, SetOf))):
        return Expr(symbol, both, (left, right))
    if kind := _TIME_ARITHMETIC.get((a, symbol, b)):
        return Expr(symbol, kind, (left, right))
    raise Invalid(f"`{symbol}` does not apply to {a} and {b}")


def signed(op: str, operand: Expr) -> Expr:
    operand = unwrapped(operand)
    if operand.type not in (INT, DECIMAL, DURATION):
        raise Invalid(f"expected a number or a duration, found {operand.type}")
    return Expr(op, operand.type, (operand,))


def compare(op: ast.cmpop, left: Expr, right: Expr) -> Expr:
    if isinstance(op, ast.Is | ast.IsNot):
        if right != NULL:
            raise Invalid("`is` only goes with None; use `==`")
        test = Expr("is_none", BOOL, (left,))
    elif isinstance(op, ast.Eq | ast.NotEq):
        _comparable(left, right.type)
        check_spelling(right, left.type)
        test = Expr("==", BOOL, (left, right))
    elif isinstance(op, ast.In | ast.NotIn):
        test = _member(left, unwrapped(right))
    else:
        left, right = unwrapped(left), unwrapped(right)
        both = _comparable(left, widened(right.type))
        if both not in _ORDERED and not isinstance(both, SetOf):
            raise Invalid(f"values of {both} have no order")
        pair = (left, right) if isinstance(op, ast.Lt | ast.LtE) else (right, left)
        return Expr("<" if isinstance(op, ast.Lt | ast.Gt) else "<=", BOOL, pair)
    return negated(test) if isinstance(op, ast.IsNot | ast.NotEq | ast.NotIn) else test


def _comparable(expr: Expr, other: Type) -> Type:
    check_spelling(expr, other)
    if both := join(expr.type, other):
        return both
    timely = {present(expr.type), present(other)} & {DATE, DATETIME}
    hint = '; use date("2024-05-15"), datetime("2024-05-15T15:00:00") or t.date()' if timely else ""
    raise Invalid(f"{expr.type} cannot be compared with {other}{hint}")


def _member(item: Expr, holder: Expr) -> Expr:
    if isinstance(holder.type, ListOf | SetOf):
        _comparable(item, holder.type.item)
        if isinstance(holder.type, SetOf) and is_mutable(item.type):
            raise Invalid("a set cannot hold sets or dicts")
        for listed in holder.args if holder.op in ("list", "set") else ():
            check_spelling(listed, item.type)
    elif isinstance(holder.type, DictOf):
        _comparable(item, STR)
    elif widened(holder.type) == STR:
        item = coerce(item, STR)
    else:
        raise Invalid(f"`in` needs a list, a set, a dict or text, found {holder.type}")
    return Expr("in", BOOL, (item, holder))


def _over_items(name: str, source: Expr) -> Expr:
    items = as_list(source)
    if isinstance(kind := item_type(items), Maybe):
        each = Expr("list", ListOf(kind.item), (unwrapped(Expr("local", kind, value="item#")),))
        items, kind = Expr("each", each.type, (items, TRUE, each), "item#"), kind.item
    allowed = {"any": (BOOL,), "all": (BOOL,), "sum": (INT, DECIMAL)}.get(name, _ORDERED)
    kind = allowed[0] if kind == NEVER else widened(kind)
    if kind not in allowed:
        raise Invalid(f"`{name}` takes items of {' or '.join(map(str, allowed))}, found {kind}")
    return Expr(name, kind, (items,))


def function(name: str, args: list[Expr]) -> Expr:
    match name, args:
        case (("any" | "all" | "sum" | "min" | "max"), [items]):
            return _over_items(name, items)
        case (("min" | "max"), [_, _, *_]):
            args = [unwrapped(arg) for arg in args]
            return _over_items(name, Expr("list", ListOf(common(args)), tuple(args)))
        case "abs", [number]:
            return signed("abs", number)
        case "len", [sized]:
            if not isinstance(kind := widened(present(sized.type)), ListOf | SetOf | DictOf) and kind != STR:
                raise Invalid(f"{sized.type} has no length")
            return Expr("len", INT, (unwrapped(sized),))
        case "zip", [_, _, *_] if len(args) < 10:
            lists = tuple(map(as_list, args))
            return Expr("zip", ListOf(Record(tuple((str(at), item_type(x)) for at, x in enumerate(lists)))), lists)
        case "set", []:
            return Expr("set", SetOf(NEVER))
        case (("seconds" | "minutes" | "hours" | "days"), [amount]):
            return Expr("duration", DURATION, (coerce(amount, DECIMAL),), _MICROSECONDS[name])
        case (("date" | "datetime"), [Expr(op="const", value=str(written))]):
            if (parsed := parse_time(written, name)) is None:
                raise Invalid(f"{written!r} is not a {name} in ISO 8601")
            return Expr("const", DATE if name == "date" else DATETIME, value=parsed)
        case "matches", [subject, Expr(op="const", value=str(pattern))]:
            try:
                compile_pattern(pattern)
            except ValueError as error:
                raise Invalid(f"bad pattern: {error}. Patterns are RE2's: no look-around or back-references") from None
            return Expr("matches", BOOL, (coerce(subject, STR),), pattern)
        case "said", [value]:
            if widened(present(value.type)) not in (STR, INT, DECIMAL):
                raise Invalid(
                    f"`said` takes text or a number, found {value.type}. For a list, write all(said(x) for x in xs)"
                )
            return Expr("said", BOOL, (unwrapped(value),))
        case (("path" | "under"), [path, folder]):
            return Expr(name, STR if name == "path" else BOOL, (coerce(path, STR), _text_for(resolve, folder)))
        case "glob", [path, wanted]:
            return Expr(name, BOOL, (coerce(path, STR), _text_for(compile_glob, wanted)))
        case (("url" | "commands"), [text]):
            return Expr(name, URL if name == "url" else ListOf(COMMAND), (coerce(text, STR),))
        case "local", [time, zone]:
            return Expr("local_time", _LOCAL_TIME, (coerce(time, DATETIME), _text_for(check_zone, zone)))
    raise Invalid(f"write it as {name}({_USAGE.get(name, 'x')})")


def _text_for(use: Callable[[str], object], text: Expr) -> Expr:
    """Refuses a constant that `use` could never take."""
    text = coerce(text, STR)
    try:
        if text.op == "const":
            use(text.value)
    except Unevaluable as error:
        raise Invalid(f"{text.value!r} can never be evaluated here, because {error}") from None
    return text


def check_zone(name: str) -> None:
    try:
        find_zone(name)
    except Unevaluable:
        raise Invalid(
            f"unknown time zone {name!r}. Give a name from the IANA database, such as Europe/Berlin"
        ) from None


def method(holder: Expr, name: str, args: list[Expr]) -> Expr:
    holder = unwrapped(holder)
    match name, args:
        case (("startswith" | "endswith"), [affix]):
            return Expr(name, BOOL, (coerce(holder, STR), coerce(affix, STR)))
        case "lower", []:
            return Expr(name, STR, (coerce(holder, STR),))
        case "date", []:
            return Expr(name, DATE, (coerce(holder, DATETIME),))
        case "values", [] if isinstance(holder.type, DictOf):
            return Expr(name, ListOf(holder.type.item), (holder,))
        case "get", [key, *default] if isinstance(holder.type, DictOf) and len(default) < 2:
            # `d[key] if key in d else default`. A key that is None is in no dict, as in Python.
            arms = [subscript(holder, key), *(default or [NULL])]
            check_spelling(arms[1], holder.type.item)
            return Expr("if", common(arms), (_member(key, holder), *arms))
    raise Invalid("the methods are s.startswith(t), s.endswith(t), s.lower(), t.date(), d.values() and d.get(k, x)")
