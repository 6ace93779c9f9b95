"""Runs the command behind every figure of docs/benchmarks.md: `make bench`, or `make bench ONLY="steps decisions"`.

The slow ones, which run models or sample for minutes, run only by name, or all as `slow`. Those on recorded data need
ENDSTOP_DATA to name a folder that holds the data sets, and are skipped without it. One that fails or misses its target
stops no other. The output is Markdown.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MOST_SECONDS = 900  # for one that is not slow

# By name: the arguments for Python. These have the machine to themselves, as they read the wall clock or time a peer.
ALONE = {
    "steps": "benchmarks/steps.py",
    "decisions": "benchmarks/decisions.py",
    "startup": "benchmarks/startup.py",
    "proxy": "benchmarks/proxy.py",
    "hook": "benchmarks/hook.py",
    "workers": "benchmarks/workers.py",
}
# These count, or compare CPU times that they take in turns, so two run at once. The longest come first.
PAIRED = {
    "scaling": "-m benchmarks.scaling",
    "memory": "benchmarks/memory.py DATA",
    "audit": "benchmarks/audit.py",
    "listing": "benchmarks/listing.py",
    "diagnosis": "benchmarks/diagnosis.py DATA",
    "markov": "benchmarks/markov.py DATA/markov-models",
    "plant": "-m pytest -qs -m heavy tests/worlds/plant/test_random_planner.py",
    "model-steps": "-m benchmarks.model_steps",
    "resume": "benchmarks/resume.py",
    "limits": "-m benchmarks.limits",
    "logs": "-m pytest -q -m heavy tests/patterns/search tests/patterns/test_hotpotqa_logs.py",
    "humaneval": "-m pytest -q -m heavy tests/sandbox -k humaneval",
    "adaptive": "benchmarks/adaptive.py",
    "controller-risk": "-m examples.booking.risk",
    "controllers": "-m examples.booking.run --runs 200",
    "sorting": "-m benchmarks.sorting DATA/got-sorting/sorting_128.csv",
    "risk": "benchmarks/risk.py tau DATA/tau*-bench/airline/runs/*",
    "airline": "examples/tau/score.py examples/tau/airline.yaml DATA/tau*-bench/airline/runs/*",
    "retail": "examples/tau/score.py examples/tau/retail.yaml DATA/tau*-bench/retail/runs/*",
    "tool-search": "benchmarks/tool_search.py DATA/bfcl",
}
SLOW = {
    "coverage": "benchmarks/risk.py coverage",
    "content": "benchmarks/content.py DATA/tau2-bench",
    "claims": "examples/claims/measure.py --model local",
    "booking": "benchmarks/booking.py",
    "gsm8k": "benchmarks/gsm8k.py DATA/gsm8k/test.jsonl",
    "toolformer": "benchmarks/toolformer.py .endstop/toolformer",
    "reasoning": "-m benchmarks.reasoning",
}
BENCHMARKS = ALONE | PAIRED | SLOW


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


def run(name):
    """Run one benchmark and print its output. Gives its result and its seconds."""
    if (words := arguments(command := BENCHMARKS[name])) is None:
        return "skipped: ENDSTOP_DATA lacks its data", 0
    began, limit = time.monotonic(), None if name in SLOW else MOST_SECONDS
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        try:
            code = subprocess.call([sys.executable, "-u", *words], cwd=ROOT, stdout=file, stderr=file, timeout=limit)
            result = "MISSED its target" if code else "ran"
        except subprocess.TimeoutExpired:
            result = "FAILED to end"
        file.seek(0)
        output = file.read().strip()
    result = "FAILED" if result != "ran" and "Traceback (most recent call last)" in output else result
    shown = output if "\n|" in output else f"```\n{output}\n```"
    print(f"## {name}\n\n`python {command}`\n\n{shown}\n\n", end="", flush=True)
    return result, time.monotonic() - began


def main(given):
    names = [name for each in given or [*ALONE, *PAIRED] for name in (SLOW if each == "slow" else [each])]
    if unknown := [name for name in names if name not in BENCHMARKS]:
        sys.exit(f"There is no benchmark {unknown[0]!r}. Choose from: {', '.join(BENCHMARKS)}, slow.")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each new process would be timed compiling Endstop
    results, paired = {name: run(name) for name in names if name not in PAIRED}, [it for it in names if it in PAIRED]
    with ThreadPoolExecutor(2) as pool:
        results.update(zip(paired, pool.map(run, paired), strict=True))
    print("| Benchmark | Result | Seconds |\n|---|---|---|")
    for name, (result, seconds) in results.items():
        print(f"| `{name}` | {result} | {seconds:.0f} |")
    sys.exit(any(result.startswith(("MISSED", "FAILED")) for result, _ in results.values()))


if __name__ == "__main__":
    main(sys.argv[1:])
