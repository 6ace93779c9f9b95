import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.cli.runner import cli
from tests.support import endstop
from tests.traces.sample_traces import chat, saved

POLICY = """
endstop: 1
name: pay
tools:
  pay:
    args: {amount: int}
    require: {cap: args.amount <= 10, positive: args.amount > 0}
    approve: {manager: args.amount > 5}
"""
HOSTILE = '"><script>x</script>[red]\x1b[2J\u202e\ud800\x00]]>'
GOOD, BAD = chat(("pay", {"amount": 6}, "ok"), reward=1), chat(("pay", {"amount": 11}, "ok"), reward=0)


@pytest.fixture(autouse=True)
def policy_file(in_empty_folder):
    Path("p.yaml").write_text(POLICY)


def test_json_holds_each_decision_and_the_totals():
    done = endstop("audit", "p.yaml", "-", "--json", input=Path(saved(GOOD, BAD)).read_text())
    report = json.loads(done.stdout)
    assert done.returncode == 1
    decisions = [(call["decision"], call["rules"]) for run in report["runs"] for call in run["calls"]]
    assert decisions == [("ask", ["manager"]), ("deny", ["cap"])]
    assert report["summary"]["never_fired"] == [{"tool": "pay", "rule": "positive"}]
    assert report["summary"]["outcomes"]["failed"] == {"runs": 1, "with_denial": 1}
    assert report["summary"]["outcomes"]["successful"] == {"runs": 1, "with_denial": 0}


def test_a_bad_record_fails_the_command_after_the_rest_is_reported():
    file = saved(GOOD, {"messages": 3}, GOOD)
    done = cli("audit", "p.yaml", file, "--junit", "a.xml")
    assert done.code == 2
    assert "2 runs, 2 calls" in done.out
    assert "runs.jsonl:2: expected 'messages' to be a list" in done.err
    assert ElementTree.parse("a.xml").getroot().attrib == {"tests": "3", "failures": "0", "errors": "1"}
    assert cli("audit", "p.yaml", file, "--skip-bad").code == 0


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


def test_trace_text_stays_text_in_every_report():
    file = saved(chat((HOSTILE, {HOSTILE: HOSTILE}, HOSTILE), id=HOSTILE), BAD)
    done = endstop("audit", "p.yaml", file, "--html", "a.html", "--junit", "a.xml")
    for printed in (done.stdout, endstop("traces", file, "--calls").stdout):
        assert "<script>x</script>[red]\\x1b[2J\\u202e" in printed
        assert "\x1b" not in printed
    assert len(ElementTree.parse("a.xml").findall(".//failure")) == 2
    tags = Tags(Path("a.html").read_text(encoding="utf-8")).found
    assert not [tag for tag, attributes in tags if tag in ("script", "link") or "src" in attributes]
    links = {attributes["href"] for tag, attributes in tags if tag == "a"}
    assert len(links) == 2
    assert links <= {f"#{attributes.get('id')}" for _, attributes in tags}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.json"], "no file or folder 'missing.json'"),
        (["p.yaml"], "p.yaml:2: not valid JSON"),
        (["runs.jsonl", "--context", "[1]"], "--context takes a JSON object"),
        (["runs.jsonl", "--now", "noon"], "--now takes a time"),
        (["runs.jsonl", "--html", "runs.jsonl"], "would overwrite one of the inputs"),
    ],
)
def test_bad_input_gets_one_message(words, message):
    saved(GOOD)
    done = cli("audit", "p.yaml", *words, "--json")
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err


def test_a_terminal_gets_a_progress_bar_beside_clean_json():
    screen, terminal = pty.openpty()
    command = [Path(sys.executable).with_name("endstop"), "traces", saved(GOOD), "--json"]
    env = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=env) as process:
        os.close(terminal)
        drawn = b""
        with suppress(OSError):  # how Linux says that the terminal's other end has closed
            while part := os.read(screen, 4096):
                drawn += part
        printed = process.communicate(timeout=60)[0]
    os.close(screen)
    assert process.returncode == 0
    assert b"100%" in drawn
    assert json.loads(printed)["runs"][0]["calls"][0]["args"] == {"amount": 6}


def test_two_reports_cannot_share_a_file():
    done = cli("audit", "p.yaml", saved(GOOD), "--html", "r", "--junit", "./r")
    assert (done.code, "a file of its own" in done.err, Path("r").exists()) == (2, True, False)


def test_a_report_is_written_although_nobody_reads_the_terminal():
    reader, writer = os.pipe()
    os.close(reader)
    command = [Path(sys.executable).with_name("endstop"), "audit", "p.yaml", saved(BAD), "--junit", "r.xml"]
    subprocess.run(command, stdout=writer, stderr=subprocess.DEVNULL)
    os.close(writer)
    assert ElementTree.parse("r.xml").getroot().get("failures") == "1"


def test_an_audit_says_that_it_leaves_guards_out():
    Path("guarded.yaml").write_text("endstop: 1\nname: g\nguards:\n  w: {words: falcon}\n")
    Path("chat.json").write_text('[{"role": "user", "content": "falcon"}]')
    assert "guards were not applied" in cli("audit", "guarded.yaml", "chat.json").err


def test_a_warning_is_shown_as_text_without_the_code_that_gave_it():
    done = endstop("audit", "builtin:coding", saved(chat(("Bash", {"command": "ls"}, "ok"))))
    assert done.stderr.startswith("warning: Logs that do not name their folder")
    assert ".py" not in done.stderr
