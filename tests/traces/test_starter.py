import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from endstop import parse_policy
from endstop.core.errors import UsageError
from endstop.traces import read_traces
from endstop.traces.audit import Auditor
from endstop.traces.starter_policy import likely_effect, starter_policy
from tests.traces.sample_traces import chat, saved


def admitted(*paths):
    policy = parse_policy(starter_policy(list(map(str, paths))))
    auditor = Auditor(policy)
    assert [v.reasons for trace in read_traces(*paths) for v in auditor.audit(trace) if v.reasons] == []
    return policy


def types(tool):
    return {name: str(kind) for name, kind in tool.args.items()}


def test_types_and_effects_are_filled_in_and_no_value_is_copied():
    order = {"items": [{"sku": "x"}], "cards": {"card_4421": {"brand": "visa"}}}
    file = saved(
        chat(("get_order", {"id": "secret"}, order), ("get_order", {"id": "b"}, "Error: not found")),
        chat(
            ("refund", {"amount": 5, "on": "2024-05-01", "note": "x"}, "ok"),
            ("refund", {"amount": 5, "on": None}, "ok"),
        ),
    )
    policy = admitted(file)
    get, refund = policy.tools["get_order"], policy.tools["refund"]
    assert (get.effect, refund.effect, policy.error_prefix) == ("read", "write", "Error")
    assert types(refund) == {"amount": "decimal", "on": "date | None", "note": "str | None"}
    assert {name: str(kind) for name, kind in get.returns.fields} == {"cards": "dict[str, Card]", "items": "list[Item]"}
    assert "secret" not in policy.source
    assert "4421" not in policy.source


SCHEMA = {
    "type": "object",
    "properties": {"to": {"$ref": "#/$defs/Place"}, "how": {"type": "string", "enum": ["air", "sea"]}},
    "required": ["to"],
    "$defs": {"Place": {"properties": {"zip": {"type": "integer"}, "near": {"$ref": "#/$defs/Place"}}}},
}


@pytest.mark.parametrize(
    "listed",
    [
        [{"type": "function", "function": {"name": "ship", "parameters": SCHEMA}}],
        [{"name": "ship", "input_schema": SCHEMA}],
        {"result": {"tools": [{"name": "ship", "inputSchema": SCHEMA}]}},
    ],
)
def test_a_tool_list_is_enough(listed):
    Path("tools.json").write_text(json.dumps(listed, indent=2))
    ship = parse_policy(starter_policy(["tools.json"])).tools["ship"]
    assert types(ship)["how"] == "Literal['air', 'sea'] | None"
    assert "zip" in ship.args["to"].names


def test_what_was_called_widens_what_the_schema_says():
    run = chat(("ship", {"how": "road"}, "ok"), tools=[{"name": "ship", "input_schema": SCHEMA}])
    assert types(admitted(saved(run)).tools["ship"])["how"] == "str | None"


NAMES = st.sampled_from(["a", "from", "None", "x y", "no", "#: \n", "é\U0001f600", "items", "id_123", ""])
SCALARS = st.none() | st.booleans() | st.integers(-9, 9) | st.floats() | st.sampled_from(["", "1", "2024-05-01", "[]"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2))


@settings(max_examples=80)
@given(
    st.lists(st.tuples(NAMES.filter(bool), st.dictionaries(NAMES, VALUES, max_size=2), VALUES), min_size=1, max_size=4)
)
@pytest.mark.heavy
def test_the_starter_loads_and_admits_any_traces(steps):
    assert set(admitted(saved(chat(*steps))).tools) == {tool for tool, _, _ in steps}


def test_it_admits_real_runs(data):
    assert len(admitted(data("tau2-bench") / "retail" / "runs").tools) > 10


def test_a_bad_record_is_named_and_no_tools_is_an_error():
    with pytest.warns(UserWarning, match="runs.jsonl:1"):
        starter_policy([saved({"a": 1}, chat(("x", {}, "ok")))])
    with pytest.raises(UsageError, match="name no tool"):
        starter_policy([saved(chat())])


def test_only_a_clear_read_is_a_read():
    assert {likely_effect(name) for name in ("getOrder", "web_search", "helm_list_releases", "get_refund")} == {"read"}
    assert {likely_effect(name) for name in ("get_or_create", "delete_list", "mark_read", "frobnicate")} == {"write"}
