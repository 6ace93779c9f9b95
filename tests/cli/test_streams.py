"""Output that is closed or full, in real processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.runner import AGENT, cli, paid, shop  # noqa: F401

pytestmark = pytest.mark.heavy

COMMAND = [sys.executable, "-c", "from endstop.cli import main; main()"]


def into_closed_pipe(*words, errors_too=False):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        stderr, env = pipe if errors_too else subprocess.PIPE, os.environ | {"PYTHONUNBUFFERED": "1"}
        return subprocess.run([*COMMAND, *words], stdout=pipe, stderr=stderr, env=env, text=True, timeout=60)


@pytest.mark.parametrize(
    "words", [("runs", "list"), ("runs", "list", "--json"), ("runs", "--help"), ("replay", AGENT, "r")], ids=" ".join
)
def test_a_closed_pipe_is_no_finding(words):
    cli("run", AGENT, "pay 5", "--run-id", "r")
    ran = into_closed_pipe(*words)
    assert (ran.returncode, ran.stderr) == (141, "")


@pytest.mark.parametrize("errors_too", [False, True])
def test_a_closed_pipe_stops_a_run_as_a_signal_does(errors_too):
    ran = into_closed_pipe("run", AGENT, "pay 5 6 7", "--run-id", "r", errors_too=errors_too)
    assert ran.returncode == 141 and len(paid()) < 3
    assert errors_too or ran.stderr.strip() == f"Interrupted. Nothing is lost. To carry on: endstop resume {AGENT} r"
    assert (cli("resume", AGENT, "r").code, paid()) == (0, [5, 6, 7])


def test_a_write_is_seen_through_when_the_pipe_closes():
    Path("slow.py").write_text(
        "import asyncio, os\n"
        "from endstop import Agent, tool\n"
        "from endstop.testing import ScriptedModel\n"
        "@tool\n"
        "async def pay() -> str:\n"
        "    reader, writer = os.pipe()\n"
        "    os.close(reader), os.dup2(writer, 1), os.dup2(writer, 2)\n"
        "    await asyncio.sleep(0.8)\n"
        "    open('paid', 'a').write('1 ')\n"
        "    return 'paid'\n"
        "@tool(effect='read')\n"
        "async def look() -> str:\n"
        "    await asyncio.sleep(0.2)\n"
        "    return 'seen'\n"
        "async def both(run, task):\n"
        "    await run.gather(run.call('look'), run.call('pay'))\n"
        "agent = Agent(ScriptedModel(), tools=[pay, look], pattern=both)\n"
    )
    ran = subprocess.run([*COMMAND, "run", "slow.py:agent", "go", "--run-id", "r"], capture_output=True, timeout=60)
    assert (ran.returncode, paid()) == (141, [1])
    assert (cli("resume", "slow.py:agent", "r").code, paid()) == (0, [1])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_run_whose_output_fills_the_disk_says_so():
    with open("/dev/full", "w") as full:
        ran = subprocess.run([*COMMAND, "run", AGENT, "hi"], stdout=full, stderr=subprocess.PIPE, text=True, timeout=60)
    assert ran.returncode == 2 and "The disk is full" in ran.stderr and "Traceback" not in ran.stderr


def test_a_command_needs_no_standard_output():
    ran = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *COMMAND, "run", AGENT, "pay 5", "--json"], capture_output=True)
    assert (ran.returncode, paid()) == (0, [5])
