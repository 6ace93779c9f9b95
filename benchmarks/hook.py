"""What `endstop hook` adds to a coding agent's tool call, beside cc-safety-net, and whether that stays flat.

    python benchmarks/hook.py [--calls 1000] [--peer PATH/TO/cc-safety-net]

Each hook is started as Claude Code starts it, and judges ordinary commands as text. The two take turns, under the same
load. Endstop's CPU time is that of its client and its resident process together, so this needs Linux.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

COMMANDS = ["git status && git diff | head", "pytest -q 2>&1 | tail", "rm -rf build", "grep -rn TODO src > todo.txt"]
EVENTS, SAMPLE = ("PreToolUse", "PostToolUse"), 40
PEER = Path(__file__).parents[1] / ".venv/coding-agents/node_modules/.bin/cc-safety-net"


def event_of(home, name, number):
    event = {"hook_event_name": name, "session_id": "s", "cwd": str(home / "project"), "tool_use_id": f"id{number}"}
    return event | {"tool_name": "Bash", "tool_input": {"command": COMMANDS[number % len(COMMANDS)]}}


def send(words, home, name, number):
    """CPU and wall-clock milliseconds of one hook's process."""
    event = event_of(home, name, number)
    env, start = {"HOME": str(home), "PATH": os.environ["PATH"]}, time.perf_counter()
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, cwd=event["cwd"]) as process:
        process.stdin.write(json.dumps(event).encode())
        process.stdin.close()
        answer = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
    if status or answer:
        sys.exit(f"{words[0]} did not pass the call: {answer}")
    return 1000 * (usage.ru_utime + usage.ru_stime), 1000 * (time.perf_counter() - start)


def resident_pid(home):
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if bytes(home / ".endstop") in (process / "cmdline").read_bytes():
                return int(process.name)
        except OSError:
            continue
    sys.exit("There is no resident process.")


def resident_cpu(home):
    """The milliseconds that the resident process has used so far."""
    ticks = Path(f"/proc/{resident_pid(home)}/stat").read_text().rpartition(")")[2].split()[11:13]
    return 1000 * sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--peer", type=Path, default=PEER)
    options = parser.parse_args()
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print("| Hook | Earlier calls | CPU ms | Wall ms, median | CPU, against cc-safety-net |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        (home / "project").mkdir()
        ours = [Path(sys.executable).with_name("endstop"), "hook", "claude-code", "builtin:coding"]
        theirs = [options.peer, "hook", "--claude-code"] if options.peer.exists() else None
        cpu, wall = send(ours, home, "PreToolUse", 0)
        print(f"| Endstop, starting | 0 | {cpu + resident_cpu(home):.0f} | {wall:.0f} | |")
        made = 1
        for earlier in (10, options.calls):
            for number in range(made, earlier):
                send(ours, home, "PreToolUse", number)
            made, peers = earlier + SAMPLE, []
            for label, name in zip(("before", "after"), EVENTS, strict=True):
                used, times = resident_cpu(home), []
                for number in range(earlier, made):
                    times.append(send(ours, home, name, number))
                    peers += [send(theirs, home, name, number)] if theirs and label == "before" else []
                cpu = fmean(each for each, _ in times) + (resident_cpu(home) - used) / SAMPLE
                ratio = f"{cpu / fmean(each for each, _ in peers):.2f}x" if peers else ""
                wall = median(each for _, each in times)
                print(f"| Endstop, {label} a call | {earlier:,} | {cpu:.0f} | {wall:.0f} | {ratio} |", flush=True)
            if peers:
                cpu, wall = fmean(each for each, _ in peers), median(each for _, each in peers)
                print(f"| cc-safety-net | | {cpu:.0f} | {wall:.0f} | 1.00x |")


if __name__ == "__main__":
    main()
