"""Reads an entry of `limits`, and compiles it to ordinary rules over `used`."""

import ast
from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta
from functools import reduce

from endstop.core.errors import suggestion
from endstop.policy import operators as ops
from endstop.policy.checker import Checker
from endstop.policy.document import Node
from endstop.policy.evaluate import FAILURES, constant
from endstop.policy.ir import Expr, Limit, Rule, ToolRules, Use
from endstop.policy.names import Names, Signature
from endstop.policy.signatures import Signatures
from endstop.policy.syntax import Invalid, parse_expression, source_of
from endstop.policy.types import BOOL, DECIMAL, DURATION, INT, present
from endstop.policy.wildcards import covers, overlap

KEYS = ("sum", "count", "per", "within", "each", "zone", "max", "ask", "was", "say")
MAX_WINDOW = timedelta(days=36_500)

_ZERO, _ONE = Expr("const", INT, value=0), Expr("const", INT, value=1)
_CHANGING = ("now", "actor", "history", "said", "fact", "used")


def check_fixed(expr: Expr, context: Collection[str], what: str, over: str) -> Expr:
    """Refuses an expression whose value could change during a run."""
    if any(part.op in _CHANGING or (part.op == "var" and part.value not in context) for part in expr.walk()):
        raise Invalid(f"{what} is an expression over {over} alone")
    if expr.type == DURATION:
        raise Invalid(f"a duration cannot be {what}")
    return expr


