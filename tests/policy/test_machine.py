"""What the state machine decides, and how it moves."""

from decimal import Decimal

import pytest

from endstop import PolicyError, UsageError, load_policy
from endstop.core.codec import dumps, loads
from endstop.policy import Machine
from endstop.policy.machine import check_context
from tests.policy.helpers import NOW, attempt, failed, machine, state
from tests.support import POLICIES, policy

RULES = """
    tools:
      pay:
        args: {amount: decimal, note: str | None}
        require:
          positive: args.amount > 0
          even: {check: args.amount != -1, say: Not that amount.}
        approve:
          manager: args.amount > 100
          director: args.amount > 1000
          auditor: args.amount == 7 and args.note.startswith("a")
"""


def test_a_denial_names_every_rule_that_failed():
    ruling = machine(RULES).check(attempt("pay", amount=-1))
    assert ruling.decision == "deny"
    assert ruling.breaches == (("positive", "This must hold: args.amount > 0."), ("even", "Not that amount."))


@pytest.mark.parametrize(("amount", "roles"), [(100, []), (101, ["manager"]), (1001, ["manager", "director"])])
def test_each_role_whose_expression_holds_is_asked(amount, roles):
    ruling = machine(RULES).check(attempt("pay", amount=amount))
    assert (ruling.decision, failed(ruling.asks)) == ("ask" if roles else "allow", roles)


def test_an_approve_expression_that_fails_to_evaluate_denies():
    ruling = machine(RULES).check(attempt("pay", amount=7))
    assert (failed(ruling.breaches), ruling.asks) == (["auditor"], ())


@pytest.mark.parametrize(
    ("line", "decision", "names"),
    [("", "deny", ["others"]), ("others: ask", "ask", ["operator"]), ("others: allow", "allow", [])],
)
def test_a_tool_with_no_entry_follows_others_and_changes_nothing(line, decision, names):
    gate = machine(f"state: {{n: int = 0}}\n{line}")
    ruling = gate.check(attempt("unknown"))
    assert (ruling.decision, failed(ruling.breaches + ruling.asks)) == (decision, names)
    assert gate.succeed(attempt("unknown"), 1) == gate.fail(attempt("unknown")) == ()
    assert state(gate) == {"n": 0}


def test_error_prefix_marks_only_text_that_starts_with_it():
    gate = machine("error_prefix: 'Error: '")
    results = ["Error: no", "An Error: no", "Error:", ["Error: no"], None]
    assert [gate.is_failure(result) for result in results] == [True, False, False, False, False]
    assert not machine("").is_failure("")


def test_finish_rules_see_state_and_history():
    gate = machine("tools: {save: }\nfinish:\n  saved: {check: called(save), say: Save first.}")
    assert gate.finish(NOW) == (("saved", "Save first."),)
    gate.succeed(attempt("save"), None)
    assert gate.finish(NOW) == ()


@pytest.mark.parametrize(
    ("kind", "result", "stored"),
    [
        ("str", '"quoted"', '"quoted"'),
        ("str | None", "null", "null"),
        ('Literal["1"]', "1", "1"),
        ("date", "2024-05-15", "2024-05-15"),
        ("datetime", "2024-05-15T15:00:00", "2024-05-15T15:00:00+00:00"),
        ("int", " 12\n", 12),
        ("int | None", "null", None),
        ("bool", "true", True),
        ("decimal", "0.10000000000000000001", Decimal("0.10000000000000000001")),
        ("Order", '{"id": "a", "more": 1}', {"id": "a"}),
        ("list[Order]", [{"id": "a"}], [{"id": "a"}]),
    ],
)
def test_text_results_are_parsed_unless_the_type_is_text_like(kind, result, stored):
    gate = machine(f"""
        types: {{Order: {{id: str}}}}
        state:
          kept: {kind} | None = None
        tools:
          get:
            returns: {kind}
            after: kept = result
    """)
    assert gate.succeed(attempt("get"), result) == ()
    assert state(gate) == {"kept": stored}


STAGES = """
    state: {seen: int = 0}
    tools:
      get:
        args: {id: int}
        returns: list[int]
        ensure:
          short: len(result) < 3
          fresh: seen == count(get)
        after: |
          seen += 1
          seen += result[0]
"""


@pytest.mark.parametrize(
    ("result", "rule"),
    [
        ("oops", "returns"),
        ("[NaN]", "returns"),
        ("[" * 9999, "returns"),
        (None, "returns"),
        ([0] * 3, "short"),
        ([], "after"),
    ],
    ids=lambda value: str(value)[:10],
)
def test_a_bad_result_changes_neither_state_nor_history(result, rule):
    gate = machine(STAGES)
    assert failed(gate.succeed(attempt("get", id=1), result)) == [rule]
    assert state(gate) == {"seen": 0}
    assert not any(gate.history.values())


