"""`assess`: from recorded runs to a bound for each model, prompt and policy among them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

from endstop.core.codec import Json
from endstop.core.errors import UsageError
from endstop.policy import Policy, load_policy
from endstop.risk.monitor import saved_form
from endstop.risk.records import Origin
from endstop.risk.walks import Walk, Walker
from endstop.traces import Trace

if TYPE_CHECKING:
    from endstop.risk.analysis import Analysis
    from endstop.risk.bounds import Comparison

MAX_REFINEMENTS = 50
LEAST_TARGET = 1e-9


class Assessment:
    """The runs of one model, prompt and policy. `bound` assumes nothing about their steps; `analysis` models them."""

    def __init__(self, walker: Walker, walks: Sequence[Walk], confidence: float, target: float, refine: int) -> None:
        import endstop.risk.markov  # noqa: F401 - says which extra is missing
        from endstop.risk.bounds import bound_of

        self.policy, self.unsafe = walker.policy, walker.unsafe.text
        self.each_run, self.undated = walker.each_run, walker.auditor.undated > 0
        self.bound = bound_of(walks, confidence, target)
        self._walker, self._walks, self._refine = walker, walks, refine

    @cached_property
    def analysis(self) -> Analysis:
        """Raises `UsageError` if the runs pass through too many states."""
        from endstop.risk.analysis import Analysis

        return Analysis(self._walker, self._walks, self.bound.confidence, self._refine)

    def compare(self, baseline: Assessment) -> Comparison:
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
    pool: bool = False,
    states: Sequence[str] = (),
    what_if: Sequence[str] = (),
    refine: int = 0,
    context: Mapping[str, Json] | None = None,
    now: datetime | None = None,
) -> list[Assessment]:
    """One assessment for each model, prompt and policy in `traces` or, with `pool`, one for their mix."""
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
        context=context,
        now=now,
    )
    groups: dict[Origin | None, list[Walk]] = defaultdict(list)
    for trace in traces:
        try:
            walk = walker.walk(trace)
        except UsageError as error:  # to leave the run out could only flatter the bound
            raise UsageError(f"{trace.source}: {str(error).removesuffix('.')}.") from None
        groups[None if pool else walk.origin].append(walk)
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
