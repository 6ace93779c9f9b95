"""Paths, URLs, times, line breaks and what the user said. `None` stands for "cannot be evaluated"."""

from decimal import Decimal

import pytest

from endstop import PolicyError
from endstop.policy.paths import absolute, is_under, matches_glob
from endstop.policy.regex import compile_matches
from endstop.policy.said import Said
from endstop.policy.urls import parse_url
from endstop.policy.values import Unevaluable
from tests.policy.helpers import attempt, failed, machine, one_rule, state


def value(function, *args):
    try:
        return function(*args)
    except Unevaluable:
        return None


def decision(rule, **args):
    declared = {name: {str: "str", int: "int"}[type(each)] for name, each in args.items()}
    return machine(one_rule(rule, **declared)).check(attempt("t", **args)).decision


def test_paths_are_resolved_as_text():
    rows = {
        ("a/./b//../c/", "/base"): "/base/a/c", ("../../../x", "/base"): "/x", ("//etc", "/base"): "/etc",
        ("./~", "/b"): "/b/~", ("~/x", "/b"): None, ("", "/b"): None, ("a", "b"): None, ("a\0", "/b"): None,
        ("a\\..\\..\\x", "/b"): None, ("a\\b", "/b"): "/b/a\\b", ("x" * 40_000, "/b"): None,
    }  # fmt: skip
    assert {given: value(absolute, *given) for given in rows} == rows


def test_under_compares_whole_names_after_resolving():
    rows = {
        ("drafts/a", "drafts/"): True, ("drafts", "./drafts"): True, ("drafts/../plan", "drafts"): False,
        ("drafts-old/a", "drafts"): False, ("../x", "."): False, ("a", "."): True, ("../../x", ".."): False,
        ("/a", "/"): True, ("/../a/b", "/a"): True, ("/a", "a"): None, ("a", "/a"): None, ("..a/b", "."): True,
    }  # fmt: skip
    assert {given: value(is_under, *given) for given in rows} == rows


def test_globs():
    rows = {
        ("a.py", "*.py"): True, ("src/a.py", "*.py"): False, ("src/x/a.py", "src/**.py"): True, (".env", "*"): True,
        ("src/a.py", "src/**/*.py"): True, ("/h/.ssh", "**/.ssh/**"): True, ("/h/.sshd/k", "**/.ssh/**"): False,
        (".git", "{.git/**,b}"): True, ("a", "{{a/**,b},c}"): True, ("a/c", "{b,a/**}/c"): True,
        ("a/x", "{a/**,b}"): True,
        ("a.py", "{a/**,b}.py"): False, ("a.py", "{{a/**,b},c}.py"): False, ("a,b", "a/**,b"): False,
        ("src/../a.py", "src/**"): False, ("a\nb/c", "**/c"): True, ("a.yml", "*.{yml,yaml}"): True,
        ("a1", "a[0-9]"): True, ("a/", "a[!b]"): False, ("a/b", "a?b"): False, ("é+", "é+"): True, ("a", "{a"): None,
        ("xenv", ".env"): False, ("a[", "a["): True, ("src/a", "./src/*"): True, ("~/a", "**"): None,
    }  # fmt: skip
    assert {given: value(matches_glob, *given) for given in rows} == rows


def test_a_url_has_one_spelling():
    rows = {
        "HTTPS://Example.COM.": ("example.com", "/", 443, "https"),
        "http://example.com:8080/a/../b/%7euser?x=@y#z": ("example.com", "/b/~user", 8080, "http"),
        "https://example.com/a/%2E%2e/b": ("example.com", "/b", 443, "https"),
        "http://[2001:DB8:0::1]/": ("2001:db8::1", "/", 80, "http"),
        "http://[::ffff:192.0.2.1]/": ("192.0.2.1", "/", 80, "http"),
        "s3://bucket/a%2fb": ("bucket", "/a%2Fb", None, "s3"),
        "file:///tmp/x": ("", "/tmp/x", None, "file"),
    }
    assert {text: parse_url(text) for text in rows} == rows


def test_a_url_that_clients_read_in_different_ways_cannot_be_evaluated():
    texts = [
        "example.com/a", "//example.com", "example.com:80/a", "https:/example.com", "https:///example.com", "https://",
        "https://a@example.com", "https://@example.com", "https://example.com\\@a.org", " https://example.com",
        "https://exam\tple.com", "https://example.com/\u2028", "https://ex%61mple.com", "https://\u0435xample.com",
        "http://192.0.513", "http://0xc0000201", "http://192.0.02.1", "http://a..com", "http://a.com:99999",
        "http://a.com:8o", "http://a.com/x/..%2fy", "http://a.com/x/..;/y", "http://a.com/x//../y", "http://[::1%25a]/",
    ]  # fmt: skip
    assert [text for text in texts if value(parse_url, text)] == []


def test_matches_has_no_answer_where_a_line_break_decides():
    rows = {
        (".*push.*", "a\npush"): None, (".*push.*", "a\nb"): False, ("(?s).*push", "a\npush"): True,
        ("(?-s).*push", "a\npush"): False, ("(?is).*PUSH", "a\npush"): True, ("[^;]*", "a\nb"): True,
        ("a.", "a\r"): True,
    }  # fmt: skip
    assert {(pattern, text): value(compile_matches(pattern), text) for pattern, text in rows} == rows


@pytest.mark.parametrize("rule", ['matches(args.x, ".*")', 'under(args.x, "/a")', 'url(args.x).host == "a"'])
def test_what_cannot_be_evaluated_denies_under_not_too(rule):
    assert decision(rule, x="a\nb") == decision(f"not ({rule})", x="a\nb") == "deny"


