"""Paths as shells and file systems give them: empty, linked, locked or named twice."""

import errno
import gzip
import json
import os
import sys
from pathlib import Path

import pytest

from endstop import UsageError
from endstop.tools.ready import file_tools
from endstop.traces import read_traces
from tests.cli.runner import AGENT, cli, refused, shop  # noqa: F401
from tests.memory.test_documents import write_pdf

RUN = json.dumps({"messages": [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]}) + "\n"


def write(path, text=RUN):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def sources(*paths):
    return [run["source"].partition(":")[0] for run in cli("traces", *paths, "--json").json["runs"]]


@pytest.fixture
def locked(monkeypatch):
    """No folder of this name can be listed, even by root."""
    scandir = os.scandir

    def refusing(path="."):
        if not isinstance(path, int) and Path(path).name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied", os.fspath(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)


def test_traces_in_a_linked_folder_are_read_once():
    write("logs/new/a.json")
    write("archive/b.json")
    Path("logs/latest").symlink_to("new")
    Path("logs/old").symlink_to("../archive")
    Path("archive/back").symlink_to("../logs")
    assert sources("logs") == ["logs/new/a.json", "logs/old/b.json"]


def test_traces_that_cannot_be_reached_are_not_passed_over(locked):
    write("logs/a.json")
    write("logs/locked/b.json")
    Path("logs/c.json").symlink_to("gone")
    ran = cli("traces", "logs")
    assert ran.code == 2 and "logs/locked: cannot be read" in ran.err and "logs/c.json: cannot be read" in ran.err
    assert cli("traces", "logs", "--skip-bad").code == 0


def test_a_trace_file_named_twice_counts_once():
    write("logs/a.json")
    assert sources("logs", "logs/a.json", "./logs") == ["logs/a.json"]


def test_closed_standard_input_is_named(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(UsageError, match="standard input is closed"):
        list(read_traces("-"))


def test_an_empty_path_is_not_the_current_folder():
    """It is what a shell makes of a variable that is not set."""
    write("a.json")
    write("a.txt", "Private notes.")
    write("policy.yaml", "endstop: 1\nname: a\ntools: {pay: {}}\n")
    assert "no file or folder ''" in refused("traces", "")
    assert "Cannot write the report ''" in refused("audit", "policy.yaml", "a.json", "--junit", "")
    assert "path is empty" in refused("memory", "add", "", "--words-only")


@pytest.mark.parametrize(
    "words", [("traces", "{}"), ("run", "{}.py:agent", "hi"), ("draft", "shop.py", "--model", "local", "-o", "{}")]
)
@pytest.mark.parametrize("path", ["n" * 300, "~no-such-user/a"], ids=["long", "tilde"])
def test_a_path_that_cannot_be_looked_up_is_bad_input(words, path):
    assert path in refused(*(word.format(path) for word in words))


def test_a_name_may_begin_with_a_tilde():
    write("~notes.txt", "Refunds take five days.")
    assert cli("memory", "add", "~notes.txt", "--words-only").code == cli("init", "~new shop").code == 0


def test_memory_names_what_it_leaves_out_of_a_folder():
    write("docs/a.txt", "Refunds take five days.")
    write("docs/terms.docx")
    write("docs/.git/config")
    write("wiki/b.txt", "Helmets are free.")
    Path("docs/wiki").symlink_to("../wiki")
    ran = cli("memory", "add", "docs", "--words-only", "--json")
    assert (ran.code, len(ran.json["files"])) == (0, 1)
    assert "docs/terms.docx" in ran.err and "docs/wiki" in ran.err and ".git" not in ran.err


def test_memory_refuses_a_folder_that_it_cannot_read_whole(locked):
    write("docs/a.txt", "Refunds take five days.")
    write("docs/.cache/locked/b.txt")
    assert cli("memory", "add", "docs", "--words-only").code == 0
    write("docs/locked/b.txt")
    assert "Cannot list docs/locked" in refused("memory", "add", "docs", "--words-only")


def test_pages_with_no_text_are_named_once():
    write("a.txt", "Refunds take five days.")
    write_pdf("terms.pdf", ["Cover."], [], ["Helmets are free."])
    ran = cli("memory", "add", "a.txt", "terms.pdf", "--words-only")
    assert ran.code == 0 and ran.err.count("warning: terms.pdf has no text on page 2.") == 1


def test_erasing_a_mistyped_source_is_no_success():
    write("a.txt", "Refunds take five days.")
    cli("memory", "add", "a.txt", "--words-only")
    assert "Nothing was erased" in refused("memory", "erase", "--source", "b.txt")


def test_a_starter_policy_names_a_bad_record_as_plain_text():
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "pay", "input": {}}]}
    write("logs/a\x1b[31m.jsonl", json.dumps({"messages": [call]}) + "\n{bad\n")
    assert cli("init", "--from", "logs").err.startswith("warning: logs/a\\x1b[31m.jsonl:2: not valid JSON")


def test_an_export_is_imported_from_gzip():
    cli("run", AGENT, "pay 5")
    cli("runs", "export", "runs.jsonl")
    packed = gzip.compress(Path("runs.jsonl").read_bytes())
    Path("runs.gz").write_bytes(packed[:-20])
    assert "cut short or damaged" in refused("runs", "import", "runs.gz", "--journal", "new.db")
    Path("runs.gz").write_bytes(packed)
    assert cli("runs", "import", "runs.gz", "--journal", "new.db").out.startswith("Imported 1 run ")


def test_an_export_does_not_go_through_a_pipe():
    cli("run", AGENT, "pay 5")
    assert "not to standard output" in refused("runs", "export", "-")
    reader, writer = os.pipe()
    os.close(writer)
    with open(reader, "rb"):
        assert "is a pipe" in refused("runs", "import", f"/dev/fd/{reader}")


def test_a_named_pipe_with_no_writer_is_not_waited_for():
    os.mkfifo("pipe")
    assert "is a pipe" in refused("runs", "import", "pipe")


@pytest.mark.parametrize("words", [("run", AGENT, "-"), ("chat", AGENT)])
def test_a_byte_order_mark_is_no_part_of_a_task(words):
    assert "› pay 5" in cli(*words, stdin=b"\xef\xbb\xbfpay 5\r\n").out


def test_a_name_that_begins_with_a_tilde_and_is_no_users_home():
    with pytest.raises(UsageError, match="~nobody-here"):
        file_tools("~nobody-here/notes")
