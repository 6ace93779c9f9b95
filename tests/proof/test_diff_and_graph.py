import pytest

from endstop import parse_policy
from endstop.proof import diff, graph
from endstop.proof.resets import resets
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


def heavy_row(*row):
    return pytest.param(*row, marks=pytest.mark.heavy)


FORMS = """
context: {customer: str}
facts: {listed: {args: {to: str}, returns: bool}}
state: {tries: int = 0}
tools:
  pay:
    args: {to: str, n: int}
    require: {named: said(args.to), few: tries < 2}
    before: tries += 1
  "save_*":
    args: {path: str}
    require:
      inside: under(args.path, "/srv/drafts")
limits:
  day: {sum: pay.n, per: customer, within: hours(24), max: 500}
"""


@pytest.mark.parametrize(
    ("old", "new", "calls"),
    [
        ("said(args.to)", "said(args.to) or listed(args.to)", [None, 1, None, None]),
        ("max: 500", "max: 400, ask: boss", [None, 1, None, 1]),
        heavy_row("/srv/drafts", "/srv", [None, 1, None, None]),
        heavy_row("before: tries", "after: tries", [None, 3, None, None]),
        heavy_row('"save_*"', '"sav*"', [None, 1, None, None]),
        heavy_row("hours(24)", "days(7)", [2, None, None, None]),
        heavy_row("tools:", "every: {approve: {boss: tries > 0}}\ntools:", [None, None, None, 2]),
    ],
)
def test_diff_compares_words_facts_paths_patterns_and_limits(old, new, calls):
    found = diff(policy(FORMS), policy(FORMS.replace(old, new)), seconds=200)
    assert [each.story and len(each.story.steps) for each in found.answers.values()] == calls
    assert "unknown" not in {each.verdict for each in found.answers.values()} and not found.resets


@pytest.mark.heavy
def test_diff_finds_the_many_customers_that_a_lower_company_limit_turns_away():
    text = FORMS + "  company: {sum: pay.n, within: hours(24), max: %d}\n"
    found = diff(policy(text % 100_000), policy(text % 20_000), seconds=600)
    assert (len(found.only_old_admits.story.steps), found.only_new_admits.verdict) == (41, "none")


TOTALS = """endstop: 1
name: pay
context: {customer: str, team: str}
shared: {key: team, state: {spent: int = 0}}
tools: {pay: {args: {n: int}, after: spent += 1}}
limits:
  day: {sum: pay.n, per: customer, max: 5}
"""


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("name: pay", "name: pay2", "the policy pay is now pay2"),
        ("spent", "paid", "the shared variable spent is gone, and paid"),
        ("spent: int", "spent: decimal", "spent was int, and is now decimal"),
        ("key: team", "key: customer", "the shared key was team (str), and is now customer (str)"),
        ("team: str", "team: int", "the shared key was team (str), and is now team (int)"),
        ("day:", "daily:", "the limit day is gone, and daily"),
        ("per: customer", "per: team", "was kept per customer, and is now kept per team"),
        ("customer: str", "customer: date", "the key of the limit day has another type"),
        ("sum: pay.n", "count: pay", "was a sum, and is now a count"),
        ("name: pay", "name: pay-v2", None),
        ("day: {", "daily: {was: day, ", None),
        ("max: 5", "max: 6, within: hours(1)", None),
        ("limits:", "limits:\n  few: {count: pay, max: 9}", None),
    ],
)
def test_an_edit_that_could_reset_a_cap_is_named(old, new, note):
    found = list(resets(parse_policy(TOTALS), parse_policy(TOTALS.replace(old, new))))
    assert [note in each for each in found] == [True] * bool(note)


def test_policies_that_admit_the_same_are_not_the_same_if_a_cap_is_reset():
    found = diff(parse_policy(TOTALS), parse_policy(TOTALS.replace("spent", "paid")))
    assert {each.verdict for each in found.answers.values()} == {"none"}
    assert not found.same and len(found.to_json()["resets"]) == 1


def test_graph_draws_what_before_does_and_the_tools_of_a_pattern():
    text = 'state: {tainted: bool = False}\ntools:\n  "read_*": {before: tainted = True}\n'
    drawn = graph(policy(text + '  send: {require: {r: not tainted and said("go")}}'))
    assert drawn.states == [["not tainted"], ["tainted"]]
    assert drawn.edges == {(0, 0): ["send"], (0, 1): ["read_*", "read_* fails"], (1, 1): ["read_*", "read_* fails"]}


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
