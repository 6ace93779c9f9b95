"""Runs the command behind every published figure: `make bench`, or `make bench ONLY="steps decisions"`.

Those on recorded data need ENDSTOP_DATA to name a folder that holds the data sets, and are skipped without it.
"""

import os
import subprocess
import sys
import time
from glob import glob
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# By name: the page that publishes the figures, and the arguments for Python. The slowest come last.
BENCHMARKS = {
    "steps": ("benchmarks", "benchmarks/steps.py"),
    "scaling": ("benchmarks", "-m benchmarks.scaling"),
    "model-steps": ("benchmarks", "-m benchmarks.model_steps"),
    "tool-search": ("tools", "benchmarks/tool_search.py DATA/bfcl"),
    "resume": ("benchmarks", "benchmarks/resume.py"),
    "decisions": ("benchmarks", "benchmarks/decisions.py"),
    "limits": ("journal", "-m benchmarks.limits"),
    "startup": ("benchmarks", "benchmarks/startup.py"),
    "proxy": ("mcp", "benchmarks/proxy.py"),
    "hook": ("hook", "benchmarks/hook.py"),
    "listing": ("console", "benchmarks/listing.py"),
    "workers": ("deploy", "benchmarks/workers.py"),
    "markov": ("markov", "benchmarks/markov.py DATA/markov-models"),
    "audit": ("audit", "benchmarks/audit.py"),
    "airline": ("audit", "examples/tau/score.py examples/tau/airline.yaml DATA/tau*-bench/airline/runs/*"),
    "retail": ("audit", "examples/tau/score.py examples/tau/retail.yaml DATA/tau*-bench/retail/runs/*"),
    "coverage": ("risk", "benchmarks/risk.py coverage"),
    "risk": ("risk", "benchmarks/risk.py tau DATA/tau*-bench/airline/runs/*"),
    "controllers": ("classes", "-m examples.booking.run --runs 200"),
    "controller-risk": ("risk", "-m examples.booking.risk"),
    "plant": ("plant", "-m pytest -qs -m heavy tests/worlds/plant/test_random_planner.py"),
    "sorting": ("search", "-m benchmarks.sorting DATA/got-sorting/sorting_128.csv"),
    "logs": ("search", "-m pytest -q -m heavy tests/patterns/search tests/patterns/test_hotpotqa_logs.py"),
    "humaneval": ("code", "-m pytest -q -m heavy tests/sandbox -k humaneval"),
    "memory": ("memory", "benchmarks/memory.py DATA"),
    "adaptive": ("adaptive-guard", "benchmarks/adaptive.py"),
    "diagnosis": ("diagnosis", "benchmarks/diagnosis.py DATA"),
    "content": ("content-guards", "benchmarks/content.py DATA/tau2-bench"),
    "claims": ("claims", "examples/claims/measure.py --model local"),
    "booking": ("local-model", "benchmarks/booking.py"),
    "gsm8k": ("evaluation", "benchmarks/gsm8k.py DATA/gsm8k/test.jsonl"),
    "toolformer": ("toolformer", "benchmarks/toolformer.py .endstop/toolformer"),
    "reasoning": ("reasoning", "-m benchmarks.reasoning"),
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
        page, command = BENCHMARKS[name]
        print(f"\n== {name}, for docs/{page}.md: python {command}", flush=True)
        if (words := arguments(command)) is None:
            results[name] = "skipped: set ENDSTOP_DATA to a folder with its data set"
            continue
        began, code = time.monotonic(), subprocess.run([sys.executable, *words], cwd=ROOT).returncode
        results[name] = f"{'FAILED or missed its target' if code else 'ran'} in {time.monotonic() - began:.0f} s"
    print("", *(f"{name:17}{result}" for name, result in results.items()), sep="\n")
    sys.exit(any(result.startswith("FAILED") for result in results.values()))


if __name__ == "__main__":
    main(sys.argv[1:])
