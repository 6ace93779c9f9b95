import json
from pathlib import Path

import pytest

from endstop import UsageError
from endstop.integrations.mcp.servers import Address, read_servers


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("key", ["mcpServers", "servers"])
def test_a_clients_file_is_read(encoding, key, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter22")
    servers = {
        "files": {"command": "npx", "args": ["-y", "café"], "env": {"PORT": 80, "MODE": "${UNSET_MODE:-safe}"}},
        "shop": {"type": "http", "url": "http://127.0.0.1:9/mcp", "headers": {"Key": "${SHOP_TOKEN}"}, "prefix": "s_"},
        "old": {"command": "old", "disabled": True},
    }
    Path("servers.json").write_text(json.dumps({key: servers}, ensure_ascii=False), encoding)
    assert (found := read_servers("servers.json")) == [
        Address("files", ("npx", "-y", "café"), env={"PORT": "80", "MODE": "safe"}),
        Address("shop", url="http://127.0.0.1:9/mcp", headers={"Key": "hunter22"}, prefix="s_"),
    ]
    assert "hunter22" not in repr(found)


@pytest.mark.parametrize(
    ("servers", "message"),
    [
        ("{", "cannot be read as JSON"),
        ("[]", "names no servers"),
        ("{}", "0 servers"),
        ('{"a": {}, "a": {}}', "twice"),
        ('{"a": {}}', "needs a command or a URL"),
        ('{"a": {"comand": "x"}}', "Did you mean 'command'"),
        ('{"a": {"command": "x", "args": "-y"}}', "args must be a list"),
        ('{"a": {"command": "${NOT_SET_ANYWHERE}"}}', "NOT_SET_ANYWHERE, which is not set"),
        ('{"a": {"url": "shop/mcp"}}', "must be like"),
        ('{"a": {"url": "http://127.0.0.1:9", "type": "sse"}}', "old SSE"),
        ('{"a": {"url": "http://127.0.0.1:9", "headers": {"A": "b\\nc: d"}}}', "one line"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(servers, message):
    Path("servers.json").write_text(f'{{"mcpServers": {servers}}}')
    with pytest.raises(UsageError, match=message):
        read_servers("servers.json")
