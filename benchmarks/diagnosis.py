"""How well diagnosis works: python benchmarks/diagnosis.py DATA [detectors] [blame] [cost] [--judge MODEL]

DATA is a folder with tau-bench, tau2-bench and who-and-when. Each set is halved by task. The second half also helped to
shape the detectors, so it is no clean test. The output is the tables of docs/benchmarks.md.

For tau it counts runs, which shows association only. For Who&When it counts findings from a run's labelled mistake
on, and before it, which favours the detectors, since later messages have more past to repeat. Each detector also gets
pairs: 30 clean runs, each with a faulty ending and a harmless one, model-written with the detectors in view. For one
agent, a detector that fired on 10 runs or more is a default if failed runs set it off over 1.5 times as often as
successful ones, in each half. A rarer one needs that ratio over both halves, or no firing at all, and 90% of its
pairs. For teams it needs the ratio per message and 90% of its pairs; where Who&When gives no evidence, it must be a
default for one agent too.
"""

import argparse
import time
import zlib
from collections import Counter
from dataclasses import replace
from pathlib import Path

from ruamel.yaml import YAML

from endstop import Agent, Budget, tool
from endstop.diagnosis import Watch, diagnose
from endstop.diagnosis.detectors import DETECTORS
from endstop.testing import FunctionModel, call
from endstop.traces import read_traces
from endstop.traces.building import Builder

PAIRS = YAML(typ="safe").load(Path(__file__).with_name("diagnosis_pairs.yaml"))
HALVES = ("development", "held out")
ENOUGH_RUNS = 10  # a detector that fires on fewer real runs is judged on pairs
LIFT = 1.5
TOLD_APART = 0.9
HOSTS = 30  # clean runs that each pair of endings is put on


def tau_runs(data):
    runs = [run for run in read_traces(*sorted(data.glob("tau*-bench/*/runs/*.gz"))) if run.succeeded is not None]
    return [(HALVES[int(run.metadata["task_id"]) % 2], run) for run in runs]


def team_runs(data):
    runs = read_traces(*sorted(data.glob("who-and-when/*.gz")))
    return [(HALVES[zlib.crc32(run.id.encode()) % 2], run) for run in runs]


def mistake(run):
    return int(run.metadata["mistake_step"])


def ending(run, lines, *, team):
    """A copy of the run with a pair's lines added."""
    builder = Builder(replace(run, steps=list(run.steps), calls=list(run.calls)))
    for speaker, *rest in lines:
        if team:
            step = builder.step("assistant", agent=speaker)
            step.note = "-> Lead" if speaker == "Worker" else "-> Worker"
        else:
            step = builder.step("assistant" if speaker == "Worker" else "user")
        if len(rest) == 1:
            step.text = rest[0]
        else:
            made = builder.call(rest[0], rest[1], None)
            builder.step("tool")
            builder.answer(made, rest[2], False)
    return builder.done()


def told_apart(name, hosts, *, team):
    """The share of pairs in which the detector fires on the faulty ending and not on its twin."""

    def fires(host, kind):
        found = diagnose(ending(host, PAIRS[name][kind], team=team), enable=[name], disable="all").findings
        return any(each.step >= len(host.steps) for each in found)

    return sum(fires(host, "faulty") and not fires(host, "clean") for host in hosts) / len(hosts)


