"""Which tools a caller is shown. This only spares the model calls that cannot succeed: the gate judges every call."""

from collections.abc import Mapping
from datetime import UTC, datetime

from endstop.core.codec import Json
from endstop.policy import Attempt, Machine, Policy
from endstop.policy.ir import Expr

_PURE = {
    *("const", "local", "not", "and", "or", "if", "==", "<", "<=", "in", "unwrap", "is_none", "convert", "list", "set"),
    *("each", "collect", "any", "all", "items", "len", "field", "lookup", "index"),
    *("startswith", "endswith", "lower", "matches"),
}


def may_be_called(name: str, policy: Policy | None) -> bool:
    """Whether a tool could be allowed to anyone."""
    return policy is None or not policy.rules_for(name).barred


def barred_by_context(names: list[str], policy: Policy, context: Mapping[str, Json]) -> set[str]:
    """The tools with a `require` rule that this context alone makes false, whatever the arguments and the history."""
    machine, attempt = Machine(policy, context), Attempt("", {}, datetime.now(UTC))

    def is_barred(name: str) -> bool:
        parts = [part for rule in policy.rules_for(name).require for part in rule.check.conjuncts()]
        return any(_reads_only_context(part, policy) and not machine.holds(part, attempt) for part in parts)

    return set(filter(is_barred, names))


def _reads_only_context(check: Expr, policy: Policy) -> bool:
    return all(each.value in policy.context if each.op == "var" else each.op in _PURE for each in check.walk())
