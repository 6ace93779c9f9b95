"""Types and expressions, where the language says more than Python does."""

from decimal import Decimal, localcontext

import pytest

from endstop import PolicyError
from endstop.policy import Attempt
from tests.policy.helpers import NOW, attempt, failed, machine, one_rule
from tests.support import policy


def decide(rule, kind="int", value=0):
    return machine(one_rule(rule, v=kind)).check(attempt("t", v=value))


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("bool", [True, False], [0, 1, "true", None]),
        ("int", [0, -5, 10**30], [True, 1.0, 1.5, "1", None]),
        ("decimal", [1, 0.1, Decimal("1e-30")], [True, "0.1", float("nan"), float("inf"), Decimal("NaN"), "NaN"]),
        ("str", ["", "\ud800"], [1, None, ["a"]]),
        ("date", ["2024-05-15"], ["2024-02-30", "15/05/2024", "2024-05-15T10:00:00", 20240515]),
        ("datetime", ["2024-05-15T15:00:00", "2024-05-15 15:00Z"], ["soon", 1715785200, "2024-05-15+02:00"]),
        ('Literal["a", "b"]', ["a", "b"], ["c", "A", None, ["a"]]),
        ("int | None", [None, 1], ["1", False]),
        ("None | str", [None, ""], [0]),
        ("list[int]", [[], [1, 1]], [[1, "2"], [None], "[1]", {}]),
        ("set[str]", [[], ["a", "a"]], [[1], "ab"]),
        ("dict[str, decimal]", [{}, {"a": 1.5}], [{"a": "1"}, []]),
        ("Point", [{"x": 1, "y": 2}, {"x": 1, "y": 2, "more": [None]}], [{"x": 1}, {"x": 1, "y": "2"}, [1, 2]]),
        ("dict[str, list[Point | None]]", [{"a": [None, {"x": 1, "y": 2}]}], [{"a": [{}]}]),
    ],
)
def test_a_value_of_another_type_denies_the_call(kind, good, bad):
    gate = machine(one_rule("True", v=kind))
    assert [gate.check(attempt("t", v=value)).decision for value in good] == ["allow"] * len(good)
    assert [failed(gate.check(attempt("t", v=value)).breaches) for value in bad] == [["args"]] * len(bad)


def test_an_argument_may_be_missing_only_if_its_type_admits_none():
    assert failed(machine(one_rule("True", v="int")).check(attempt("t")).breaches) == ["args"]
    assert machine(one_rule("args.v is None", v="int | None")).check(attempt("t", other=[])).decision == "allow"


def test_a_mismatch_names_the_place_and_never_the_value():
    (breach,) = decide("True", "list[Point]", [{"x": 1, "y": "hunter2"}]).breaches
    assert breach.say == "v[0].y must be int, but is text."


@pytest.mark.parametrize(
    ("rule", "kind", "value"),
    [
        ("args.v + 0.2 == 0.3", "decimal", 0.1),
        ("args.v < 0.10000000000000000001", "decimal", 0.1),
        ("args.v > 500", "decimal", Decimal("500.0000000000000000000000000000000000001")),
        ("args.v + 1e-40 > args.v and args.v * 1.0 == 10", "decimal", 10),
        ("args.v == now and args.v.date() == date('2024-05-15')", "datetime", "2024-05-15T15:00:00"),
        ("args.v == now", "datetime", "2024-05-15T17:00:00+02:00"),
        ("now - args.v == days(1) + hours(1.5)", "datetime", "2024-05-14T13:30:00"),
        ("args.v[0] == args.v[1]", "list[Point]", [{"x": 1, "y": 2, "z": 3}, {"y": 2, "x": 1, "z": 4}]),
        ("args.v == {'y': 2, 'x': 1} and args.v['x'] == 1", "Point", {"x": 1, "y": 2}),
        ("args.v in [{'x': 1, 'y': 2}]", "Point", {"x": 1, "y": 2}),
        ("args.v == None and args.v != 'a' and args.v not in {'a'} and args.v not in {'a': 1}", "str | None", None),
        ("args.v in [1, None]", "int | None", None),
        ("[x for x in args.v] == ['a', 'b', 'c']", "set[str]", ["c", "a", "b", "a"]),
        ("[x for x in args.v] == [None, -1, 10]", "set[int | None]", [10, None, -1]),
        (
            "[x for x in args.v.values()] == [2, 1] and [k for k in args.v][0] == 'a'",
            "dict[str, int]",
            {"b": 1, "a": 2},
        ),
        ("args.v == set() and len([]) == len({}) == 0", "set[int]", []),
        ("args.v // 2 == -4 and args.v % 2 == 1", "int", -7),
        ("matches(args.v, 'a+') == False and matches(args.v, '\\d?a+b')", "str", "aab"),
        ("not matches(args.v, 'a+')", "str", "aa\n"),
        ("not matches(args.v, '(a+)+b')", "str", "a" * 50_000),
        ("args.v is None or args.v > 0", "int | None", None),
        ("any(x > 0 for x in args.v)", "list[int | None]", [1, None]),
        ("args.v in ('a', 'b') and actor == 'agent'", 'Literal["a", "b"]', "b"),
        ("args['v'] > 0  # a comment\nand args.v < 2", "int", 1),
    ],
    ids=lambda value: str(value)[:40],
)
def test_rules_that_hold(rule, kind, value):
    assert decide(rule, kind, value).decision == "allow"


