"""Assessments as one HTML file, with no script and nothing to fetch."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from endstop.risk import report
from endstop.risk.analysis import Analysis
from endstop.risk.assessment import Assessment
from endstop.risk.chain import DONE, HARM, MAX_STATES, START
from endstop.risk.report import Section, percent
from endstop.traces.reports.html import render
from endstop.traces.reports.layout import LINE_HEIGHT, Box, Drawing, Link, lay_out

DRAWN_STATES = 14
DRAWN_LINKS = 32

_WAYS_TO_HARM = 5
_SHADES = (0.01, 0.05, 0.15, 0.3, 0.5)


class _Graph(NamedTuple):
    drawing: Drawing
    arrows: list[tuple[str, bool, float]]  # each one's path, whether it leads to harm, and its width
    drawn: int
    states: int


def page(assessments: Sequence[Assessment], analysis: Analysis | None, others: Sequence[Section] = ()) -> str:
    """Render the report as HTML. `analysis` is that of the only assessment. `others` come straight after the bounds."""
    sections = list(report.sections(analysis, MAX_STATES + 1)) if analysis else []
    return render(
        "endstop.risk",
        "risk.html",
        title=f"Risk under {assessments[0].policy.name}",
        assessments=assessments,
        above=[*others, *sections[:1]],
        graph=_graph(analysis) if analysis else None,
        below=sections[1:],
        shades=["0%", *map(percent, _SHADES)],
        line_height=LINE_HEIGHT,
        report=report,
    )


def _shade(risk: float) -> str:
    return f"shade{sum(risk >= least for least in _SHADES)}"


def _graph(analysis: Analysis) -> _Graph:
    chain, busiest = analysis.chain, sorted(analysis.states[1:], key=lambda state: -state.visits)[: DRAWN_STATES - 1]
    drawn = sorted([analysis.states[0], *busiest], key=lambda state: state.number)
    flows = Counter((visit.source, visit.edge.target) for visit in chain.visits)
    boxes = {}
    for state in drawn:
        again = f" · ↻ {flows[state.number, state.number] / state.visits:.0%}" * bool(flows[state.number, state.number])
        hint = f"{', '.join(state.name)}\n{state.visits:,} visits; range {report.span(state.lower, state.upper)}"
        boxes[state.number] = Box([*state.name[:4], f"risk {percent(state.risk)}{again}"], _shade(state.risk), hint)
    boxes |= {HARM: Box(["unsafe"], "harm"), DONE: Box(["safe end"], "done")}
    pairs = [(a, b) for (a, b), _ in flows.most_common() if a != b and a in boxes and b in boxes]
    # Each box keeps its commonest way in and out, however rare.
    kept = [next((pair for pair in pairs if pair[end] == at), None) for at in boxes for end in (1, 0)]
    shown = [*dict.fromkeys([*filter(None, kept), *[pair for pair in pairs if pair[1] == HARM][:_WAYS_TO_HARM]])]
    shown += [pair for pair in pairs if pair not in shown][: max(0, DRAWN_LINKS - len(shown))]
    shown.sort(key=lambda pair: -flows[pair])
    links = [Link(boxes[a], boxes[b], (f"{flows[a, b] / chain.counts[a].total():.0%}",)) for a, b in shown]
    linked = {START, *(at for pair in shown for at in pair)}
    drawing = lay_out([box for at, box in boxes.items() if at in linked], links)
    arrows = [
        (path, pair[1] == HARM, 1 + 3 * flows[pair] / flows[shown[0]])
        for pair, path in zip(shown, drawing.paths, strict=True)
    ]
    return _Graph(drawing, arrows, len(drawn), len(analysis.states))