def test_ensure_is_checked_before_after_and_can_be_skipped_for_the_past():
    gate = machine(STAGES)
    assert gate.succeed(attempt("get", id=1), [0]) == gate.succeed(attempt("get", id=1), [0]) == ()
    assert gate.succeed(attempt("get", id=1), [0, 0, 0], ensure=False) == ()
    assert state(gate) == {"seen": 3}


def test_checking_trying_and_copying_leave_the_machine_as_it_is():
    gate = machine(STAGES)
    gate.check(attempt("get", id=1))
    assert gate.succeed(attempt("get", id=1), [5], keep=False) == gate.copy().succeed(attempt("get", id=1), [5]) == ()
    assert state(gate) == {"seen": 0}
    assert not any(gate.history.values())


@pytest.mark.parametrize(
    "claim",
    [
        "called(pay) and called(pay, to='a') and not called(pay, to='c') and not called('never-used')",
        "count(pay) == 4 and count(pay, to='a') == 2 and count(pay, to='b', amount=5.0) == 1",
        "count(pay, amount=None) == 1 and count(pay, tags=['x']) == 1",
        "total(pay.amount) == 5.3 and total(pay.amount, to='a') == 0.3 and total(pay.amount, to='c') == 0",
        "last(pay) == 'r4' and last(pay, to='a') == 'r2' and last(pay, to='c') is None",
        "failures(pay) == 2 and failures(pay, to='c') == 1 and failures(pay, to='b') == 0",
    ],
)
def test_history_holds_successes_and_counts_failures_apart(claim):
    gate = machine(f"""
        tools:
          never-used:
          pay:
            args: {{to: str, amount: decimal | None, tags: "list[str] | None"}}
            returns: str
        finish:
          claim: {claim}
    """)
    calls = [
        {"to": "a", "amount": 0.1},
        {"to": "a", "amount": 0.2},
        {"to": "b", "amount": 5},
        {"to": "b", "tags": ["x"]},
    ]
    for number, args in enumerate(calls, 1):
        gate.succeed(attempt("pay", **args), f"r{number}")
    gate.fail(attempt("pay", to="a", amount=100))
    gate.fail(attempt("pay", to="c", amount=100))
    assert gate.finish(NOW) == ()


def test_history_does_not_yet_hold_the_current_call():
    gate = machine("""
        state: {before: int = -1}
        tools:
          t:
            require: {first: not called(t)}
            approve: {boss: called(t)}
            ensure: {first: not called(t)}
            after: before = count(t)
    """)
    assert gate.check(attempt("t")).decision == "allow"
    assert gate.succeed(attempt("t"), None) == ()
    assert state(gate) == {"before": 0}
    assert failed(gate.check(attempt("t")).breaches) == ["first"]


def test_history_takes_no_more_room_as_the_run_grows():
    gate = machine("tools:\n  t:\n    args: {n: int}\nfinish:\n  r: total(t.n) + count(t) + count(t) < 10")
    for n in range(500):
        gate.succeed(attempt("t", n=n), None)
    assert [len(entries) for entries in gate.history.values()] == [1, 1]


STATEMENTS = """
    state:
      n: int = 0
      owed: dict[str, decimal] = {}
      open: set[str] = {"old"}
      log: list[int] = []
    tools:
      t:
        args: {names: "list[str]", key: str}
        after: |
          n += 5
          n -= 1
          open.discard("old")
          open.discard("absent")
          for name in args.names:
            open.add(name)
            if name in owed:
              owed[name] += 0.1
            elif name == "skip":
              pass
            else:
              owed[name] = n
          log += [n]
          owed[args.key] -= 1
"""


def test_statements_run_in_order():
    gate = machine(STATEMENTS)
    assert gate.succeed(attempt("t", names=["b", "a", "b", "skip"], key="a"), None) == ()
    assert state(gate) == {"n": 4, "owed": {"a": 3, "b": 4.1}, "open": ["a", "b", "skip"], "log": [4]}


def test_statements_apply_all_together_or_not_at_all():
    gate = machine(STATEMENTS)
    before = state(gate)
    assert failed(gate.succeed(attempt("t", names=["b", "old", "b"], key="missing"), None)) == ["after"]
    assert state(gate) == before


def test_values_never_alias():
    loaded = policy("""
        state:
          a: set[int] = set()
          b: set[int] = set()
          d: dict[str, set[int]] = {}
          e: dict[str, set[int]] = {}
        tools:
          t:
            returns: set[int]
            after: |
              a = result
              b = a
              d = {"x": a, "y": a}
              e = d
              a.add(1)
              d["x"].add(2)
              for item in a:
                a.add(item + 10)
        finish:
          untouched: last(t) == {0}
    """)
    gate = Machine(loaded)
    gate.succeed(attempt("t"), [0])
    assert state(gate) == {"a": [0, 1, 10, 11], "b": [0], "d": {"x": [0, 2], "y": [0]}, "e": {"x": [0], "y": [0]}}
    assert gate.finish(NOW) == ()
    assert state(Machine(loaded)) == {"a": [], "b": [], "d": {}, "e": {}}


