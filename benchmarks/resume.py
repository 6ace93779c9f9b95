"""The cost of resuming and replaying a long run, beside a short one: `python benchmarks/resume.py`."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from steps import counting_agent

from endstop import Budget

ROUNDS, SIZES, MOST_GROWTH = 3, (1000, 10_000), 1.5


def sample(steps):
    """CPU seconds for each step: to make the run, to resume it just before its end, and to replay it."""
    with tempfile.TemporaryDirectory() as folder:
        agent, times = counting_agent(Path(folder, "runs.db"), steps, Budget(steps=steps)), []
        for work, why in (
            (lambda: agent.run_sync("go", run_id="r"), "budget_steps"),
            (lambda: agent.resume_sync("r", budget=Budget(steps=None)), "done"),
            (lambda: agent.replay_sync("r"), "done"),
        ):
            began = time.process_time()
            assert work().why == why
            times.append((time.process_time() - began) / steps)
        return times


if __name__ == "__main__":
    rounds = [[sample(steps) for steps in SIZES] for _ in range(ROUNDS)]
    short, long = ([statistics.median(row[at][part] for row in rounds) for part in range(3)] for at in (0, 1))
    print(f"{'CPU us/step':12}{SIZES[0]:>8,}{SIZES[1]:>8,}   ratio")
    for name, a, b in zip(("run", "resume", "replay"), short, long, strict=True):
        print(f"{name:12}{a * 1e6:8.0f}{b * 1e6:8.0f}{b / a:8.2f}")
    sys.exit(any(b > MOST_GROWTH * a for a, b in zip(short, long, strict=True)))
