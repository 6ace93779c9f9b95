"""A newcomer's likely mistakes get an error that says what to do."""

import subprocess
import sys
from functools import partial

import pytest

from endstop import Agent, Message, UsageError
from endstop.patterns import rag, rewoo, with_memory
from endstop.testing import ScriptedModel, call
from tests.cli.runner import cli

MODEL = ScriptedModel("Hello.")


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"policy": {"endstop": 1}}, "path or a Policy, not a dict"),
        ({"policy": "endstop: 1\nname: x"}, "parse_policy"),
        ({"instructions": ["Be brief."]}, "is text, or a function that returns text, not a list"),
        ({"pattern": rag}, "rag cannot be called .* 'memory'.*functools.partial"),
        ({"pattern": partial(rewoo, aprover="kim")}, "rewoo cannot be called .* 'aprover'"),
    ],
)
def test_a_wrong_setting_is_refused_when_the_agent_is_made(settings, advice):
    with pytest.raises(UsageError, match=advice):
        Agent(MODEL, **settings)


def test_a_maker_of_patterns_has_to_be_called():
    with pytest.raises(UsageError, match="so call it"):
        Agent(MODEL, pattern=with_memory, journal=":memory:").run_sync("Hi")


def test_a_message_of_bare_text_is_not_silently_empty():
    with pytest.raises(UsageError, match=r"Message\('assistant', \(Text"):
        Message("assistant", "Hello.")


def test_a_scripted_call_names_its_tool():
    with pytest.raises(UsageError, match="a tool's name"):
        call(print, text="hi")


def test_the_best_so_far_is_not_shown_as_an_answer(tmp_path):
    (tmp_path / "drafts.py").write_text(
        "from endstop import Agent\n"
        "from endstop.testing import ScriptedModel\n"
        "async def pattern(run, task):\n"
        "    run.offer('All paid.')\n"
        "    return await run.question('Sure?') if task == 'wait' else 'All paid.'\n"
        "agent = Agent(ScriptedModel(), pattern=pattern)\n"
    )
    assert "not a final answer:\nAll paid." in cli("run", "drafts.py:agent", "wait").out
    finished = cli("run", "drafts.py:agent", "go").out
    assert "All paid." in finished and "not a final answer" not in finished


@pytest.mark.parametrize(
    ("absent", "code", "extra"),
    [
        ("numpy scipy", "sys.argv[1:] = 'risk p.yaml runs.db --unsafe denied'.split(); main()", "risk"),
        ("fastapi", "from endstop.console import create_app", "console"),
    ],
)
@pytest.mark.heavy
def test_a_missing_extra_is_named(absent, code, extra):
    hide = f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); from endstop.cli import main"
    done = subprocess.run([sys.executable, "-c", f"{hide}; {code}"], capture_output=True, text=True)
    assert f"pip install '.[{extra}]'" in done.stderr
