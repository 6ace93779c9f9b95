"""Resolves the names in an expression and checks its types, giving the intermediate form."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from typing import Any

from endstop.core.errors import suggestion
from endstop.policy import operators as ops
from endstop.policy.ir import Expr, Fact, Tracker
from endstop.policy.names import CALLABLE, HISTORY, RESERVED, RESERVED_CALLS, Names
from endstop.policy.syntax import MAX_NESTING, Invalid, unparse
from endstop.policy.types import (
    BOOL,
    DATETIME,
    DECIMAL,
    INT,
    STR,
    DictOf,
    ListOf,
    OneOf,
    Record,
    SetOf,
    Type,
    is_mutable,
    join,
    maybe,
    present,
)

MAX_NODES = 20_000
MAX_POLICY_NODES = 200_000
MAX_LOOPS = 10


@contextmanager
def located(node: ast.AST) -> Iterator[None]:
    """Gives an error that has no place yet the line and the text of `node`."""
    try:
        yield
    except Invalid as error:
        if error.placed:
            raise
        raise Invalid(f"in `{unparse(node)}`: {error}", node) from None


class Checker:
    """Checks one rule or one block. It numbers local variables, so that inlining captures none."""

    def __init__(self) -> None:
        self._locals = 0
        self._depth = 0
        self._measured: dict[int, tuple[Expr, int, int]] = {}
        self._visited = 0

    def expect(self, node: ast.expr, names: Names, wanted: Type) -> Expr:
        with located(node):
            return ops.coerce(self.check(node, names, wanted), wanted)

    def check(self, node: ast.expr, names: Names, hint: Type | None = None) -> Expr:
        """Type-check an expression, and give its intermediate form.

        `hint` is the type that the place wants, which tells a record's display from a dict's.
        """
        self._depth, self._visited = self._depth + 1, self._visited + 1
        with located(node):
            if self._depth > MAX_NESTING or self._visited > MAX_NODES:
                raise _too_large()
            expr = self._display(node, names, hint and present(hint)) or self._operation(node, names, hint)
            is_named = isinstance(node, ast.Name) and node.id not in names.locals
            if expr.op != "const" and (is_named or isinstance(node, ast.Attribute | ast.Subscript | ast.Call)):
                expr = replace(expr, label=node)
            size, depth = self._measure(expr)
            if size > MAX_NODES or depth > 2 * MAX_NESTING:
                raise _too_large()
            self._depth -= 1
            names.tally.nodes += 0 if self._depth else size
            if names.tally.nodes > MAX_POLICY_NODES:
                raise Invalid(f"with its definitions inlined, the policy is past {MAX_POLICY_NODES} terms; simplify it")
        return expr

    def _measure(self, expr: Expr) -> tuple[int, int]:
        """Size and depth as a tree, although inlined arguments are shared."""
        if id(expr) not in self._measured:
            parts = [self._measure(arg) for arg in expr.args]
            self._measured[id(expr)] = expr, 1 + sum(s for s, _ in parts), 1 + max((d for _, d in parts), default=0)
        return self._measured[id(expr)][1:]

    def _display(self, node: ast.expr, names: Names, hint: Type | None) -> Expr | None:
        inner = hint.item if isinstance(hint, ListOf | SetOf | DictOf) else None
        match node:
            case ast.Constant(value=value):
                return _constant(value)
            case ast.List(elts=nodes) | ast.Tuple(elts=nodes) | ast.Set(elts=nodes):
                items = [self.check(item, names, inner) for item in nodes]
                if not isinstance(node, ast.Set):
                    return Expr("list", ListOf(ops.common(items)), tuple(items))
                if is_mutable(ops.common(items)):
                    raise Invalid("a set cannot hold sets or dicts")
                return Expr("set", SetOf(ops.common(items)), tuple(items))
            case ast.Dict(keys=keys, values=nodes) if all(keys):
                if isinstance(hint, Record):
                    return self._record(node, names, hint)
                if isinstance(hint, SetOf) and not keys:
                    raise Invalid("`{}` is an empty dict; an empty set is `set()`")
                texts = [self.expect(key, names, STR) for key in keys if key]
                items = [self.check(item, names, inner) for item in nodes]
                if hint is None and _is_record(texts, items):
                    fields = sorted(zip((text.value for text in texts), items, strict=True), key=lambda each: each[0])
                    kind = Record(tuple((name, item.type) for name, item in fields))
                    return Expr("record", kind, tuple(item for _, item in fields))
                pairs = tuple(part for pair in zip(texts, items, strict=True) for part in pair)
                return Expr("dict", DictOf(ops.common(items)), pairs)
            case ast.ListComp() | ast.GeneratorExp():
                if len(node.generators) > MAX_LOOPS or any(loop.is_async for loop in node.generators):
                    raise Invalid(f"a comprehension has at most {MAX_LOOPS} `for` clauses, and no `async`")
                each = self._each(node.elt, node.generators, names, inner)
                return Expr("collect", each.type, (each,))
        return None

    def _record(self, node: ast.Dict, names: Names, kind: Record) -> Expr:
        given = {getattr(key, "value", None): value for key, value in zip(node.keys, node.values, strict=True)}
        if set(given) != set(kind.names) or len(given) != len(node.keys):
            raise Invalid(f"{kind} has exactly these fields: {', '.join(kind.names)}")
        return Expr("record", kind, tuple(self.expect(given[name], names, item) for name, item in kind.fields))

    def _operation(self, node: ast.expr, names: Names, hint: Type | None) -> Expr:
        def check(part: ast.expr) -> Expr:
            return self.check(part, names)

        match node:
            case ast.Name(id=name):
                return self._name(name, names)
            case ast.Attribute(value=ast.Name(id="args"), attr=name):
                return _argument(name, names)
            case ast.Subscript(value=ast.Name(id="args"), slice=ast.Constant(value=str(name))):
                return _argument(name, names)
            case ast.Attribute(value=holder, attr=name):
                return ops.field(check(holder), name)
            case ast.Subscript(value=holder, slice=ast.Slice(lower=start, upper=end, step=None)):
                return ops.sliced(check(holder), *(check(x) if x else None for x in (start, end)))
            case ast.Subscript(value=holder, slice=index):
                return ops.subscript(check(holder), check(index))
            case ast.BoolOp(op=op, values=parts):
                return _chain("and" if isinstance(op, ast.And) else "or", [self.expect(p, names, BOOL) for p in parts])
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return ops.negated(self.expect(operand, names, BOOL))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return ops.signed("neg", check(operand))
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return ops.signed("neg", check(operand)).args[0]
            case ast.BinOp(left=left, op=operator, right=right):
                return ops.arithmetic(operator, *self._pair(left, right, names, hint))
            case ast.Compare(left=left, ops=[relation], comparators=[right]) if _has_braces(left) > _has_braces(right):
                other = check(right)
                like = present(other.type)
                if isinstance(relation, ast.In | ast.NotIn) and isinstance(like, ListOf | SetOf):
                    like = like.item
                return ops.compare(relation, self.check(left, names, like), other)
            case ast.Compare(left=left, ops=tests, comparators=rest):
                sides = [check(left)]
                for relation, side in zip(tests, rest, strict=True):
                    like = sides[-1].type
                    sides.append(
                        self.check(side, names, ListOf(like) if isinstance(relation, ast.In | ast.NotIn) else like)
                    )
                return _chain("and", list(map(ops.compare, tests, sides, sides[1:])))
            case ast.IfExp(test=test, body=then, orelse=otherwise):
                arms = list(self._pair(then, otherwise, names, hint))
                return Expr("if", ops.common(arms), (self.expect(test, names, BOOL), *arms))
            case ast.Call(func=ast.Attribute(value=holder, attr=name), args=args, keywords=[]):
                held = check(holder)
                item = kind.item if isinstance(kind := present(held.type), DictOf) else None  # for `get`'s default
                return ops.method(held, name, [self.check(arg, names, item) for arg in args])
            case ast.Call(func=ast.Name(id=name)):
                return self._call(name, node, names)
        raise Invalid("this is not part of the rule language")

    def _pair(self, a: ast.expr, b: ast.expr, names: Names, hint: Type | None) -> tuple[Expr, Expr]:
        """Two expressions of one type. Where the place gives none, a record written in one takes it from the other."""
        if hint is None and _has_braces(a) > _has_braces(b):
            return self._pair(b, a, names, hint)[::-1]
        first = self.check(a, names, hint)
        return first, self.check(b, names, hint or (first.type if _has_record(first.type) else None))

    def _name(self, name: str, names: Names) -> Expr:
        if name in names.locals:
            return names.locals[name]
        if name in names.variables:
            return Expr("var", names.variables[name], value=names.stored(name))
        if name in names.defines:
            return self._inline(name, [], names)
        if name in names.facts:
            raise Invalid(f"{name} is a fact, so write it as {name}({', '.join(names.facts[name].args)})")
        if name in ("now", "actor") and names.has_time:
            return Expr(name, DATETIME if name == "now" else STR)
        if name == "result" and names.has_result:
            if returns := names.tools[names.tool].returns:
                return Expr("result", returns)
            raise Invalid(f"declare what {names.tool} `returns` before using its result")
        if name in RESERVED:
            where = {"args": "as `args.name`, in a tool's rules", "result": "in `ensure` and `after`"}
            raise Invalid(f"`{name}` is only known {where.get(name, 'in rules')}")
        if names.tool and name in names.tools[names.tool].args:
            raise Invalid(f"unknown name {name!r}. Did you mean 'args.{name}'?")
        known = [*names.locals, *names.variables, *names.defines, *RESERVED, "True", "False", "None"]
        raise Invalid(f"unknown name {name!r}. {suggestion('None' if name == 'null' else name, known)}")

    def _call(self, name: str, node: ast.Call, names: Names) -> Expr:
        if name in HISTORY:
            return self._history(name, node, names)
        if name in names.facts:
            return self._fact(names.facts[name], node, names)
        if name not in names.defines and name not in CALLABLE:
            raise Invalid(f"unknown function {name!r}. {suggestion(name, [*CALLABLE, *names.defines, *names.facts])}")
        if node.keywords:
            raise Invalid(f"`{name}` takes no keyword arguments")
        args = [self.check(arg, names) for arg in node.args]
        is_own = (
            name in names.defines and name not in RESERVED_CALLS and bool(names.defines[name].parameters) == bool(args)
        )
        if is_own or name not in CALLABLE:
            return self._inline(name, args, names)
        if name == "used":
            return self._used(args, names)
        if name == "said" and not names.has_time:
            raise Invalid("`said` is only known in rules and statements")
        if name == "approved":
            return _approved(args, names)
        if name in ("any", "all") and len(args) == 1 and isinstance(node.args[0], ast.GeneratorExp):
            args = list(args[0].args)  # not collected, so that it stops at the deciding item
        return ops.function(name, args)

    def _fact(self, fact: Fact, node: ast.Call, names: Names) -> Expr:
        if not (names.has_facts and names.has_time):
            raise Invalid("a fact is only known in rules and properties, since state must follow from the calls alone")
        given = dict(zip(fact.args, node.args, strict=False)) | {str(each.arg): each.value for each in node.keywords}
        if given.keys() != fact.args.keys() or len(node.args) + len(node.keywords) != len(fact.args):
            raise Invalid(f"write it as {fact.name}({', '.join(fact.args)})")
        return Expr(
            "fact", fact.returns, tuple(self.expect(given[name], names, of) for name, of in fact.args.items()), fact
        )

    def _used(self, args: list[Expr], names: Names) -> Expr:
        if not (names.has_totals and names.has_time) or len(args) != 1 or args[0].op != "const":
            raise Invalid('`used("limit")` is only known in `require`, `approve`, `finish` and properties')
        if (key := names.limits.get(args[0].value)) is None:
            raise Invalid(f"unknown limit {args[0].value!r}. {suggestion(str(args[0].value), names.limits)}")
        keys: tuple[Expr, ...] = (ops.NO_KEY,)
        if key.by_args and names.is_property and not names.tool:
            keys = ()
        elif key.per:
            try:
                keys = (self.check(key.per.body, replace(names.within(key.home), locals={})),)
            except Invalid as error:
                raise Invalid(f"the limit is kept per {key.limit.per}, and {error}") from None
        return Expr("used", key.limit.type, keys, key.limit.name)

    def _inline(self, name: str, args: list[Expr], names: Names) -> Expr:
        definition, is_outermost = names.defines[name], not names.inlining
        if name in names.homes:
            names = names.within(names.homes[name])
        if name in names.inlining:
            raise Invalid(f"a definition cannot recurse: {' -> '.join((*names.inlining, name))}")
        if len(args) != len(definition.parameters):
            raise Invalid(f"write it as {name}({', '.join(definition.parameters)})")
        bound = dict(zip(definition.parameters, args, strict=True))
        try:
            return self.check(definition.body, replace(names, locals=bound, inlining=(*names.inlining, name)))
        except Invalid as error:
            if not is_outermost:
                raise
            raise Invalid(f"{name!r} is defined on line {definition.line}, and {error}") from None

    def _history(self, name: str, node: ast.Call, names: Names) -> Expr:
        match node.args:
            case [ast.Attribute(value=ast.Name(id=tool) | ast.Constant(value=str(tool)), attr=summed)] if (
                name == "total"
            ):
                pass
            case [ast.Name(id=tool) | ast.Constant(value=str(tool))] if name != "total":
                summed = ""
            case _:
                raise Invalid(f"write it as {name}({'tool.arg' if name == 'total' else 'tool'}, arg=value, ...)")
        if tool not in names.tools:
            raise Invalid(f"unknown tool {tool!r}. {suggestion(tool, names.tools)}")
        signature = names.tools[tool]
        whole = signature.whole or signature
        of_tool = replace(names, tool=tool)
        keys: dict[str, Expr] = {}
        for keyword in node.keywords:
            declared = _argument(keyword.arg or "**", of_tool)
            key = self.check(keyword.value, names, declared.type)
            ops.check_spelling(key, declared.type)
            if declared.value in keys or not join(key.type, whole.args[declared.value]):
                held = whole.args[declared.value]
                raise Invalid(f"give {tool}'s {declared.value} once, as {held}; found {key.type}")
            keys[declared.value] = key
        kind: Type | None = INT
        if name == "total" and (kind := present(_argument(summed, of_tool).type)) not in (INT, DECIMAL):
            raise Invalid(f"`total` sums numbers, but {tool}.{summed} is {kind}")
        if name == "last":
            kind = signature.returns and maybe(signature.returns)
        if kind is None:
            raise Invalid(f"declare what {tool} `returns` before using `last`")
        tracker = Tracker("count" if name == "called" else name, tool, tuple(sorted(keys)), summed)  # type: ignore[arg-type]
        names.trackers[tracker] = None
        read = Expr("history", kind, tuple(keys[key] for key in tracker.keys), tracker)
        if name in ("last", "total"):
            kept = maybe(whole.returns) if name == "last" and whole.returns else present(whole.args[summed])
            read = read if kept == kind else Expr("convert", kind, (replace(read, type=kept),))
        return Expr("<", BOOL, (_constant(0), read)) if name == "called" else read

    def _each(self, item: ast.expr, loops: list[ast.comprehension], names: Names, hint: Type | None) -> Expr:
        if not loops:
            only = self.check(item, names, hint)
            return Expr("list", ListOf(only.type), (only,))
        items = ops.as_list(self.check(loops[0].iter, names))
        local, inside = self.bind(loops[0].target, ops.item_type(items), names)
        test = _chain("and", [self.expect(test, inside, BOOL) for test in loops[0].ifs] or [ops.TRUE])
        self._depth += 1
        body = self._each(item, loops[1:], inside, hint)
        self._depth -= 1
        return Expr("each", body.type, (items, test, body), local)

    def bind(self, target: ast.expr, kind: Type, names: Names) -> tuple[str, Names]:
        """A new local for a loop's `target`, and the names inside that loop."""
        self._locals += 1
        local = Expr("local", kind, value=f"{getattr(target, 'id', 'pair')}#{self._locals}")
        return local.value, replace(names, locals={**names.locals, **_unpack(target, local)})


