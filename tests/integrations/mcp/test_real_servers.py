"""The proxy in front of the reference filesystem and git servers."""

import json
import subprocess
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from endstop import load_policy
from tests.integrations.mcp.harness import ENDSTOP, ERAS, pending, synchronous, text
from tests.support import ROOT, endstop

SERVER = ROOT / ".venv/mcp-filesystem/node_modules/.bin/mcp-server-filesystem"
GIT_SERVER = ROOT / ".venv/mcp-git/bin/mcp-server-git"
POLICY = """
endstop: 1
name: files
tools:
  read_text_file: {effect: read, args: {path: str}, returns: str}
  read_media_file: {effect: read}
  write_file:
    args: {path: str}
    require:
      read-first: called(read_text_file, path=args.path)
  move_file:
    approve: {owner: "True"}
"""

GIT_POLICY = """
endstop: 1
name: git
facts:
  branch: {args: {repo: str}, returns: str}
tools:
  git_add: {effect: idempotent}
  git_commit:
    args: {repo_path: str}
    require:
      not-main: branch(args.repo_path) != "main"
"""
FACTS = """
import subprocess

def branch(repo):
    return subprocess.check_output(["git", "-C", repo, "branch", "--show-current"], text=True).strip()

facts = {"branch": branch}
"""

pytestmark = pytest.mark.heavy
needs_files = pytest.mark.skipif(not SERVER.exists(), reason="`make test-heavy` installs the server")
needs_git = pytest.mark.skipif(not GIT_SERVER.exists(), reason="`make test-heavy` installs the server")


def through(*words):
    return Client(StdioServerParameters(command=ENDSTOP, args=["proxy", "policy.yaml", *map(str, words)]))


@needs_files
@pytest.mark.parametrize("mode", ERAS)
@synchronous
async def test_the_rules_hold_on_real_files(mode):
    (folder := Path("files").absolute()).mkdir()
    (note := folder / "note.txt").write_text("old")
    (folder / "dot.png").write_bytes(b"pixels")
    Path("policy.yaml").write_text(POLICY)
    words = ["proxy", "policy.yaml", "--journal", "runs.db", "--run-id", "r", "--", str(SERVER), str(folder)]
    write, move = {"path": str(note), "content": "new"}, {"source": str(note), "destination": str(folder / "moved")}
    async with Client(StdioServerParameters(command=ENDSTOP, args=words), mode=mode) as client:
        assert len((await client.list_tools()).tools) == 4
        assert "read-first" in text(await client.call_tool("write_file", write)) and note.read_text() == "old"
        assert "ENOENT" in text(await client.call_tool("read_text_file", {"path": str(folder / "none")}))
        assert text(await client.call_tool("read_text_file", {"path": str(note)})) == "old"
        image = await client.call_tool("read_media_file", {"path": str(folder / "dot.png")})
        assert image.content[0].data == "cGl4ZWxz"
        assert not (await client.call_tool("write_file", write)).is_error and note.read_text() == "new"
        assert "[others]" in text(await client.call_tool("create_directory", {"path": str(folder / "more")}))
        assert (await client.call_tool("move_file", move)).is_error and note.exists()
        assert endstop("approve", "r", pending()[0].id, "--by", "owner-1", "--journal", "runs.db").returncode == 0
        assert not (await client.call_tool("move_file", move)).is_error
    assert sorted(path.name for path in folder.iterdir()) == ["dot.png", "moved"]
    assert endstop("runs", "verify", "--journal", "runs.db").returncode == 0


@needs_files
@synchronous
async def test_under_keeps_writes_in_one_folder():
    (drafts := Path("files/drafts").absolute()).mkdir(parents=True)
    (files := drafts.parent).joinpath("drafts-old").mkdir()
    rule = f'under(args.path, "{drafts}")'
    Path("policy.yaml").write_text(
        f"endstop: 1\nname: files\ntools:\n  write_file:\n    args: {{path: str}}\n    require:\n      drafts: {rule}\n"
    )
    async with through("--", SERVER, files) as client:
        for path in (f"{files}/a", f"{drafts}/../b", f"{drafts}-old/c", "d", "~/e", f"{drafts}//./../f"):
            assert "[drafts]" in text(await client.call_tool("write_file", {"path": path, "content": "x"}))
        assert not (await client.call_tool("write_file", {"path": f"{files}/./drafts/g", "content": "x"})).is_error
    assert [path for path in files.rglob("*") if path.is_file()] == [drafts / "g"]


def git(*words):
    return subprocess.check_output(["git", "-C", "repo", *words], text=True).strip()


def make_repository():
    (repo := Path("repo").absolute()).mkdir()
    git("init", "-q", "-b", "main")
    git("config", "user.name", "test")
    git("config", "user.email", "test@example.com")
    git("commit", "-q", "--allow-empty", "-m", "Start")
    return repo


@needs_git
@synchronous
async def test_a_fact_keeps_commits_off_main_and_a_restart_asks_nothing():
    repo = make_repository()
    Path("policy.yaml").write_text(GIT_POLICY)
    Path("facts.py").write_text(FACTS)
    git("switch", "-q", "-c", "work")

    async def commit(client, content):
        (repo / "note.txt").write_text(content)
        assert not (await client.call_tool("git_add", {"repo_path": str(repo), "files": ["."]})).is_error
        return await client.call_tool("git_commit", {"repo_path": str(repo), "message": "Save"})

    async with through("--facts", "facts.py:facts", "--", GIT_SERVER) as client:
        assert not (await commit(client, "one")).is_error
    async with through("--facts", "facts.py:facts", "--", GIT_SERVER) as client:
        assert not (await commit(client, "two")).is_error
        git("switch", "-q", "main")
        assert "[not-main]" in text(await commit(client, "three"))
    assert (git("rev-list", "--count", "main"), git("rev-list", "--count", "work")) == ("1", "3")


@needs_files
@needs_git
def test_a_policy_is_drafted_from_their_tools_and_hints():
    entries = {"files": {"command": str(SERVER), "args": ["."]}, "git": {"command": str(GIT_SERVER)}}
    Path("servers.json").write_text(json.dumps({"mcpServers": entries}))
    assert endstop("init", "--from", "mcp", "servers.json").returncode == 0
    effects = {name: tool.effect for name, tool in load_policy("policy.yaml").tools.items()}
    assert {effects[name] for name in ("read_text_file", "directory_tree", "git_status", "git_log")} == {"read"}
    assert (effects["git_add"], effects["git_commit"], effects["move_file"]) == ("idempotent", "write", "write")
