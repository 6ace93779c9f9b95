"""Reads a policy file into the intermediate form, or refuses it with file, line and a suggestion."""

import os
from dataclasses import replace
from pathlib import Path

from endstop.core.codec import digest
from endstop.core.errors import PolicyError
from endstop.core.results import TOOL_EFFECTS
from endstop.policy.checker import Checker, Names, Signature
from endstop.policy.declarations import Declarations, entries_of
from endstop.policy.document import Document, Node, read_text
from endstop.policy.evaluate import FAILURES, constant
from endstop.policy.filters import read_filter
from endstop.policy.frame_section import FrameSection
from endstop.policy.frames import CURRENT, current_variable, enforced
from endstop.policy.ir import Expr, Policy, Property, Rule, Statement, ToolRules, Variable
from endstop.policy.statements import check_block
from endstop.policy.syntax import Invalid, parse_declaration, parse_expression, parse_statements
from endstop.policy.types import DECLARABLE, DURATION

FORMAT = "1"

_KEYS = ("endstop", "name", "types", "context", "state", "shared", "define", "tools", "others", "error_prefix")
_TOOL_KEYS = ("effect", "args", "returns", "require", "approve", "ensure", "after", "errors")


def load_policy(path: str | os.PathLike[str]) -> Policy:
    return parse_policy(read_text(Path(path)), path=os.fspath(path))


def parse_policy(source: str, *, path: str = "<policy>") -> Policy:
    """`path` is only for error messages."""
    source = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    try:
        return _Loader(Document(source, path)).policy(source)
    except RecursionError:  # several kinds of nesting together, each within its own limit
        raise PolicyError(f"{path}: its types or rules are nested too deeply. Simplify them.") from None


class _Loader(Declarations):
    def __init__(self, document: Document) -> None:
        version = document.root.entries().get("endstop")
        if version is None:
            raise document.root.error(f"a policy begins with `endstop: {FORMAT}`, its format version")
        if version.text() != FORMAT:
            advice = "Upgrade Endstop" if version.text().isdecimal() else f"Write `endstop: {FORMAT}`"
            raise version.error(f"this Endstop reads policy format {FORMAT}, not {version.text()!r}. {advice}")
        super().__init__(document, document.root.entries((*_KEYS, "finish", "prove", "guards", "frames")))

    def policy(self, source: str) -> Policy:
        top = self.top
        if "name" not in top or not top["name"].text().strip():
            raise top.get("name", top["endstop"]).error("a policy needs a name, as in `name: refunds`")
        for name, node in self.declared_records.items():
            if not name.isidentifier() or name in DECLARABLE:
                raise node.error(f"{name!r} cannot name a type. Use a new name, such as `Order`")
            self.record(name)
        shared_section = top["shared"].entries(("key", "state")) if "shared" in top else {}
        context = self.variables(entries_of(top, "context"), needs_start=False)
        state = self.variables(entries_of(top, "state"), needs_start=True)
        shared = self.variables(entries_of(shared_section, "state"), needs_start=True)
        tools = entries_of(top, "tools")
        writable = [*state, *shared]
        if section := FrameSection(top["frames"], tools) if "frames" in top else None:
            self.claim_name(CURRENT, top["frames"])
            state |= self.variables(section.locals, needs_start=True) | {CURRENT: current_variable(section.frames)}
            tools, writable = tools | section.boundaries, [*writable, *section.locals]
        kinds = {name: variable.type for name, variable in (context | state | shared).items()}
        names = Names(kinds, self.defines(), {name: self.signature(node) for name, node in tools.items()})
        self.check_defines(names)
        entries = {name: self.tool(node, replace(names, tool=name), writable) for name, node in tools.items()}
        finish = self.rules(entries_of(top, "finish"), names)
        properties = tuple(self.claim(node, names) for node in entries_of(top, "prove").values())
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
            defines=names.defines,
            guards=tuple(read_filter(node, tools) for node in entries_of(top, "guards").values()),
        )
        if section is None:
            return policy
        # A boundary changes nothing in the world, so a crash leaves no doubt about it.
        entries |= {name: replace(entries[name], effect="read") for name in section.boundaries}
        section.check_reach(policy := replace(policy, tools=entries, frames=section.frames))
        return enforced(policy)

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

    def signature(self, node: Node) -> Signature:
        entry = node.entries(_TOOL_KEYS)
        args = {name: self.type(kind) for name, kind in entries_of(entry, "args").items()}
        returns = self.type(entry["returns"]) if "returns" in entry else None
        return Signature(args, returns, tuple(entries_of(entry, "approve")))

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
            require=self.rules(entries_of(entry, "require"), names),
            approve=self.rules(entries_of(entry, "approve"), names),
            ensure=self.rules(entries_of(entry, "ensure"), later),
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
