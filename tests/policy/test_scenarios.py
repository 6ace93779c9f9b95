"""`endstop test`, and the JSON Schema."""

import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from endstop import PolicyError, load_policy
from endstop.policy import guard_section, limits, policy_file, scenarios
from tests.cli.runner import cli
from tests.support import ROOT, policy

RULES = """
context: {customer: str}
shared: {key: customer, state: {codes: "set[str] = set()"}}
facts: {on_list: {args: {to: str}, returns: bool}}
tools:
  pay:
    args: {to: str, amount: decimal}
    returns: int | None
    require:
      listed: on_list(args.to)
    approve:
      owner: not said(args.to)
    ensure:
      fine: result != 0
    after: codes.add(args.to)
limits:
  day: {sum: pay.amount, per: customer, within: hours(24), max: 100}
finish:
  paid: len(codes) > 0
tests:
  t:
    context: {customer: ada}
    facts: {on_list: true, 'on_list("eve")': false}
    steps:
"""
STORY = """
      - {finish: deny, rules: paid, at: "2020-01-01T00:00:00"}
      - {call: pay, args: {to: 007, amount: 60}, expect: ask, rules: [owner], answer: reject}
      - user: Pay 007.
      - {call: pay, args: {to: 007, amount: 60}, error: Closed.}
      - {call: pay, args: {to: 007, amount: "60"}, expect: deny, rules: args}
      - {call: pay, args: {to: 007, amount: 60.5}}
      - {call: pay, args: {to: eve, amount: 6}, expect: deny, rules: [listed]}
      - run: {}
      - finish: allow
      - {call: pay, args: {to: 007, amount: 60}, expect: deny, wait: hours(23)}
      - {call: pay, args: {to: 007, amount: 60}, expect: ask, wait: hours(1)}
      - run: {customer: bob}
      - finish: deny
      - {call: pay, args: {to: x, amount: 100}, result: 0, expect: withhold, rules: fine}
"""
EXAMPLES = [path for path in (ROOT / "examples").rglob("*.yaml") if "\nendstop: 1" in f"\n{path.read_text('utf-8')}"]


def test_a_scenario_has_words_facts_times_results_and_several_runs():
    assert [result.problem for result in scenarios.run_tests(policy(RULES + STORY))] == [""]


def test_a_failure_shows_its_line_and_the_values_that_the_rules_saw(tmp_path):
    (path := tmp_path / "p.yaml").write_text(
        policy(f"{RULES}      - {{call: pay, args: {{to: a, amount: 101}}}}").source
    )
    ran = cli("test", path)
    assert ran.code == 1
    assert all(each in ran.out for each in ("p.yaml:26: pay: expected allow, found deny. [day]", "args.amount = 101"))
    assert cli("test", path, "--json").json["failed"] == 1
    path.write_text(policy(RULES + STORY).source)
    assert cli("test", path).code == 0
    path.write_text(policy("").source)
    assert cli("test", path).code == 2


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("{call: pay, expcet: deny}", "Did you mean 'expect'"),
        ("{call: pay, user: Hello}", "exactly one of"),
        ("{run: {custmer: a}}", "Did you mean 'customer'"),
        ("{user: a, at: noon}", "ISO 8601"),
        ("{user: a, facts: {on_lsit: true}}", "expected a fact's name"),
        ("{call: pay, args: {x: &a [*a]}}", "nested over"),
    ],
)
def test_a_step_that_is_written_wrongly_is_refused(step, message):
    with pytest.raises(PolicyError, match=f":26: .*{message}"):
        list(scenarios.run_tests(policy(f"{RULES}      - {step}")))


def test_the_examples_pass_their_own_tests():
    tested = [path for path in EXAMPLES if "\ntests:" in path.read_text("utf-8")]
    assert tested
    assert [result for path in tested for result in scenarios.run_tests(load_policy(path)) if result.problem] == []


def test_the_schema_has_the_loaders_keys_and_takes_the_examples():
    schema = json.loads(cli("schema").out)
    Draft202012Validator.check_schema(schema)
    steps = {*scenarios.COMMON_STEP_KEYS, *scenarios.STEP_KEYS}.union(*scenarios.STEP_KEYS.values())
    keys = {"tool": policy_file.TOOL_KEYS, "limit": limits.KEYS, "guard": guard_section.KEYS, "step": steps}
    assert set(schema["properties"]) == set(policy_file.KEYS)
    assert all(set(schema["$defs"][name]["properties"]) == set(each) for name, each in keys.items())
    validator, read = Draft202012Validator(schema), YAML(typ="safe").load
    for text in (policy(RULES + STORY).source, *(Path.read_text(path, "utf-8") for path in EXAMPLES)):
        validator.validate(read(text))
    assert not validator.is_valid({"endstop": 1, "name": "p", "tools": {"t": {"requires": {}}}})


def test_a_coding_policys_tests_give_a_shell_call_its_command_alone(tmp_path):
    steps = "[{call: shell, args: {command: ls}}, {call: shell, args: {command: git reset --hard}, expect: ask}]"
    (path := tmp_path / "p.yaml").write_text(
        f"endstop: 1\nname: p\ninclude: builtin:coding\ntests: {{t: {{steps: {steps}}}}}"
    )
    assert cli("test", path).out.endswith("1 passed, 0 failed.\n")
