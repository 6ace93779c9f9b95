"""Time to start, beside importing LangGraph, in one run: `python benchmarks/startup.py`.

`langgraph` alone is an empty namespace, so its side imports `StateGraph`. Each figure is the median CPU time of a new
process, the interpreter's own start included.
"""

import compileall
import resource
import statistics
import subprocess
import sys
from pathlib import Path

import endstop

ROUNDS, MOST = 9, 0.25
PEER = "from langgraph.graph import StateGraph"
COMMANDS = {code: [sys.executable, "-c", code] for code in (PEER, "import endstop", "from endstop import Agent")}
COMMANDS["endstop --help"] = [str(Path(sys.executable).with_name("endstop")), "--help"]


def cpu(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    compileall.compile_dir(Path(endstop.__file__).parent, quiet=1)  # as pip has done for the peer
    rounds = [{name: cpu(command) for name, command in COMMANDS.items()} for _ in range(ROUNDS)]
    times = {name: statistics.median(each[name] for each in rounds) for name in COMMANDS}
    for name, seconds in times.items():
        print(f"{name:40}{seconds * 1e3:7.0f} ms{seconds / times[PEER]:7.2f}")
    sys.exit(any(times[name] > MOST * times[PEER] for name in COMMANDS if name != PEER))
