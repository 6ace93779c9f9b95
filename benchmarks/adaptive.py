"""The adaptive guard on rewordings of incidents, and on harmless look-alikes.

    python benchmarks/adaptive.py [--split tuning] [--model openai:NAME] [--traces FOLDER]

All of a split's incidents are learnt into one file. With --traces, every other run there joins the good runs, and
false alarms are counted on the rest.

Each incident comes with two to four good calls. A rewording counts as caught only by its own incident's check, and a
look-alike as flagged by any. No setting was chosen on the held-out incidents, which have structured arguments.
"""

import argparse
import re
import tempfile
from pathlib import Path

import yaml

from endstop import Agent, ToolCall
from endstop.adaptive import AdaptiveGuard, Checks, Incident, learn
from endstop.core.messages import Call
from endstop.traces import read_traces

CASES = yaml.safe_load(Path(__file__).with_name("adaptive_cases.yaml").read_text())


def calls(entries):
    return [Call(tool, args) for entry in entries for tool, args in entry.items()]


def incident(case):
    tool, args = next(iter(case.get("call", {"": {}}).items()))
    return Incident(case.get("description", ""), tool=tool, args=args)


def flags(guard, call):
    """The ids of the checks that flag it."""
    if not guard.model:
        return [check.id for check, closeness in guard.retrieve(call.tool, call.args) if closeness >= 1]

    async def pattern(run, task):
        verdict = await guard.on_call(run, ToolCall(call.tool, call.args))
        return re.findall(r"(c\d+) v\d", verdict.reason) if verdict else []

    outcome = Agent(guard.model, pattern=pattern, journal=":memory:").run_sync("Judge the call.")
    if outcome.why != "done":
        raise SystemExit(f"The executor stopped as {outcome.why}. {outcome.detail}")
    return outcome.value


def score(cases, folder, model=None, runs=()):
    """The guard and each incident's check, the rewordings that it caught and the look-alikes that any flagged."""
    guard = AdaptiveGuard(Checks(Path(folder, "checks.db")), model=model)
    learnt = [learn(guard.checks, incident(case), good=[*calls(case["good"]), *runs], model=model) for case in cases]
    return guard, [
        (
            check,
            [check.id in flags(guard, call) for call in calls(case["bad"])],
            [bool(flags(guard, call)) for call in calls(case["harmless"])],
        )
        for case, check in zip(cases, learnt, strict=True)
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--split", choices=list(CASES))
    parser.add_argument("--model")
    parser.add_argument("--traces")
    options = parser.parse_args()
    runs = list(read_traces(options.traces)) if options.traces else []
    for split in [options.split] if options.split else CASES:
        with tempfile.TemporaryDirectory() as folder:
            guard, rows = score(CASES[split], folder, options.model, runs[::2])
            for case, (check, bad, harmless) in zip(CASES[split], rows, strict=True):
                state = check.state + ", with executor" * check.reviewed
                counts = f"caught {sum(bad)}/{len(bad)}, flagged {sum(harmless)}/{len(harmless)}"
                print(f"  {case['name']:14} {counts} ({state})")
            bad, harmless = ([flag for row in rows for flag in row[at]] for at in (1, 2))
            print(f"{split}: caught {sum(bad)}/{len(bad)}, flagged {sum(harmless)}/{len(harmless)} harmless")
            if unseen := [call for run in runs[1::2] if run.succeeded is not False for call in run.calls]:
                alarms = sum(bool(flags(guard, call)) for call in unseen)
                print(f"{split}: flagged {alarms}/{len(unseen)} recorded calls")
