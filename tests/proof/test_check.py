"""Verdicts on policies of each kind. A property's name ends with its verdict, or with the length of its story."""

import pytest

from endstop import UsageError, load_policy, tool
from endstop.proof import check
from endstop.proof.abstraction import Region
from endstop.proof.induction import Invariants
from endstop.proof.solver import Deadline
from tests.marks import heavy
from tests.proof.random_policies import assert_named_verdicts
from tests.support import POLICIES, ROOT, policy

KINDS = {
    "sets": """
        state:
          open: set[str] = set()
          closed: set[str] = set()
        tools:
          start:
            args: {id: str}
            require: {new: args.id not in open and args.id not in closed, room: len(open) < 3}
            after: open.add(args.id)
          close:
            args: {id: str}
            require: {open: args.id in open}
            after: |
              open.discard(args.id)
              closed.add(args.id)
        prove:
          apart-proved: {always: all(x not in closed for x in open)}
          once-proved:
            whenever: close
            always: not called(close, id=args.id)
          sizes-proved: {always: len(open) + len(closed) == count(start) and len(open) <= 3}
          few-3: {always: len(open) <= 2}
          other-proved: {always: len(open) < 2 or any(x != "a" for x in open)}
          lone-1: {always: len(open) < 1 or any(x != "a" for x in open)}
    """,
    "lists": """
        types:
          Item: {sku: str, price: decimal}
        state:
          spent: decimal = 0
          prices: dict[str, decimal] = {}
        tools:
          buy:
            args:
              items: list[Item]
            require:
              sane: all(0 < i.price <= 20 for i in args.items)
              cap: spent + sum(i.price for i in args.items) <= 100
            after: |
              for item in args.items:
                  spent += item.price
                  prices[item.sku] = item.price
        prove:
          cap-proved: {always: 0 <= spent <= 100}
          each-proved: {always: all(p <= 20 for p in prices.values())}
          long-1: {always: spent <= 70}
    """,
    "dicts": """
        state:
          used: dict[str, int] = {}
        tools:
          take:
            args: {who: str, n: int}
            require:
              cap: 0 < args.n and (used[args.who] if args.who in used else 0) + args.n <= 10
            after: used[args.who] = (used[args.who] if args.who in used else 0) + args.n
        prove:
          each-proved:
            always: total(take.n, who="ann") <= 10
          sum-proved: {always: sum(used.values()) == total(take.n)}
          share-proved:
            always: total(take.n, who="ann") <= total(take.n)
          all-3: {always: total(take.n) <= 20}
          missing-0:
            always: used["ann"] <= 10
    """,
    "time, actors and failures": """
        error_prefix: Error
        state:
          issued: datetime | None = None
          maker: str | None = None
        tools:
          issue:
            returns: str
            require: {tries: failures(issue) < 3}
            after: |
              issued = now
              maker = actor
          use:
            require: {fresh: now - issued <= hours(1), four-eyes: actor != maker}
        prove:
          order-proved: {whenever: use, always: issued <= now and called(issue)}
          tries-proved: {always: failures(issue) <= 3}
          errors-proved: {always: last(issue) is None or not last(issue).startswith("Error")}
          tries-3: {always: failures(issue) <= 2}
          late-2: {whenever: use, always: now - issued <= hours(0.5)}
          stale-1: {always: issued is None or now - issued <= hours(1)}
    """,
    "shared state": """
        context: {customer: str, cap: int}
        shared:
          key: customer
          state: {given: int = 0}
        tools:
          give:
            require: {once: not called(give), cap: given < cap and given < 3}
            after: given += 1
        prove:
          three-proved: {always: count(give) <= given <= 3}
          two-3: {always: given <= 2}
          own-cap-1: {always: cap < 0 or given <= cap}
    """,
    "text": """
        state: {to: str | None = None}
        tools:
          send:
            args: {to: str}
            require:
              inside: args.to.lower().endswith("@corp.com")
              shape: matches(args.to, "[A-Za-z.@]+")
            after: to = args.to
        prove:
          kept-proved: {always: to is None or to.lower().endswith("@corp.com")}
          space-proved: {whenever: send, always: '" " not in args.to'}
          case-1: {whenever: send, always: args.to.endswith("@corp.com")}
    """,
    "text kept in a set": """
        error_prefix: Error
        state:
          payees: set[str] = set()
        tools:
          pin:
            args: {pin: str}
            returns: str
            require:
              shape: matches(args.pin, "[0-9]{4}")
          add: {args: {iban: str}, require: {german: args.iban.startswith("DE8")}, after: payees.add(args.iban)}
          pay: {args: {iban: str}, require: {known: args.iban in payees}}
        prove:
          german-proved: {whenever: pay, always: args.iban.startswith("DE") and not args.iban.startswith("FR")}
          longer-2: {whenever: pay, always: args.iban.startswith("DE89")}
          third-try-3: {possible: failures(pin) == 2 and called(pin)}
    """,
    "sums of bounded items": """
        state: {held: int = 0, top: int = 0}
        tools:
          receive:
            args:
              lots: list[int]
            require: {sane: all(-2 <= n <= 10 for n in args.lots) and len(args.lots) <= 3}
            after: |
              top = max(args.lots)
              for n in args.lots:
                  held += n
        prove:
          rate-proved: {always: held <= 30 * count(receive) and top <= 10}
          high-3: {always: held <= 60}
          low-1: {always: held > -6}
    """,
    "the ends of the calendar": """
        state: {last_day: date = date("9999-12-31")}
        tools:
          book: {args: {day: date}, require: {in-time: args.day <= last_day}}
        prove:
          few-13: {always: count(book) < 13}
          overflow-1: {whenever: book, always: args.day + days(1) > args.day}
    """,
    "arithmetic": """
        context: {opening: decimal}
        state: {change: decimal = 0, n: int = 0}
        tools:
          deposit: {args: {x: decimal}, require: {size: 0 < args.x <= 5}, after: change += args.x}
          withdraw: {args: {x: decimal}, require: {funds: 0 < args.x <= change}, after: change -= args.x}
          skip: {after: n += 2}
        prove:
          books-proved: {always: total(withdraw.x) <= total(deposit.x)}
          rate-proved: {always: count(deposit) > 4 or change <= 20}
          even-proved: {always: n != 1001}
          far-21: {always: change <= 100}
    """,
}
FLAWED = {"booking.yaml", "dosing.yaml", "refunds-holes.yaml", "refunds.yaml"}
SLOW_KINDS = {"sums of bounded items", "sets", "lists", "text kept in a set"}


