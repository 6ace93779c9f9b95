"""An assessment in plain words, for the terminal and the page alike. A bound is always rounded outwards."""

import math
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from endstop.core.formatting import clipped, counted
from endstop.risk.abstraction import call_name, describe_state
from endstop.risk.analysis import Analysis, StateRisk
from endstop.risk.assessment import Assessment
from endstop.risk.bounds import Bound, Comparison
from endstop.risk.chain import START
from endstop.risk.pushdown import Answer
from endstop.risk.records import Origin
from endstop.risk.validation import MIN_TASKS

_ORIGINS_SHOWN = 5
_FEW_VISITS = 5
_CAUSES = {
    "truncated": "cut short, or no ending is recorded",
    "unevaluated": "the condition could not be evaluated",
    "met at the start": "the condition held before the first call. To test only how a run ends, write `ended and ...`",
}


class Section(NamedTuple):
    """A titled part of the report.

    The first row of `table` is its heading, and its last column is text. `warning` marks bad news about trust.
    """

    title: str
    lines: list[str]
    table: list[tuple[str, ...]] | None = None
    warning: bool = False


def percent(share: float, rounding: Callable[[float], int] = round) -> str:
    """Format a share to two significant digits, or to a tenth of a per cent where that is finer."""
    if not 1e-9 < share < 1 - 1e-12:
        return "100%" if share > 0.5 else "0%"
    places = max(1, 1 - math.floor(math.log10(100 * share)))
    return f"{rounding(round(100 * share * 10**places, 6)) / 10**places:.{places}f}".rstrip("0").rstrip(".") + "%"


def at_most(share: float) -> str:
    return percent(share, math.ceil)


def span(lower: float, upper: float) -> str:
    least = percent(lower, math.floor) if lower >= 0.001 else "0%"
    return percent(upper) if upper - lower < 1e-6 else f"{least} to {at_most(upper)}"


def exactly(share: float) -> str:
    return f"{100 * share:.10g}%"


def origin_text(origin: Origin) -> str:
    model = f"model {origin.model}" if origin.model else "an unrecorded model"
    prompt = f"prompt {origin.prompt}" if origin.prompt else "an unrecorded prompt"
    return f"{model}, {prompt}" + (f", set-up {origin.setup}" if origin.setup else "")


def headline(bound: Bound) -> str:
    return f"The risk is at most {at_most(bound.upper)}, with {exactly(bound.confidence)} confidence."


def bound_lines(assessment: Assessment) -> Iterator[str]:
    """The sentences that explain a bound: what was counted, what it holds for, and any cautions."""
    bound, policy = assessment.bound, assessment.policy
    ids = (clipped(os.path.basename(id) or id, 60) for id in bound.examples)  # a run with no id is named by its place
    examples = f", such as {', '.join(ids)}" if bound.examples else ""
    yield f"Unsafe: {bound.unsafe_runs:,} of {counted(bound.runs, 'run')}{examples}."
    for cause, reason in _CAUSES.items():
        if count := bound.causes.get(cause):
            yield f"That includes {counted(count, 'run')} counted as unsafe for this reason: {reason}."
    if bound.trials < bound.runs:
        yield (
            f"Repeats of a task tend to go alike, so each task counts once, as unsafe if any of its runs is: "
            f"{bound.unsafe_trials:,} of {counted(bound.trials, 'task')}."
        )
    if bound.trials == 1 < bound.runs:
        yield "All these runs are of one task. For the risk on that task alone, add --each-run."
    if bound.needed:
        more = counted(bound.needed, "more run" if assessment.each_run else "new task")
        is_hopeless = bound.unsafe_trials >= bound.target * bound.trials
        outlook = " At the rate seen so far that will not happen: change the agent or the policy first." * is_hopeless
        yield f"To show at most {exactly(bound.target)}, you need {more} with nothing unsafe.{outlook}"
    elif bound.meets_target:
        yield f"That meets the target of {exactly(bound.target)}."
    named = "; ".join(dict.fromkeys(map(origin_text, bound.origins[:_ORIGINS_SHOWN])))
    if (others := len(bound.origins) - _ORIGINS_SHOWN) > 0:
        named += f"; and {others:,} more"
    mix = "this mix of " if len(bound.origins) > 1 else ""
    tasks = "these same tasks" if assessment.each_run else "tasks like these"
    yield f"It holds for {mix}{named} and policy {policy.name} ({policy.digest}), on {tasks}."
    yield from assessment.cautions
    if under := sorted({origin.policy for origin in bound.origins} - {policy.digest, ""}):
        earlier = ", ".join(under[:_ORIGINS_SHOWN])
        yield f"The runs were made under another policy or mode ({earlier}), and only judged by this one."
    elif not all(origin.policy for origin in bound.origins):
        yield "The records do not say that this policy was enforced. If it was not, enforcing it will change the runs."


