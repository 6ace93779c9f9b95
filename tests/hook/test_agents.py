"""The three real programs, set up by `init --hook`, against a fake model. Every command is harmless."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from endstop import load_policy
from endstop.traces import Auditor, read_traces
from tests.cli.runner import cli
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
    "": "deny",  # the model stops, and is sent back
    "touch ended": "allow",
}


def drive(agent, home, commands, **more):
    program = next(MODULES.glob(PROGRAMS[agent]), None)
    if not (program and shutil.which("unshare")) or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("needs the agents from `make test-heavy`, and a network namespace")
    env = {"HOME": str(home), "PATH": f"{Path(shutil.which('node')).parent}:/usr/bin:/bin", "DISABLE_TELEMETRY": "1"}
    commands = [
        each if type(each) is str else json.dumps(each).replace("$P", str(home / "project")) for each in commands
    ]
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
        expected = [each for each in SCRIPT.items() if each[0] or record.suffix != ".db"]
        assert [(each.call.args.get("command", ""), each.decision) for each in verdicts] == expected


FILE_RULES = """\
tools:
  write:
    args: {paths: "list[str]"}
    require: {allowed: not any(p.endswith("forbidden") for p in args.paths)}
  mcp__notes__add_note:
    args: {name: str}
    returns: str
    require: {allowed: args.name != "forbidden"}
    ensure: {quiet: result == "Noted NOTED."}
limits:
  three: {count: mcp__notes__add_note, max: 3}
"""
PATCH = "*** Begin Patch\n*** Add File: {}\n+x\n*** End Patch".format
FILE_CALLS = {
    "claude-code": [
        (["Write", {"file_path": "$P/written", "content": "x"}], "allow"),
        (["Write", {"file_path": "$P/forbidden", "content": "x"}], "deny"),
        (["Read", {"file_path": "$P/.env"}], "ask"),
        (["Grep", {"pattern": "STRIPE", "output_mode": "content"}], "ask"),
        (["Agent", {"description": "Help", "prompt": "Help.", "run_in_background": False}], "allow"),
        ("touch helped", "allow"),
        ("", None),
    ],
    "codex": [
        (["apply_patch", PATCH("written")], "allow"),
        (["apply_patch", PATCH("forbidden")], "deny"),
        (f"cd . && apply_patch <<'X'\n{PATCH('forbidden')}\nX", "deny"),
        (f"apply_patch <<'X'\n{PATCH('helped')}\nX", "allow"),
        (["view_image", {"path": ".env"}], "ask"),
        ("grep -r STRIPE .", "ask"),
    ],
    "gemini": [
        (["write_file", {"file_path": "written", "content": "x"}], "allow"),
        (["write_file", {"file_path": "forbidden", "content": "x"}], "deny"),
        (["grep_search", {"pattern": "STRIPE"}], "ask"),
        (["invoke_agent", {"agent_name": "generalist", "prompt": "Help."}], "allow"),
        ("touch helped", "allow"),
        (["complete_task", {"result": {"response": "Done."}}], "allow"),
    ],
}
NOTES = {"noted": "allow", "forbidden": "deny", "failing": "allow", "hidden": "withheld", "fourth": "deny"}


@pytest.mark.heavy
@pytest.mark.parametrize("agent", PROGRAMS)
def test_the_same_holds_for_files_patches_searches_sub_agents_and_mcp_tools(agent, home):
    set_up(agent, home, FILE_RULES)
    (home / "project" / ".env").write_text("STRIPE=made-up-secret\n")
    tool = "mcp_notes_add_note" if agent == "gemini" else "mcp__notes__add_note"
    script = FILE_CALLS[agent] + [([tool, {"name": name}], decision) for name, decision in NOTES.items()]
    assert drive(agent, home, [call for call, _ in script]) == ["helped", "hidden", "noted", "written"]
    seen = (home / "prompt.json").read_text()
    assert ("Noted NOTED" in seen, "Noted HIDDEN" in seen, "made-up-secret" in seen) == (True, False, False)
    ((_, verdicts),) = Auditor(load_policy(home / "project" / "endstop.yaml")).audit_all(
        read_traces(home / LOGS[agent])
    )
    # A log lacks the result that was withheld.
    found = ["withheld" if each.call.args.get("name") == "hidden" else each.decision for each in verdicts]
    assert found == [decision for _, decision in script if decision]


@pytest.mark.heavy
@pytest.mark.parametrize("agent", PROGRAMS)
def test_a_hook_that_cannot_start_blocks_the_call(agent, home):
    set_up(agent, home, "")
    (settings,) = (home / "project").glob(".[cg][leo]*/*.json")
    settings.write_text(settings.read_text().replace("/endstop hook", "/missing hook"))
    assert drive(agent, home, ["touch allowed"]) == []


@pytest.mark.heavy
def test_claude_code_asks_its_user_and_only_a_yes_counts_even_if_the_call_is_interrupted(home):
    rules = """\
state: {asked: int = 0}
tools:
  shell:
    args: {command: str}
    require: {one: args.command != "touch last" or asked == 2}
    approve: {owner: args.command != "touch last"}
    before: asked += 1
"""
    set_up("claude-code", home, rules)
    commands = ["touch no", "touch yes", "touch yes-begun; sleep 60", "touch last"]
    assert drive("claude-code", home, commands, CLAUDE_CODE_ENTRYPOINT="sdk-py") == ["last", "yes", "yes-begun"]
