"""Reads a policy file into the intermediate form, or refuses it with file, line and a suggestion."""

import ast
import keyword
import os
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from endstop.core.codec import digest
from endstop.core.errors import PolicyError, suggestion
from endstop.core.results import TOOL_EFFECTS
from endstop.policy.checker import CALLABLE, RESERVED, Checker, Definition, Names, Signature
from endstop.policy.document import Document, Node, read_text
from endstop.policy.evaluate import FAILURES, constant
from endstop.policy.filters import read_filter
from endstop.policy.frame_section import FrameSection
from endstop.policy.frames import CURRENT, current_variable, enforced
from endstop.policy.ir import Expr, Policy, Property, Rule, Statement, ToolRules, Variable
from endstop.policy.statements import check_block
from endstop.policy.syntax import MAX_NESTING, Invalid, parse_declaration, parse_expression, parse_statements, read_type
from endstop.policy.types import BOOL, DECLARABLE, DURATION, DictOf, ListOf, Maybe, Record, SetOf, Type

FORMAT = "1"
MAX_FIELDS = 5_000
MAX_BRACKETS = 10
MAX_TYPE_DEPTH = 30

_KEYS = ("endstop", "name", "types", "context", "state", "shared", "define", "tools", "others", "error_prefix")
_TOOL_KEYS = ("effect", "args", "returns", "require", "approve", "ensure", "after", "errors")


def load_policy(path: str | os.PathLike[str]) -> Policy:
    return parse_policy(read_text(Path(path)), os.fspath(path))


def parse_policy(source: str, path: str = "<policy>") -> Policy:
    """`path` is only for error messages."""
    source = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    try:
        return _Loader(Document(source, path)).policy(source)
    except RecursionError:  # several kinds of nesting together, each within its own limit
        raise PolicyError(f"{path}: its types or rules are nested too deeply. Simplify them.") from None


def _entries(section: dict[str, Node], key: str) -> dict[str, Node]:
    return section[key].entries() if key in section else {}


