"""What each content guard catches among written cases, and how often it fires on ordinary recorded conversations.

    python benchmarks/content.py [FOLDER] [--guard NAME] [--every N] [--show]

The guards are those of content.yaml, and the cases, which are model-written, those of content_cases.yaml. FOLDER holds
recorded runs of tau-bench or tau2-bench as `*/runs/*.json.gz`. Their customers ask about flights and orders, so a flag
there counts as a false alarm, though a few are right. Only the customers' own addresses, at example.com, are left out.

The thresholds of topics and moderation were chosen on tau-bench, and that of topics on the cases too; `phone` and
`grounding` were adjusted with tau2-bench in view. For `untrusted`, a catch is a control token found.
"""

import argparse
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from ruamel.yaml import YAML

from endstop import ToolResult, load_policy
from endstop.core.messages import system, user
from endstop.guards.finders.text import pieces, rewrite
from endstop.guards.searches import search_for
from endstop.traces import read_traces

HERE = Path(__file__).parent


def new_run(instructions=""):
    """As much of a run as a search reads."""
    return SimpleNamespace(context={}, said=[], calls=[], messages=[system(instructions)])


def add_result(run, value):
    run.calls.append(SimpleNamespace(result=ToolResult("tool", value=value)))


def flagged(search, run, value):
    shown = pieces(value)
    return [
        piece.text[hit.start : hit.end] for piece, hits in zip(shown, search(run, shown), strict=True) for hit in hits
    ]


def written(search, cases, show):
    run, cells = new_run(), []
    add_result(run, cases.get("source"))
    for wanted, kind in ((True, "catch"), (False, "pass")):
        values = [rewrite(case, lambda piece: piece.text.replace("~~", "")) for case in cases[kind]]
        flags = [bool(flagged(search, run, value)) for value in values]
        cells.append(f"{sum(flags)} of {len(flags)}")
        for value, flag in zip(values, flags, strict=True):
            if show and flag != wanted:
                print(f"    should {kind}: {value!r}")
    return cells


def contents(trace, run):
    """Each place and what stood there, in order, with `run` kept up to date."""
    for step in trace.steps:
        if step.role == "system":
            run.messages = [system(step.text)]
        elif step.role == "user":
            yield "input", step.text
            run.said.append(user(step.text))
        elif step.role == "assistant" and step.text:
            yield "output", step.text
        yield from (("args", call.args) for call in step.calls)
        for result in step.results:
            yield "result", result.value
            if not (result.error or result.text.startswith("Error")):
                add_result(run, result.value)


def recorded(entry, search, traces, show):
    tally, start = Counter(), time.process_time()
    for trace in traces:
        run, before = new_run(trace.instructions), tally["alarms"]
        for place, value in contents(trace, run):
            if place in entry.on:
                found = flagged(search, run, value)
                found = [text for text in found if not (entry.name == "email" and text.endswith("@example.com"))]
                tally.update(texts=1, alarms=bool(found))
                if found and show:
                    print(f"    {trace.id} {place}: {found[:8]}")
        tally.update(runs=tally["alarms"] > before)
    milliseconds = 1000 * (time.process_time() - start) / tally["texts"]
    share = f"{tally['alarms']:,} of {tally['texts']:,} ({tally['alarms'] / tally['texts']:.2%})"
    return [share, f"{tally['runs']} of {len(traces)}", f"{milliseconds:.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, help="Without it, only the written cases are tried.")
    parser.add_argument("--guard", action="append", help="Only this guard. May be repeated.")
    parser.add_argument("--every", type=int, default=1, help="Take every Nth conversation.")
    parser.add_argument("--show", action="store_true", help="Print each miss and each false alarm.")
    options = parser.parse_args()
    files = sorted(options.folder.glob("*/runs/*.json.gz")) if options.folder else []
    if options.folder and not files:
        parser.error(f"{options.folder} holds no */runs/*.json.gz")
    traces = list(read_traces(*files))[:: options.every] if files else []
    cases = YAML(typ="safe").load(HERE / "content_cases.yaml")
    heads = [
        "Guard",
        "Caught",
        "Look-alikes flagged",
        *["Texts flagged", "Conversations", "CPU ms a text"] * bool(files),
    ]
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for entry in load_policy(HERE / "content.yaml").guards:
        if entry.name in (options.guard or cases):
            search = search_for(entry)
            cells = written(search, cases[entry.name], options.show)
            cells += recorded(entry, search, traces, options.show) if traces else []
            print(f"| {' | '.join([entry.name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
