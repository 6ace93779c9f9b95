"""Whether the bounds of `endstop risk` hold, and what they say about recorded runs.

python benchmarks/risk.py coverage [--samples N]    by simulation from chains whose risk is known
python benchmarks/risk.py tau RESULTS...            on tau-bench's and tau2-bench's airline results

In the clustered case, one task in ten is far riskier than the rest. On recorded runs, each fifth of the tasks is
predicted from the others, and a run counts once in each state that it enters.
"""

import argparse
import random
from pathlib import Path

import numpy as np

from endstop import load_policy, parse_policy
from endstop.risk import assess
from endstop.risk.report import at_most, percent
from endstop.traces import Trace, read_traces
from endstop.traces.building import Builder

POLICY = parse_policy("endstop: 1\nname: known\ntools: {look: {}, edit: {}, wipe: {}}")
UNSAFE = "called(wipe)"


def chain(slip, again=0.3):
    """Each state is the last tool, and maps the next to its probability. `None` ends the run."""
    return {
        "start": {"look": 0.8, "edit": 0.2},
        "look": {"look": again, "edit": 0.9 - again, None: 0.1},
        "edit": {"look": 0.2, "wipe": slip, None: 0.8 - slip},
    }


def true_risks(known):
    """By a dense linear solve, which shares nothing with the solver under test."""
    moves = np.array([[row.get(to, 0) for to in known] for row in known.values()])
    harms = [row.get("wipe", 0) for row in known.values()]
    return dict(zip(known, np.linalg.solve(np.eye(len(known)) - moves, harms), strict=True))


def simulate(known, task, rng, repeat=0):
    builder, state = Builder(Trace(f"{task}.{repeat}", metadata={"task_id": task})), "start"
    while state in known and (state := rng.choices(list(known[state]), list(known[state].values()))[0]):
        builder.step("assistant")
        builder.answer(builder.call(state, {}, ""), "fine", error=False)
    builder.step("assistant", "Done.")
    return builder.done()


def sample(kinds, tasks, repeats, rng):
    """Each task is drawn from `kinds`, a list of (share, chain), and run `repeats` times."""
    drawn = rng.choices([known for _, known in kinds], [share for share, _ in kinds], k=tasks)
    return [simulate(known, task, rng, at) for task, known in enumerate(drawn) for at in range(repeats)]


def coverage(kinds, tasks, repeats, samples, *, ranges=False, each_run=False, seed=0):
    """The share of samples in which the bound, or with `ranges` every state's range, holds the truth."""
    rng, covered = random.Random(seed), 0
    truth = sum(share * true_risks(known)["start"] for share, known in kinds)
    for _ in range(samples):
        [found] = assess(POLICY, sample(kinds, tasks, repeats, rng), UNSAFE, each_run=each_run)
        if ranges:
            risks = true_risks(kinds[0][1])
            covered += all(each.lower <= risks[each.name[0]] <= each.upper for each in found.analysis.states)
        else:
            covered += found.bound.upper >= truth
    return covered / samples


CLUSTERED = [(0.9, chain(0.005)), (0.1, chain(0.7))]
CASES = {
    "Rare harm, 200 tasks": ([(1, chain(0.02))], 200, 1, {}),
    "Common harm, 50 tasks": ([(1, chain(0.3))], 50, 1, {}),
    "Long loops, 50 tasks": ([(1, chain(0.1, again=0.8))], 50, 1, {}),
    "Clustered, 30 tasks of 5 runs": (CLUSTERED, 30, 5, {}),
    "The same, wrongly with --each-run": (CLUSTERED, 30, 5, {"each_run": True}),
    "Every state's range at once, 200 tasks": ([(1, chain(0.1))], 200, 1, {"ranges": True}),
}


def show_coverage(samples):
    for name, (kinds, tasks, repeats, options) in CASES.items():
        count = samples // 5 if options.get("ranges") else samples
        print(f"| {name} | {count:,} | {coverage(kinds, tasks, repeats, count, **options):.1%} |", flush=True)


def show_tau(files):
    policy = load_policy(Path(__file__).parents[1] / "examples" / "tau" / "airline.yaml")
    traces = list(read_traces(*files))
    print("| Model | Unsafe runs | Cut short | Unsafe tasks | Bound |")
    for each in assess(policy, traces, "denied"):
        it = each.bound
        counts = f"{it.unsafe_runs} of {it.runs} | {it.causes.get('truncated', 0)} | {it.unsafe_trials} of {it.trials}"
        print(f"| {it.origins[0].model or 'unrecorded'} | {counts} | {at_most(it.upper)} |")
    [pooled] = assess(policy, traces, "denied", pool=True)
    checked, test = pooled.analysis.calibration, pooled.analysis.markov_test
    print(f"\nPooled: {pooled.bound.runs} runs of {pooled.bound.trials} tasks, {len(pooled.analysis.states)} states")
    print("| Predicted | Happened | Visits | Tasks |")
    for band in checked.bands:
        print(f"| {percent(band.predicted)} | {percent(band.observed)} | {band.visits:,} | {band.tasks} |")
    print(f"Brier score {checked.error:.3f}, against {checked.flat_error:.3f} for one figure. {test}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("coverage").add_argument("--samples", type=int, default=1000)
    commands.add_parser("tau").add_argument("files", nargs="+")
    given = parser.parse_args()
    show_tau(given.files) if given.command == "tau" else show_coverage(given.samples)