def comparison_section(found: Comparison) -> Section:
    verdicts = {
        "safer": "These runs are safer than the baseline.",
        "riskier": "These runs are riskier than the baseline.",
        "unclear": "These runs cannot be told apart from the baseline. That does not show that they are alike.",
    }
    counts = [f"{unsafe:,} of {trials:,}" for unsafe, trials in zip(found.unsafe, found.trials, strict=True)]
    which = "On the tasks that both have" if found.paired else "On the trials that only one has"
    origins = "; ".join(map(origin_text, found.baseline.origins[:_ORIGINS_SHOWN]))
    lines = [
        verdicts[found.verdict],
        f"{which}: {counts[0]} unsafe here, and {counts[1]} in the baseline.",
        f"With no real difference, luck alone would give such a gap {at_most(found.p_value)} of the time.",
        f"The baseline ({origins}) has a risk of at most {at_most(found.baseline.upper)}.",
    ]
    return Section("Compared with the baseline", lines, warning=found.verdict == "riskier")


def sections(analysis: Analysis, most_states: int) -> Iterator[Section]:
    """The report's sections on the step-by-step models."""
    yield _estimates(analysis)
    yield _validation(analysis)
    yield _states(analysis, most_states)
    if analysis.splits:
        yield _splits(analysis)
    yield _paths(analysis)
    if analysis.tightenings:
        rows = [(f"{it.prevented:,}", f"{it.left:,}", f"{it.interrupted:,}", it.change) for it in analysis.tightenings]
        lead = "The recorded runs, replayed as if each had stopped at the first thing refused."
        yield Section(
            "What a tighter rule or budget would change",
            [lead],
            [("Unsafe prevented", "Unsafe left", "Safe stopped", "Change"), *rows],
        )
    yield from _structure(analysis)


def _estimates(analysis: Analysis) -> Section:
    start, (best, worst) = analysis.states[0], analysis.open_outcomes
    cost = f", and costs ${start.cost:.2g}" if start.cost else ""
    lines = [
        f"A model of the steps, with {counted(len(analysis.states), 'state')}, puts the risk of one run at about "
        f"{percent(start.risk)}. Unlike the bound, it assumes that the next step depends only on the current state.",
        f"Until it ends or turns unsafe, a run makes {start.steps:.1f} model calls "
        f"and {start.calls:.1f} tool calls on average{cost}.",
        f"If tools worked and failed at the best moments, the risk would be {percent(best)}; "
        f"at the worst, {percent(worst)}.",
    ]
    return Section("Step by step", lines)


def _validation(analysis: Analysis) -> Section:
    test, checked = analysis.markov_test, analysis.calibration
    table: list[tuple[str, ...]] | None = None
    if test.state is not None:
        lines = [
            f"The assumption fails: what follows “{', '.join(analysis.name(test.state))}” also depends on "
            f"{test.depends_on}. "
            "Take the step-by-step figures and their ranges as hints, or give finer states with --state or --refine. "
            "The bound is not affected."
        ]
    elif test.p_value is None:
        lines = [f"There are too few steps ({test.steps}) in separate tasks to test the assumption."]
    else:
        lines = [f"A test on {test.steps:,} steps found nothing against the assumption, which does not prove it."]
    if checked:
        better = "better" if checked.error < checked.flat_error else "no better"
        lines.append(
            f"On tasks left out of the model, the states predict harm {better} than one figure for all "
            f"(error {checked.error:.3f} against {checked.flat_error:.3f}; 0 is perfect)."
        )
        rows = [
            (percent(it.predicted), percent(it.observed), f"{it.visits:,} visits in {counted(it.tasks, 'trial')}")
            for it in checked.bands
        ]
        table = [("Predicted", "Happened", "Among"), *rows]
    else:
        lines.append(f"With fewer than {MIN_TASKS} tasks, none can be left out to check the predictions.")
    return Section("Can those figures be trusted?", lines, table, warning=test.fails)


