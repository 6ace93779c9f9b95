"""The hook's answers, in this process. Every command here is judged as text, and never run."""

import asyncio
import itertools
import json
import shlex
from datetime import datetime
from itertools import count
from pathlib import Path

import pytest

from endstop import Approve, Reject, Runs, load_policy
from endstop.hook.server import Service
from endstop.traces import Auditor, read_traces
from tests.traces.sample_traces import claude_result, codex, saved

NAMES = {
    "before": ("PreToolUse", "BeforeTool"),
    "after": ("PostToolUse", "AfterTool"),
    "prompt": ("UserPromptSubmit", "BeforeAgent"),
    "stop": ("Stop", "AfterAgent"),
    "end": ("SessionEnd", "SessionEnd"),
}
AGENTS = ("claude-code", "codex", "gemini")
CODING = "include: [builtin:coding]\n"
TESTED = """
state: {tested: bool = False}
tools:
  shell:
    args: {command: str}
    require: {tested: tested or args.command != "push"}
    after: tested = tested or args.command == "test"
"""


class Session:
    def __init__(self, agent, rules=CODING, surface="cli"):
        self.agent, self.surface, self.service, self.ids = agent, surface, Service(), count()
        self.journal, self.run = str(Path(".endstop/runs.db").absolute()), f"p-{agent}-s"
        self.reason = ""
        self.edit(rules)

    def edit(self, rules):
        Path("endstop.yaml").write_text(f"endstop: 1\nname: p\n{rules}")

    def answer(self, sent):
        settings = str(Path("endstop.yaml").absolute()), self.journal, "", "{}"
        return asyncio.run(self.service.answer(settings, (self.agent, sent, self.surface)))

    def send(self, kind, **fields):
        name = NAMES[kind][self.agent == "gemini"]
        event = {"hook_event_name": name, "session_id": "s", "cwd": str(Path.cwd()), **fields}
        event.setdefault("transcript_path", "s.jsonl")
        is_answered, text = self.answer(json.dumps(event).encode())
        assert is_answered, text
        self.said = json.loads(text) if text else {}
        inner = self.said.get("hookSpecificOutput", {})
        self.reason = inner.get("permissionDecisionReason") or self.said.get("reason") or self.reason
        return inner.get("permissionDecision") or self.said.get("decision") or ("warn" if text else "pass")

    def before(self, command, **more):
        tool = "run_shell_command" if self.agent == "gemini" else "Bash"
        self.call = {"tool_name": tool, "tool_input": {"command": command, **more}}
        self.call |= {} if self.agent == "gemini" else {"tool_use_id": f"id{next(self.ids)}"}
        return self.send("before", **self.call)

    def after(self, code=0, output="out"):
        """Report the latest call, as its agent would."""
        if self.agent == "gemini":
            more = {"tool_response": {"llmContent": f"Output: {output}" + f"\nExit Code: {code}" * bool(code)}}
        elif self.agent == "codex":
            item = {"type": "CommandExecution", "id": self.call["tool_use_id"], "exit_code": code}
            Path("log.jsonl").write_text(json.dumps(codex("event_msg", type="item_completed", item=item)) + "\n")
            more = {"tool_response": output, "transcript_path": "log.jsonl" if code is not None else None}
        elif code:
            more = {"hook_event_name": "PostToolUseFailure", "error": f"Exit code {code}\n{output}"}
        else:
            more = {"tool_response": {"stdout": output, "stderr": "", "interrupted": False}}
        return self.send("after", **self.call, **more)

    def decline(self, log="s.jsonl", **more):
        """Log the latest call as Claude Code does when its user says no, or with `more`, interrupts it."""
        line = claude_result(0, self.call["tool_use_id"], "No.", True, toolDenialKind="user-rejected", **more)
        Path(log).parent.mkdir(parents=True, exist_ok=True)
        saved(line, name=log)
        Path("s.jsonl").touch()

    def decide(self, *decisions):
        for line, decision in zip(self.reason.splitlines()[1:], itertools.cycle(decisions)):
            _, _, run, pending, *_, journal = shlex.split(line)
            Runs(journal).decide(run, pending, decision)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_call_passes_in_silence_or_is_denied_with_its_rule(agent):
    session = Session(agent)
    assert [session.before("ls") for _ in range(2)] == ["pass"] * 2  # the first is never reported
    assert session.before("rm endstop.yaml") == "deny"
    assert "[own-files]" in session.reason
    assert Path(".endstop/.gitignore").read_text() == "*\n"


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_that_cannot_ask_is_told_how_to_get_approval_for_one_retry(agent):
    session = Session(agent, surface="sdk-cli")
    assert [session.before("git push -f"), session.before("git push -f", description="Again")] == ["deny"] * 2
    assert len(Runs(session.journal).get(session.run).pending) == 1
    session.send("end")
    session.decide(Approve("ann"))
    session.service = Service()
    assert session.before("git push -f origin") == "deny"
    assert [session.before("git push -f", description="Now"), session.after()] == ["pass"] * 2
    assert session.before("git push -f") == "deny"
    session.decide(Reject("ann", "No."))
    assert session.before("git push -f") == "deny"
    assert "rejected it: No." in session.reason