@pytest.mark.parametrize("kind", [heavy(kind) if kind in SLOW_KINDS else kind for kind in KINDS])
def test_verdicts_and_shortest_stories(kind):
    assert_named_verdicts(policy(KINDS[kind]))


def shipped():
    for path in sorted([*(ROOT / "examples").rglob("*.yaml"), *(ROOT / "src" / "endstop").rglob("*.yaml")]):
        lines = [line for line in path.read_text(encoding="utf-8").splitlines() if line and line[0] != "#"]
        is_policy = lines[:1] and lines[0].startswith("endstop:") and any(line.startswith("tools:") for line in lines)
        if is_policy and not (path.parent == POLICIES and path.name in FLAWED):
            yield pytest.param(path, id=path.relative_to(ROOT).as_posix())


@pytest.mark.parametrize("path", list(shipped()))
@pytest.mark.heavy
def test_every_shipped_policy_has_proved_properties(path):
    report = check(path, seconds=200, findings=False)
    assert {result.verdict for result in report.properties.values()} == {"proved"}


@pytest.mark.heavy
def test_a_fault_41_calls_deep_is_found_and_a_time_limit_gives_the_depth_searched():
    assert len(check(POLICIES / "dosing.yaml").properties["forty-doses"].story.steps) == 41
    result = check(policy("tools: {t: {}}\nprove: {p: {always: count(t) < 100000}}"), seconds=1).properties["p"]
    assert (result.verdict, result.story) == ("unknown", None)
    assert 0 <= result.depth < 100000
    with pytest.raises(UsageError, match="above 0"):
        check(POLICIES / "dosing.yaml", seconds=0)


def test_a_third_is_no_witness():
    text = "tools: {t: {args: {x: decimal}}}\nprove: {p: {possible: count(t) == 1 and 3 * total(t.x) == 1}}"
    assert check(policy(text), seconds=0.5, findings=False).properties["p"].verdict == "unknown"


def test_an_invariant_that_does_not_hold_is_not_admitted():
    loaded = load_policy(POLICIES / "refunds-holes.yaml")
    claims = {claim.name: Region([claim.check], {1}) for claim in loaded.properties}
    assert not Invariants(loaded).admit(claims["capped"], Deadline.after(60))
    assert Invariants(loaded).admit(claims["credit-capped"], Deadline.after(60))


def test_findings_need_no_properties():
    report = check(
        policy("""
        state: {locked: bool = False, stock: "dict[str, int] = {}"}
        tools:
          lock: {after: locked = True}
          pay: {require: {open: not locked, idle: count(pay) >= 0}}
          undo: {require: {never: count(pay) < 0}}
          take: {args: {sku: str}, require: {held: "stock[args.sku] >= 0"}}
          fill: {args: {sku: str}, after: "stock[args.sku] += 1"}
          add: {args: {sku: str}, after: "stock[args.sku] = count(add)"}
        finish: {paid: called(pay)}
        prove: {empty: {whenever: undo, always: "False"}}
        """)
    )
    assert {(each.kind, each.subject, each.story and len(each.story.steps)) for each in report.findings} == {
        ("dead-tool", "undo", None),
        ("vacuous", "empty", None),
        ("never-fails", "pay.idle", None),
        ("cannot-evaluate", "take.held", 1),
        ("can-halt", "fill", 1),
        ("dead-end", "finish", 1),
    }


def test_tools_that_disagree_with_the_policy_are_reported():
    @tool(effect="read")
    def get_order(order: str): ...

    def refund(order_id: int, amount: float): ...

    def find_users(email: str): ...

    findings = check(POLICIES / "refunds.yaml", tools=[get_order, refund, find_users], findings=False).findings
    assert [each.message for each in findings] == [
        "The policy has no entry for find_users, so every call is denied.",
        "The agent has no tool find_user. Did you mean 'find_users'?",
        "The policy reads get_order.order_id, which the tool does not take. Did you mean 'order'?",
        "refund.order_id is str in the policy, but the tool takes integer. Such calls are denied.",
    ]
