"""A verdict for each property of a policy."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from endstop.policy import Policy, load_policy
from endstop.policy.ir import Expr, Property, ToolRules, covers, fitted
from endstop.proof.example_runs import Story
from endstop.proof.findings import find_faults, gate_reads
from endstop.proof.goal import Goal
from endstop.proof.ir_analysis import has_op
from endstop.proof.normal_form import normal_form
from endstop.proof.prefixes import prefix_tests
from endstop.proof.prover import SECONDS, Prover, proving
from endstop.proof.report import Finding, PropertyResult, Report
from endstop.proof.smt.encoder import Scope
from endstop.proof.smt.terms import Term, and_, not_, or_
from endstop.proof.solver import until
from endstop.proof.step import Step
from endstop.proof.tool_schemas import disagreements
from endstop.runtime.setup import PolicySource

_Announce = Callable[[str, PropertyResult], object]


def loaded(policy: PolicySource) -> Policy:
    return policy if isinstance(policy, Policy) else load_policy(policy)


def check(
    policy: PolicySource,
    *,
    seconds: float = SECONDS,
    tools: Iterable[Callable[..., Any]] | None = None,
    findings: bool = True,
    on_verdict: _Announce | None = None,
) -> Report:
    """Prove or refute each property within about `seconds` in all, and look for faults that no property names.

    Give an agent's `tools` to have them compared with the policy. `on_verdict` is called once for each property,
    with its name, as soon as it is settled or given up.
    """
    policy = loaded(policy)
    found = [] if tools is None else list(disagreements(policy, tools))
    with proving(seconds) as deadline:
        prover = Prover(normal_form(policy), partial(Story.replay, policy=policy))
        claims = [_Claim(policy, prover.policy, claim, on_verdict) for claim in prover.policy.properties]
        prover.settle([goal for claim in claims for goal in claim.goals], deadline.share(0.8 if findings else 1.0))
        results = {claim.name: claim.result or claim.conclude() for claim in claims}
        if findings:
            found += prefix_tests(prover.policy)
            with until(deadline):
                found += find_faults(policy, prover, deadline)
            if deadline.passed:
                found.append(Finding("unsettled", policy.name, "Time ran out, so findings may be missing."))
    return Report(policy, results, tuple(found))


def _holds(step: Step, check: Expr, scope: Scope) -> Term:
    """That a property holds. The strict reading implies the lenient one, and may be the very term that a rule has."""
    readings = (False, True) if has_op(check, "matches", "glob") else (False,)
    return or_(*[step.system.encoder.holds(check, replace(scope, lenient=each)) for each in readings])


class _Claim:
    """A property, as one goal for each tool that it is about. To reach any of them settles it."""

    def __init__(self, written: Policy, normal: Policy, claim: Property, announce: _Announce | None) -> None:
        self.name, self._written, self._claim, self._announce = claim.name, written, claim, announce
        self.result: PropertyResult | None = None
        tools = [tool for tool in normal.tools.values() if claim.whenever and covers(claim.whenever, tool.name)]
        self.goals = list(map(self._call_goal, tools)) if claim.whenever else [self._state_goal()]

    def _state_goal(self) -> Goal:
        check = self._claim.check

        def condition(step: Step) -> Term:
            holds = _holds(step, check, step.scope)
            return holds if self._claim.kind == "possible" else not_(holds)

        return Goal(condition, (check,), confirm=self._confirm, claim=check, on_settled=self._note)

    def _call_goal(self, tool: ToolRules) -> Goal:
        check = fitted(self._claim.check, tool)

        def condition(step: Step) -> Term:
            call = step.call(tool.name)
            return and_(
                call.admitted,
                not_(_holds(step, check, replace(call.scope, approved=call.asks))),
            )

        return Goal(
            condition, (check, *gate_reads(tool)), tool.name, confirm=self._confirm, claim=check, on_settled=self._note
        )

    def _confirm(self, story: Story) -> Story | None:
        claim = self._claim
        if not story.settles(self._written, claim.name) or (replay := story.replay(self._written)) is None:
            return None
        if claim.kind == "possible":
            return replace(replay.story, ending=f"Now this holds: {claim.text}")
        lead = "The gate admits that call, and this" if claim.whenever else "Now this"
        return replace(replay.story, ending=f"{lead} does not hold: {claim.text}")

    def _note(self) -> None:
        reached = [goal.reachable for goal in self.goals]
        if self.result is None and (True in reached or None not in reached):
            self.conclude()

    def conclude(self) -> PropertyResult:
        claim, waiting = self._claim, [goal for goal in self.goals if goal.reachable is None]
        text = f"whenever {claim.whenever}: {claim.text}" if claim.whenever else f"{claim.kind}: {claim.text}"
        depth = min((goal.depth for goal in waiting), default=None)
        if story := next((goal.story for goal in self.goals if goal.story), None):
            story = replace(story, shortest=story.shortest and (depth is None or depth >= len(story.steps) - 1))
            for goal in waiting:
                goal.reachable = True  # its answer no longer matters
        if waiting and not story:
            self.result = PropertyResult("unknown", text, depth=depth)
        else:
            self.result = PropertyResult(
                "proved" if bool(story) == (claim.kind == "possible") else "refuted", text, story
            )
        if self._announce:
            self._announce(claim.name, self.result)
        return self.result
