"""Assessments as one HTML file, with no script and nothing to fetch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files

from endstop.risk import report
from endstop.risk.analysis import Analysis
from endstop.risk.assessment import Assessment
from endstop.risk.chain import DONE, HARM, MAX_STATES, START
from endstop.risk.report import Section, percent
from endstop.traces.reports.layout import LINE_HEIGHT, Box, Link, lay_out
from endstop.traces.reports.markup import HEAD, Markup, tag

DRAWN_STATES = 14
DRAWN_LINKS = 32

_WAYS_TO_HARM = 5
_SHADES = (0.01, 0.05, 0.15, 0.3, 0.5)


def page(assessments: Sequence[Assessment], analysis: Analysis | None, others: Sequence[Section] = ()) -> str:
    """`analysis` is that of the only assessment. `others` come straight after the bounds."""
    sheets = files("endstop.traces.reports") / "page.css", files("endstop.risk") / "page.css"
    title, parts = f"Risk under {assessments[0].policy.name}", [*map(_bound, assessments), *map(_section, others)]
    if analysis:
        first, *rest = map(_section, report.sections(analysis, MAX_STATES + 1))
        parts += [first, _drawing(analysis), *rest]
    lead = tag("p.dim", "A run is unsafe if this is ever true: ", tag("code", assessments[0].unsafe))
    style = tag("style", Markup("".join(sheet.read_text(encoding="utf-8") for sheet in sheets)))
    return f"{HEAD}{tag('title', title)}{style}{tag('main', tag('h1', title), lead, parts)}</html>\n"


def _bound(assessment: Assessment) -> Markup:
    bound = assessment.bound
    marks = (
        tag("i.upper", style=f"width:{100 * bound.upper:.2f}%"),
        tag("i.seen", style=f"width:{100 * bound.unsafe_trials / bound.trials:.2f}%"),
        tag("i.target", style=f"left:{100 * bound.target:.2f}%"),
    )
    keys = {
        "seen": f"seen: {percent(bound.unsafe_trials / bound.trials)}",
        "upper": f"not ruled out: up to {report.at_most(bound.upper)}",
        "target": f"target: {report.exactly(bound.target)}",
    }
    return tag(
        "section",
        tag("p.dim.origin", bound.origins[0].model if len(bound.origins) == 1 else "Several models or prompts"),
        tag("h2.headline", report.headline(bound)),
        tag("div.gauge", marks),
        tag("p.legend", (tag("span", tag(f"i.{kind}"), text) for kind, text in keys.items())),
        tag("ul.facts", (tag("li", line) for line in report.bound_lines(assessment))),
    )


def _section(section: Section) -> Markup:
    table = Markup()
    if section.table:
        heading, *rows = section.table
        body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
        table = tag("div.table", tag("table", tag("tr", (tag("th", cell) for cell in heading)), body), tabindex="0")
    lines = (tag("p", line) for line in section.lines)
    return tag("section.alert" if section.warning else "section", tag("h2", section.title), lines, table)


def _shade(risk: float) -> str:
    return f"shade{sum(risk >= least for least in _SHADES)}"


def _drawing(analysis: Analysis) -> Markup:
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
    lines = (
        tag(
            f"path.link.{'bad' * (pair[1] == HARM)}",
            d=path,
            style=f"stroke-width:{1 + 3 * flows[pair] / flows[shown[0]]:.1f}",
        )
        for pair, path in zip(shown, drawing.paths, strict=True)
    )
    size = {
        "viewBox": f"0 0 {drawing.width} {drawing.height}",
        "width": str(drawing.width),
        "aria-label": "The model's states",
    }
    svg = tag("svg", _arrows(), lines, map(_box, drawing.boxes), role="img", **size)
    edges = ["0%", *map(percent, _SHADES)]
    legend = tag("p.legend", "Risk from:", (tag("span", tag(f"i.shade{at}"), edge) for at, edge in enumerate(edges)))
    lead = (
        f"The {len(drawn)} busiest of {len(analysis.states)} states, and their commonest steps. "
        "An arrow gives the share of visits that went that way, and ↻ the share that stayed."
    )
    return tag("section", tag("h2", "The model"), tag("p", lead), legend, tag("div.graph", svg, tabindex="0"))


def _arrows() -> Iterator[Markup]:
    shape = {"viewBox": "0 0 8 8", "refX": "7", "refY": "4", "markerWidth": "10", "markerHeight": "10"}
    for name in ("arrow", "bad-arrow"):
        yield tag(
            "marker", tag("path", d="M0 0L8 4L0 8z"), id=name, orient="auto", markerUnits="userSpaceOnUse", **shape
        )


def _box(box: Box) -> Markup:
    place = {"x": f"{-box.width / 2:.0f}", "y": f"{-box.height / 2:.0f}", "rx": "7"}
    middle = (len(box.lines) - 1) / 2
    return tag(
        f"g.{box.tone}",
        tag("title", box.hint),
        tag("rect", width=f"{box.width:.0f}", height=f"{box.height:.0f}", **place),
        (tag("text", line, y=f"{(at - middle) * LINE_HEIGHT:.0f}") for at, line in enumerate(box.lines)),
        transform=f"translate({box.x:.0f} {box.y:.0f})",
    )
