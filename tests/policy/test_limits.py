"""Limits as the machine and the in-memory totals judge them. The journal's own totals are tested with the gate."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from endstop import PolicyError
from endstop.policy import Attempt, Charge
from endstop.policy.plan_preview import PlanPreview
from endstop.policy.totals import Totals
from tests.policy.helpers import NOW, attempt, failed, machine
from tests.support import policy

TOOLS = """
context: {customer: str = "ada", cap: int = 500}
tools:
  pay: {args: {to: str, amount: decimal | None, fee: int | None}}
  send_sms: {args: {to: str}}
  send_mail: {args: {to: str}}
"""


def limited(limit, rest=""):
    return machine(f"{TOOLS}{rest}\nlimits:\n  cap: {{{limit}}}")


def ruling(run, used, tool="pay", **args):
    return run.check(Attempt(tool, {"to": "x"} | args, NOW, used={"cap": used}))


def test_a_call_must_fit_and_a_denial_names_the_limit_once():
    run = limited("sum: pay.amount, per: customer, within: hours(24), max: cap")
    assert [ruling(run, 400, amount=n).decision for n in (100, 100.01, 0)] == ["allow", "deny", "allow"]
    assert [failed(ruling(run, 600, amount=n).breaches) for n in (-1, -200, None)] == [["cap"]] * 3
    assert failed(run.check(attempt("pay", to="x", amount=1)).breaches) == ["cap"], "a missing total denies"
    since = NOW - timedelta(hours=24) + timedelta.resolution
    assert run.charges(attempt("pay", to="x", amount=5)) == (Charge("cap", '"ada"', 5, since, 500),)


def test_with_ask_a_person_may_allow_more_but_never_a_negative_amount():
    run = limited("sum: [pay.amount, pay.fee], max: 10, ask: manager")
    assert failed(ruling(run, 0, amount=9, fee=2).asks) == ["manager"]
    assert [ruling(run, 0, amount=9, fee=fee).decision for fee in (1, -1)] == ["allow", "deny"]


def test_a_pattern_counts_each_call_once_by_the_argument_that_its_tools_share():
    run = limited("count: ['send_*', send_sms], per: args.to, max: 1", "others: allow")
    for tool in ("send_sms", "send_mail", "send_fax"):
        assert [charge[:3] for charge in run.charges(attempt(tool, to="x"))] == [("cap", '"x"', 1)]
        assert [ruling(run, used, tool).decision for used in (0, 1)] == ["allow", "deny"]
    assert failed(run.check(attempt("send_fax")).breaches) == ["args"]
    assert run.charges(attempt("pay", to="x")) == ()


def test_a_rule_reads_a_total_without_counting_against_it():
    rest = """  look: {args: {to: str}, approve: {boss: used("cap") > 3}}\nfinish: {none: used("all") == 0}"""
    run = machine(f"{TOOLS}{rest}\nlimits:\n  cap: {{count: pay, per: args.to, max: 9}}\n  all: {{count: pay, max: 9}}")
    assert run.charges(attempt("look", to="x")) == (Charge("cap", '"x"', None, None, 9, exact=True),)
    assert [ruling(run, used, "look").decision for used in (3, 4)] == ["allow", "ask"]
    assert [charge.limit for charge in run.finish_charges(NOW)] == ["all"]
    assert [run.check_finish(Attempt("", {}, NOW, used={"all": n})).decision for n in (0, 1)] == ["allow", "deny"]


@pytest.mark.parametrize(
    ("window", "now", "since"),
    [
        ("each: day", "2027-03-28T23:59:59", "2027-03-28T00:00:00"),
        ("each: day, zone: Europe/Berlin", "2027-03-28T21:59:59", "2027-03-27T23:00:00"),
        ("each: day, zone: Europe/Berlin", "2027-03-28T22:00:00", "2027-03-28T22:00:00"),
        ("each: week, zone: America/New_York", "2027-03-15T03:00:00", "2027-03-08T05:00:00"),
        ("each: month, zone: Asia/Tokyo", "2027-02-28T15:00:00", "2027-02-28T15:00:00"),
        ("each: day, zone: America/Havana", "2024-03-10T12:00:00", "2024-03-10T05:00:00"),  # a day with no midnight
    ],
)
def test_a_calendar_window_begins_at_midnight_in_its_zone(window, now, since):
    now, since = (datetime.fromisoformat(each).replace(tzinfo=UTC) for each in (now, since))
    assert limited(f"count: pay, max: 1, {window}").policy.limits["cap"].since(now) == since


def test_totals_equal_the_sum_of_what_is_in_the_window_and_not_released():
    rng, totals, now, made = random.Random(0), Totals(), NOW, []
    for _ in range(500):
        now += timedelta(seconds=rng.randint(0, 3))
        charge = Charge("cap", rng.choice("ab"), rng.randint(0, 5), now - timedelta(seconds=10))
        expected = sum(amount for key, amount, at, _ in made if key == charge.key and at >= charge.since)
        assert totals.used([charge]) == {"cap": expected}
        made.append((charge.key, charge.amount, now, totals.reserve([charge], now)))
        if rng.random() < 0.3:
            released = made.pop(-rng.randint(1, min(len(made), 12)))[3]
            totals.release([*released, *released])


def test_a_preview_adds_the_plans_own_amounts_until_one_is_unknown():
    plan_preview = PlanPreview(limited("sum: pay.amount, max: 10"))
    four = Attempt("pay", {"to": "x", "amount": 4}, NOW, used={"cap": 3})
    assert plan_preview.check(four, ()).decision == "allow"
    plan_preview.assume(four, ())
    assert failed(plan_preview.check(four, ()).breaches) == ["cap"]
    plan_preview.assume(four, ["amount"])
    assert plan_preview.check(four, ()).uncertain


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("count: pay", "needs a `max`"),
        ("count: pya, max: 1", "Did you mean 'pay'"),
        ("count: 'mail_*', max: 1", "names no tool"),
        ("count: ['send_*', '*_sms'], max: 1", "could match both"),
        ("sum: pay, max: 1", "sum: tool.arg"),
        ("sum: pay.to, max: 1", "as a number"),
        ("count: pay, max: count(pay)", "over `context` alone"),
        ("count: pay, max: 1, per: now", "over `context` and `args` alone"),
        ("count: [pay, send_sms], max: 1, per: args.fee", "declares no argument"),
        ("count: pay, max: 1, within: hours(0)", "above zero"),
        ("count: pay, max: 1, within: 24", "expected duration"),
        ("count: pay, max: 1, within: days(1), each: day", "not both"),
        ("count: pay, max: 1, zone: UTC", "needs `each"),
        ("count: pay, max: 1, each: day, zone: Mars", "unknown time zone"),
        ("count: pay, max: 1, was: cap", "another limit's"),
        ("count: pay, max: 1, ask: ''", "is empty"),
    ],
)
def test_a_limit_that_is_written_wrongly_is_refused_with_its_line(limit, message):
    with pytest.raises(PolicyError, match=rf"<policy>:10: .*{message}"):
        limited(limit)


def test_state_cannot_depend_on_a_total():
    with pytest.raises(PolicyError, match="only known in `require`"):
        policy('state: {n: int = 0}\ntools: {t: {after: n = used("c")}}\nlimits: {c: {count: t, max: 1}}')
