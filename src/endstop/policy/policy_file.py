"""Reads one file of a policy. It sees the names of the files that it includes, and its own win over theirs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from endstop.core.results import TOOL_EFFECTS, ToolEffect
from endstop.policy.checker import Checker
from endstop.policy.declarations import Declarations, entries_of
from endstop.policy.document import Document, Node
from endstop.policy.evaluate import FAILURES, constant
from endstop.policy.frame_section import FrameSection
from endstop.policy.frames import CURRENT, current_variable
from endstop.policy.guard_section import read_filter
from endstop.policy.ir import Definition, Expr, Fact, Limit, Property, Rule, Statement, ToolRules, Tracker, Variable
from endstop.policy.limits import LimitReader, check_fixed
from endstop.policy.merging import Entry, Others
from endstop.policy.names import RESERVED_CALLS, LimitKey, Names, NodeCount, Signature
from endstop.policy.signatures import Signatures
from endstop.policy.statements import check_block
from endstop.policy.syntax import Invalid, parse_declaration, parse_expression, parse_statements, source_of
from endstop.policy.types import DECLARABLE
from endstop.policy.wildcards import is_pattern

FORMAT = "1"
KEYS = (
    *("endstop", "name", "include", "types", "context", "state", "shared", "facts", "define", "tools", "every"),
    *("limits", "others", "error_prefix", "finish", "prove", "guards", "frames", "tests"),
)
TOOL_KEYS = ("effect", "args", "returns", "require", "approve", "before", "ensure", "after", "errors")
EVERY_KEYS = ("require", "approve", "before")

T = TypeVar("T")


class PolicyFile(Declarations):
    """One file of a policy.

    Making one reads its declarations. `check` reads its rules, once the signatures of all the files are known.
    """

    def __init__(
        self, document: Document, includes: Sequence[PolicyFile], earlier: Sequence[PolicyFile], *, is_top: bool
    ) -> None:
        super().__init__(document, _sections(document))
        top, self.includes = self.top, includes
        self.visible: list[PolicyFile] = [*dict.fromkeys(seen for file in includes for seen in file.visible), self]
        self.name = top["name"].text()
        namesakes = sum(file.name == self.name for file in earlier)
        self.prefix = "" if is_top else f"{self.name}#{namesakes + 1}/" if namesakes else f"{self.name}/"
        self.others: Others | None = top["others"].choice(("deny", "ask", "allow")) if "others" in top else None
        self.error_prefix = top["error_prefix"].text() if "error_prefix" in top else ""
        self._read_types()
        self.tool_nodes = entries_of(top, "tools")
        self.frames: FrameSection | None = None
        if "frames" in top:
            if not is_top:
                raise top["frames"].error("an included file cannot have `frames`. Move them to the top file")
            listed = {name: node for file in self.visible for name, node in file.tool_nodes.items()}
            self.frames = FrameSection(top["frames"], listed)
            self.tool_nodes |= self.frames.boundaries
        self._read_variables(earlier)
        self.facts = {name: self._fact(node) for name, node in entries_of(top, "facts").items()}
        self.signatures = {name: self._signature(node) for name, node in self.tool_nodes.items()}
        self.effects: dict[str, ToolEffect] = {
            name: entry["effect"].choice(TOOL_EFFECTS)
            for name, node in self.tool_nodes.items()
            if "effect" in (entry := node.entries())
        }

    def _read_types(self) -> None:
        self.imported_records = _unambiguous({**file.imported_records, **file.records} for file in self.includes)
        for name, node in self.declared_records.items():
            if not name.isidentifier() or name in DECLARABLE:
                raise node.error(f"{name!r} cannot name a type. Use a new name, such as `Order`")
            self.record(name)

    def _read_variables(self, earlier: Sequence[PolicyFile]) -> None:
        """`own` maps each name in this file to its variable, whose name is unique in the whole policy."""
        top = self.top
        self._shared_section = top["shared"].entries(("key", "state")) if "shared" in top else {}
        self.context = self._variables(entries_of(top, "context"), needs_start=False)
        state = self._variables(entries_of(top, "state"), needs_start=True)
        self.shared = self._variables(entries_of(self._shared_section, "state"), needs_start=True)
        self._writable = [*state, *self.shared]
        changing = {name for file in earlier for name in (*file.state, *file.shared)}
        taken = changing | {name for file in earlier for name in file.context}
        fixed = [*(name for name in self.context if name in changing), *(name for name in self.shared if name in taken)]
        if self.frames:
            self.claim_name(CURRENT, top["frames"])
            local = self._variables(self.frames.locals, needs_start=True)
            self._writable += local
            state |= local | {CURRENT: current_variable(self.frames.frames)}
            fixed += [name for name in (*local, CURRENT) if name in taken]
        for name in fixed:
            raise self.taken[name].error(f"another file of this policy has a variable {name}. Rename one")
        for name in taken & state.keys():
            state[name] = replace(state[name], name=f"{self.prefix or f'{self.name}:'}{name}")
        self.state: dict[str, Variable] = {variable.name: variable for variable in state.values()}
        self.own = self.context | state | self.shared

    def _variables(self, section: dict[str, Node], *, needs_start: bool) -> dict[str, Variable]:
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

    def _fact(self, node: Node) -> Fact:
        self.claim_name(node.key, node)
        entry = node.entries(("args", "returns"))
        if node.key in RESERVED_CALLS:
            raise node.error(f"{node.key!r} is a built-in function. Choose another name")
        if "returns" not in entry:
            raise node.error(f"the fact {node.key} needs the type that it `returns`, as in `{{returns: bool}}`")
        args = {name: self.type(kind) for name, kind in entries_of(entry, "args").items()}
        return Fact(node.key, args, self.type(entry["returns"]))

    def _signature(self, node: Node) -> Signature:
        entry = node.entries(TOOL_KEYS)
        args = {name: self.type(kind) for name, kind in entries_of(entry, "args").items()}
        return Signature(args, self.type(entry["returns"]) if "returns" in entry else None)

    def check(self, tools: Signatures, trackers: dict[Tracker, None], tally: NodeCount) -> None:
        """Read the rules. The history that they use is added to `trackers`."""
        top, self.tools = self.top, tools
        self.names = names = self._names(tools, tally)
        self.limits: list[Limit] = []
        limiting = self._read_limits(tools)
        self.names = names = replace(self.names, limits={**self._imported_limits(), **self._limit_keys})
        self.check_defines(names, self._defines)
        self.entries = [self._every(top["every"])] if "every" in top else []
        self.entries += [*(self._tool(node) for node in self.tool_nodes.values()), *limiting]
        self.finish = self._rules(entries_of(top, "finish"), names)
        self.counts_calls = bool(names.trackers or self.limits) or any(
            entry.rules.after or entry.rules.ensure for entry in self.entries
        )
        roles = {rule.name for file in self.visible for entry in file.entries for rule in entry.rules.approve}
        roles |= {"operator" for file in self.visible if file.others == "ask"}
        self.properties = [self._property(node, roles) for node in entries_of(top, "prove").values()]
        self.shared_key = self._shared_key() if "shared" in top else None
        self.guards = [read_filter(node, tools) for node in entries_of(top, "guards").values()]
        for name in self.frames.listed if self.frames else ():
            tools.get(name)
        trackers |= names.trackers

    def _names(self, tools: Signatures, tally: NodeCount) -> Names:
        self._defines = self.defines()
        outer = [file.names for file in self.includes]

        def imported(mappings: Iterable[Mapping[str, T]]) -> dict[str, T]:
            return {name: each for name, each in _unambiguous(mappings).items() if name not in self.taken}

        variables = imported(
            {name: (each.stored(name), each.variables[name]) for name in each.variables} for each in outer
        )
        variables |= {name: (variable.name, variable.type) for name, variable in self.own.items()}
        defines = imported(each.defines for each in outer)
        return Names(
            variables={name: kind for name, (_, kind) in variables.items()},
            renamed={name: stored for name, (stored, _) in variables.items() if stored != name},
            defines=defines | self._defines,
            homes={name: each.homes.get(name, each) for each in outer for name in each.defines if name in defines},
            facts=imported(each.facts for each in outer) | self.facts,
            tools=tools,
            tally=tally,
        )

    def _read_limits(self, tools: Signatures) -> list[Entry]:
        context = [name for file in self.visible for name in file.context]
        self._limit_keys: dict[str, LimitKey] = {}
        entries = []
        for name, node in entries_of(self.top, "limits").items():
            reader = LimitReader(node, self.names, tools, context, self.prefix)
            self.limits.append(limit := reader.limit)
            entries += [Entry(rules, self.document.path) for rules in reader.entries]
            by_args = any(part.op == "arg" for part in reader.entries[0].charges[0].key.walk())
            per = Definition((), reader.per, node.line) if reader.per else None
            self._limit_keys[name] = LimitKey(limit, per, by_args, self.names)
        return entries

    def _imported_limits(self) -> dict[str, LimitKey]:
        found = _unambiguous(file.names.limits for file in self.includes)
        return found | {key.limit.name: key for file in self.visible[:-1] for key in file._limit_keys.values()}

    def _every(self, node: Node) -> Entry:
        rules = self._tool_rules("*", node.entries(EVERY_KEYS), self.names, Signature({}))
        return Entry(replace(rules, listed=False), self.document.path)

    def _tool(self, node: Node) -> Entry:
        name, names = node.key, replace(self.names, tool=node.key)
        rules = replace(self._tool_rules(name, node.entries(), names, names.tools[name]), line=node.line)
        effect = self.effects.get(name)
        # An entry with no `effect` stands for a write, and a file that includes this one cannot make it less.
        covering = self.tools.covering(name)
        if not (effect or is_pattern(name) or any(of in file.effects for file in self.visible for of in covering)):
            effect = "write"
        return Entry(rules, self.document.path, effect)

    def _tool_rules(self, name: str, entry: dict[str, Node], names: Names, signature: Signature) -> ToolRules:
        later = replace(names, has_result=True, has_totals=False)
        return ToolRules(
            name=name,
            effect="write",
            args=signature.args,
            returns=signature.returns,
            require=self._rules(entries_of(entry, "require"), names),
            approve=self._rules(entries_of(entry, "approve"), names),
            ensure=self._rules(entries_of(entry, "ensure"), later),
            before=self._block(entry.get("before"), names),
            after=self._block(entry.get("after"), later),
            errors=entry["errors"].choice(("failed", "doubt")) if "errors" in entry else "failed",
            trusts_errors="errors" in entry and entry["errors"].choice(("failed", "doubt")) == "failed",
        )

    def _block(self, node: Node | None, names: Names) -> tuple[Statement, ...]:
        if node is None:
            return ()
        with node.reading() as text:
            return check_block(
                parse_statements(text), replace(names, has_facts=False, has_totals=False), self._writable
            )

    def _rules(self, section: dict[str, Node], names: Names) -> tuple[Rule, ...]:
        found = []
        for name, node in section.items():
            parts = node.entries(("check", "say")) if node.is_mapping else {"check": node}
            if "check" not in parts:
                raise node.error(f"the rule {name!r} needs a `check`")
            say = parts["say"].text().strip() if "say" in parts else ""
            found.append(Rule(name, *self.condition(parts["check"], names), say, node.line, self._included_path))
        return tuple(found)

    @property
    def _included_path(self) -> str:
        return self.document.path if self.prefix else ""

    def _shared_key(self) -> Expr:
        if "key" not in self._shared_section:
            raise self.top["shared"].error("`shared` needs a `key`: an expression over `context`, such as `customer`")
        context = {name: each.type for file in self.visible for name, each in file.context.items()}
        with self._shared_section["key"].reading() as text:
            self.shared_key_text = source_of(written := parse_expression(text))
            key = Checker().check(written, replace(self.names, variables=context, has_time=False))
            return check_fixed(key, context, "a key", "`context`")

    def _property(self, node: Node, roles: set[str]) -> Property:
        parts = node.entries(("always", "possible", "whenever"))
        if set(parts) not in ({"always"}, {"possible"}, {"whenever", "always"}):
            raise node.error("a property has `always`, or `possible`, or `whenever` with `always`")
        tool = parts["whenever"].choice(self.names.tools) if "whenever" in parts else ""
        self.names.tools.get(tool)
        visible = replace(self.names, tool=tool, has_approvals=bool(tool), roles=roles, is_property=True)
        check, text = self.condition(parts.get("always") or parts["possible"], visible)
        kind = "always" if "always" in parts else "possible"
        return Property(node.key, kind, check, text, tool, node.line, self._included_path)  # type: ignore[arg-type]


def _sections(document: Document) -> dict[str, Node]:
    version = document.root.entries().get("endstop")
    if version is None:
        raise document.root.error(f"a policy begins with `endstop: {FORMAT}`, its format version")
    if version.text() != FORMAT:
        advice = "Upgrade Endstop" if version.text().isdecimal() else f"Write `endstop: {FORMAT}`"
        raise version.error(f"this Endstop reads policy format {FORMAT}, not {version.text()!r}. {advice}")
    top = document.root.entries(KEYS)
    if "name" not in top or not top["name"].text().strip():
        raise top.get("name", version).error("a policy needs a name, as in `name: refunds`")
    return top


def _unambiguous(mappings: Iterable[Mapping[str, T]]) -> dict[str, T]:
    """The names that mean one thing in all the mappings that have them."""
    found: dict[str, list[T]] = {}
    for mapping in mappings:
        for name, each in mapping.items():
            found.setdefault(name, []).append(each)
    return {name: first for name, (first, *rest) in found.items() if all(each == first for each in rest)}
