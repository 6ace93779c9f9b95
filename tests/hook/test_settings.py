"""`endstop init --hook`."""

import json
from pathlib import Path

import pytest

from endstop import load_policy
from endstop.hook.json_text import without_comments
from endstop.hook.protocols import EVENTS
from endstop.hook.settings import FILES
from tests.cli.runner import cli, refused

THEIRS = {
    "model": "é",
    "hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "lint"}]}]},
}


@pytest.mark.parametrize("agent", FILES)
def test_it_is_added_once_beside_what_is_there_and_undone_exactly(agent):
    path, text = Path(FILES[agent]), json.dumps(THEIRS, indent=4, ensure_ascii=False) + "\n"
    path.parent.mkdir()
    path.write_text(text)
    path.chmod(0o600)
    assert f"{path}: added the hook for" in cli("init", "--hook", agent).out
    merged = json.loads(path.read_text())
    assert (merged["model"], merged["hooks"]["PreToolUse"][0]) == ("é", THEIRS["hooks"]["PreToolUse"][0])
    assert f"hook {agent} {Path('endstop.yaml').absolute()}" in path.read_text()
    assert "shell" in load_policy("endstop.yaml").tools
    assert "already there" in cli("init", "--hook", agent).out
    cli("init", "--hook", agent, "--undo")
    assert (path.read_text(), path.stat().st_mode & 0o777, Path("endstop.yaml").exists()) == (text, 0o600, False)


@pytest.mark.parametrize(
    "text",
    [
        '{"a":[1,2],"b":1.50,"c":"\\u00e9\\/ // ]"}',
        '\ufeff{\r\n\t"allow": ["a", "b"],\r\n\r\n\t"hooks" : { "AfterTool": [ {"hooks": []} ] }\r\n}',
        '// Mine.\n{\n    "a": {}, /* one, "two" */\n    "hooks": {\n        "enabled": true // on\n    }\n}\n\n',
        "{\n  // Nothing yet.\n}\n",
    ],
)
def test_no_byte_of_the_settings_is_disturbed(text):
    (path := Path(FILES["gemini"])).parent.mkdir()
    path.write_bytes(text.encode())
    cli("init", "--hook", "gemini")
    merged = path.read_bytes().decode()
    rest = iter(merged)
    assert all(character in rest for character in text)
    assert json.loads(without_comments(merged))["hooks"].keys() >= EVENTS["gemini"].keys()
    cli("init", "--hook", "gemini", "--undo")
    assert path.read_bytes().decode() == text


def test_what_was_added_after_the_hook_outlasts_it():
    cli("init", "--hook", "codex")
    settings = json.loads((path := Path(FILES["codex"])).read_text())
    settings["hooks"]["Stop"].append(group := {"hooks": [{"command": "lint"}]})
    settings["hooks"]["PreToolUse"][0]["hooks"] += group["hooks"]
    path.write_text(json.dumps(settings | {"a": 1}, indent=2))
    cli("init", "--hook", "codex", "--undo")
    assert path.read_text() == json.dumps({"hooks": {"PreToolUse": [group], "Stop": [group]}, "a": 1}, indent=2)


def test_a_policy_stays_if_another_agent_uses_it_or_it_was_edited():
    cli("init", "--hook", "codex")
    cli("init", "--hook", "gemini")
    cli("init", "--hook", "codex", "--undo")
    assert sorted(path.name for path in Path().iterdir()) == [".gemini", "endstop.yaml"]
    Path("endstop.yaml").write_text("mine")
    cli("init", "--hook", "claude-code")
    for agent in FILES:
        cli("init", "--hook", agent, "--undo")
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_a_project_that_has_moved_gets_its_new_paths():
    Path("old").mkdir()
    cli("init", "--hook", "codex", "old")
    Path("old").rename("new")
    cli("init", "--hook", "codex", "new")
    assert "old/endstop.yaml" not in Path("new", FILES["codex"]).read_text()


@pytest.mark.parametrize("text", ['{"a": 1,}', "[]", '{"hooks": {"Stop": {}}}'])
def test_settings_that_cannot_be_kept_whole_are_left_alone(text):
    Path(".gemini").mkdir()
    Path(FILES["gemini"]).write_text(text)
    assert "Nothing was changed" in refused("init", "--hook", "gemini")
    assert (Path(FILES["gemini"]).read_text(), Path("endstop.yaml").exists()) == (text, False)


@pytest.mark.parametrize(
    ("agent", "text", "setting"),
    [
        ("claude-code", '{"disableAllHooks": true}', "disableAllHooks"),
        ("gemini", '{"hooksConfig": {"enabled": false}}', "hooksConfig.enabled"),
    ],
)
def test_it_is_not_added_to_settings_that_turn_hooks_off(agent, text, setting):
    cli("init", "--hook", agent)
    path = Path(FILES[agent])
    path.write_text(json.dumps(json.loads(text) | json.loads(path.read_text())))
    assert cli("init", "--hook", agent, "--undo").code == 0
    assert f"`{setting}`" in refused("init", "--hook", agent)
    assert (json.loads(path.read_text()), Path("endstop.yaml").exists()) == (json.loads(text), False)
