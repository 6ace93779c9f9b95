"""run, chat, resume, replay and fork."""

import json
import os
import pty
import select
import shlex
import signal
import subprocess
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.cli.runner import AGENT, cli, paid, refused, shop, waiting  # noqa: F401
from tests.support import endstop


def advised(text):
    """The words of the command that the output ends by suggesting."""
    return shlex.split(text.rpartition("To carry on: endstop ")[2])


def test_version():
    assert cli("--version").out == f"endstop {version('endstop')}\n"


def test_run_shows_each_call_and_decision_and_the_answer_once():
    ran = cli("run", AGENT, "pay 5 and 900")
    assert (ran.code, paid()) == (0, [5])
    for line in ("→ pay(amount=5)", "✓ pay: paid 5", "→ pay(amount=900)", "✗ pay denied: [cap]", "\ndone  run "):
        assert line in ran.out
    assert ran.out.count("Finished") == 1


def test_json_is_all_that_is_on_standard_output():
    ran = cli("run", AGENT, "-", "--run-id", "r", "--json", stdin="pay\n5")
    assert (ran.json["run_id"], ran.json["why"], ran.json["value"]) == ("r", "done", "Finished: ['paid 5']")
    assert "a tool's own output" in ran.err


def test_context_reaches_the_policy():
    assert cli("run", AGENT, "pay 5 2", "--context", '{"cap": 4}').code == 0
    assert paid() == [2]


def test_without_a_terminal_a_wait_ends_the_command_and_its_advice_works():
    ran = cli("run", "shop:elsewhere", "pay 300", "--run-id", "my run", stdin="y\n")
    assert (ran.code, paid()) == (1, [])
    assert "Predicted: paid 300" in ran.out
    approve = next(line for line in ran.out.splitlines() if "$ endstop approve" in line)
    assert cli(*shlex.split(approve)[2:]).code == 0
    assert (cli(*advised(ran.out)).code, paid()) == (0, [300])


def test_a_budget_is_raised_one_limit_at_a_time():
    ran = cli("run", "shop.py:frugal", "pay 1 2 3", "--run-id", "r")
    assert (ran.code, advised(ran.out)[-2:]) == (1, ["--steps", "N"])
    assert cli("resume", "shop.py:frugal", "r", "--steps", 9, "--json").json["why"] == "budget_calls"
    assert paid() == [1, 2]
    assert cli("resume", "shop.py:frugal", "r", "--calls", "pay=3").code == 0
    assert paid() == [1, 2, 3]


def test_chat_keeps_policy_state_from_turn_to_turn_and_from_command_to_command():
    first = cli("chat", AGENT, "--context", '{"cap": 10}', stdin="pay 4\n\npay 5\n")
    ran = cli(*advised(first.out), "--json", stdin="pay 3\npay 1")
    assert ["Denied" in json.loads(line)["value"] for line in ran.out.splitlines()] == [True, False]
    assert paid() == [4, 5, 1]


def test_chat_stops_at_a_turn_that_waits():
    ran = cli("chat", AGENT, stdin="pay 300\npay 1\n")
    assert (ran.code, advised(ran.out)[0], paid()) == (1, "resume", [])


def test_replay_calls_nothing_and_reports_a_change():
    cli("run", AGENT, "pay 5", "--run-id", "r")
    assert "✓ pay: paid 5" in cli("replay", AGENT, "r", "--model", "openai:unreachable").out
    assert cli("replay", AGENT, "r", "--json").json["diverged"] is None
    changed = cli("replay", "shop.py:reworded", "r", "--json")
    assert (changed.code, paid()) == (1, [5])
    assert "Be brief." in changed.json["diverged"]


def test_a_dry_run_writes_nothing_and_says_so():
    ran = cli("run", AGENT, "pay 5", "--dry-run")
    assert (ran.code, paid()) == (0, [])
    assert "pay (not performed)" in ran.out


def test_a_shadow_run_enforces_nothing_and_its_advice_keeps_it_so():
    ran = cli("run", "shop.py:frugal", "pay 900", "--shadow")
    assert "the policy would deny: [cap]" in ran.out
    assert paid() == [900]
    assert "--shadow" in advised(ran.out)


