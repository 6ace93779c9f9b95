"""Each rule of a call, with its verdict and the values that it saw. It is for operators, and never for the model."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any, Literal, NamedTuple

from endstop.core.codec import Json
from endstop.policy.evaluate import FAILURES, Frame, compile_expr
from endstop.policy.ir import Expr, Rule, ToolRules
from endstop.policy.judging import cause_of
from endstop.policy.syntax import unparse
from endstop.policy.types import DictOf, ListOf, Record, SetOf, Type, present
from endstop.policy.values import in_order, to_json

MAX_ITEMS = 20
MAX_CHARS = 500

Verdict = Literal["holds", "fails", "asks", "does not ask", "cannot be evaluated"]


class Evaluation(NamedTuple):
    """One rule's verdict on a call.

    `values` is by the text that read each one. Inside a loop it is the last, which is the one that decided. `cause`
    says why a rule cannot be evaluated.
    """

    kind: Literal["args", "require", "limit", "approve", "before"]
    rule: str
    text: str
    verdict: Verdict
    values: dict[str, Json]
    cause: str = ""


def evaluations(rules: ToolRules, frame: Frame) -> Iterator[Evaluation]:
    """Evaluate each rule of a tool, keeping the values that it reads."""
    for rule in rules.require:
        yield Evaluation("limit" if rule.limit else "require", rule.name, *_evaluated(rule, frame, "fails", "holds"))
    for rule in rules.approve:
        kind: Literal["limit", "approve"] = "limit" if rule.limit else "approve"
        yield Evaluation(kind, rule.limit or rule.name, *_evaluated(rule, frame, "does not ask", "asks"))


def _evaluated(rule: Rule, frame: Frame, *verdicts: Verdict) -> tuple[str, Verdict, dict[str, Json], str]:
    seen: dict[Any, tuple[Any, Type]] = {}

    def observe(expr: Expr, value: Any) -> None:
        seen[expr.label] = value, expr.type

    try:
        verdict, cause = verdicts[bool(compile_expr(rule.check, observe)(frame))], ""
    except FAILURES as error:
        verdict, cause = "cannot be evaluated", cause_of(error)
    values = {label if isinstance(label, str) else unparse(label): _shown(*each) for label, each in seen.items()}
    return rule.text, verdict, values, cause


def _shown(value: Any, kind: Type) -> Json:
    """The value as JSON, with a long text or collection cut."""
    kind = present(kind)
    if value is None or isinstance(value, timedelta):
        return None if value is None else str(value)
    if isinstance(kind, Record):
        return {name: _shown(item, of) for item, (name, of) in zip(value, kind.fields, strict=True)}
    if isinstance(kind, ListOf | SetOf | DictOf):
        first = (in_order(value) if isinstance(kind, SetOf | DictOf) else value)[:MAX_ITEMS]
        more = [f"and {len(value) - MAX_ITEMS} more"] if len(value) > MAX_ITEMS else []
        if isinstance(kind, DictOf):
            return {key: _shown(value[key], kind.item) for key in first} | dict(zip(["..."], more, strict=False))
        return [*(_shown(item, kind.item) for item in first), *more]
    return f"{value[:MAX_CHARS]}..." if isinstance(value, str) and len(value) > MAX_CHARS else to_json(value, kind)
