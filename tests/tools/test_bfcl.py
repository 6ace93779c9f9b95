"""The Berkeley Function Calling Leaderboard's schemas and expected calls (ShishirPatil/gorilla, Apache-2.0)."""

import gzip

import pytest

from endstop import tool
from endstop.core.codec import loads
from endstop.tools.arguments import BadArguments

# Items in which an accepted answer contradicts the item's own schema, with the error that this must give.
DATA_AT_FAULT = {
    # Null is accepted for an argument that is declared as text.
    "live_simple_30-8-0": "filterName: None is not of type 'string'",
    "live_simple_104-61-2": "county: None is not of type 'string'",
    "live_simple_185-110-0": "district_name: None is not of type 'string'",
    "live_simple_230-121-0": "device_id: None is not of type 'string'",
    "live_simple_234-123-1": "return_time: None is not of type 'string'",
    # A spelling is accepted that the argument's enum does not list.
    "parallel_multiple_143": "specs.0: 'open-hole' is not one of",
    "parallel_multiple_173": "time_frame: '1 year' is not one of",
    "simple_python_358": "diet.0: 'GF' is not one of",
    # A required argument may be left out.
    "parallel_multiple_87": "'initial_velocity' is a required property",
    # The enum stands on the array and not on its items, so no value fits.
    "live_simple_71-35-0": "metrics: ['view'] is not one of",
}


def records(folder):
    for path in sorted(folder.glob("*.jsonl.gz")):
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            yield from map(loads, lines)


def spellings(accepted):
    """Calls that between them use every accepted value. An empty string stands for leaving the argument out."""
    if isinstance(accepted, list):
        options = [spellings(item) for item in accepted]
        return [[each[n % len(each)] for each in options] for n in range(max(map(len, options), default=1))]
    if not isinstance(accepted, dict):
        return [accepted]
    options = {name: [way for value in values for way in spellings(value)] for name, values in accepted.items()}
    count = max(map(len, options.values()), default=1)
    return [
        {name: ways[n % len(ways)] for name, ways in options.items() if ways[n % len(ways)] != ""} for n in range(count)
    ]


@pytest.fixture(scope="module")
def tools(data):
    return {
        item["id"]: [
            tool(lambda **args: args, name=it["name"], description=it["description"], schema=it["parameters"])
            for it in item["function"]
        ]
        for item in records(data("bfcl"))
    }


def test_every_schema_loads(tools):
    assert (len(tools), sum(map(len, tools.values()))) == (390, 609)


def test_expected_calls_validate_unless_the_data_is_at_fault(tools, data):
    refused, calls, never_valid = {}, 0, set()
    for answer in records(data("bfcl") / "possible_answer"):
        offered = {each.name: each for each in tools[answer["id"]]}
        for expected in answer["ground_truth"]:
            [(name, accepted)] = expected.items()
            calls, valid = calls + 1, False
            for args in spellings(accepted):
                try:
                    assert offered[name].bind(args).python == args
                    valid = True
                except BadArguments as error:
                    refused.setdefault(answer["id"], str(error))
            if not valid:
                never_valid.add(answer["id"])
    assert refused.keys() == DATA_AT_FAULT.keys()
    assert all(refused[item].startswith(error) for item, error in DATA_AT_FAULT.items())
    assert (calls, never_valid) == (579, {"live_simple_71-35-0"})
