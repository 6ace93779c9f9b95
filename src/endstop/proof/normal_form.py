"""A policy as the prover takes it: finitely many tools, and each limit's key as a row of plain values.

The gate cannot run this form, so stories are replayed on the policy as it was loaded.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from endstop.policy import types as t
from endstop.policy.ir import Expr, Policy, Rule, ToolRules, Use, covers
from endstop.policy.wildcards import is_pattern, representatives
from endstop.proof.ir_analysis import all_nodes, rewrite

ANOTHER_TOOL = "another_tool"


def tool_names(policies: Sequence[Policy]) -> list[str]:
    """The tools that the policies name, and one stand-in for each class of the others that they can tell apart."""
    named = list(dict.fromkeys(name for policy in policies for name in policy.tools))
    read = [each.tool for policy in policies for each in policy.trackers]
    read += [claim.whenever for policy in policies for claim in policy.properties]
    patterns = [*dict.fromkeys(filter(is_pattern, [*(each for it in policies for each in it.patterns), *read]))]
    plain = next(name for at in range(len(named) + 1) if (name := f"{ANOTHER_TOOL}{at or ''}") not in named)

    def readable(name: str) -> str:
        return name if any(covers(pattern, each) for pattern in patterns for each in (name, plain)) else plain

    return list(dict.fromkeys([*named, *map(readable, representatives(patterns))]))


def with_stand_ins(policy: Policy) -> Policy:
    """The policy, with the stand-ins whose calls can matter added to its `tools`."""
    watched = [*(each.tool for each in policy.trackers), *(claim.whenever for claim in policy.properties)]

    def matters(tool: ToolRules) -> bool:
        acts = tool.listed or tool.before or tool.charges or any(covers(each, tool.name) for each in watched)
        return tool.name in policy.tools or tool.name in watched or bool(acts and (tool.listed or not tool.barred))

    tools = filter(matters, map(policy.rules_for, tool_names([policy])))
    return replace(policy, tools={tool.name: tool for tool in tools})


def normal_form(policy: Policy) -> Policy:
    """The policy as the prover takes it."""
    return with_plain_keys(with_stand_ins(policy))


def with_plain_keys(policy: Policy) -> Policy:
    """Split each limit's key into plain values.

    Each `used` has one argument for each part of its key, and each `Use` a record of them.
    """
    if not policy.limits:
        return policy
    keys: dict[str, list[Expr]] = {name: [] for name in policy.limits}
    for node in all_nodes(policy):
        if node.op == "used":
            keys[node.value] += node.args
    for use in (use for tool in policy.tools.values() for use in tool.charges):
        keys[use.limit].append(use.key)
    shapes = {name: _shape(found) if policy.limits[name].per else [] for name, found in keys.items()}

    def parts(limit: str, key: Expr) -> tuple[Expr, ...]:
        found = key.args if len(shapes[limit]) > 1 else (key,)
        return tuple(map(_as_part, found, shapes[limit]))

    def flattened(node: Expr) -> Expr | None:
        if node.op != "used":
            return None
        if node.args:
            return replace(node, args=parts(node.value, node.args[0]))
        per, kinds = policy.limits[node.value].per, (kind or t.STR for kind in shapes[node.value])
        return replace(node, args=tuple(Expr("any_key", it, value=f"{per} {at} {it!r}") for at, it in enumerate(kinds)))

    def charge(use: Use) -> Use:
        found = parts(use.limit, use.key)
        return replace(
            use, key=Expr("record", t.Record(tuple((str(at), it.type) for at, it in enumerate(found))), found)
        )

    def rules(group: Iterable[Rule]) -> tuple[Rule, ...]:
        return tuple(replace(rule, check=rewrite(rule.check, flattened)) for rule in group)

    tools = {
        name: replace(it, require=rules(it.require), approve=rules(it.approve), charges=tuple(map(charge, it.charges)))
        for name, it in policy.tools.items()
    }
    properties = tuple(replace(claim, check=rewrite(claim.check, flattened)) for claim in policy.properties)
    return replace(policy, tools=tools, finish=rules(policy.finish), properties=properties)


def _as_part(key: Expr, kind: t.Type | None) -> Expr:
    if kind is None:
        return Expr("key_text", t.STR, (key,))
    return Expr("convert", kind, (key,)) if kind == t.DECIMAL != key.type else key


def _shape(keys: Sequence[Expr]) -> list[t.Type | None]:
    """The type of each part of a limit's keys, or `None` for one that is no plain value of one type."""
    sizes = {len(key.args) if key.op == "list" else 0 for key in keys}
    columns = zip(*(key.args for key in keys), strict=True) if len(sizes) == 1 and min(sizes) > 1 else [keys]

    def common(column: Iterable[Expr]) -> t.Type | None:
        kind = reduce(lambda a, b: a and t.join(a, b), (each.type for each in column), t.NEVER)  # type: ignore[arg-type, return-value]
        return kind if isinstance(kind, t.Scalar | t.OneOf) and kind != t.NEVER else None

    return list(map(common, columns))