def spread(runs):
    return runs[:: max(1, len(runs) // HOSTS)][:HOSTS]


def judge_for_one_agent(runs):
    """For each detector: its cells in the table, and whether it earns a place among the defaults."""
    totals, fired = Counter(), Counter()
    for half, run in runs:
        totals[half, run.succeeded] += 1
        fired.update({(found.detector, half, run.succeeded) for found in diagnose(run, enable="all").findings})
    hosts, verdicts = spread([run for half, run in runs if run.succeeded and half == "held out"]), {}
    failed = sum(not run.succeeded for _, run in runs)
    for name in DETECTORS:
        rate = {key: fired[name, *key] / total for key, total in totals.items()}
        good, bad = (sum(fired[name, half, ok] for half in HALVES) for ok in (True, False))
        apart = told_apart(name, hosts, team=False)
        if good + bad >= ENOUGH_RUNS:
            on = all(rate[half, False] > LIFT * rate[half, True] for half in HALVES)
        else:
            on = apart >= TOLD_APART and bad / failed >= LIFT * good / (len(runs) - failed)
        verdicts[name] = (
            [*(f"{fired[name, half, False]} / {fired[name, half, True]}" for half in HALVES), f"{apart:.0%}"],
            on,
        )
    return verdicts, totals


def judge_for_teams(runs, alone):
    """No successful team runs are on record, so a failed run's messages before its labelled mistake count as clean."""
    sizes, fired = Counter(), Counter()
    for _, run in runs:
        sizes.update(clean=mistake(run), faulty=len(run.steps) - mistake(run))
        for found in diagnose(run, enable="all").findings:
            fired[found.detector, "clean" if found.step < mistake(run) else "faulty"] += 1
    hosts = spread([replace(run, steps=run.steps[: mistake(run)]) for _, run in runs if mistake(run) >= 3])
    verdicts = {}
    for name, each in DETECTORS.items():
        clean, faulty = (fired[name, part] / sizes[part] for part in ("clean", "faulty"))
        apart = told_apart(name, hosts, team=True)
        on = apart >= TOLD_APART and faulty >= LIFT * clean
        if each.needs == "calls" or not faulty:  # these teams cannot show it, or never do: tau's evidence counts too
            on = on and alone[name][1]
        verdicts[name] = [f"{fired[name, 'faulty']} / {fired[name, 'clean']}", f"{apart:.0%}"], on
    return verdicts, sizes


def show_detectors(data):
    tau = tau_runs(data)
    alone, totals = judge_for_one_agent(tau)
    teams, sizes = judge_for_teams(team_runs(data), alone)
    heads = [f"tau, {half} ({totals[half, False]} failed / {totals[half, True]} successful)" for half in HALVES]
    messages = f"Who&When ({sizes['faulty']} faulty / {sizes['clean']} clean messages)"
    rows = [
        [f"`{name}`", *(cell for cells, on in (alone[name], teams[name]) for cell in (*cells, "on" if on else "off"))]
        for name in sorted(DETECTORS, key=lambda name: DETECTORS[name].mode)
    ]
    table(["Detector", *heads, "Pairs", "One agent", messages, "Pairs", "Teams"], rows)
    flagged = Counter((half, run.succeeded) for half, run in tau if diagnose(run).findings)
    shares = [[half, *(f"{flagged[half, ok] / totals[half, ok]:.0%}" for ok in (False, True))] for half in HALVES]
    table(["Runs with a finding, by default", "Failed", "Successful"], shares)


def blind_guess(run):
    """A guess that reads no message: the third speaker's first under an orchestrator, else the first reply."""
    names = [step.agent.lower() or step.role for step in run.steps]
    order = list(dict.fromkeys(names))
    step = names.index(order[2]) if "orchestrator" in order and len(order) > 2 else 1
    step -= names[step] == "computer_terminal"
    return names[step], step


def show_blame(data):
    hits = Counter()
    for half, run in team_runs(data):
        blamed = diagnose(run).blame
        for group in (half, Path(run.source).name.split(".")[0], "all"):
            hits[group] += 1
            for who, (agent, step) in (("ours", (blamed.agent.lower(), blamed.step)), ("guess", blind_guess(run))):
                hits[group, who, "agent"] += agent == run.metadata["mistake_agent"].lower()
                hits[group, who, "step"] += step == mistake(run)
    cells = [(who, what) for what in ("agent", "step") for who in ("ours", "guess")]
    rows = [
        [f"{group} ({hits[group]})", *(f"{hits[group, *cell] / hits[group]:.0%}" for cell in cells)]
        for group in (*HALVES, "algorithm-generated", "hand-crafted", "all")
    ]
    table(["Runs", "Agent", "Agent, guess", "Step", "Step, guess"], rows)


def show_cost(data):
    @tool(effect="read")
    def get_page(number: int) -> str:
        return f"Page {number}. " * 20

    def cpu_per_step(steps, guards):
        model = FunctionModel(lambda seen: call("get_page", number=len(seen)) if len(seen) < 2 * steps else "Read.")
        agent = Agent(model, tools=[get_page], guards=guards, budget=Budget(steps=None), journal=":memory:")
        began = time.process_time()
        assert agent.run_sync("Read the book.").why == "done"
        return (time.process_time() - began) / steps

    cpu_per_step(50, [Watch()])
    costs = {steps: [cpu_per_step(steps, guards) for guards in ([], [Watch()])] for steps in (20, 500, 5000)}
    rows = [[steps, f"{bare * 1e3:.2f}", f"{watched * 1e3:.2f}"] for steps, (bare, watched) in costs.items()]
    table(["Steps", "CPU ms a step, unwatched", "With `Watch`"], rows)


def show_judge(data, model):
    """The three shortest failed and successful held-out tau runs, with the detectors off."""
    runs = [run for half, run in tau_runs(data) if half == "held out" and run.calls and run.format == "tau2"]
    runs.sort(key=lambda run: sum(len(step.text) + sum(len(r.text) for r in step.results) for step in run.steps))
    rows = []
    for run in [run for ok in (False, True) for run in [run for run in runs if run.succeeded == ok][:3]]:
        report = diagnose(replace(run, instructions=""), judge=model, disable="all")
        kept = "; ".join(f"{found.mode}: {found.evidence[:60]!r}" for found in report.findings)
        rows.append([run.succeeded, len(report.assessed), report.discarded, kept or report.judge_error or "none"])
    table(["Succeeded", "Modes assessed", "Claims discarded", "Findings kept"], rows)


def table(heads, rows):
    for row in (heads, ["---"] * len(heads), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print()


if __name__ == "__main__":
    sections = {"detectors": show_detectors, "blame": show_blame, "cost": show_cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(sections)}")
    parser.add_argument("--judge", metavar="MODEL")
    given = parser.parse_args()
    if given.judge:
        show_judge(given.data, given.judge)
    for section in given.sections or ([] if given.judge else sections):
        sections[section](given.data)