def _unpack(target: ast.expr, value: Expr) -> dict[str, Expr]:
    if isinstance(target, ast.Name) and target.id not in RESERVED:
        return {target.id: value}
    if isinstance(target, ast.Tuple) and isinstance(value.type, Record):  # noqa: SIM102
        if value.type.names == [str(at) for at in range(len(target.elts))]:
            parts = (_unpack(part, ops.field(value, str(at))) for at, part in enumerate(target.elts))
            return {name: item for part in parts for name, item in part.items()}
    raise Invalid(
        f"`{unparse(target)}` cannot name items of {value.type}; use one new name, or one for each list in a zip"
    )


def _has_braces(node: ast.expr) -> bool:
    """Whether a record or a dict is written at the top of an expression, or as the item of a list there."""
    match node:
        case ast.List(elts=[item, *_]) | ast.Set(elts=[item, *_]) | ast.ListComp(elt=item) | ast.BinOp(left=item):
            return _has_braces(item)
    return isinstance(node, ast.Dict)


def _has_record(kind: Type) -> bool:
    kind = present(kind)
    return _has_record(kind.item) if isinstance(kind, ListOf | SetOf | DictOf) else isinstance(kind, Record)


def _is_record(keys: list[Expr], items: list[Expr]) -> bool:
    """Whether braces with nothing to go by must be a record: the keys are constants, and the values do not mix."""
    try:
        ops.common(items)
    except Invalid:
        return len({key.value for key in keys if key.op == "const"}) == len(keys)
    return False


