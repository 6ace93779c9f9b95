"""An audit as one HTML file, with no script and nothing to fetch."""

from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import IO

from endstop.core.codec import dumps
from endstop.core.wording import clipped, counted
from endstop.traces.audit import Verdict
from endstop.traces.reports.markup import HEAD, Markup, tag
from endstop.traces.reports.summary import OUTCOMES, RuleCount, Summary, share
from endstop.traces.trace import Problem, Step, Trace

EXAMPLES = 20  # runs linked from each rule
MAX_RUNS = 300
MAX_STEPS = 300  # of one run; past that, only the flagged steps and their neighbours are shown
MAX_TEXT = 2000
MAX_PROBLEMS = 50

_WORDS = {"allow": "allowed", "ask": "needs approval", "deny": "denied"}


def _bar(parts: Iterable[tuple[str, int]], whole: int) -> Markup:
    pieces = (
        tag(f"i.{kind}", style=f"width:{100 * size / whole:.2f}%", title=f"{_WORDS.get(kind, kind)}: {size:,}")
        for kind, size in parts
        if size
    )
    return tag("span.bar", pieces)


def _legend(*kinds: str) -> Markup:
    return tag("p.legend", (tag("span", tag(f"i.{kind}"), _WORDS.get(kind, f"{kind} runs")) for kind in kinds))


