from endstop.testing import FunctionModel
from tests.cli.runner import cli, refused
from tests.support import ROOT

LEAVE = ROOT / "examples" / "claims" / "leave.yaml"


def test_only_a_valid_claim_exits_with_0():
    valid = cli("claim", LEAVE, "weeks == 16", "--premise", "full_time", "--facts", '{"months": 14}')
    assert (valid.code, "rule length: Leave lasts 16 weeks" in valid.out) == (0, True)
    unsettled = cli("claim", LEAVE, "eligible", "--premise", "months == 14", "--json")
    assert (unsettled.code, unsettled.json["verdict"]) == (1, "satisfiable")
    assert (unsettled.json["true_when"]["full_time"], unsettled.json["false_when"]["full_time"]) == (True, False)


def test_words_go_through_the_model(monkeypatch):
    def translate(messages):
        return '{"conditions": ["eligible"]}' if "Yes" in messages[-1].text else '{"conditions": ["months == 2"]}'

    monkeypatch.setattr("endstop.models.local.from_name", lambda *_: FunctionModel(translate))
    ran = cli("claim", LEAVE, "Yes, you can.", "--premise", "I began two months ago.", "--model", "local:translator")
    assert (ran.code, ran.out.split(":")[0]) == (1, "invalid")


def test_bad_input():
    assert "Check the path" in refused("claim", "absent.yaml", "eligible")
    assert "Did you mean 'eligible'?" in refused("claim", LEAVE, "eligable")
    assert "needs --model" in refused("claim", LEAVE, "eligible", "--plan")
    assert "JSON object" in refused("claim", LEAVE, "eligible", "--facts", "[]")