def _constant(value: Any) -> Expr:
    if value is None:
        return ops.NULL
    if isinstance(value, str):
        return Expr("const", OneOf(frozenset({value}), declared=False), value=value)
    if kind := {bool: BOOL, int: INT, Decimal: DECIMAL}.get(type(value)):
        return Expr("const", kind, value=value)
    raise Invalid("this is not a value of the rule language")


def _argument(name: str, names: Names) -> Expr:
    if not names.tool:
        raise Invalid("`args` is only known in a tool's rules, and in a property with `whenever`")
    declared = names.tools[names.tool].args
    if name not in declared:
        hint = suggestion(name, declared) if declared else ""
        raise Invalid(f"{names.tool} declares no argument {name!r} under `args`. {hint}".strip())
    return Expr("arg", declared[name], value=name)


def _approved(args: list[Expr], names: Names) -> Expr:
    if not names.has_approvals or len(args) != 1 or args[0].op != "const":
        raise Invalid('`approved("role")` is only known in a property with `whenever`')
    if args[0].value not in names.roles:
        raise Invalid(f"no tool asks for the role {args[0].value!r}. {suggestion(str(args[0].value), names.roles)}")
    return Expr("approved", BOOL, value=args[0].value)


def _chain(op: str, parts: list[Expr]) -> Expr:
    """A balanced tree, so that a long `or` is not a deep one."""
    middle = len(parts) // 2
    return Expr(op, BOOL, (_chain(op, parts[:middle]), _chain(op, parts[middle:]))) if middle else parts[0]


def _too_large() -> Invalid:
    return Invalid(f"with its definitions inlined, this is past {MAX_NODES} terms or {MAX_NESTING} levels; simplify it")