def test_a_fork_writes_only_when_told_to():
    cli("run", AGENT, "pay 1 2", "--run-id", "r")
    dry = cli("fork", AGENT, "r", "--step", 1, "--run-id", "f", "--json").json
    assert (dry["run_id"], dry["why"], paid()) == ("f", "done", [1, 2])
    assert cli("fork", AGENT, "r", "--step", 0, "--text", "pay 7", "--writes").code == 0
    assert paid() == [1, 2, 7]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run shop.py go", "module:attribute or file.py:attribute"),
        ("run shoe.py:agent go", "no Python file shoe.py"),
        ("run no.shoe:agent go", "no module 'no.shoe'"),
        ("run shop.py:agnet go", "Did you mean 'agent'?"),
        ("run shop.py:POLICY go", "is a str, not an Agent"),
        ("run needy.py:agent go", "needy.py:2 | import absent_library"),
        ("run needy:agent go", "No module named 'absent_library'"),
        ("run typo.py:agent go", "typo.py, line 1"),
        ("run shop.py:broken go", "| return 1 / 0"),
        ("run shop.py:agent ' '", "The task is empty"),
        ("run shop.py:agent go --model opnai:x", "Did you mean 'openai'?"),
        ("run shop.py:agent go --context {cap:1}", "--context takes JSON"),
        ("run shop.py:agent go --context []", "takes a JSON object"),
        ("run shop.py:agent go --run-id r", "endstop resume"),
        ("run shop.py:agent go --shadow --dry-run", "Give one of them"),
        ("chat shop.py:agent --run-id r --context {}", "keeps the context"),
        ("resume shop.py:agent nobody", "There is no run 'nobody'"),
        ("resume shop.py:agent r --steps -1", "from 0 up"),
        ("resume shop.py:agent r --calls pay", "TOOL=N"),
        ("resume shop.py:agent r --calls pya=1", "is no tool"),
        ("fork shop.py:agent r --step 9", "took 1 steps"),
    ],
)
def test_bad_input_gets_one_message(words, message):
    Path("needy.py").write_text("\nimport absent_library\n")
    Path("typo.py").write_text("agent = (\n")
    waiting()
    assert message in refused(*shlex.split(words), "--json")


def test_a_file_named_like_a_loaded_module_does_not_replace_it():
    Path("json.py").write_text("from shop import agent\n")
    assert cli("run", "json.py:agent", "go").code == 0
    assert sys.modules["json"] is json


@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143)])
@pytest.mark.heavy
def test_a_signal_inside_a_write_loses_nothing(name, code):
    env = os.environ | {"SIGNAL_IN_PAY": name, "PYTHONIOENCODING": "ascii"}
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job starts out ignoring it
    ran = endstop("run", AGENT, "pay 1 2", "--journal", "j.db", env=env, preexec_fn=heed)
    assert (ran.returncode, paid()) == (code, [1])
    assert "Traceback" not in ran.stderr
    assert "Waiting for a write" in ran.stderr
    assert (cli(*advised(ran.stderr)).code, paid()) == (0, [1, 2])


def at_terminal(words, dialogue):
    """Runs a command on a pseudo-terminal, typing each reply once its prompt has appeared."""
    ours, theirs = pty.openpty()
    command = [Path(sys.executable).with_name("endstop"), *words]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            seen = b""
            for prompt, reply in dialogue:
                while prompt.encode() not in seen:
                    assert select.select([ours], [], [], 60)[0], f"no {prompt!r} in {seen}"
                    seen += os.read(ours, 4096)
                seen = seen.partition(prompt.encode())[2]  # one read may hold the next prompt too
                os.write(ours, reply.encode())
            return process.wait(60)
        finally:
            process.kill()
            os.close(ours)


def test_on_a_terminal_the_person_is_asked_and_typing_ahead_approves_nothing():
    dialogue = [
        ("Ctrl-D leaves", ""),
        ("›", "pay 101 102 103\ny\n"),
        ("[l]ater: ", "maybe\n"),
        ("[l]ater: ", "n\n"),
        ("Reason", "Not today\n"),
        ("[l]ater: ", "y\n"),
        ("[l]ater: ", "l\n"),
    ]
    assert (at_terminal(["chat", AGENT, "--run-id", "r"], dialogue), paid()) == (1, [102])
    assert "Not today" in cli("runs", "show", "r").out


def test_on_a_terminal_a_question_is_answered():
    assert at_terminal(["run", "shop.py:asker", "go"], [("Your answer", "Ada\n"), ("Hello, Ada.", "")]) == 0


@pytest.mark.parametrize("words", [("run", AGENT, "-"), ("chat", AGENT)])
def test_input_that_is_not_text_is_bad_input(words):
    assert "not utf-8 text" in refused(*words, stdin=b"caf\xe9 au lait\n")


def test_a_tool_that_exits_does_not_pass_for_success():
    Path("leaver.py").write_text(
        "import sys\nfrom endstop import Agent\nfrom endstop.testing import ScriptedModel, call\n"
        "def leave() -> str:\n    sys.exit(0)\n"
        "agent = Agent(ScriptedModel(call('leave')), tools=[leave])\n"
    )
    ran = cli("run", "leaver.py:agent", "go")
    assert ran.code == 1
    assert "in doubt" in ran.out


def test_a_piped_chat_whose_last_turn_failed_exits_with_1():
    Path("mute.py").write_text(
        "from endstop import Agent\nfrom endstop.testing import ScriptedModel\nagent = Agent(ScriptedModel('Hi.'))\n"
    )
    assert [cli("chat", "mute.py:agent", stdin=lines).code for lines in ("one\n", "one\ntwo\n")] == [0, 1]