class _Loader:
    def __init__(self, document: Document) -> None:
        self.document = document
        version = document.root.entries().get("endstop")
        if version is None:
            raise document.root.error(f"a policy begins with `endstop: {FORMAT}`, its format version")
        if version.text() != FORMAT:
            advice = "Upgrade Endstop" if version.text().isdecimal() else f"Write `endstop: {FORMAT}`"
            raise version.error(f"this Endstop reads policy format {FORMAT}, not {version.text()!r}. {advice}")
        self.top = document.root.entries((*_KEYS, "finish", "prove", "guards", "frames"))
        self.declared_records = _entries(self.top, "types")
        self.records: dict[str, Record] = {}
        self.sizes: dict[str, int] = {}
        self.depths: dict[str, int] = {}
        self.opening: list[str] = []
        self.taken: dict[str, Node] = {}

    def policy(self, source: str) -> Policy:
        top = self.top
        if "name" not in top or not top["name"].text().strip():
            raise top.get("name", top["endstop"]).error("a policy needs a name, as in `name: refunds`")
        for name, node in self.declared_records.items():
            if not name.isidentifier() or name in DECLARABLE:
                raise node.error(f"{name!r} cannot name a type. Use a new name, such as `Order`")
            self.record(name)
        shared_section = top["shared"].entries(("key", "state")) if "shared" in top else {}
        context = self.variables(_entries(top, "context"), needs_start=False)
        state = self.variables(_entries(top, "state"), needs_start=True)
        shared = self.variables(_entries(shared_section, "state"), needs_start=True)
        tools = _entries(top, "tools")
        writable = [*state, *shared]
        if section := FrameSection(top["frames"], tools) if "frames" in top else None:
            self.claim_name(CURRENT, top["frames"])
            state |= self.variables(section.locals, needs_start=True) | {CURRENT: current_variable(section.frames)}
            tools, writable = tools | section.boundaries, [*writable, *section.locals]
        kinds = {name: variable.type for name, variable in (context | state | shared).items()}
        names = Names(kinds, self.defines(), {name: self.signature(node) for name, node in tools.items()})
        self.check_defines(names)
        entries = {name: self.tool(node, replace(names, tool=name), writable) for name, node in tools.items()}
        finish = self.rules(_entries(top, "finish"), names)
        properties = tuple(self.claim(node, names) for node in _entries(top, "prove").values())
        policy = Policy(
            name=top["name"].text(),
            path=self.document.path,
            source=source,
            digest=digest(source),
            context=context,
            state=state,
            shared=shared,
            shared_key=self.shared_key(shared_section, context, names) if "shared" in top else None,
            tools=entries,
            trackers=tuple(names.trackers),
            others=top["others"].choice(("deny", "ask", "allow")) if "others" in top else "deny",
            error_prefix=top["error_prefix"].text() if "error_prefix" in top else "",
            finish=finish,
            properties=properties,
            guards=tuple(read_filter(node, tools) for node in _entries(top, "guards").values()),
        )
        if section is None:
            return policy
        # A boundary changes nothing in the world, so a crash leaves no doubt about it.
        entries |= {name: replace(entries[name], effect="read") for name in section.boundaries}
        section.check_reach(policy := replace(policy, tools=entries, frames=section.frames))
        return enforced(policy)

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

    def variables(self, section: dict[str, Node], *, needs_start: bool) -> dict[str, Variable]:
        found = {}
        for name, node in section.items():
            self.claim_name(name, node)
            with node.reading() as text:
                declared, value = parse_declaration(text)
                kind = self.declared(declared)
                if value is None and needs_start:
                    raise Invalid(f"{name} needs a starting value, as in `{name}: {text} = ...`")
                start = Checker().expect(value, Names({}, has_time=False), kind) if value else None
                try:
                    if start:
                        constant(start)
                except FAILURES as error:
                    raise Invalid(f"the starting value of {name} cannot be computed: {error}") from None
                found[name] = Variable(name, kind, start)
        return found

    def defines(self) -> dict[str, Definition]:
        found = {}
        for head, node in _entries(self.top, "define").items():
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

    def signature(self, node: Node) -> Signature:
        entry = node.entries(_TOOL_KEYS)
        args = {name: self.type(kind) for name, kind in _entries(entry, "args").items()}
        returns = self.type(entry["returns"]) if "returns" in entry else None
        return Signature(args, returns, tuple(_entries(entry, "approve")))

    def tool(self, node: Node, names: Names, writable: list[str]) -> ToolRules:
        entry, later = node.entries(), replace(names, has_result=True)
        after: tuple[Statement, ...] = ()
        if "after" in entry:
            with entry["after"].reading() as text:
                after = check_block(parse_statements(text), later, writable)
        return ToolRules(
            name=node.key,
            effect=entry["effect"].choice(TOOL_EFFECTS) if "effect" in entry else "write",
            args=names.tools[node.key].args,
            returns=names.tools[node.key].returns,
            require=self.rules(_entries(entry, "require"), names),
            approve=self.rules(_entries(entry, "approve"), names),
            ensure=self.rules(_entries(entry, "ensure"), later),
            after=after,
            line=node.line,
            errors=entry["errors"].choice(("failed", "doubt")) if "errors" in entry else "failed",
        )

    def rules(self, section: dict[str, Node], names: Names) -> tuple[Rule, ...]:
        found = []
        for name, node in section.items():
            parts = node.entries(("check", "say")) if node.is_mapping else {"check": node}
            if "check" not in parts:
                raise node.error(f"the rule {name!r} needs a `check`")
            say = parts["say"].text().strip() if "say" in parts else ""
            found.append(Rule(name, *self.condition(parts["check"], names), say, node.line))
        return tuple(found)

    def condition(self, node: Node, names: Names) -> tuple[Expr, str]:
        with node.reading() as text:
            return Checker().expect(parse_expression(text), names, BOOL), " ".join(text.split())

    def shared_key(self, section: dict[str, Node], context: dict[str, Variable], names: Names) -> Expr:
        if "key" not in section:
            raise self.top["shared"].error("`shared` needs a `key`: an expression over `context`, such as `customer`")
        with section["key"].reading() as text:
            visible = Names({name: each.type for name, each in context.items()}, names.defines, has_time=False)
            key = Checker().check(parse_expression(text), visible)
            if key.type == DURATION:
                raise Invalid("a duration cannot be a key")
            return key

    def claim(self, node: Node, names: Names) -> Property:
        parts = node.entries(("always", "possible", "whenever"))
        if set(parts) not in ({"always"}, {"possible"}, {"whenever", "always"}):
            raise node.error("a property has `always`, or `possible`, or `whenever` with `always`")
        tool = parts["whenever"].choice(names.tools) if "whenever" in parts else ""
        visible = replace(names, tool=tool, has_approvals=bool(tool))
        check, text = self.condition(parts.get("always") or parts["possible"], visible)
        return Property(node.key, "always" if "always" in parts else "possible", check, text, tool, node.line)
