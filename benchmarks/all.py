"""Runs the command behind every figure of docs/benchmarks.md: `make bench`, or `make bench ONLY="steps decisions"`.

Those on recorded data need ENDSTOP_DATA to name a folder that holds the data sets, and are skipped without it.
"""

import os
import subprocess
import sys
import time
from glob import glob
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# By name: the arguments for Python. The slowest come last.
BENCHMARKS = {
    "steps": "benchmarks/steps.py",
    "scaling": "-m benchmarks.scaling",
    "model-steps": "-m benchmarks.model_steps",
    "tool-search": "benchmarks/tool_search.py DATA/bfcl",
    "resume": "benchmarks/resume.py",
    "decisions": "benchmarks/decisions.py",
    "limits": "-m benchmarks.limits",
    "startup": "benchmarks/startup.py",
    "proxy": "benchmarks/proxy.py",
    "hook": "benchmarks/hook.py",
    "listing": "benchmarks/listing.py",
    "workers": "benchmarks/workers.py",
    "markov": "benchmarks/markov.py DATA/markov-models",
    "audit": "benchmarks/audit.py",
    "airline": "examples/tau/score.py examples/tau/airline.yaml DATA/tau*-bench/airline/runs/*",
    "retail": "examples/tau/score.py examples/tau/retail.yaml DATA/tau*-bench/retail/runs/*",
    "coverage": "benchmarks/risk.py coverage",
    "risk": "benchmarks/risk.py tau DATA/tau*-bench/airline/runs/*",
    "controllers": "-m examples.booking.run --runs 200",
    "controller-risk": "-m examples.booking.risk",
    "plant": "-m pytest -qs -m heavy tests/worlds/plant/test_random_planner.py",
    "sorting": "-m benchmarks.sorting DATA/got-sorting/sorting_128.csv",
    "logs": "-m pytest -q -m heavy tests/patterns/search tests/patterns/test_hotpotqa_logs.py",
    "humaneval": "-m pytest -q -m heavy tests/sandbox -k humaneval",
    "memory": "benchmarks/memory.py DATA",
    "adaptive": "benchmarks/adaptive.py",
    "diagnosis": "benchmarks/diagnosis.py DATA",
    "content": "benchmarks/content.py DATA/tau2-bench",
    "claims": "examples/claims/measure.py --model local",
    "booking": "benchmarks/booking.py",
    "gsm8k": "benchmarks/gsm8k.py DATA/gsm8k/test.jsonl",
    "toolformer": "benchmarks/toolformer.py .endstop/toolformer",
    "reasoning": "-m benchmarks.reasoning",
}


def arguments(command):
    """With DATA filled in, or `None` if the data is not there."""
    data, words = os.environ.get("ENDSTOP_DATA"), []
    for word in command.split():
        if not word.startswith("DATA"):
            words.append(word)
        elif data and (found := sorted(glob(word[5:] or ".", root_dir=data))):
            words += [str(Path(data, each).resolve()) for each in found]
        else:
            return None
    return words


def main(names):
    if unknown := [name for name in names if name not in BENCHMARKS]:
        sys.exit(f"There is no benchmark {unknown[0]!r}. Choose from: {', '.join(BENCHMARKS)}.")
    results = {}
    for name in names or BENCHMARKS:
        command = BENCHMARKS[name]
        print(f"\n== {name}: python {command}", flush=True)
        if (words := arguments(command)) is None:
            results[name] = "skipped: set ENDSTOP_DATA to a folder with its data set"
            continue
        began, code = time.monotonic(), subprocess.run([sys.executable, *words], cwd=ROOT).returncode
        results[name] = f"{'FAILED or missed its target' if code else 'ran'} in {time.monotonic() - began:.0f} s"
    print("", *(f"{name:17}{result}" for name, result in results.items()), sep="\n")
    sys.exit(any(result.startswith("FAILED") for result in results.values()))


if __name__ == "__main__":
    main(sys.argv[1:])