class LimitReader:
    """Reads one limit, and gives the rules that it adds to each tool.

    `prefix` keeps the totals of an included file apart from those of others with the same name.
    """

    def __init__(self, node: Node, names: Names, tools: Signatures, context: Collection[str], prefix: str) -> None:
        self._node, self._names, self._tools, self._context = node, names, tools, context
        self._entry = entry = node.entries(KEYS)
        if ("sum" in entry) == ("count" in entry) or "max" not in entry:
            raise node.error(f"the limit {node.key!r} needs a `max`, and either `sum: tool.arg` or `count: tool`")
        if "within" in entry and "each" in entry:
            raise entry["each"].error("a limit has a rolling window (`within`) or a calendar one (`each`), not both")
        if "zone" in entry and "each" not in entry:
            raise entry["zone"].error("`zone` says when a day begins, so it needs `each: day`, `week` or `month`")
        self.per: ast.expr | None = None
        if "per" in entry:
            with entry["per"].reading() as text:
                self.per = parse_expression(text)
        self.limit = self._limit(prefix)
        self.entries = [self._tool_rules(tool) for tool in dict.fromkeys(tool for tool, _ in self.limit.sources)]

    def _limit(self, prefix: str) -> Limit:
        entry, node = self._entry, self._node
        said = {key: " ".join(each.text().split()) for key, each in entry.items() if key not in ("sum", "count")}
        for key in (key for key, text in said.items() if not text):
            raise entry[key].error(f"`{key}` is empty. Give it a value, or remove it")
        sources = self._sources()
        with entry["max"].reading() as text:
            most = Checker().expect(parse_expression(text), self._names, DECIMAL)
            check_fixed(most, self._context, "`max`", "`context`")
        if "zone" in entry:
            with entry["zone"].reading():
                ops.check_zone(said["zone"])
        counted = ", ".join(f"{tool}.{arg}" if arg else tool for tool, arg in sources)
        words = [f"the {'sum' if 'sum' in entry else 'count'} of {counted}"]
        words += [f"{key} {said[key]}" for key in ("per", "within", "each") if key in said]
        return Limit(
            name=prefix + node.key,
            rule=node.key,
            kind="sum" if "sum" in entry else "count",
            sources=sources,
            per=source_of(self.per) if self.per else "",
            within=self._window(entry["within"]) if "within" in entry else None,
            each=entry["each"].choice(("day", "week", "month")) if "each" in entry else "",
            zone=said.get("zone", "UTC"),
            max=replace(most, label="max"),
            ask=said.get("ask", ""),
            was=prefix + said["was"] if "was" in said else "",
            text=f"{' '.join(words)} is at most {said['max']}",
            line=node.line,
        )

    def _sources(self) -> tuple[tuple[str, str], ...]:
        """What it counts. No call is counted twice, and none has two amounts from different patterns."""
        is_sum = "sum" in self._entry
        found: dict[tuple[str, str], Node] = {}
        for item in self._entry["sum" if is_sum else "count"].items():
            tool, _, arg = item.text().strip().rpartition(".") if is_sum else (item.text().strip(), "", "")
            if not (tool := tool.strip("\"'")):
                raise item.error("write it as `sum: tool.arg`" if is_sum else "write it as `count: tool`")
            if not self._tools.may_match(tool):
                raise item.error(f"{tool!r} names no tool of this policy. {suggestion(tool, self._tools)}")
            found[tool, arg] = item
        kept = [a for a in found if not any(a != b and a[1] == b[1] and covers(b[0], a[0]) for b in found)]
        for a in kept:
            for b in (b for b in kept if a[0] != b[0] and overlap(a[0], b[0])):
                raise found[a].error(f"a tool could match both {a[0]} and {b[0]}. Give them a limit each")
        return tuple(kept)

    def _window(self, node: Node) -> timedelta:
        with node.reading() as text:
            length = Checker().expect(parse_expression(text), Names({}, self._names.defines, has_time=False), DURATION)
            try:
                window: timedelta = constant(length)
            except FAILURES:
                window = timedelta(0)
            if timedelta(0) < window <= MAX_WINDOW:
                return window
            raise Invalid(f"`within` is a constant above zero and up to days({MAX_WINDOW.days}), such as hours(24)")

    def _tool_rules(self, tool: str) -> ToolRules:
        limit, signature = self.limit, self._tools.common(tool)
        names = replace(self._names, tool=tool, tools={tool: signature})
        key = ops.NO_KEY
        if self.per:
            with self._entry["per"].reading():
                key = check_fixed(Checker().check(self.per, names), self._context, "`per`", "`context` and `args`")
        amounts = [self._amount(tool, arg, signature) for of, arg in limit.sources if of == tool and arg]
        amount = reduce(lambda a, b: ops.arithmetic(ast.Add(), a, b), amounts) if amounts else _ONE
        used = Expr("used", limit.type, (key,), limit.name, label=f'used("{limit.rule}")')
        fits = Expr("<=", BOOL, (ops.arithmetic(ast.Add(), used, amount), limit.max))
        say = self._entry["say"].text().strip() if "say" in self._entry else f"This would pass a limit: {limit.text}."
        path = self._node.document.path if limit.name != limit.rule else ""

        def rule(name: str, check: Expr, text: str, say: str) -> Rule:
            return Rule(name, check, text, say, limit.line, path, limit.name)

        require = [
            rule(limit.rule, Expr("<=", BOOL, (_ZERO, each)), f"0 <= {each.label}", "An amount cannot be negative.")
            for each in amounts
        ]
        require += [] if limit.ask else [rule(limit.rule, fits, limit.text, say)]
        approve = (rule(limit.ask, ops.negated(fits), limit.text, f"[{limit.rule}] {say}"),) if limit.ask else ()
        read = {part.value for each in (key, amount) for part in each.walk() if part.op == "arg"}
        args = {name: kind for name, kind in signature.args.items() if name in read}
        charges = (Use(limit.name, key, amount),)
        return ToolRules(tool, "write", args, None, tuple(require), approve, (), (), charges=charges, listed=False)

    def _amount(self, tool: str, arg: str, signature: Signature) -> Expr:
        if (kind := signature.args.get(arg)) is None or present(kind) not in (INT, DECIMAL):
            found = f"it is {kind}" if kind else f"it is not declared. {suggestion(arg, signature.args)}"
            raise self._entry["sum"].error(f"`sum` needs {arg!r} as a number in the `args` of {tool}, but {found}")
        return replace(ops.unwrapped(Expr("arg", kind, value=arg)), label=f"args.{arg}")