class Page:
    """Keeps the first flagged runs, and after those the first few for each rule, already rendered."""

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self._runs: list[Markup] = []
        self._flagged = 0
        self._examples: dict[tuple[str, str], list[Markup]] = {}
        self._problems: list[Problem] = []
        self._unread = 0

    def add(self, trace: Trace, verdicts: list[Verdict]) -> None:
        firsts = {(v.call.tool, rule): v for v in reversed(verdicts) for rule, _ in v.reasons}
        self._flagged += bool(firsts)
        # Past MAX_RUNS there is still room for each rule's first example.
        room = EXAMPLES if len(self._runs) < MAX_RUNS else 1 if len(self._runs) < 2 * MAX_RUNS else 0
        wanted = {key: verdict for key, verdict in firsts.items() if len(self._examples.get(key, ())) < room}
        if wanted or (firsts and len(self._runs) < MAX_RUNS // 2):
            anchor = f"run-{len(self._runs) + 1}"
            self._runs.append(_run(anchor, trace, verdicts))
            for key, (call, _, _) in wanted.items():
                link = tag("a", f"Run {len(self._runs)}, step {call.step}", href=f"#{anchor}-{call.step}")
                args = tag("code", (call.malformed or dumps(call.args))[:200])
                self._examples.setdefault(key, []).append(tag("li", link, _outcome(trace), args))

    def add_problem(self, problem: Problem) -> None:
        self._unread += 1
        if len(self._problems) < MAX_PROBLEMS:
            self._problems.append(problem)

    def write(self, file: IO[str]) -> None:
        policy = self._summary.policy
        style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
        title = f"Audit of {policy.name}"
        about = f"What {policy.path} would have decided about the recorded calls. Policy fingerprint {policy.digest}."
        body = tag("main", tag("h1", title), tag("p.dim", about), self._sections())
        file.write(f"{HEAD}{tag('title', title)}\n<style>{style}</style>\n{body}\n</html>\n")

    def _sections(self) -> Iterator[Markup]:
        summary = self._summary
        if self._unread:
            heading = tag("h2", f"{counted(self._unread, 'record')} could not be audited")
            yield tag("section.alert", heading, tag("ul", (tag("li", str(each)) for each in self._problems)))
        yield _figures(summary)
        if summary.labelled:
            yield _outcomes(summary)
        if fired := summary.fired:
            widest = max(count.runs.total() for count in fired)
            legend = _legend(*(name for label, name in OUTCOMES.items() if summary.runs[label]))
            head = tag("div.row.head", (tag("span", word) for word in ("Rule", "", "Runs", "Calls")))
            rules = (self._rule(count, widest) for count in fired)
            yield tag("section", tag("h2", "Rules that fired"), legend if summary.labelled else "", head, rules)
        yield _tools(summary)
        if silent := summary.never_fired:
            yield _silent(summary, silent)
        if self._runs:
            shown = f"{len(self._runs):,} of the {self._flagged:,} runs with a denial or an approval are shown."
            yield tag("section", tag("h2", "Runs"), tag("p.dim", shown), self._runs)

    def _rule(self, count: RuleCount, widest: int) -> Markup:
        asks = tag("span.tag.ask", "approval") if count.decision == "ask" else ""
        row = tag(
            "summary.row",
            tag("span", tag("b", count.rule), asks, tag("code.dim", count.tool)),
            _bar(((name, count.runs[label]) for label, name in OUTCOMES.items()), widest),
            tag("span", count.runs.total()),
            tag("span", count.calls),
        )
        examples = self._examples.get((count.tool, count.rule), [])
        more = count.runs.total() - len(examples)
        rest = tag("p.dim", f"And {counted(more, 'more run')}; --json lists every call.") if more > 0 else ""
        return tag("details.rule", row, tag("div.inside", tag("p", count.say), tag("ul.examples", examples), rest))


def _figures(summary: Summary) -> Markup:
    calls = summary.calls
    figures = (
        ("", summary.runs.total(), "runs"),
        ("", calls.total(), "calls"),
        (".deny", calls["deny"], "calls denied"),
        (".ask", calls["ask"], "calls need approval"),
        (".deny", summary.denied_runs.total(), "runs with a denial"),
    )
    return tag("div.figures", (tag(f"div{kind if n else ''}", tag("b", n), label) for kind, n, label in figures))


def _outcomes(summary: Summary) -> Markup:
    rows = (
        tag(
            "div.row.wide",
            tag("span", f"{name.capitalize()} runs"),
            tag("span.track", _bar([(name, summary.denied_runs[label])], summary.runs[label])),
            tag("span", share(summary.denied_runs[label], summary.runs[label])),
        )
        for label, name in OUTCOMES.items()
        if summary.runs[label]
    )
    note = "A denial in a successful run is a breach that the label missed, or a rule that is too strict."
    return tag("section", tag("h2", "Runs with a denial, by outcome"), tag("p.dim", note), rows)


def _tools(summary: Summary) -> Markup:
    tools = sorted(summary.tools.items(), key=lambda item: (-item[1]["deny"], -item[1].total()))
    widest = max((calls.total() for _, calls in tools), default=1)
    rows = (
        tag(
            "div.row",
            tag("code", tool),
            _bar((("deny", calls["deny"]), ("ask", calls["ask"]), ("allow", calls["allow"])), widest),
            tag("span", calls["deny"]),
            tag("span", calls.total()),
        )
        for tool, calls in tools
    )
    head = tag("div.row.head", (tag("span", word) for word in ("Tool", "", "Denied", "Calls")))
    return tag("section", tag("h2", "Calls by tool"), _legend("deny", "ask", "allow"), head, rows)


def _silent(summary: Summary, silent: dict[str, list[str]]) -> Markup:
    rows = (
        tag(
            "div.silent",
            tag("span", tag("code", tool), "" if tool in summary.tools else tag("span.tag", "never called")),
            tag("span", ", ".join(rules)),
        )
        for tool, rules in silent.items()
    )
    note = "These runs either kept these rules or never put them to the test."
    return tag("section", tag("h2", "Rules that never fired"), tag("p.dim", note), rows)


def _outcome(trace: Trace) -> str:
    name = OUTCOMES[trace.succeeded]
    return "" if trace.succeeded is None else tag(f"span.tag.{name}", name)


def _run(anchor: str, trace: Trace, verdicts: list[Verdict]) -> Markup:
    by_step: dict[int, list[Verdict]] = {}
    for verdict in verdicts:
        by_step.setdefault(verdict.call.step, []).append(verdict)
    steps = trace.steps
    if len(steps) > MAX_STEPS:
        near = {v.call.step + offset for v in verdicts if v.reasons for offset in (-2, -1, 0, 1)}
        steps = [step for step in steps if step.index in near][:MAX_STEPS]
    rules = Counter(rule for verdict in verdicts for rule in verdict.rules)
    title = tag(
        "summary",
        tag("b", anchor.replace("run-", "Run ")),
        _outcome(trace),
        tag("span", ", ".join(rule if times == 1 else f"{rule} ×{times}" for rule, times in rules.items())),
    )
    place = trace.source if trace.id == trace.source else f"{trace.id}, in {trace.source}"
    about = tag("p.dim", f"{place}. {len(steps):,} of {counted(len(trace.steps), 'message')}.")
    shown = (_step(f"{anchor}-{step.index}", step, by_step.get(step.index, [])) for step in steps)
    return tag("details.run", title, tag("div.inside", about, shown), id=anchor)


def _step(anchor: str, step: Step, verdicts: list[Verdict]) -> Markup:
    text = clipped(step.text, MAX_TEXT)
    if step.role in ("system", "tool") and len(text) > 200:
        said = tag("details.long", tag("summary", text[:200]), tag("div.text", text))
    else:
        said = tag("div.text", text)
    failed = tag("span.tag.failed", "error") if any(result.error for result in step.results) else ""
    who = tag("div.who", tag("span.dim", step.index), " ", step.agent or step.role, failed)
    return tag(f"div.step.{step.role}", who, tag("div", said, map(_call, verdicts)), id=anchor)


def _call(verdict: Verdict) -> Markup:
    call, decision, reasons = verdict
    return tag(
        f"div.call.{decision}",
        tag(f"span.tag.{decision}", _WORDS[decision]),
        tag("code", tag("b", call.tool), " ", clipped(call.malformed or dumps(call.args), MAX_TEXT)),
        (tag("p", tag("b", rule), " ", say) for rule, say in reasons),
    )