def test_records_are_structural():
    gate = machine("""
        types:
          Full: {id: str, total: int}
          Twin: {total: int, id: str}
          Brief: {id: str}
        state:
          twin: Twin | None = None
          brief: 'Brief = {"id": ""}'
        tools:
          get:
            returns: Full
            after: twin = result; brief = result
        finish: {same: twin == last(get)}
    """)
    gate.succeed(attempt("get"), {"id": "a", "total": 1})
    assert state(gate) == {"twin": {"id": "a", "total": 1}, "brief": {"id": "a"}}
    assert gate.finish(NOW) == ()


CONTEXT = "context:\n  user: str\n  limit: decimal = 0.1\nfinish:\n  r: user == 'ada' and limit == 0.1"


def test_context_comes_from_the_host_or_the_default():
    assert machine(CONTEXT, user="ada", unrelated=1).finish(NOW) == ()
    assert failed(machine(CONTEXT, user="ada", limit=2).finish(NOW)) == ["r"]


def test_a_missing_mistyped_or_misspelt_context_is_reported():
    with pytest.raises(UsageError, match=r"needs 'user' \(str\)"):
        machine(CONTEXT)
    with pytest.raises(UsageError, match=r"context\.limit must be decimal"):
        machine(CONTEXT, user="ada", limit="exactly 5")
    with pytest.raises(UsageError, match="Did you mean 'limit'"):
        check_context(policy(CONTEXT), {"user": "ada", "LIMT": 1})


SHARED = """
    context:
      who: {kind}
    shared:
      key: who
      state:
        spent: decimal = 0
        times: dict[str, datetime] = {{}}
    tools:
      pay:
        args: {{amount: decimal}}
        after: spent += args.amount; times["last"] = now
"""


@pytest.mark.parametrize(
    ("kind", "one", "same", "other"),
    [
        ("str", "a", "a", "A"),
        ("decimal", 1, 1.0, 1.5),
        ("decimal", Decimal("0.100000000000000000001"), Decimal("0.1000000000000000000010"), 0.1),
        ("datetime", "2024-05-15T15:00:00", "2024-05-15T17:00:00+02:00", "2024-05-15T17:00:00"),
        ("set[str]", ["a", "b"], ["b", "a"], ["a"]),
        ("str | None", None, None, "null"),
    ],
)
def test_equal_values_give_one_shared_key(kind, one, same, other):
    keys = [machine(SHARED.format(kind=kind), who=who).shared_key() for who in (one, same, other)]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    "amounts", [(0.1, 0.2), (100, 1e-300), (10**400 - 1, 10**400 - 1)], ids=["plain", "fine", "big"]
)
def test_shared_state_crosses_the_journal_exactly(amounts):
    first, second = (machine(SHARED.format(kind="str"), who="a") for _ in range(2))
    for amount in amounts:
        first.succeed(attempt("pay", amount=amount), None)
    second.load_shared(loads(dumps(state(first))))
    assert second.variables == first.variables


def test_stored_shared_state_of_another_type_is_refused():
    with pytest.raises(PolicyError, match=r"shared\.spent must be decimal"):
        machine(SHARED.format(kind="str"), who="a").load_shared({"spent": "12"})


def test_properties_are_never_consulted_at_run_time_and_one_that_fails_to_evaluate_does_not_hold():
    gate = machine("""
        tools:
          t:
            args: {n: int | None}
            approve: {boss: "False"}
        prove:
          never: {always: "False"}
          signed: {whenever: t, always: args.n < 5 or approved("boss")}
    """)
    assert gate.check(attempt("t", n=9)).decision == "allow"
    signed = gate.policy.properties[1].check
    tries = [(1, ()), (9, ()), (9, ("boss",)), (None, ("boss",))]
    assert [gate.holds(signed, attempt("t", n=n), roles) for n, roles in tries] == [True, False, True, False]


def test_the_refund_policy_from_sign_in_to_its_cap():
    gate = Machine(load_policy(POLICIES / "refunds.yaml"))
    gate.succeed(attempt("find_user", email="ada"), "u1")
    assert gate.check(attempt("find_user", email="bob")).decision == "deny"
    assert gate.succeed(attempt("get_order", order_id="B"), {"order_id": "B", "user_id": "u2", "total": 900})
    assert gate.check(attempt("refund", order_id="B", amount=5)).decision == "deny"
    gate.succeed(attempt("get_order", order_id="A"), {"order_id": "A", "user_id": "u1", "total": 900})
    assert gate.check(attempt("refund", order_id="A", amount=300)).decision == "ask"
    gate.succeed(attempt("refund", order_id="A", amount=300), "ok")
    decisions = [gate.check(attempt("refund", order_id="A", amount=n)).decision for n in (200, 200.01)]
    assert decisions == ["allow", "deny"]
