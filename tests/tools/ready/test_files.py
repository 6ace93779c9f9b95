import errno
import os
from pathlib import Path

import pytest

from endstop import Agent, ToolError, UsageError
from endstop.testing import ScriptedModel, call
from endstop.tools.ready import file_tools, files
from tests.support import policy


@pytest.fixture
def tools():
    Path("root/notes").mkdir(parents=True)
    Path("root/notes/a.txt").write_text("alpha")
    Path("root/.env").write_text("hidden")
    Path("outside").mkdir()
    Path("outside/b.txt").write_text("beta")
    Path("root/door").symlink_to("../outside")
    Path("root/link").symlink_to("../outside/b.txt")
    Path("root/dangling").symlink_to("../outside/new.txt")
    Path("root/inner").symlink_to("notes/a.txt")
    os.mkfifo("root/pipe")
    return file_tools("root", write=True, delete=True, max_bytes=100)


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_only_reads_are_offered_unless_asked(tools):
    assert [(each.name, each.effect) for each in file_tools("root")] == [("file_list", "read"), ("file_read", "read")]
    assert [each.effect for each in tools[2:]] == ["write", "write"]


def test_write_read_list_and_delete(tools):
    listing, read, write, delete = tools
    assert write("new/deep/é.txt", "één\r\n") == {"path": "new/deep/é.txt", "bytes": 7}
    assert (read("new/deep/é.txt"), read("new/deep/é.txt", offset=2)) == ("één\r\n", "n\r\n")
    assert listing("new/deep/") == {"entries": [{"name": "é.txt", "kind": "file", "bytes": 7}], "truncated": False}
    delete("new/deep/é.txt")
    assert listing("new/deep")["entries"] == []
    kinds = {entry["name"]: entry["kind"] for entry in listing()["entries"]}
    assert (kinds["door"], kinds["notes"], ".env" in kinds) == ("link", "folder", False)


@pytest.mark.parametrize(
    "path",
    ["../outside/b.txt", "{here}/outside/b.txt", "notes/../notes/a.txt", "./notes/a.txt", "notes//a.txt", "door/b.txt",
     "link", "dangling", "inner", "pipe", ".env", "a\0b", "\udc80", "x" * 256, "a/" * 40 + "b", "notes/a.txt/b"],
)  # fmt: skip
def test_a_path_that_is_not_plainly_inside_is_refused_by_every_tool(tools, path):
    listing, read, write, delete = tools
    before = snapshot()
    for attempt in (listing, read, delete, lambda path: write(path, "changed")):
        with pytest.raises(ToolError):
            attempt(path.format(here=Path.cwd()))
    assert snapshot() == before


def test_a_link_that_appears_after_the_check_is_still_not_followed(tools, monkeypatch):
    monkeypatch.setattr(files, "_expect", lambda *_: None)
    for path in ("link", "door/b.txt"):
        with pytest.raises(ToolError):
            tools[1](path)


def test_a_folder_is_never_deleted_or_replaced(tools):
    for attempt in (tools[3], lambda path: tools[2](path, "")):
        with pytest.raises(ToolError, match="is a folder"):
            attempt("notes")


def test_a_write_keeps_the_mode_and_spares_hard_links_and_read_only_files(tools):
    os.link("outside/b.txt", "root/shared.txt")
    os.chmod("root/shared.txt", 0o640)
    tools[2]("shared.txt", "new")
    assert (Path("outside/b.txt").read_text(), os.stat("root/shared.txt").st_mode & 0o777) == ("beta", 0o640)
    os.chmod("root/shared.txt", 0o440)
    with pytest.raises(ToolError, match="read-only"):
        tools[2]("shared.txt", "newer")


def test_a_write_to_a_full_disk_leaves_nothing(tools, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = snapshot()
    monkeypatch.setattr(os, "fsync", full)
    for path in ("notes/a.txt", "new/deep/c.txt"):
        with pytest.raises(ToolError, match="No space"):
            tools[2](path, "text")
    assert snapshot() == before


def test_limits(tools, monkeypatch):
    listing, read, write, _ = tools
    Path("root/big").write_text("x" * 101)
    Path("root/binary").write_bytes(b"\xff\xd8")
    for attempt, message in [(lambda: read("big"), "limit"), (lambda: write("c", "é" * 51), "102 bytes"),
                             (lambda: read("binary"), "UTF-8"), (lambda: read("big", -1), "offset")]:  # fmt: skip
        with pytest.raises(ToolError, match=message):
            attempt()
    monkeypatch.setattr(files, "MAX_ENTRIES", 2)
    assert ([entry["name"] for entry in listing()["entries"]], listing()["truncated"]) == (["big", "binary"], True)
    assert file_tools("root", hidden=True)[1](".env") == "hidden"
    with pytest.raises(UsageError, match="Make it first"):
        file_tools("absent")


def test_a_rule_on_the_path_sees_the_file_that_is_written(tools):
    rules = policy("""
        tools:
          file_write:
            args: {path: str}
            require:
              drafts: args.path.startswith("drafts/")
    """)
    paths = ["drafts/../notes/a.txt", "notes/a.txt", "drafts/a.txt"]
    model = ScriptedModel(*(call("file_write", path=path, text="new") for path in paths), "done")
    assert Agent(model, tools=[tools[2]], policy=rules).run_sync("go").why == "done"
    assert (Path("root/notes/a.txt").read_text(), Path("root/drafts/a.txt").read_text()) == ("alpha", "new")


def test_another_spelling_is_refused_on_a_disk_that_ignores_case(tools, monkeypatch):
    _, read, write, delete = tools
    before = snapshot()

    def ignoring_case(function):
        return lambda name, *args, **kwargs: function(name.lower() if "dir_fd" in kwargs else name, *args, **kwargs)

    for name in ("stat", "open", "mkdir", "unlink"):
        monkeypatch.setattr(os, name, ignoring_case(getattr(os, name)))
    for path in ("Notes/a.txt", "notes/A.txt"):
        for use in (read, delete, lambda path: write(path, "x")):
            with pytest.raises(ToolError, match="spelled otherwise"):
                use(path)
    assert read("notes/a.txt") == "alpha" and snapshot() == before
