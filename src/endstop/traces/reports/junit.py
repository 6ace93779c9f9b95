"""An audit as JUnit XML: one test for each run, which fails if a call is denied. What was not judged is an error."""

import shutil
from collections import Counter
from typing import IO
from xml.sax.saxutils import escape, quoteattr

from endstop.core.codec import dumps
from endstop.core.control_characters import escape_controls
from endstop.core.formatting import clipped
from endstop.policy.machine import explain
from endstop.traces.audit import Verdict
from endstop.traces.trace import Problem, Trace


class JUnit:
    """Writes the report. The totals come first in the file, so the cases wait in `scratch`."""

    def __init__(self, name: str, scratch: IO[str]) -> None:
        self._name = quoteattr(escape_controls(name))
        self._cases = scratch
        self._counts: Counter[str] = Counter()

    def add(self, trace: Trace, verdicts: list[Verdict]) -> None:
        denied = [verdict for verdict in verdicts if verdict.decision in ("deny", "not judged")]
        rules = ", ".join(dict.fromkeys(rule for verdict in denied for rule in verdict.rules))
        lines = (
            f"step {call.step}: {call.tool} {clipped(call.malformed or dumps(call.args), 500)}\n  {explain(reasons)}"
            for call, _, reasons in denied
        )
        is_denied = any(verdict.decision == "deny" for verdict in denied)
        kind, message = ("failure", "denied by") if is_denied else ("error" if denied else "", "not judged without")
        self._case(trace.id, kind, f"{message} {rules}", "\n".join((trace.source, *lines)))

    def add_problem(self, problem: Problem) -> None:
        self._case(problem.where, "error", problem.cause, "")

    def _case(self, name: str, kind: str, message: str, detail: str) -> None:
        self._counts[kind] += 1
        name, message, detail = map(escape_controls, (name, message, detail))
        inner = f"<{kind} message={quoteattr(message)}>{escape(detail)}</{kind}>" if kind else ""
        self._cases.write(f"<testcase classname={self._name} name={quoteattr(name)}>{inner}</testcase>\n")

    def write(self, file: IO[str]) -> None:
        counts = self._counts
        totals = f'tests="{counts.total()}" failures="{counts["failure"]}" errors="{counts["error"]}"'
        file.write('<?xml version="1.0" encoding="utf-8"?>\n')
        file.write(f"<testsuites {totals}>\n<testsuite name={self._name} {totals}>\n")
        self._cases.seek(0)
        shutil.copyfileobj(self._cases, file)
        file.write("</testsuite>\n</testsuites>\n")
