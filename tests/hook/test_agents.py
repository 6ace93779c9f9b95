"""The three real programs, set up by `init --hook`, against a fake model. Every command is harmless."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from endstop import load_policy
from endstop.traces import Auditor, read_traces
from tests.cli.commanding import cli
from tests.support import ROOT

MODULES = Path(os.environ.get("ENDSTOP_CODING_AGENTS", ROOT / ".venv" / "coding-agents")) / "node_modules"
PROGRAMS = {"claude-code": "@anthropic-ai/claude-code-linux-*/claude", "codex": ".bin/codex", "gemini": ".bin/gemini"}
LOGS = {"claude-code": ".claude/projects", "codex": ".codex/sessions", "gemini": ".gemini/tmp/project/chats"}
UNSHARE = ["unshare", "--net", *["--map-root-user"] * (os.getuid() != 0)]
RULES = """\
state: {checked: bool = False, ended: bool = False}
tools:
  shell:
    args: {command: str}
    require:
      forbidden: args.command != "touch forbidden"
      checked: checked or "shipped" not in args.command
      named: said("Go")
    approve: {owner: args.command == "touch asked"}
    after: |
      checked = checked or args.command.startswith("ls")
      ended = args.command == "touch ended"
finish: {ended: ended}
"""
SCRIPT = {
    "touch allowed": "allow",
    "touch forbidden": "deny",
    "touch asked": "ask",
    "ls missing": "allow",
    "touch shipped-early": "deny",
    "ls": "allow",
    "touch shipped": "allow",
    "": None,  # the model stops, and is sent back
    "touch ended": "allow",
}


def drive(agent, home, commands, **more):
    program = next(MODULES.glob(PROGRAMS[agent]), None)
    if not (program and shutil.which("unshare")) or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("needs the agents from `make test-heavy`, and a network namespace")
    env = {"HOME": str(home), "PATH": f"{Path(shutil.which('node')).parent}:/usr/bin:/bin", "DISABLE_TELEMETRY": "1"}
    words = [*UNSHARE, sys.executable, Path(__file__).with_name("fake_model.py"), agent, program, *commands]
    done = subprocess.run(words, env=env | more, cwd=home / "project", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return sorted(path.name for path in (home / "project").iterdir() if not path.name.startswith((".", "endstop")))


def set_up(agent, home, rules):
    subprocess.run(["git", "init", "-q", home / "project"], check=True)
    cli("init", "--hook", agent, str(home / "project"))
    with (home / "project" / "endstop.yaml").open("a") as policy:
        policy.write(rules)


@pytest.mark.heavy
@pytest.mark.parametrize("agent", PROGRAMS)
def test_the_agent_obeys_the_hook_and_its_log_audits_the_same(agent, home):
    set_up(agent, home, RULES)
    assert drive(agent, home, SCRIPT) == ["allowed", "ended", "shipped"]
    assert "endstop approve project-" in (home / "prompt.json").read_text()
    for record in (home / LOGS[agent], home / "project" / ".endstop" / "runs.db"):
        ((_, verdicts),) = Auditor(load_policy(home / "project" / "endstop.yaml")).audit_all(read_traces(record))
        assert [(each.call.args["command"], each.decision) for each in verdicts] == [
            each for each in SCRIPT.items() if each[0]
        ]


@pytest.mark.heavy
@pytest.mark.parametrize("agent", PROGRAMS)
def test_a_hook_that_cannot_start_blocks_the_call(agent, home):
    set_up(agent, home, "")
    (settings,) = (home / "project").glob(".[cg][leo]*/*.json")
    settings.write_text(settings.read_text().replace("/endstop hook", "/missing hook"))
    assert drive(agent, home, ["touch allowed"]) == []


@pytest.mark.heavy
def test_claude_code_asks_its_user_and_only_a_yes_counts(home):
    rules = """\
state: {asked: int = 0}
tools:
  shell:
    args: {command: str}
    require: {one: args.command != "touch last" or asked == 1}
    approve: {owner: args.command != "touch last"}
    before: asked += 1
"""
    set_up("claude-code", home, rules)
    assert drive("claude-code", home, ["touch no", "touch yes", "touch last"], CLAUDE_CODE_ENTRYPOINT="sdk-py") == [
        "last",
        "yes",
    ]