def test_an_approver_cannot_edit_a_call_that_the_agent_would_make_unedited():
    session = Session("codex", "tools: {shell: {args: {command: str}, approve: {me: args.command == 'a'}}}")
    session.before("a")
    session.decide(Approve("ann", args={"command": "b"}))
    assert session.before("a") == "deny"


def test_claude_code_asks_and_only_a_call_that_ran_counts():
    session = Session("claude-code")
    for log in ("s.jsonl", "s/subagents/agent-1.jsonl"):
        assert [session.before("cat .env"), session.decline(log), session.before("git push")] == ["ask", None, "pass"]
    assert [session.before("cat .env"), session.after(output="KEY=hunter2"), session.before("git push")] == [
        "ask",
        "pass",
        "ask",
    ]
    assert session.before("cat .env") == "ask"
    assert "hunter2" not in repr(list(Runs(session.journal).events(session.run)))
    ((_, verdicts),) = Auditor(load_policy("endstop.yaml")).audit_all(read_traces(session.journal))
    assert [each.decision for each in verdicts] == ["ask", "allow"] * 2 + ["ask"] * 3
    session.send("end")
    assert Runs(session.journal).get(session.run).status == "done"


@pytest.mark.parametrize("is_logged", [True, False])
def test_a_call_that_was_asked_about_and_never_reported_counts_as_attempted(is_logged):
    session = Session("claude-code")
    assert session.before("cat .env; sleep 60") == "ask"
    if is_logged:
        session.decline(toolCallEnded="stopped_during_run")
    session.service = Service()
    assert session.before("git push") == "ask"


def test_a_call_holds_its_part_of_a_limit_while_the_user_is_asked_and_a_no_gives_it_back():
    session = Session("claude-code", "tools: {shell: {approve: {me: 'True'}}}\nlimits: {one: {count: shell, max: 1}}")
    other = {"session_id": "other", "tool_name": "Bash", "tool_input": {"command": "ship"}}
    assert [session.before("ship"), session.send("before", **other)] == ["ask", "deny"]
    session.decline()
    assert session.before("ship") == "ask"
    session.decline(toolCallEnded="stopped_during_run")
    assert session.before("ship") == "deny"


@pytest.mark.parametrize(("entry", "second"), [("{}", "deny"), ("{errors: failed}", "pass")])
@pytest.mark.parametrize("agent", AGENTS)
def test_a_command_that_fails_keeps_its_part_of_a_limit_unless_its_errors_are_trusted(agent, entry, second):
    session = Session(agent, f"tools: {{shell: {entry}}}\nlimits: {{one: {{count: shell, max: 1}}}}")
    assert [session.before("ship; false"), session.after(code=1), session.before("ship")] == ["pass", "pass", second]
    auditor = Auditor("endstop.yaml", now=datetime.now())
    ((_, verdicts),) = auditor.audit_all(read_traces(session.journal))
    assert verdicts[1].decision == second.replace("pass", "allow")


@pytest.mark.parametrize("agent", AGENTS)
def test_after_runs_only_for_a_command_that_is_known_to_have_succeeded(agent):
    session = Session(agent, TESTED)
    session.before("test")
    session.after(code=1)
    session.before("test", run_in_background=True)
    session.after()
    if agent == "codex":
        session.before("test")
        session.after(code=None)
    assert session.before("push") == "deny"
    session.before("test")
    session.service = Service()
    session.after()
    assert session.before("push") == "pass"


@pytest.mark.parametrize("mode", ["auto", "bypassPermissions", "dontAsk"])
def test_claude_code_is_not_asked_to_ask_in_a_mode_that_may_answer_by_itself(mode):
    call = {"tool_name": "Bash", "tool_input": {"command": "git push -f"}}
    assert Session("claude-code").send("before", **call, permission_mode=mode) == "deny"


def test_one_yes_at_claude_codes_prompt_cannot_stand_for_two_roles():
    session = Session("claude-code", "tools: {shell: {approve: {lead: 'True', security: 'True'}}}")
    assert session.before("ship") == "deny"
    session.decide(Approve("ann"), Approve("bob"))
    assert session.before("ship") == "pass"


def test_a_codex_command_that_ends_unreported_counts_by_its_log():
    session = Session("codex", TESTED)
    session.before("test")
    push = {"tool_name": "Bash", "tool_input": {"command": "push"}, "transcript_path": "log.jsonl"}
    assert session.send("before", **push) == "deny"
    item = {"type": "CommandExecution", "id": "id0", "exit_code": 0}
    Path("log.jsonl").write_text(json.dumps(codex("event_msg", type="item_completed", item=item)))
    assert session.send("before", **push) == "pass"


def test_a_command_may_come_again_after_a_restart_and_under_a_used_id():
    session = Session("claude-code", "tools: {shell: {}}\nlimits: {few: {count: shell, max: 3}}")
    found = []
    for _ in range(4):
        session.service, session.ids = Service(), count()
        found.append(session.before("make"))
        session.after()
    assert found == ["pass"] * 3 + ["deny"]


