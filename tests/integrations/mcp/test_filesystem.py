"""The proxy in front of the reference filesystem server, which runs on Node."""

from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from endstop import load_policy
from tests.integrations.mcp.proxying import ENDSTOP, ERAS, pending, synchronous, text
from tests.support import ROOT, endstop

SERVER = ROOT / ".venv/mcp-filesystem/node_modules/.bin/mcp-server-filesystem"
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

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(not SERVER.exists(), reason="`make test-heavy` installs the server"),
]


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


def test_a_policy_is_drafted_from_its_tools():
    assert endstop("init", "--from", "mcp", "--", SERVER, ".").returncode == 0
    tools = load_policy("policy.yaml").tools
    assert (tools["read_text_file"].effect, tools["write_file"].effect) == ("read", "write")
