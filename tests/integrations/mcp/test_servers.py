import json
from pathlib import Path

import pytest

from endstop import UsageError
from endstop.integrations.mcp.address import Address, OAuthClient
from endstop.integrations.mcp.servers import read_servers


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
        ('{"a": {"command": "x", "env": {"KEY": "${input:key}"}}}', "only its editor can ask for"),
        ('{"a": {"command": "x", "envFile": "none"}}', "envFile cannot be read"),
        ('{"a": {"url": "http://127.0.0.1:9", "oauth": {"grant": "password"}}}', "grant must be"),
        ("[" * 5000, "cannot be read as JSON"),
        ('{"a": {"command": "x", "args": "-y"}}', "args must be a list"),
        ('{"a": {"command": "${NOT_SET_ANYWHERE}"}}', "NOT_SET_ANYWHERE, which is not set"),
        ('{"a": {"url": "shop/mcp"}}', "must be like"),
        ('{"a": {"url": "http://127.0.0.1:9", "type": "sse"}}', "old SSE"),
        ('{"a": {"url": "http://127.0.0.1:9", "headers": {"A": "b\\nc: d"}}}', "one line"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_file_is_refused_with_its_cause(servers, message):
    Path("servers.json").write_text(f'{{"mcpServers": {servers}}}')
    with pytest.raises(UsageError, match=message):
        read_servers("servers.json")


def read(name, text):
    (path := Path(name)).parent.mkdir(exist_ok=True)
    path.write_text(text)
    return read_servers(name)


def test_a_vs_code_file_has_comments_variables_and_a_file_of_secrets():
    Path(".env").write_text("KEY='a b'\nMODE=file\n")
    text = """{
        // the team's servers
        "inputs": [],
        "servers": {
            "files": {
                "type": "stdio", "command": "npx", "args": ["${workspaceFolder}/docs", "http://x/*y*/",],
                "envFile": "${workspaceFolder}/.env", "env": {"MODE": "own", "DEBUG": true, "UNSET": null},
                "dev": {"watch": "src/**"}, "gallery": true, /* unused */
            },
        },
    }"""
    env = {"KEY": "a b", "MODE": "own", "DEBUG": "true"}
    assert read(".vscode/mcp.json", text) == [Address("files", ("npx", f"{Path.cwd()}/docs", "http://x/*y*/"), env=env)]


def test_a_codex_file_is_toml(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter22")
    text = """
        model = "any"
        [mcp_servers.shop]
        url = "http://127.0.0.1:9/mcp"
        bearer_token_env_var = "SHOP_TOKEN"
        disabled_tools = ["close_shop"]
        startup_timeout_sec = 20
        [mcp_servers.git]
        command = "uvx"
        env_vars = ["SHOP_TOKEN", "NOT_SET_ANYWHERE"]
        enabled_tools = ["git_log"]
        [mcp_servers.old]
        command = "old"
        enabled = false
    """
    shop, git = read("config.toml", text)
    assert shop.headers == {"Authorization": "Bearer hunter22"} and git.env == {"SHOP_TOKEN": "hunter22"}
    assert (shop.offers("refund"), shop.offers("close_shop")) == (True, False)
    assert (git.offers("git_log"), git.offers("git_reset")) == (True, False)


URL = "http://127.0.0.1:9/mcp"


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"mcpServers": {"a": {"command": "x", "autoApprove": ["t"], "timeout": 60}}}, Address("a", ("x",))),
        ({"mcpServers": {"a": {"serverUrl": URL, "alwaysAllow": []}}}, Address("a", url=URL)),
        ({"mcpServers": {"a": {"httpUrl": URL, "trust": True, "oauth": {"enabled": True}}}}, Address("a", url=URL)),
        ({"mcp": {"servers": {"a": {"type": "streamable-http", "url": URL}}}}, Address("a", url=URL)),
        ({"context_servers": {"a": {"source": "custom", "command": "x"}}}, Address("a", ("x",))),
        (
            {"mcp": {"a": {"type": "local", "command": ["x", "-y"], "environment": {"A": "b"}}}},
            Address("a", ("x", "-y"), env={"A": "b"}),
        ),
        (
            {"mcpServers": {"a": {"url": URL, "oauth": {"clientId": "c", "callbackPort": 8080, "scopes": "r w"}}}},
            Address("a", url=URL, oauth=OAuthClient("c", "", "", ("r", "w"), "http://localhost:8080/callback")),
        ),
    ],
)
def test_other_clients_forms_are_read_with_no_warning(document, expected, caplog):
    assert read("servers.json", json.dumps(document)) == [expected] and not caplog.text


def test_a_key_that_looks_mistyped_is_pointed_out(caplog):
    read("servers.json", '{"mcpServers": {"a": {"command": "x", "disabeld": true}}}')
    assert "'disabeld' is ignored. Did you mean 'disabled'" in caplog.text
