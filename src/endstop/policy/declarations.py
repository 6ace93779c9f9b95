"""Types, names, definitions and conditions, as every file in the policy's language declares them."""

import ast
import keyword
from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from endstop.core.errors import PolicyError, suggestion
from endstop.policy.checker import Checker
from endstop.policy.document import Document, Node
from endstop.policy.ir import Definition, Expr
from endstop.policy.lints import comparison_warnings, impossible_comparisons
from endstop.policy.names import CALLABLE, RESERVED, RESERVED_CALLS, Names
from endstop.policy.syntax import MAX_NESTING, Invalid, parse_expression, read_type
from endstop.policy.types import BOOL, DictOf, ListOf, Maybe, Record, SetOf, Type

MAX_FIELDS = 5_000
MAX_BRACKETS = 10
MAX_TYPE_DEPTH = 30


def entries_of(section: dict[str, Node], key: str) -> dict[str, Node]:
    return section[key].entries() if key in section else {}


class Declarations:
    """The base of a file's loader. `top` holds the file's sections, of which this reads `types` and `define`."""

    def __init__(self, document: Document, top: dict[str, Node]) -> None:
        self.document, self.top = document, top
        self.declared_records = entries_of(self.top, "types")
        self.records: dict[str, Record] = {}
        self.imported_records: Mapping[str, Record] = {}
        self.measures: dict[int, tuple[Record, int, int]] = {}
        self.opening: list[str] = []
        self.taken: dict[str, Node] = {}
        self.doubts: list[PolicyError] = []  # likely mistakes, which are warned of

    def record(self, name: str) -> Record | None:
        if name not in self.declared_records:
            return self.imported_records.get(name)
        if name in self.opening or len(self.opening) > 20:
            raise Invalid(f"a type cannot hold itself, or be over 20 deep: {' -> '.join([*self.opening, name])}")
        if name not in self.records:
            declared = self.declared_records[name].entries()
            self.opening.append(name)
            fields = sorted((field, self.type(node)) for field, node in declared.items())
            self.records[self.opening.pop()] = Record(tuple(fields), name)
            if self.measure(self.records[name])[0] > MAX_FIELDS:
                raise self.declared_records[name].error(
                    f"{name} has more than {MAX_FIELDS} fields, nested ones included"
                )
        return self.records[name]

    def type(self, node: Node) -> Type:
        if node.is_mapping:
            raise node.error(f"{node.key} needs a type's name. Declare the record under `types`")
        with node.reading() as text:
            return self.declared(parse_expression(text))

    def declared(self, written: ast.expr) -> Type:
        brackets = sum(isinstance(node, ast.Subscript) for node in ast.walk(written))
        if brackets <= MAX_BRACKETS:
            kind = read_type(written, self.record, [*self.declared_records, *self.imported_records])
            if self.measure(kind)[1] <= MAX_TYPE_DEPTH:
                return kind
        raise Invalid(f"this type is over {MAX_BRACKETS} brackets deep, or {MAX_TYPE_DEPTH} with its records")

    def measure(self, kind: Type) -> tuple[int, int]:
        """How many fields a type has, nested ones included, and how deep it is."""
        if isinstance(kind, Maybe | ListOf | SetOf | DictOf):
            size, depth = self.measure(kind.item)
            return size, depth + (not isinstance(kind, Maybe))
        if not isinstance(kind, Record):
            return 0, 0
        if id(kind) not in self.measures:
            parts = [self.measure(item) for _, item in kind.fields]
            self.measures[id(kind)] = kind, sum(1 + s for s, _ in parts), 1 + max((d for _, d in parts), default=0)
        return self.measures[id(kind)][1:]

    def claim_name(self, name: str, node: Node) -> None:
        if not name.isidentifier() or keyword.iskeyword(name) or name in RESERVED:
            raise node.error(f"{name!r} cannot be a name. Use letters, digits and _, and no word of the language")
        if name in self.taken:
            raise node.error(f"{name!r} is already declared on line {self.taken[name].line}. Rename one")
        self.taken[name] = node

    def defines(self) -> dict[str, Definition]:
        found = {}
        for head, node in entries_of(self.top, "define").items():
            name, bracket, rest = (part.strip() for part in head.partition("("))
            parameters = tuple(part.strip() for part in rest.removesuffix(")").split(",") if part.strip())
            fresh = {each for each in parameters if each.isidentifier() and each not in RESERVED}
            if len(fresh) < len(parameters) or (bracket and not rest.endswith(")")):
                raise node.error("a definition is `name: EXPR`, or `name(a, b): EXPR` with distinct new names")
            if name in RESERVED_CALLS and bracket:
                raise node.error(f"{name!r} is a built-in function. Choose another name")
            self.claim_name(name, node)
            with node.reading() as text:
                found[name] = Definition(parameters, parse_expression(text), node.line)
        return found

    def check_defines(self, names: Names, own: Mapping[str, Definition] | None = None) -> None:
        """Refuse a definition with an unknown name or a cycle.

        A definition's types depend on its caller, but a wrong name or a cycle is wrong even if nobody calls it.
        """
        own = names.defines if own is None else own
        known = {*names.variables, *names.defines, *names.facts, *names.tools, *RESERVED, *CALLABLE}
        builtin = {name for name in CALLABLE if name not in own or not own[name].parameters}
        uses: dict[str, set[str]] = {}
        mentions: dict[str, set[str]] = {}
        for name, definition in names.defines.items():
            mentioned = [node for node in ast.walk(definition.body) if isinstance(node, ast.Name)]
            bound = {*definition.parameters, *(node.id for node in mentioned if isinstance(node.ctx, ast.Store))}
            free = mentions[name] = {node.id for node in mentioned} - bound
            if name not in own:
                continue
            for unknown in sorted(each for each in free - known if each not in names.tools):
                raise self.taken[name].error(f"unknown name {unknown!r}. {suggestion(unknown, known | bound)}")
            uses[name] = (free & set(own)) - {*names.tools, *builtin}
        try:
            TopologicalSorter(uses).prepare()
        except CycleError as error:
            cycle = error.args[1]
            raise self.taken[cycle[0]].error(f"a definition cannot recurse: {' -> '.join(cycle)}") from None
        self.check_closed_defines(mentions, own, replace(names, trackers={}))

    def check_closed_defines(self, mentions: dict[str, set[str]], own: Mapping[str, Definition], names: Names) -> None:
        """Type-check the definitions that take nothing from a caller, and so have one type."""
        needs_caller = {"args", "result", "approved", "used"}
        for _ in range(MAX_NESTING):  # a longer chain of definitions cannot be inlined anyway
            needs_caller |= {name for name, mentioned in mentions.items() if not mentioned.isdisjoint(needs_caller)}
        for name, definition in own.items():
            if name not in needs_caller and not definition.parameters:
                with self.taken[name].reading():
                    Checker().check(definition.body, names)

    def condition(self, node: Node, names: Names) -> tuple[Expr, str]:
        with node.reading() as text:
            check = Checker().expect(parse_expression(text), names, BOOL)
            for mistake in impossible_comparisons(check):
                raise Invalid(mistake)
        self.doubts += map(node.error, comparison_warnings(check))
        return check, " ".join(text.split())