@pytest.mark.parametrize(
    ("rule", "kind", "value"),
    [
        ("args.v['k'] > 0", "dict[str, int]", {}),
        ("args.v[0] > 0", "list[int]", []),
        ("args.v.x > 0", "Point | None", None),
        ("args.v > 0", "int | None", None),
        ("args.v", "bool | None", None),
        ("1 in args.v", "list[int] | None", None),
        ("min(args.v) > 0", "list[int]", []),
        ("sum(args.v) > 0", "list[int | None]", [1, None]),
        ("now + days(args.v) > now", "int", 10**9),
        ("hours(args.v) > hours(0)", "decimal", 1e-20),
        ("args.v * args.v * args.v > 0", "int", 10**399),
        ("args.v * args.v * args.v * args.v > 0", "decimal", 1e300),
        ("matches(args.v, '.*')", "str", "\ud800"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_rule_that_cannot_be_evaluated_fails_and_so_does_its_negation(rule, kind, value):
    for text in (rule, f"not ({rule})"):
        (breach,) = decide(text, kind, value).breaches
        assert breach.rule == "rule"
        assert "cannot be evaluated" in breach.say


def test_arithmetic_ignores_the_hosts_decimal_precision():
    with localcontext(prec=2):
        rule = "abs(-args.v) + 0.001 == sum([args.v, 0.001]) == 1234.568 == args.v * 2 - 1234.566"
        assert decide(rule, "decimal", 1234.567).decision == "allow"


def test_now_and_actor_are_those_of_the_check():
    gate = machine(one_rule("actor == 'buyer' and now < datetime('2025-01-01T00:00:00')"))
    tries = [(NOW, "buyer"), (NOW, "seller"), (NOW.replace(year=2025), "buyer")]
    assert [gate.check(Attempt("t", {}, *each)).decision for each in tries] == ["allow", "deny", "deny"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("args.n", "expected bool, found int"),
        ("args.s and True", "Compare it with something"),
        ("args.n == args.s", "int cannot be compared with str"),
        ("args.n == True", "cannot be compared"),
        ("args.n + args.s == 1", "`+` does not apply to int and str"),
        ("args.n / 2 > 1", "In place of `a / b < c`"),
        ("args.n ** 2 > 1", "the arithmetic operators are"),
        ("args.n // args.n > 1", "positive constant"),
        ("args.n % 0 > 1", "positive constant"),
        ("args.n % -2 > 1", "positive constant"),
        ("1.5 // 2 > 1", "takes an int"),
        ("args.s * 3 == 'a'", "does not apply"),
        ("args.n is 1", "`is` only goes with None"),
        ("None < 1", "None can only be compared"),
        ("now > '2024-05-15'", 'use date("2024-05-15")'),
        ("now > date('2024-05-15')", "cannot be compared"),
        ("now > datetime('May')", "not a datetime in ISO 8601"),
        ("now > datetime(args.s)", "write it as datetime("),
        ("args.p < args.p", "have no order"),
        ("args.p.z > 1", "Point has no field 'z'"),
        ("args.p == {'x': 1}", "exactly these fields: x, y"),
        ("args.kind == 'smal'", "Did you mean 'small'?"),
        ("args.kind in ['small', 'lage']", "Did you mean 'large'?"),
        ("[1, 'a'] == []", "do not mix"),
        ("{'a': 1} in set()", "a set cannot hold sets or dicts"),
        ("1 in args.n", "`in` needs"),
        ("matches(args.s, args.s)", 'matches(s, "regex")'),
        ("matches(args.s, '(?=a)')", "no look-around"),
        ("any(args.n)", "expected a list"),
        ("sum(['a']) > 0", "`sum` takes items of int or decimal"),
        ("{'a': 1}.get('a', 'b') == 1", "do not mix"),
        ("{'a': 1}.get(1, 0) == 1", "expected str"),
        ("{'a': 1}.get('a', 0, 0) == 1", "d.get(k, x)"),
        ("[1].get(0, 0) == 1", "d.get(k, x)"),
        ("args.s.upper() == 'A'", "the methods are"),
        ("lenn(args.s) > 1", "Did you mean 'len'?"),
        ("n > 1", "Did you mean 'args.n'?"),
        ("args.kin == 'a'", "Did you mean 'kind'?"),
        ("true", "Did you mean 'True'?"),
        ("args.s == null", "Did you mean 'None'?"),
        ("result == 1", "only known in `ensure` and `after`"),
        ("approved('manager')", "only known in a property"),
        ("called(tt)", "unknown tool 'tt'"),
        ("called(t, m=1)", "declares no argument 'm'"),
        ("called(t, n='1')", "as int; found str"),
        ("total(t) > 1", "total(tool.arg"),
        ("total(t.s) > 1", "`total` sums numbers"),
        ("last(t) is None", "declare what t `returns`"),
        ("args.n > 1 && True", "`and`, `or`, `not`"),
        ("True) or (False", "expected one expression"),
        ("", "expected one expression"),
    ],
)
def test_a_wrong_expression_is_refused_at_load(rule, message):
    with pytest.raises(PolicyError) as raised:
        policy(one_rule(rule, n="int", s="str", p="Point", kind='Literal["small", "large"]'))
    assert message in str(raised.value).splitlines()[0]


@pytest.mark.parametrize(
    "rule",
    [
        "open('made', 'w') is None",
        "args.s.__class__ is None",
        "(lambda: True)()",
        "(x := True)",
        "f'{1.5}' == 'a'",
        "b'a' == b'a'",
        "1j == 1j",
        "args.s[::2] == 'a'",
        "[*args.s] == []",
        "{**{}} == {}",
        "{x for x in [1]} == {1}",
        "[x async for x in [1]] == [1]",
        "... is None",
    ],
)
def test_the_rest_of_python_is_refused_and_never_run(rule, tmp_path):
    with pytest.raises(PolicyError):
        policy(one_rule(rule, s="str"))
    assert not list(tmp_path.iterdir())


def test_definitions_see_the_callers_args_and_result_and_capture_nothing():
    gate = machine("""
        state: {x: int = 10}
        define:
          big: total > 5
          total: args.n + args.n
          below_x(n): n < x
          has(xs, item): any(x == item for x in xs)
          same: result == args.n
        tools:
          t:
            args: {n: int}
            returns: int
            require:
              big: big
              global: all(below_x(x) for x in [1, 2])
              argument: not any(has([7], x) for x in [8])
            ensure: {same: same}
    """)
    assert failed(gate.check(attempt("t", n=3)).breaches) == []
    assert failed(gate.check(attempt("t", n=2)).breaches) == ["big"]
    assert failed(gate.succeed(attempt("t", n=3), 4)) == ["same"]


@pytest.mark.parametrize(
    ("rule", "kind", "value"),
    [
        ("args.v.get('a', 0) == 1 and args.v.get('b', 0.5) == 0.5", "dict[str, int]", {"a": 1}),
        ("args.v.get('a') == 1 and args.v.get('b') is None", "dict[str, int]", {"a": 1}),
        ("args.v.get('a', 5) is None", "dict[str, int | None]", {"a": None}),
        ("args.v.get('a', {'x': 1, 'y': 2}).y == 2", "dict[str, Point]", {}),
        ("len(args.v.get('a', [])) == 0", "dict[str, list[int]]", {}),
        ("{'a': 1}.get(args.v, 2) == 2", "str | None", None),
    ],
)
def test_get_gives_the_entry_or_the_default(rule, kind, value):
    assert decide(rule, kind, value).decision == "allow"


def test_get_compiles_to_the_conditional_that_it_stands_for():
    def compiled(rule):
        return machine(one_rule(rule, d="dict[str, int]", k="str")).policy.tools["t"].require[0].check

    assert compiled("args.d.get(args.k, 0) < 5") == compiled("(args.d[args.k] if args.k in args.d else 0) < 5")
