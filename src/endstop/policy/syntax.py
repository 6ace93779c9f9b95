"""Parses the text of expressions, statements and types. Python's parser reads it; nothing runs it."""

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal

from endstop.core.codec import MAX_DIGITS
from endstop.core.errors import suggestion
from endstop.policy.types import DECLARABLE, DictOf, ListOf, OneOf, SetOf, Type, is_mutable, maybe

MAX_NESTING = 100


class Invalid(Exception):
    """Something wrong in a piece of text, on its line `line`. The loader adds the file and the piece's place."""

    def __init__(self, text: str, node: ast.AST | None = None) -> None:
        super().__init__(text)
        self.placed = node is not None
        self.is_syntax = False
        self.line: int = getattr(node, "lineno", 1)


def parse_expression(text: str) -> ast.expr:
    # The brackets let an expression run over several lines.
    body = _parse(f"({text.strip()}\n)", last_line=text.strip().count("\n") + 1)
    if not text.strip() or len(body) != 1 or not isinstance(body[0], ast.Expr) or not _is_balanced(text):
        raise Invalid("expected one expression, such as `args.amount <= 500`")
    is_bare_list = isinstance(body[0].value, ast.Tuple) and not text.lstrip().startswith("(")
    if is_bare_list and (grouped := re.search(r"\b\d{1,3}(,\d{3})+\b", text)):
        raise Invalid(f"a number has no commas; write {grouped[0].replace(',', '_')}")
    return body[0].value


def _is_balanced(text: str) -> bool:
    """Whether a text's brackets match by themselves. `a) or (b` parses inside round brackets only."""
    try:
        _parse(f"[{text.strip()}\n]", 1)
    except Invalid:
        return False
    return True


def parse_statements(text: str) -> list[ast.stmt]:
    return _parse(text, last_line=text.count("\n") + 1)


def comments(text: str) -> Iterator[str]:
    with suppress(tokenize.TokenError, SyntaxError, ValueError):  # parsing reports these
        for token in tokenize.generate_tokens(io.StringIO(f"({text}\n)").readline):
            if token.type == tokenize.COMMENT:
                yield token.string.strip()


def _parse(source: str, last_line: int) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # "\d" in a pattern means what its author thinks
            tree = ast.parse(source)
    except SyntaxError as error:
        hint = "Rules use Python's syntax: `and`, `or`, `not`, `==`, and text in quotes"
        if "decimal literal" in error.msg:
            hint = "A number has no unit; write a duration as seconds(n), minutes(n), hours(n) or days(n)"
        invalid = Invalid(f"{error.msg}{'' if error.msg.endswith('?') else '.'} {hint}")
        invalid.line, invalid.is_syntax = min(error.lineno or 1, last_line), True
        raise invalid from None
    except (RecursionError, MemoryError, ValueError):
        raise Invalid(f"this is not text that can be parsed, or is nested more than {MAX_NESTING} deep") from None
    lines = source.encode(errors="replace").splitlines()
    stack: list[tuple[ast.AST, int]] = [(tree, 0)]
    while stack:
        node, depth = stack.pop()
        if depth > MAX_NESTING:
            raise Invalid(f"this is nested more than {MAX_NESTING} deep; split it into several rules", node)
        if isinstance(node, ast.JoinedStr):
            raise Invalid("there are no f-strings; join texts with `+`", node)
        if isinstance(node, ast.Constant) and type(node.value) in (int, float):
            _make_exact(node, lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode())
        stack.extend((child, depth + 1) for child in ast.iter_child_nodes(node))
    return tree.body


def _make_exact(node: ast.Constant, written: str) -> None:
    exponent = written.lower().partition("e")[2] if isinstance(node.value, float) else ""
    if len(written) > MAX_DIGITS or abs(int(exponent or 0)) > MAX_DIGITS:
        raise Invalid(f"a number has more than {MAX_DIGITS} digits", node)
    if isinstance(node.value, float):
        node.value = Decimal(written)  # type: ignore[assignment]


def parse_declaration(text: str) -> tuple[ast.expr, ast.expr | None]:
    """`TYPE` or `TYPE = VALUE`."""
    match parse_statements(f"_: {text.strip() or '?'}"):
        case [ast.AnnAssign(annotation=kind, value=value)]:
            return kind, value
    raise Invalid("expected `TYPE` or `TYPE = VALUE`, such as `int = 0`")


def read_type(node: ast.expr, record: Callable[[str], Type | None], records: list[str]) -> Type:
    """`record` finds one of the named `records`."""

    def inner(item: ast.expr) -> Type:
        return read_type(item, record, records)

    match node:
        case ast.Name(id=name):
            if found := DECLARABLE.get(name) or record(name):
                return found
            hint = _INSTEAD.get(name.lower()) or suggestion(name, [*DECLARABLE, *records])
            raise Invalid(f"unknown type {name!r}. {hint}", node)
        case ast.BinOp(op=ast.BitOr(), left=item, right=ast.Constant(value=None)):
            return maybe(inner(item))
        case ast.BinOp(op=ast.BitOr(), left=ast.Constant(value=None), right=item):
            return maybe(inner(item))
        case ast.Subscript(value=ast.Name(id="list"), slice=item):
            return ListOf(inner(item))
        case ast.Subscript(value=ast.Name(id="set"), slice=item):
            if is_mutable(member := inner(item)):
                raise Invalid("a set cannot hold sets or dicts; use a list", node)
            return SetOf(member)
        case ast.Subscript(value=ast.Name(id="dict"), slice=ast.Tuple(elts=[ast.Name(id="str"), item])):
            return DictOf(inner(item))
        case ast.Subscript(value=ast.Name(id="Literal"), slice=inside):
            items = inside.elts if isinstance(inside, ast.Tuple) else [inside]
            texts = [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)]
            if texts and len(texts) == len(items):
                return OneOf(frozenset(texts))
    raise Invalid(
        f'`{unparse(node)}` is not a type. Use bool, int, decimal, str, date, datetime, Literal["a", "b"], '
        "T | None, list[T], set[T], dict[str, T] or a name from `types`",
        node,
    )


def source_of(node: ast.AST) -> str:
    return _DECIMAL.sub(r"\1", ast.unparse(node))


def unparse(node: ast.AST) -> str:
    """The first line of a node's source, shortened for an error message."""
    text = source_of(node).partition("\n")[0]
    return text if len(text) <= 80 else text[:77] + "..."


_DECIMAL = re.compile(r"Decimal\('([^']+)'\)")
_INSTEAD = {
    "float": "Use `decimal`, which is exact.",
    "number": "Use `decimal`.",
    "string": "Use `str`.",
    "integer": "Use `int`.",
    "boolean": "Use `bool`.",
    "list": "Say what it holds, as in `list[str]`.",
    "set": "Say what it holds, as in `set[str]`.",
    "dict": "Say what it holds, as in `dict[str, int]`, or declare a record under `types`.",
}
