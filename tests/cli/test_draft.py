from pathlib import Path

import pytest

from endstop.proof.draft.guides import EXAMPLES
from endstop.testing import FunctionModel, ScriptedModel
from tests.cli.runner import cli, refused

WORDS = ("draft", "rules.txt", "--model", "local:writer", "--rulebook")


@pytest.fixture
def script(monkeypatch):
    Path("rules.txt").write_text("Readers in good standing may borrow. Those with a fine may not.")
    return lambda model: monkeypatch.setattr("endstop.models.local.from_name", lambda *_: model)


def test_a_draft_is_written_once_and_can_be_used(script):
    script(FunctionModel(lambda _: EXAMPLES["rulebook"]))
    assert cli(*WORDS, "-o", "new.yaml").code == 0
    assert cli(*WORDS).out == Path("new.yaml").read_text()
    assert cli("claim", "new.yaml", "not may_borrow", "--premise", "fines == 2").code == 0
    assert "Choose another" in refused(*WORDS, "-o", "new.yaml")


def test_problems_exit_with_1_and_no_draft_with_2(script):
    script(FunctionModel(lambda _: "rulebook: 1"))
    ran = cli(*WORDS, "--rounds", "1", "--json")
    assert (ran.code, "needs a name" in ran.json["problems"][0], len(ran.json["uncited"])) == (1, True, 2)
    script(ScriptedModel())
    assert "model_error" in refused(*WORDS, "-o", "new.yaml")
    assert not Path("new.yaml").exists()
