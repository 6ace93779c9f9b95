"""An audit as one HTML file, with no script and nothing to fetch."""

from collections import Counter
from typing import IO, NamedTuple

from endstop.core.codec import dumps
from endstop.traces.audit import Verdict
from endstop.traces.reports.summary import OUTCOMES, Summary, share
from endstop.traces.trace import Problem, RecordedCall, Trace

EXAMPLES = 20  # runs linked from each rule
MAX_RUNS = 300
MAX_STEPS = 300  # of one run; past that, only the flagged steps and their neighbours are shown
MAX_TEXT = 2000
MAX_PROBLEMS = 50

_WORDS = {"allow": "allowed", "ask": "needs approval", "deny": "denied", "not judged": "not judged"}


class _Example(NamedTuple):
    run: int
    step: int
    outcome: str
    args: str


class Page:
    """Keeps the first flagged runs, and after those the first few for each rule, already rendered."""

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self._runs: list[str] = []
        self._flagged = 0
        self._examples: dict[tuple[str, str], list[_Example]] = {}
        self._problems: list[Problem] = []
        self._unread = 0

    def add(self, trace: Trace, verdicts: list[Verdict]) -> None:
        firsts = {(v.call.tool, rule): v for v in reversed(verdicts) for rule, _ in v.reasons}
        self._flagged += bool(firsts)
        # Past MAX_RUNS there is still room for each rule's first example.
        room = EXAMPLES if len(self._runs) < MAX_RUNS else 1 if len(self._runs) < 2 * MAX_RUNS else 0
        wanted = {key: verdict for key, verdict in firsts.items() if len(self._examples.get(key, ())) < room}
        if wanted or (firsts and len(self._runs) < MAX_RUNS // 2):
            self._runs.append(_run(len(self._runs) + 1, trace, verdicts))
            for key, (call, _, _) in wanted.items():
                example = _Example(len(self._runs), call.step, _outcome(trace), _args_text(call)[:200])
                self._examples.setdefault(key, []).append(example)

    def add_problem(self, problem: Problem) -> None:
        self._unread += 1
        if len(self._problems) < MAX_PROBLEMS:
            self._problems.append(problem)

    def write(self, file: IO[str]) -> None:
        summary = self._summary
        page = _render(
            "audit.html",
            title=f"Audit of {summary.policy.name}",
            summary=summary,
            fired=summary.fired,
            tools=sorted(summary.tools.items(), key=lambda item: (-item[1]["deny"], -item[1].total())),
            most_calls=max((calls.total() for calls in summary.tools.values()), default=1),
            outcomes=OUTCOMES,
            outcomes_seen=[name for label, name in OUTCOMES.items() if summary.runs[label]],
            share=share,
            examples=self._examples,
            runs=self._runs,
            flagged=self._flagged,
            problems=self._problems,
            unread=self._unread,
        )
        file.write(page)


def _render(template: str, **values: object) -> str:
    from endstop.traces.reports.html import render

    return render("endstop.traces.reports", template, words=_WORDS, **values)


def _outcome(trace: Trace) -> str:
    return "" if trace.succeeded is None else OUTCOMES[trace.succeeded]


def _args_text(call: RecordedCall) -> str:
    return call.malformed or dumps(call.args)


def _run(number: int, trace: Trace, verdicts: list[Verdict]) -> str:
    by_step: dict[int, list[Verdict]] = {}
    for verdict in verdicts:
        by_step.setdefault(verdict.call.step, []).append(verdict)
    steps = trace.steps
    if len(steps) > MAX_STEPS:
        near = {v.call.step + offset for v in verdicts if v.reasons for offset in (-2, -1, 0, 1)}
        steps = [step for step in steps if step.index in near][:MAX_STEPS]
    return _render(
        "audit_run.html",
        number=number,
        trace=trace,
        outcome=_outcome(trace),
        steps=steps,
        verdicts=by_step,
        rules=Counter(rule for verdict in verdicts for rule in verdict.rules),
        args_text=_args_text,
        most_text=MAX_TEXT,
    )
