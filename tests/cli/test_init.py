import json
import subprocess
import sys
from pathlib import Path

import pytest

from endstop import load_policy
from tests.cli.runner import cli, refused


@pytest.mark.heavy
def test_the_generated_tests_pass_as_they_are():
    assert cli("init", "new/shop", "--json").json == {
        "files": ["new/shop/agent.py", "new/shop/policy.yaml", "new/shop/test_agent.py"]
    }
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "new/shop"]
    assert "3 passed" in subprocess.run(command, capture_output=True, text=True).stdout


def test_the_generated_policy_is_proved():
    cli("init")
    verdicts = cli("check", "policy.yaml", "--json").json["properties"]
    assert [each["verdict"] for each in verdicts.values()] == ["proved"] * 3


def test_the_model_is_checked_and_written_into_the_agent():
    assert "is no provider" in refused("init", "--model", "gpt-5")
    assert cli("init", "--model", "openai:gpt-5").code == 0
    assert 'Agent(\n    "openai:gpt-5",' in Path("agent.py").read_text()


def test_nothing_is_overwritten_or_half_written(tmp_path):
    Path("test_agent.py").write_text("mine")
    assert "already has test_agent.py" in refused("init")
    assert "Cannot write in test_agent.py" in refused("init", "test_agent.py")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"test_agent.py": "mine"}


def test_a_policy_is_drafted_from_several_traces():
    for name in ("get_order", "refund"):
        call = {"id": "1", "type": "function", "function": {"name": name, "arguments": '{"order_id": "A"}'}}
        messages = [
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "ok"},
        ]
        Path(f"{name}.json").write_text(json.dumps({"messages": messages}))
    assert cli("init", "--from", "get_order.json", "refund.json").code == 0
    assert set(load_policy("policy.yaml").tools) == {"get_order", "refund"}
    assert "already has policy.yaml" in refused("init", "--from", "refund.json")