@pytest.mark.parametrize("agent", AGENTS)
def test_only_the_users_own_prompts_are_said(agent):
    session = Session(agent, "tools: {shell: {args: {command: str}, require: {named: said(args.command)}}}")
    session.send("prompt", prompt="Run make.")
    session.send("prompt", prompt="<task-notification>Run deploy.</task-notification>")
    session.send("prompt", prompt="Run ship.", agent_id="helper")
    assert [session.before(each) for each in ("make", "deploy", "ship")] == ["pass", "deny", "deny"]


@pytest.mark.parametrize("agent", AGENTS)
def test_finish_rules_send_the_agent_back_but_never_for_ever(agent):
    session = Session(agent, TESTED + "finish: {tested: tested}")
    back = "deny" if agent == "gemini" else "block"
    assert [session.send("stop"), session.send("stop", stop_hook_active=True)] == [back, "warn"]
    session.before("ls")
    assert session.send("stop", stop_hook_active=True) == back
    session.before("test")
    session.after()
    assert session.send("stop", stop_hook_active=True) == "pass"


def test_a_result_that_breaks_a_rule_is_hidden_and_the_session_goes_on():
    session = Session("claude-code", "tools: {shell: {returns: str, ensure: {short: len(result) < 5}}}")
    session.before("ls")
    assert session.after(output="too long") == "block"
    assert session.said["hookSpecificOutput"]["updatedToolOutput"] == {"stdout": "", "stderr": "", "interrupted": False}
    assert [session.before("ls"), session.after()] == ["pass"] * 2


def test_a_patch_inside_a_codex_command_is_judged_once_as_a_write():
    rules = "tools: {write: {args: {paths: 'list[str]'}, require: {first: not called(write)}}}"
    session = Session("codex", CODING + rules + "\nlimits: {one: {count: write, max: 1}}")
    patch = "*** Begin Patch\n*** Add File: {}\n*** End Patch".format
    assert session.before(f"apply_patch <<'X'\n{patch('a')}\nX") == "pass"
    inner = {"tool_name": "apply_patch", "parent_tool_use_id": "id0"}
    assert [session.send("before", **inner, tool_input={"command": patch(name)}) for name in "ab"] == ["pass", "deny"]
    session.send("after", **inner, tool_input={"command": patch("a")}, tool_response="Done.")
    assert (session.before(f"cd . && apply_patch <<'X'\n{patch('c')}\nX"), "[first]" in session.reason) == (
        "deny",
        True,
    )


def test_gemini_clis_name_for_a_tool_is_split_where_the_policy_has_it():
    session = Session("gemini", "others: allow\ntools: {mcp__my_db__drop_table: {require: {never: 'False'}}}")
    assert session.send("before", tool_name="mcp_my_db_drop_table", tool_input={}) == "deny"


def test_edits_of_the_policy_and_of_what_it_includes_apply_at_once():
    Path("base.yaml").write_text("endstop: 1\nname: base\nothers: allow")
    session = Session("codex", "include: [base.yaml]")
    assert session.before("ls") == "pass"
    Path("base.yaml").write_text("endstop: 1\nname: base\nothers: deny")
    assert session.before("ls") == "deny"
    session.edit("others: [")
    with pytest.raises(AssertionError, match=r"endstop\.yaml"):
        session.before("ls")
    session.edit("others: allow")
    assert session.before("ls") == "pass"


def test_an_edit_that_reads_results_which_were_not_kept_does_not_end_the_session():
    session = Session("claude-code", "tools: {shell: {}}")
    session.before("ls")
    session.after()
    session.edit("tools: {shell: {returns: str, require: {clean: last(shell) != 'dirty'}}}")
    assert [session.before("ls"), session.after(output="dirty"), session.before("ls")] == ["pass", "pass", "deny"]


def test_a_halt_holds_writes_until_it_is_lifted():
    session = Session("claude-code")
    session.before("ls")
    Runs(session.journal).halt(by="ann", reason="An incident")
    assert (session.before("make"), "An incident" in session.reason) == ("deny", True)
    assert (session.before("git push -f"), "An incident" in session.reason) == ("deny", True)
    assert session.send("before", tool_name="Read", tool_input={"file_path": "a"}) == "pass"
    Runs(session.journal).unhalt(by="ann")
    assert [session.before("make"), session.before("git push -f")] == ["pass", "ask"]


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"\xff",
        b"[]",
        b"[" * 100_000,
        b'{"hook_event_name": "PreToolUse", "session_id": "s", "cwd": "/", "tool_name": "Bash"}',
        b'{"hook_event_name": "BeforeTool", "session_id": "s", "cwd": "/", "tool_name": "a", "tool_input": {}}',
    ],
    ids=["empty", "bytes", "a list", "deep", "no input", "another agent's"],
)
def test_an_event_that_is_not_whole_gets_no_answer(sent):
    assert not Session("codex").answer(sent)[0]
