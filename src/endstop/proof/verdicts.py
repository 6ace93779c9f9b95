"""A verdict for each property of a policy."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from endstop.policy import Policy, load_policy
from endstop.policy.ir import Property
from endstop.proof.findings import find_faults, gate_reads
from endstop.proof.goal import Goal
from endstop.proof.prover import SECONDS, Prover, proving
from endstop.proof.report import Finding, PropertyResult, Report
from endstop.proof.smt.terms import Term, and_, not_
from endstop.proof.solver import until
from endstop.proof.story import Story
from endstop.proof.system import Step
from endstop.proof.tool_schemas import disagreements
from endstop.runtime.setup import PolicySource


def loaded(policy: PolicySource) -> Policy:
    return policy if isinstance(policy, Policy) else load_policy(policy)


def check(
    policy: PolicySource,
    *,
    seconds: float = SECONDS,
    tools: Iterable[Callable[..., Any]] | None = None,
    findings: bool = True,
    on_verdict: Callable[[str, PropertyResult], object] | None = None,
) -> Report:
    """Prove or refute each property within about `seconds` in all, and look for faults that no property names.

    Give an agent's `tools` to have them compared with the policy. `on_verdict` is called once for each property,
    with its name, as soon as it is settled or given up.
    """
    policy = loaded(policy)
    found = [] if tools is None else list(disagreements(policy, tools))

    def announce(claim: Property, goal: Goal) -> None:
        if on_verdict:
            on_verdict(claim.name, _result(claim, goal))

    with proving(seconds) as deadline:
        prover, goals = Prover(policy), [_goal(policy, claim) for claim in policy.properties]
        for claim, goal in zip(policy.properties, goals, strict=True):
            goal.on_settled = partial(announce, claim, goal)
        prover.settle(goals, deadline.share(0.8 if findings else 1.0))
        for claim, goal in zip(policy.properties, goals, strict=True):
            if goal.reachable is None:
                announce(claim, goal)
        with until(deadline):
            found += find_faults(prover, deadline) if findings else ()
        if findings and deadline.passed:
            found.append(Finding("unsettled", policy.name, "Time ran out, so findings may be missing."))
    results = {claim.name: _result(claim, goal) for claim, goal in zip(policy.properties, goals, strict=True)}
    return Report(policy, results, tuple(found))


def _goal(policy: Policy, claim: Property) -> Goal:
    def condition(step: Step) -> Term:
        holds = step.system.encoder.holds
        if claim.whenever:
            call = step.call(claim.whenever)
            return and_(call.admitted, not_(holds(claim.check, replace(call.scope, approved=call.asks))))
        return holds(claim.check, step.scope) if claim.kind == "possible" else not_(holds(claim.check, step.scope))

    def confirm(story: Story) -> Story | None:
        if not story.settles(policy, claim.name) or (replayed := story.replay(policy)) is None:
            return None
        if claim.kind == "possible":
            return replace(replayed[0], ending=f"Now this holds: {claim.text}")
        lead = "The gate admits that call, and this" if claim.whenever else "Now this"
        return replace(replayed[0], ending=f"{lead} does not hold: {claim.text}")

    reads = gate_reads(policy.tools[claim.whenever]) if claim.whenever else ()
    return Goal(condition, (claim.check, *reads), claim.whenever, confirm, claim=claim.check)


def _result(claim: Property, goal: Goal) -> PropertyResult:
    text = f"whenever {claim.whenever}: {claim.text}" if claim.whenever else f"{claim.kind}: {claim.text}"
    if goal.reachable is None:
        return PropertyResult("unknown", text, depth=goal.depth)
    return PropertyResult("proved" if goal.reachable == (claim.kind == "possible") else "refuted", text, goal.story)
