import pytest

from endstop import parse_policy
from endstop.proof import diff, graph
from tests.support import POLICIES, policy

BASE = """
context: {cap: int = 10}
state: {used: int = 0}
tools:
  pay:
    args: {n: int}
    returns: int
    require: {size: 0 < args.n <= 4, cap: used + args.n <= cap}
    approve: {boss: args.n > 3}
    after: used += args.n
"""
GUARD = "guards: {rivals: {words: [acme]}}\n"


@pytest.mark.parametrize(
    ("old", "new", "calls"),
    [
        ("used + args.n <= cap", "total(pay.n) + args.n < cap + 1", [None, None, None, None]),
        ("used += args.n", "used = args.n + used", [None, None, None, None]),
        ("used += args.n", "used += 1", [None, 2, None, None]),
        ("args.n > 3", "args.n > 2", [None, None, None, 1]),
        ("int = 10", "int = 9", [3, None, None, None]),
        ("returns: int", "returns: decimal", [None, 1, None, None]),
        ("{n: int}", "{n: int, note: str | None}", [1, None, None, None]),
        ("tools:", "others: allow\ntools:", [None, 1, None, None]),
        ("tools:", "finish: {paid: used < 5}\ntools:", [2, None, None, None]),
    ],
)
def test_diff_gives_a_shortest_run_or_a_proof_each_way(old, new, calls):
    found = diff(policy(BASE), policy(BASE.replace(old, new)), seconds=200).answers.values()
    assert [each.story and len(each.story.steps) for each in found] == calls
    assert [each.verdict for each in found] == ["none" if each is None else "found" for each in calls]


@pytest.mark.parametrize(
    ("added", "note"),
    [
        ("error_prefix: Error", "their `error_prefix` differs"),
        (GUARD, "the guard rivals differs"),
        ("    errors: doubt", "`errors` of pay differs"),
        ("    effect: read", "`effect` of pay differs"),
    ],
)
def test_diff_claims_no_proof_where_it_cannot_compare(added, note):
    found = diff(policy(BASE + added), policy(BASE))
    assert (found.same, found.to_json()["not_compared"]) == (False, [note])
    assert {(each.verdict, each.reason) for each in found.answers.values()} == {("unknown", note)}


def test_a_guard_that_only_moved_is_no_difference():
    assert diff(policy(GUARD + BASE), policy(BASE + GUARD)).same


def test_graph_draws_the_reachable_control_states():
    drawn = graph(POLICIES / "booking.yaml")
    assert [state[0] for state in drawn.states] == [
        f"phase = {x}" for x in ("searching", "chosen", "confirmed", "booked")
    ]
    assert drawn.finishing == [3]
    assert 's2 -->|"choose"| s2' in drawn.mermaid()
    assert 's2 -> s3 [label="book"];' in drawn.dot()
    assert "rebook" not in drawn.dot()


def test_names_stay_text_in_a_diagram():
    drawn = graph(parse_policy("endstop: 1\nname: x\ntools:\n  'a\"<b>|': {}\n"))
    assert '|"a#34;#60;b#62;#124;"|' in drawn.mermaid()
    assert r'[label="a\"<b>|"]' in drawn.dot()
