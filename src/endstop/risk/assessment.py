"""`assess`: from recorded runs to a bound for each model, prompt, policy and set-up among them."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

from endstop.core.codec import Json
from endstop.core.errors import UsageError
from endstop.policy import Policy, load_policy
from endstop.risk.monitor import saved_form
from endstop.risk.records import Origin, without_duplicates
from endstop.risk.walks import Walk, Walker
from endstop.traces import Trace

if TYPE_CHECKING:
    from endstop.risk.analysis import Analysis
    from endstop.risk.bounds import Comparison

MAX_REFINEMENTS = 50
LEAST_TARGET = 1e-9


class Assessment:
    """The risk of runs with one `Origin`. `bound` assumes nothing about their steps; `analysis` models them."""

    def __init__(self, walker: Walker, walks: Sequence[Walk], confidence: float, target: float, refine: int) -> None:
        import endstop.risk.markov  # noqa: F401 - says which extra is missing
        from endstop.risk.bounds import bound_of

        self.policy, self.unsafe = walker.policy, walker.unsafe.text
        self._undated = walker.auditor.undated > 0
        self.bound = bound_of(walks, confidence, target)
        self._walker, self._walks, self._refine = walker, walks, refine

    @property
    def each_run(self) -> bool:
        return self._walker.each_run

    @cached_property
    def cautions(self) -> list[str]:
        """What, in these records, may make the bound say less than it seems to."""
        bound, found = self.bound, []
        called = Counter(hop.tool for walk in self._walks for hop in walk.hops if hop.tool)
        if bound.unsafe_runs > bound.upper * bound.runs:
            found.append(
                "The share of unsafe runs is above the bound, since the unsafe tasks were repeated most. "
                "If tasks come as often in use as they do here, the bound does not hold for a run."
            )
        if not self.each_run and (loose := sum(not walk.has_task for walk in self._walks)):
            found.append(
                f"No task id and no request is recorded for {loose:,} of the runs, so each counts as a new task. "
                "If some are repeats, the bound is too low: give them a `task_id`."
            )
        if not called:
            found.append("No run calls a tool. If they should, the calls were not recorded in a form that is read.")
        if strange := [tool[:60] for tool, _ in called.most_common() if not self.policy.rules_for(tool).listed]:
            found.append(
                f"The runs call tools that the policy does not name, so that no state or history follows them: "
                f"{', '.join(strange[:5])}{', …' * (len(strange) > 5)}."
            )
        if self._walker.assume_ended:
            found.append("Runs whose record has no ending were taken as over. Any that were cut short go uncounted.")
        if self._undated:
            found.append("Some runs record no time, so the policy's `now` was the present. Give --now to set it.")
        return found

    @cached_property
    def analysis(self) -> Analysis:
        """Model the runs' steps. Raises `UsageError` if the runs pass through too many states."""
        from endstop.risk.analysis import Analysis

        return Analysis(self._walker, self._walks, self.bound.confidence, self._refine)

    def compare(self, baseline: Assessment) -> Comparison:
        """Test whether these runs are safer or riskier than the baseline's."""
        from endstop.risk.bounds import compare

        return compare(self._walks, baseline._walks, self.bound.confidence, self.bound.target)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the risk of each state, for a `RiskMonitor`."""
        text = saved_form(self.analysis, self.bound)
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)


def assess(
    policy: Policy | str | os.PathLike[str],
    traces: Iterable[Trace],
    unsafe: str,
    *,
    confidence: float = 0.95,
    target: float = 0.01,
    task_key: str | None = None,
    each_run: bool = False,
    assume_ended: bool = False,
    pool: bool = False,
    states: Sequence[str] = (),
    what_if: Sequence[str] = (),
    refine: int = 0,
    context: Mapping[str, Json] | None = None,
    now: datetime | None = None,
) -> list[Assessment]:
    """One assessment for each model, prompt, policy and set-up in `traces` or, with `pool`, one for their mix."""
    _check(confidence, target, refine)
    if task_key and each_run:
        raise UsageError("A trial is either each run or each task. Give --each-run or --task-key, not both.")
    walker = Walker(
        policy if isinstance(policy, Policy) else load_policy(policy),
        unsafe,
        states=[states] if isinstance(states, str) else states,
        what_if=[what_if] if isinstance(what_if, str) else what_if,
        refining=refine > 0,
        task_key=task_key,
        each_run=each_run,
        assume_ended=assume_ended,
        context=context,
        now=now,
    )
    groups: dict[Origin | None, list[Walk]] = defaultdict(list)
    for trace in without_duplicates(traces):
        try:
            walk = walker.walk(trace)
        except UsageError as error:  # to leave the run out could only flatter the bound
            raise UsageError(f"{trace.source}: {str(error).removesuffix('.')}.") from None
        groups[None if pool else walk.origin].append(walk)
    walker.check_names(walk for walks in groups.values() for walk in walks)
    return [Assessment(walker, walks, confidence, target, refine) for walks in groups.values()]


def _check(confidence: float, target: float, refine: int) -> None:
    if not 0.5 <= confidence < 1:
        raise UsageError(f"The confidence is {confidence:g}. Give a number from 0.5 up to 1, such as 0.95.")
    if not LEAST_TARGET <= target < 1:
        raise UsageError(
            f"The most risk to accept is {target:g}. Give a share from {LEAST_TARGET:g} up to 1, such as 0.01 for 1%. "
            "No number of runs shows a risk of 0: prove that with `endstop check`."
        )
    if not 0 <= refine <= MAX_REFINEMENTS:
        raise UsageError(f"Refinement takes 0 to {MAX_REFINEMENTS} rounds, not {refine}.")
