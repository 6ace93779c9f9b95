"""Which entries of the shared variables a call can read or write, so that a run need not load or journal the rest.

It errs on the side of more: a key that cannot be computed beforehand makes the whole collection needed.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from endstop.policy.changes import Wanted
from endstop.policy.evaluate import FAILURES, Frame, compile_expr
from endstop.policy.ir import Assign, Delete, Expr, For, If, Policy, SetUpdate, Statement, ToolRules, mentioned
from endstop.policy.types import BOOL, DATE, INT, STR, DictOf, ListOf, SetOf, present, widened

_SPELT_ONE_WAY = (STR, INT, BOOL, DATE)  # equal members of other types may differ as JSON


class Reads:
    """Finds the entries of shared variables that a tool's rules use.

    `wanted` holds, once a tool's rules are walked, a tree of the keys that they use. `None` is a whole value.
    """

    def __init__(self, policy: Policy, rules: ToolRules, frame: Frame, *, has_result: bool) -> None:
        self._shared, self._frame, self._has_result = policy.shared, frame, has_result
        block = (*rules.before, *rules.after)
        self._changing = {*policy.shared, *(part for part in mentioned(block) if isinstance(part, str))}
        self.wanted: dict[Any, Wanted] = {}
        for rule in (*rules.require, *rules.approve, *rules.ensure):
            self._read(rule.check, ())
        self._run(block, ())

    def _read(self, expr: Expr, open_locals: tuple[str, ...]) -> None:
        """Note what an expression reads.

        `open_locals` are the loop variables whose values cannot be computed beforehand.
        """
        if expr.op == "in" and (place := self._place(expr.args[1])) and _is_keyed(expr.args[1]):
            self._want(place[0], (*place[1], expr.args[0]), open_locals, whole=False)
        elif place := self._place(expr):
            self._want(*place, open_locals, whole=True)
        elif expr.op == "each":
            for inside in self._loop(expr.value, expr.args[0], expr.args[1:], open_locals):
                self._read(expr.args[1], inside)
                self._read(expr.args[2], inside)
        else:
            for arg in expr.args:
                self._read(arg, open_locals)

    def _run(self, block: Iterable[Statement], open_locals: tuple[str, ...]) -> None:
        for each in block:
            if isinstance(each, If):
                self._read(each.test, open_locals)
                self._run((*each.then, *each.otherwise), open_locals)
            elif isinstance(each, For):
                for inside in self._loop(each.local, each.items, list(mentioned(each.body)), open_locals):
                    self._run(each.body, inside)
            else:
                self._write(each, open_locals)

    def _write(self, each: Assign | SetUpdate | Delete, open_locals: tuple[str, ...]) -> None:
        keys, whole, read = each.keys, False, list(each.keys)
        if isinstance(each, SetUpdate):
            whole = widened(present(each.item.type)) not in _SPELT_ONE_WAY
            keys, read = keys if whole else (*keys, each.item), [*read, each.item]
        elif isinstance(each, Assign):
            value = each.value
            appends = value.op == "+" and isinstance(value.type, ListOf)
            whole = not (appends and self._place(value.args[0]) == (each.variable, keys))
            read.append(value if whole else value.args[1])
        if each.variable in self._shared:
            self._want(each.variable, keys, open_locals, whole=whole)
        for expr in read:
            self._read(expr, open_locals)

    def _loop(
        self, local: str, items: Expr, body: Collection[Expr | str], open_locals: tuple[str, ...]
    ) -> Iterator[tuple[str, ...]]:
        """Binds the loop's variable to each item in turn or, if they cannot be computed, leaves it open."""
        self._read(items, open_locals)
        names = {part for part in body if isinstance(part, str)}
        names |= {each.value for part in body if isinstance(part, Expr) for each in part.walk() if each.op == "var"}
        if names.isdisjoint(self._shared):
            return
        if not self._is_fixed(items, open_locals):
            yield (*open_locals, local)
            return
        for values in self._value(items):
            for item in values:
                self._frame.locals[local] = item
                yield open_locals
        self._frame.locals.pop(local, None)

    def _place(self, expr: Expr) -> tuple[str, tuple[Expr, ...]] | None:
        """The shared variable and the keys, if `expr` is `variable[key]...[key]`."""
        if expr.op == "var":
            return (expr.value, ()) if expr.value in self._shared else None
        if expr.op in ("lookup", "unwrap") and (holder := self._place(expr.args[0])):
            return holder[0], (*holder[1], *expr.args[1:])
        return None

    def _want(self, variable: str, keys: tuple[Expr, ...], open_locals: tuple[str, ...], *, whole: bool) -> None:
        for key in keys:
            self._read(key, open_locals)
        path: list[Any] = [variable]
        for key in keys:
            if not self._is_fixed(key, open_locals):
                whole = True
                break
            if not (found := self._value(key)):  # the call cannot get past this key, or its result is still to come
                whole = False
                break
            path += found
        tree: Wanted = self.wanted
        for step in path[:-1]:
            tree = None if tree is None else tree.setdefault(step, {})
        if tree is not None:
            tree[path[-1]] = None if whole else tree.get(path[-1], {})

    def _is_fixed(self, expr: Expr, open_locals: tuple[str, ...]) -> bool:
        return not any(
            part.op in ("fact", "used")
            or (part.op == "var" and part.value in self._changing)
            or (part.op == "local" and part.value in open_locals)
            for part in expr.walk()
        )

    def _value(self, expr: Expr) -> list[Any]:
        """The value, as a list of one, or of none if it has none."""
        if self._has_result or all(part.op != "result" for part in expr.walk()):
            with suppress(*FAILURES):
                return [compile_expr(expr)(self._frame)]
        return []


def _is_keyed(holder: Expr) -> bool:
    kind = holder.type
    return isinstance(kind, DictOf) or (isinstance(kind, SetOf) and widened(present(kind.item)) in _SPELT_ONE_WAY)
