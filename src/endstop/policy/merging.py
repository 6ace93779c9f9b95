"""Merges all the entries that apply to a tool: its own, those of patterns, `every` and limits, in every file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from endstop.core.results import TOOL_EFFECTS, ToolEffect
from endstop.policy.ir import Expr, Rule, ToolRules, fitted
from endstop.policy.names import Signature
from endstop.policy.syntax import Invalid
from endstop.policy.types import BOOL, Type, meet
from endstop.policy.wildcards import covers, is_pattern

Others = Literal["deny", "ask", "allow"]

_FALSE, _TRUE = Expr("const", BOOL, value=False), Expr("const", BOOL, value=True)


@dataclass(frozen=True)
class Entry:
    """Rules for the tools that `rules.name` covers, from the file `path`. `effect` is the one that it insists on."""

    rules: ToolRules
    path: str
    effect: ToolEffect | None = None


def merge_signatures(signatures: Iterable[Signature]) -> Signature:
    """The narrowest types, so that a call which fits them fits each entry's."""

    def narrowest(what: str, a: Type | None, b: Type | None) -> Type | None:
        if a and b and not meet(a, b):
            raise Invalid(f"its entries declare {what} as {a} and as {b}, and no value is both. Declare it alike")
        return meet(a, b) if a and b else a or b

    args: dict[str, Type] = {}
    returns = None
    for each in signatures:
        args |= {name: narrowest(name, args.get(name), kind) or kind for name, kind in each.args.items()}
        returns = narrowest("the result", returns, each.returns)
    return Signature(args, returns)


class Entries:
    """All the entries of a policy. `stated` holds the `others` of each file that states one."""

    def __init__(self, entries: Sequence[Entry], stated: dict[str, Others]) -> None:
        self._stated = stated
        self._by_name: dict[str, list[tuple[int, Entry]]] = {}
        self._patterns: list[tuple[int, Entry]] = []
        for at, entry in enumerate(entries):
            name = entry.rules.name
            (self._patterns if is_pattern(name) else self._by_name.setdefault(name, [])).append((at, entry))
        self.others = _strictest(stated.values()) if stated else "deny"

    def merged(self, name: str) -> ToolRules:
        """The rules for a tool. It raises `Invalid` if the entries disagree on a type."""
        matched = [(at, entry) for at, entry in self._patterns if covers(entry.rules.name, name)]
        entries = [entry for _, entry in sorted([*matched, *self._by_name.get(name, ())], key=lambda each: each[0])]
        whole = merge_signatures(Signature(entry.rules.args, entry.rules.returns) for entry in entries)
        shape = ToolRules(name, "write", whole.args, whole.returns, (), (), (), ())
        parts = [_fitted(entry.rules, shape) for entry in entries]
        listing = {entry.path for entry in entries if entry.rules.listed}
        others = _strictest(of for path, of in self._stated.items() if path not in listing) if listing else self.others
        say = f"The policy has no entry for {name[:200]!r}."
        barring = (Rule("others", _FALSE, "the policy lists this tool", say),) if others == "deny" else ()
        asking = (Rule("operator", _TRUE, "the policy does not list this tool", say),) if others == "ask" else ()
        return ToolRules(
            name=name,
            effect=max((entry.effect for entry in entries if entry.effect), key=TOOL_EFFECTS.index, default="write"),
            args=whole.args,
            returns=whole.returns,
            require=(*barring, *(rule for part in parts for rule in part.require)),
            approve=(*asking, *(rule for part in parts for rule in part.approve)),
            ensure=tuple(rule for part in parts for rule in part.ensure),
            after=tuple(statement for part in parts for statement in part.after),
            line=next((part.line for part in reversed(parts) if part.name == name and part.listed), 0),
            errors="doubt" if any(part.errors == "doubt" for part in parts) else "failed",
            before=tuple(statement for part in parts for statement in part.before),
            charges=tuple(charge for part in parts for charge in part.charges),
            listed=bool(listing),
            barred=bool(barring),
            trusts_errors=any(part.trusts_errors for part in parts) and all(part.errors == "failed" for part in parts),
        )

    def unnamed(self, name: str) -> ToolRules:
        """The rules for a tool that the policy does not name. If its patterns disagree on a type, no call fits."""
        try:
            return self.merged(name)
        except Invalid as error:
            rule = Rule("args", _FALSE, "its entries agree on their types", f"No call of this tool can fit: {error}.")
            return ToolRules(name, "write", {}, None, (rule,), (), (), (), barred=True)


def _fitted(rules: ToolRules, shape: ToolRules) -> ToolRules:
    is_alike = rules.args.items() <= shape.args.items() and rules.returns in (None, shape.returns)
    return rules if is_alike else rules.mapped(lambda expr: fitted(expr, shape))


def _strictest(stated: Iterable[Others]) -> Others:
    return min(stated, key=("deny", "ask", "allow").index, default="allow")
