"""`endstop hook` as the agents run it, with its resident process."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ENDSTOP = Path(sys.executable).with_name("endstop")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="asks a socket for its process")


def hook(home, *options, name="PreToolUse", env=None, python=()):
    event = {
        "hook_event_name": name,
        "session_id": "s",
        "cwd": str(home),
        "tool_name": "Bash",
        "tool_input": {"command": "ls"},
    }
    words = [*python, ENDSTOP, "hook", "codex", home / "project" / "endstop.yaml", "--seconds", "100", *options]
    env = os.environ | {"HOME": str(home)} | (env or {})
    return subprocess.run(words, input=json.dumps(event), env=env, capture_output=True, text=True)


def write_policy(home, rules):
    (home / "project" / "endstop.yaml").write_text(f"endstop: 1\nname: p\n{rules}")


def sockets(home):
    return [path for path in (home / ".endstop" / "hook").iterdir() if path.is_socket()]


def resident(home):
    """The process that has the listening socket open."""
    (path,) = sockets(home)
    commands = (each for each in Path("/proc").glob("[0-9]*/cmdline"))
    return next(int(each.parent.name) for each in commands if each.exists() and bytes(path) in each.read_bytes())


def wait_until(holds):
    for _ in range(1200):
        if holds():
            return
        time.sleep(0.05)
    raise AssertionError("It never happened.")


def test_overlapping_calls_start_one_process_and_share_a_limit_that_outlives_it(home):
    write_policy(home, "tools: {shell: {}}\nlimits: {few: {count: shell, max: 3}}")
    with ThreadPoolExecutor(5) as pool:
        answers = list(pool.map(lambda _: hook(home), range(5)))
    assert sorted((each.returncode, "deny" in each.stdout) for each in answers) == [(0, False)] * 3 + [(0, True)] * 2
    assert (home / ".endstop" / "hook").stat().st_mode & 0o777 == 0o700
    loaded = hook(home, python=(sys.executable, "-X", "importtime")).stderr
    assert not [name for name in ("typing", "json", "asyncio", "typer") if f" {name}\n" in loaded]

    write_policy(home, "tools: [")
    broken, stopping = hook(home), hook(home, name="Stop")
    assert (broken.returncode, "endstop.yaml" in broken.stderr) == (2, True)
    assert (stopping.returncode, list(json.loads(stopping.stdout))) == (0, ["systemMessage"])

    write_policy(home, "tools: {shell: {}}\nlimits: {few: {count: shell, max: 4}}")
    os.kill(resident(home), signal.SIGKILL)
    assert [bool(hook(home).stdout) for _ in range(2)] == [False, True]


@pytest.mark.heavy
def test_a_slow_answer_blocks_the_call_and_jams_nothing(home):
    write_policy(home, "others: allow")
    assert hook(home).returncode == 0
    os.kill(stuck := resident(home), signal.SIGSTOP)
    try:
        slow = hook(home, "--seconds", "0.2")
        assert (slow.returncode, "in time" in slow.stderr) == (2, True)
        assert hook(home).returncode == 0
    finally:
        os.kill(stuck, signal.SIGKILL)


@pytest.mark.heavy
def test_the_process_exits_when_idle(home):
    write_policy(home, "others: allow")
    assert hook(home, env={"ENDSTOP_HOOK_IDLE_SECONDS": "1"}).returncode == 0
    wait_until(lambda: not list((home / ".endstop" / "hook").iterdir()))


@pytest.mark.heavy
def test_with_a_folder_that_others_can_enter_it_answers_by_itself_and_takes_facts(home):
    (home / ".endstop" / "hook").mkdir(parents=True)
    (home / ".endstop" / "hook").chmod(0o777)
    (home / "facts.py").write_text("FACTS = {'branch': lambda: 'main'}")
    write_policy(
        home,
        "context: {locked: str}\nfacts: {branch: {returns: str}}\n"
        "tools: {shell: {require: {open: branch() != locked}}}",
    )
    answer = hook(home, "--facts", f"{home}/facts.py:FACTS", "--context", '{"locked": "main"}')
    assert ("[open]" in answer.stdout, sockets(home)) == (True, [])


@pytest.mark.heavy
def test_input_that_never_ends_blocks_the_call(home):
    words = [ENDSTOP, "hook", "gemini", "builtin:coding", "--seconds", "0.5"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stderr=subprocess.PIPE, env={"HOME": str(home)}) as process:
        assert process.wait(60) == 2