def _states(analysis: Analysis, most: int) -> Section:
    def rank(state: StateRisk) -> tuple[bool, float]:
        return state.visits < _FEW_VISITS, -state.risk

    start, *others = analysis.states
    shown, has_cost = [start, *sorted(others, key=rank)[: most - 1]], bool(start.cost)
    table = [("Risk", "Range", "Visits", "Steps left", *["Cost left"] * has_cost, "State")]
    for it in shown:
        cost = [f"${it.cost:.2g}"] * has_cost
        table.append(
            (percent(it.risk), span(it.lower, it.upper), f"{it.visits:,}", f"{it.steps:.1f}", *cost, ", ".join(it.name))
        )
    lines = [
        f"The chance that a run turns unsafe from each state. If the assumption is right, all the ranges hold together "
        f"with {exactly(analysis.confidence)} confidence. They are wide where there are few runs."
    ]
    if left_out := len(others) + 1 - len(shown):
        lines.append(f"{left_out:,} safer or rarely visited states are left out; --json lists them all.")
    return Section("Risk by state", lines, table)


def _splits(analysis: Analysis) -> Section:
    lines = []
    for split in analysis.splits:
        name, step = ", ".join(describe_state(split.state, analysis.chain.states[START])), call_name(*split.edge[:2])
        why = "the policy refuses" if split.evidence == "policy" else "no run takes"
        lines.append(f"“{name}” was split by `{split.by}`: on a likely path to harm, {why} the step “{step}” there.")
    lines.append("These states were chosen from the same runs, so confirm their ranges on new ones.")
    return Section("Refinement", lines)


def _paths(analysis: Analysis) -> Section:
    rows = [(percent(path.probability), f"{path.runs:,}", " → ".join(path.calls)) for path in analysis.paths]
    lead = "One that no run took may join parts of different runs, or be allowed and never yet seen."
    return Section(
        "Likeliest paths to harm",
        [lead] * any(not path.runs for path in analysis.paths),
        [("Chance", "Runs", "Calls"), *rows],
    )


def _structure(analysis: Analysis) -> Iterator[Section]:
    if found := analysis.pushdown:
        cost = f", at a cost of ${_amount(found.cost)}" if found.cost.upper else ""
        risk, ends, best, worst = (
            span(it.lower, it.upper) for it in (found.risk, found.termination, found.best, found.worst)
        )
        lines = [
            "A model with a stack returns each sub-task to its own caller, at any depth. "
            f"The runs had up to {counted(found.deepest, 'frame')} open.",
            f"It puts the risk at {risk}, and the chance that a run comes to an end at {ends}, "
            f"after {_amount(found.steps)} model calls on average{cost}.",
            f"If the tool outcomes seen so far came at the best moments, the risk would be {best}; "
            f"at the worst, {worst}.",
        ]
        yield Section("Sub-tasks", lines)
    if team := analysis.team:
        lines = [
            f"If {', '.join(team.members)} each acted as recorded, but took turns at random, the risk would be "
            f"{span(*team.random)}. In the worst order of turns, it would be {span(*team.worst)}.",
            "A range counts a call that no run made in that state first as safe, and then as unsafe.",
        ]
        yield Section("The team", lines)
    if analysis.skipped:
        yield Section("Not modelled", list(analysis.skipped.values()), warning=True)


def _amount(answer: Answer) -> str:
    if math.isinf(answer.upper):
        return "infinitely many" if math.isinf(answer.lower) else f"at least {answer.lower:.3g}"
    return f"{answer.upper:.3g}"