def test_local_time_follows_the_zone_and_its_summer():
    def at(moment, zone, shown):
        parts = f'[[t.hour, t.minute, t.weekday] for t in [local(datetime("{moment}"), args.zone)]] == [{shown}]'
        return decision(parts, zone=zone)

    assert at("2027-01-03T23:30:00", "Europe/Berlin", [0, 30, 0]) == "allow"
    assert at("2027-07-04T23:30:00", "Europe/Berlin", [1, 30, 0]) == "allow"
    assert at("2027-07-04T23:30:00", "../Berlin", [1, 30, 0]) == "deny"
    assert (
        decision('local(now, "Pacific/Auckland").date == date("2024-05-16") and minutes(2) == seconds(120)') == "allow"
    )


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ('local(now, "Berlin").hour > 8', "unknown time zone"),
        ('under("a", "~/notes")', "can never be evaluated"),
        ('glob("a", "{a")', "can never be evaluated"),
        ('said(["a"])', "takes text or a number"),
        ('under("a")', r"under\(p, folder\)"),
    ],
)
def test_a_mistake_is_refused_at_load(rule, message):
    with pytest.raises(PolicyError, match=message):
        decision(rule)


SAID = [
    ('Mail "Bob@Example.com", (ann@example.com); or <cy@example.com>!',
     "bob@example.com", "ann@example.com", "cy@example.com"),
    ("Order 4711 250, A12 300, 2027-01-15 400, 5 60, or 1 250 EUR", 4711, 250, 300, 400, 5, 60, "1 250 eur"),
    ("a@x.org,b@x.org", "a@x.org", "b@x.org"),
    ("See https://www.example.com/a/. Or mailto:a@x.org, IBAN:DE89.",
     "www.example.com/a", "https://www.example.com/a", "a@x.org", "de89"),
    ("Book **the  Old\nMill** for Ann's friend in #general...now", " the old mill ", "Ann", "general", "now"),
    ("Send $1,250.50, or 50.00, or -3, or 7%.", Decimal("1250.5"), 50, -3, 7, "1,250.50", "7"),
    ("\u8bf7\u4ed8\u6b3e\u7ed9bob@example.com\u8c22\u8c22 E\u0301COLE \U0001f44d",
     "bob@example.com", "\u00e9cole", "\U0001f44d"),
]  # fmt: skip
NOT_SAID = [
    ("jim.bob@example.com o'neil@example.com a+b@example.com",
     "bob@example.com", "neil@example.com", "b@example.com", "example.com"),
    ("bob@example.com.evil.org bob@example.co-op.org", "bob@example.com", "bob@example.co", "bob", "bob@"),
    ("500 50.75 1,050 -50 -$50 .50 10:50 A-50 50th 050 50,5", 50, "50", 75, 1),
    ("https://evil.org/?to=https://good.com https://good.com:8443/x https://good.com/x", "good.com", "https://good.com"),
    ("1 250 EUR, -3\u00a0400, 12\u202f500\u202f600.75", 1, 250, "250 eur", -3, 400, 12, 500, Decimal("600.75")),
    ("/etc/passwd .env ../up arn:aws:iam:123 order_17", "etc/passwd", "/etc", "env", "up", "123", "17", 17),
    ("bob@ki\u00df.com ann\u200bie \u5f20\u4e09\u4e30", "bob@kiss.com", "ann", "\u5f20\u4e09", "", " "),
]  # fmt: skip


def test_a_value_is_said_only_if_it_stands_whole():
    assert [each for text, *values in SAID for each in values if each not in Said().plus(text)] == []
    assert [each for text, *values in NOT_SAID for each in values if each in Said().plus(text)] == []


def test_a_copy_of_a_machine_hears_for_itself_and_nothing_is_said_across_messages():
    first = machine(one_rule("said(args.x)", x="str"))
    first.hear("old")
    second = first.copy()
    first.hear("mill")
    second.hear("inn")
    heard = [
        [x for x in ("old", "mill", "inn", "old mill") if not run.check(attempt("t", x=x)).breaches]
        for run in (first, second)
    ]
    assert heard == [["old", "mill"], ["old", "inn"]]


def test_a_policys_own_names_win_over_the_newer_functions():
    run = machine("""
        context: {path: str = "/a"}
        define:
          under(a, b): a < b
          said: path == "/a"
        tools:
          t:
            require:
              r: under(1, 2) and said and path("b", path) == "/a/b"
    """)
    assert run.check(attempt("t")).decision == "allow"


def test_a_record_is_written_in_place_and_an_entry_is_deleted():
    run = machine("""
        types: {P: {x: int, y: int}}
        state:
          log: list[P] = []
          seen: dict[str, int] = {}
        tools:
          add:
            args: {n: int}
            require:
              new: >-
                {"x": args.n, "y": 0} not in log and len([{"x": 1, "y": 1}] + log) > 0
                and {"a": now, "b": 1}.b == 1
            after: |
              log = [p for p in log if p.x > 1] + [{"x": n, "y": 0} for n in [args.n]]
              seen["a"] = args.n
          drop:
            after: |
              log = []
              del seen["a"]
    """)
    assert not run.succeed(attempt("add", n=2), None)
    assert failed(run.check(attempt("add", n=2)).breaches) == ["new"]
    assert not run.succeed(attempt("drop"), None)
    run.variables["log"] = ((3, 0),)
    assert failed(run.succeed(attempt("drop"), None)) == ["after"]
    assert state(run) == {"log": [{"x": 3, "y": 0}], "seen": {}}
