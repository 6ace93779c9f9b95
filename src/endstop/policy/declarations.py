"""Types, names, definitions and conditions, as every file in the policy's language declares them."""

import ast
import keyword
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from endstop.core.errors import suggestion
from endstop.policy.checker import CALLABLE, RESERVED, Checker, Definition, Names
from endstop.policy.document import Document, Node
from endstop.policy.ir import Expr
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
        self.sizes: dict[str, int] = {}
        self.depths: dict[str, int] = {}
        self.opening: list[str] = []
        self.taken: dict[str, Node] = {}

    def record(self, name: str) -> Record | None:
        if name not in self.declared_records:
            return None
        if name in self.opening or len(self.opening) > 20:
            raise Invalid(f"a type cannot hold itself, or be over 20 deep: {' -> '.join([*self.opening, name])}")
        if name not in self.records:
            declared = self.declared_records[name].entries()
            self.sizes[name] = len(declared)
            self.opening.append(name)
            fields = sorted((field, self.type(node)) for field, node in declared.items())
            self.depths[name] = 1 + max((self.depth(kind) for _, kind in fields), default=0)
            self.records[self.opening.pop()] = Record(tuple(fields), name)
        if self.opening:
            self.sizes[self.opening[-1]] += self.sizes[name]
            if self.sizes[self.opening[-1]] > MAX_FIELDS:
                raise Invalid(f"{self.opening[-1]} has more than {MAX_FIELDS} fields, nested ones included")
        return self.records[name]

    def type(self, node: Node) -> Type:
        if node.is_mapping:
            raise node.error(f"{node.key} needs a type's name. Declare the record under `types`")
        with node.reading() as text:
            return self.declared(parse_expression(text))

    def declared(self, written: ast.expr) -> Type:
        brackets = sum(isinstance(node, ast.Subscript) for node in ast.walk(written))
        if brackets <= MAX_BRACKETS:
            kind = read_type(written, self.record, list(self.declared_records))
            if self.depth(kind) <= MAX_TYPE_DEPTH:
                return kind
        raise Invalid(f"this type is over {MAX_BRACKETS} brackets deep, or {MAX_TYPE_DEPTH} with its records")

    def depth(self, kind: Type) -> int:
        if isinstance(kind, Maybe | ListOf | SetOf | DictOf):
            return self.depth(kind.item) + (not isinstance(kind, Maybe))
        return self.depths[kind.name] if isinstance(kind, Record) else 0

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
            if name in CALLABLE and bracket:
                raise node.error(f"{name!r} is a built-in function. Choose another name")
            self.claim_name(name, node)
            with node.reading() as text:
                found[name] = Definition(parameters, parse_expression(text), node.line)
        return found

    def check_defines(self, names: Names) -> None:
        """A definition's types depend on its caller, but a wrong name or a cycle is wrong even if nobody calls it."""
        known = {*names.variables, *names.defines, *names.tools, *RESERVED, *CALLABLE}
        uses: dict[str, set[str]] = {}
        mentions: dict[str, set[str]] = {}
        for name, definition in names.defines.items():
            mentioned = [node for node in ast.walk(definition.body) if isinstance(node, ast.Name)]
            bound = {*definition.parameters, *(node.id for node in mentioned if isinstance(node.ctx, ast.Store))}
            free = mentions[name] = {node.id for node in mentioned} - bound
            for unknown in sorted(free - known):
                raise self.taken[name].error(f"unknown name {unknown!r}. {suggestion(unknown, known | bound)}")
            uses[name] = (free & set(names.defines)) - {*names.tools, *CALLABLE}
        try:
            TopologicalSorter(uses).prepare()
        except CycleError as error:
            cycle = error.args[1]
            raise self.taken[cycle[0]].error(f"a definition cannot recurse: {' -> '.join(cycle)}") from None
        self.check_closed_defines(mentions, replace(names, trackers={}))

    def check_closed_defines(self, mentions: dict[str, set[str]], names: Names) -> None:
        """Those that take nothing from a caller have one type, so they can be checked in full."""
        needs_caller = {"args", "result", "approved"}
        for _ in range(MAX_NESTING):  # a longer chain of definitions cannot be inlined anyway
            needs_caller |= {name for name, mentioned in mentions.items() if not mentioned.isdisjoint(needs_caller)}
        for name, definition in names.defines.items():
            if name not in needs_caller and not definition.parameters:
                with self.taken[name].reading():
                    Checker().check(definition.body, names)

    def condition(self, node: Node, names: Names) -> tuple[Expr, str]:
        with node.reading() as text:
            return Checker().expect(parse_expression(text), names, BOOL), " ".join(text.split())
