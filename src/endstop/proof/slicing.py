"""Smaller policies that admit all that the real one does, and so make sound but quicker questions."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from endstop.policy.ir import Expr, For, If, Policy, Property, Rule, Statement, ToolRules
from endstop.proof.ir_analysis import (
    NOW,
    Place,
    all_nodes,
    both_blocks,
    constant,
    expressions,
    looks_into_text,
    reads,
    statements,
    test,
    written,
)
from endstop.proof.transitions import cone_of_influence

_ITERATES = ("each", "any", "all", "sum", "zip", "items", "values")
_BETWEEN_CALLS = {"now": test("==", NOW, NOW), "said": test("said", constant(""))}


def _is_light(expr: Expr, wanted: Collection[Expr] = ()) -> bool:
    """Whether it neither iterates nor looks into text, but in parts that are `wanted`."""
    if expr.op in ("len", "sum") and expr in wanted:
        return True
    return not (expr.op in _ITERATES or looks_into_text(expr)) and all(_is_light(arg, wanted) for arg in expr.args)


def is_heavy(policy: Policy) -> bool:
    """Whether it iterates or looks into text, which is what makes a solver slow."""
    loops = any(isinstance(each, For) for tool in policy.tools.values() for each in statements(both_blocks(tool)))
    return loops or not all(
        _is_light(rule.check) for tool in policy.tools.values() for rule in (*tool.require, *tool.ensure)
    )


def _writing(block: Iterable[Statement], places: set[Place]) -> tuple[Statement, ...]:
    def kept(each: Statement) -> Statement:
        if isinstance(each, If):
            return If(each.test, _writing(each.then, places), _writing(each.otherwise, places))
        return replace(each, body=_writing(each.body, places)) if isinstance(each, For) else each

    return tuple(kept(each) for each in block if places.intersection(written([each])))


def _slice(policy: Policy, places: set[Place], whole: str, wanted: Collection[Expr]) -> Policy:
    def rules(group: tuple[Rule, ...]) -> tuple[Rule, ...]:
        parts = (replace(rule, check=part) for rule in group for part in rule.check.conjuncts())
        return tuple(rule for rule in parts if _is_light(rule.check, wanted) and reads([rule.check]) <= places)

    def lean(tool: ToolRules) -> ToolRules:
        before, after = _writing(tool.before, places), _writing(tool.after, places)
        require, ensure = rules(tool.require), rules(tool.ensure)
        return replace(tool, require=require, approve=(), ensure=ensure, before=before, after=after)

    tools = {name: tool if name == whole else lean(tool) for name, tool in policy.tools.items()}
    return replace(policy, tools=tools)


def relaxed(
    policy: Policy, about: Iterable[Expr], *, near: bool, whole: str = "", claims: Iterable[Expr] = ()
) -> Policy:
    """A policy with only the light rules, in which the places that `about` reads change just as they really do.

    With `near`, rules that read other places go too. The tool `whole` stays as it is. Variables that have lost their
    statements are wrong in it, but nothing that is kept reads them.
    Sums that the `claims` have count as light.
    """
    wanted = {node for claim in claims for node in claim.walk()}
    about = [*about, *(expressions(policy.tools[whole]) if whole else ())]
    places = reads(about) | set(policy.context) | set(written(both_blocks(policy.tools[whole]) if whole else ()))
    # The clock must still run and the user speak, whichever rules are dropped.
    used = {node.op for node in all_nodes(policy)}
    kept = (Property("", "always", check, "") for op, check in _BETWEEN_CALLS.items() if op in used)
    policy = replace(policy, properties=(*policy.properties, *kept))
    while True:
        made = _slice(policy, places, whole, wanted)
        needed = reads(expr for tool in made.tools.values() for expr in expressions(tool))
        if not near:
            movers = {transition.tool for transition in cone_of_influence(made, about)[1]}
            rules = [rule for name in movers for rule in (*policy.tools[name].require, *policy.tools[name].ensure)]
            needed |= reads(part for rule in rules for part in rule.check.conjuncts() if _is_light(part, wanted))
        if needed <= places:
            return made
        places |= needed
