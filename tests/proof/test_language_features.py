"""Verdicts on each form that is more than arithmetic on the state. Names end as in `test_check`."""

from dataclasses import replace

import pytest

from endstop import load_policy
from endstop.proof import check
from endstop.proof.prefixes import prefix_tests
from tests.marks import heavy
from tests.proof.random_policies import assert_named_verdicts
from tests.support import policy

FORMS = {
    "said": """
        state:
          payees: set[str] = set()
          late: bool = False
        tools:
          add:
            args: {to: str}
            require: {named: said(args.to)}
            after: payees.add(args.to)
          pay:
            args: {to: str, amount: decimal}
            require: {known: args.to in payees, going: not said("stop")}
            approve: {owner: not said(args.amount)}
            after: late = said("stop")
        prove:
          stays-said-proved: {whenever: pay, always: said(args.to) and args.to != ""}
          amount-proved: {whenever: pay, always: said(args.amount) or approved("owner")}
          unasked-2: {whenever: pay, always: approved("owner")}
          speaks-later-2: {always: not (called(pay) and said("stop"))}
          speaks-meanwhile-2: {always: not late}
    """,
    "facts": """
        facts:
          balance: {args: {of: str}, returns: int}
          open: {returns: bool}
        tools:
          pay:
            args: {of: str, n: int}
            require: {funds: 0 < args.n <= balance(args.of), open: open()}
            ensure: {closed: not open()}
        prove:
          one-check-proved: {whenever: pay, always: balance(args.of) > 0 and open()}
          another-argument-1: {whenever: pay, always: balance("bank") > 0}
          another-check-1: {always: not called(pay) or open()}
    """,
    "under": """
        context: {root: str}
        state:
          saved: set[str] = set()
        tools:
          save:
            args: {path: str}
            require:
              inside: under(args.path, "/srv/drafts")
            after: saved.add(args.path)
          edit:
            args: {path: str, folder: str}
            require:
              inside: under(path(args.path, root), args.folder) and under(args.folder, root)
        prove:
          nests-proved:
            whenever: save
            always: under(args.path, "/srv") and under(args.path, "/") and not under(args.path, "/srv/drafts2")
          constant-proved:
            always: not called(save, path="/srv/drafts/../plan.md")
          kept-proved:
            always: all(under(p, "/srv") for p in saved)
          chain-proved:
            whenever: edit
            always: under(path(args.path, root), root)
          deeper-1:
            whenever: save
            always: under(args.path, "/srv/drafts/old")
          relative-1:
            whenever: edit
            always: under(args.path, root)
    """,
    "prefixes and globs": """
        tools:
          old: {args: {path: str}, require: {inside: args.path.startswith("drafts/")}}
          save:
            args: {path: str}
            require:
              inside: glob(args.path, "/srv/**/*.md") and not glob(args.path, "**/secret/**")
        prove:
          escapes-1:
            whenever: old
            always: under(args.path, "drafts")
          folder-proved:
            whenever: save
            always: under(args.path, "/srv") and not under(args.path, "/srv/secret")
          wider-proved:
            whenever: save
            always: glob(args.path, "**/*.{md,txt}")
          deep-1:
            whenever: save
            always: glob(args.path, "/srv/*")
    """,
    "url": """
        tools:
          old: {args: {u: str}, require: {r: 'args.u.startswith("https://api.corp.com")'}}
          get:
            args: {u: str}
            require:
              r: url(args.u).scheme == "https" and url(args.u).host.endswith(".corp.com")
        prove:
          lookalike-1: {whenever: old, always: url(args.u).host == "api.corp.com"}
          host-proved: {whenever: get, always: 'url(args.u).host != "evil.com" and args.u != "https://evil.com/"'}
          port-1: {whenever: get, always: url(args.u).port == 443}
          path-1: {whenever: get, always: not url(args.u).path.startswith("/admin")}
    """,
    "commands": """
        tools:
          old: {args: {text: str}, require: {r: args.text.startswith("git status")}}
          shell:
            args: {text: str}
            require:
              known: all(c.literal and c.program in {"git", "ls"} for c in commands(args.text))
              local: not any(c.program == "git" and "push" in c.args for c in commands(args.text))
        prove:
          second-1:
            whenever: old
            always: all(c.program != "curl" for c in commands(args.text))
          programs-proved:
            whenever: shell
            always: not any(c.program == "curl" for c in commands(args.text)) and args.text != "git push origin"
          arguments-1:
            whenever: shell
            always: not any(c.program == "git" and "reset" in c.args for c in commands(args.text))
          writes-1:
            whenever: shell
            always: all(under(w, "/tmp") for c in commands(args.text) for w in c.writes)
    """,
    "local time": """
        define:
          there: local(now, "Europe/Berlin")
        tools:
          call:
            require: {hours: 9 <= there.hour < 17 and there.weekday < 5}
        prove:
          day-proved: {whenever: call, always: there.hour >= 8 and there.weekday != 6 and there.minute < 60}
          summer-1:
            whenever: call
            always: local(now, "UTC").hour >= 8
    """,
    "line breaks": """
        tools:
          run: {args: {c: str}, require: {r: 'not matches(args.c, ".*push.*")'}}
          loose: {args: {c: str}, require: {r: 'not matches(args.c, "(?-s).*push.*")'}}
        prove:
          closed-proved: {whenever: run, always: '"push" not in args.c'}
          chosen-1: {whenever: loose, always: '"push" not in args.c'}
          open-1: {whenever: loose, always: 'matches(args.c, "a.*") or not matches(args.c, "a.*")'}
    """,
    "before and del": """
        state:
          tries: int = 0
          held: dict[str, int] = {}
        tools:
          read:
            effect: read
            require: {few: tries < 3}
            before: tries += 1
            ensure: {seen: tries > 0}
          put: {args: {k: str}, after: "held[args.k] = 1"}
          drop: {args: {k: str}, before: "del held[args.k]"}
        prove:
          tries-proved: {always: count(read) + failures(read) <= tries <= 3}
          unfinished-1: {always: tries == count(read) + failures(read)}
          denied-proved: {whenever: drop, always: args.k in held}
          gone-2: {always: not called(put) or len(held) > 0}
    """,
    "patterns and every": """
        others: allow
        state: {calls: int = 0}
        every:
          require: {few: calls < 4}
          before: calls += 1
        tools:
          "delete_*":
            args: {id: str}
            require: {two: count("delete_*") < 2}
          "*_user":
            approve: {admin: "True"}
          delete_draft:
            args:
              id: Literal["a", "b"]
            approve: {admin: "False"}
          log: {}
        prove:
          two-proved: {always: count(delete_draft) <= count("delete_*") <= 2 and calls <= 4}
          users-proved: {whenever: "*_user", always: approved("admin")}
          overlap-1: {whenever: "delete_*", always: not approved("admin")}
          unlisted-1: {always: calls == 0 or called(log) or called("delete_*") or called("*_user")}
    """,
    "limits": """
        context: {customer: str}
        tools:
          pay: {args: {payee: str, amount: decimal}}
        limits:
          customer: {sum: pay.amount, per: customer, within: hours(24), max: 500}
          payee: {sum: pay.amount, per: args.payee, within: days(7), max: 800}
          company: {sum: pay.amount, within: hours(24), max: 3000}
        prove:
          all-proved: {always: used("company") <= 3000 and used("customer") <= 500 and used("payee") <= 800}
          part-proved: {always: 0 <= used("customer") <= used("company")}
          each-proved: {whenever: pay, always: 0 <= args.amount <= 500 and used("payee") + args.amount <= 800}
          other-runs-2: {always: used("company") <= 900}
          some-key-2: {possible: used("payee") == 800}
          next-day-2: {always: total(pay.amount) <= 500}
          next-week-3: {always: 'total(pay.amount, payee="a") <= 1000'}
    """,
    "limits for ever": """
        context: {customer: str, cap: int}
        state: {saw: bool = False}
        tools:
          send: {args: {to: str}}
          gift: {args: {n: int}}
          look: {require: {busy: used("own") > 0}, after: saw = True}
        limits:
          own: {count: send, per: customer, max: 3}
          pair:
            count: send
            per: (customer, args.to)
            max: 2
          gifts: {sum: gift.n, max: cap, ask: manager}
        prove:
          kept-proved: {always: count(send) <= used("own") <= 3}
          pair-proved: {always: used("pair") <= 2}
          asked-proved: {whenever: gift, always: used("gifts") + args.n <= cap or approved("manager")}
          approved-1: {always: cap < 0 or used("gifts") <= cap}
          another-run-2: {always: not saw or called(send)}
    """,
    "calendar limits and shared state": """
        context: {team: str}
        shared: {key: team, state: {sent: int = 0}}
        tools:
          send: {after: sent += 1}
        limits:
          day: {count: send, each: day, zone: America/New_York, max: 1}
          month: {count: send, each: month, zone: America/New_York, max: 2}
        prove:
          holds-proved: {always: used("day") <= 1 and used("day") <= used("month") <= 2}
          other-team-1: {always: used("day") <= sent}
          next-month-3: {always: count(send) <= 2}
    """,
}
QUICK = {"said", "facts", "line breaks", "before and del", "limits", "under"}


@pytest.mark.parametrize("form", [form if form in QUICK else heavy(form) for form in FORMS])
def test_verdicts_and_shortest_stories(form):
    assert_named_verdicts(policy(FORMS[form]))


@pytest.mark.heavy
def test_a_limit_that_takes_many_customers_to_fill_is_refuted_by_repeating_one():
    text = FORMS["limits"].replace("3000", "100000").partition("prove:")[0]
    loaded = policy(text + 'prove: {p: {possible: used("company") == 20123}}')
    story = check(loaded, seconds=200, findings=False).properties["p"].story
    assert [step.args["amount"] for step in story.steps] == [500] * 40 + [123]
    assert story.settles(loaded, "p") and not story.shortest
    backwards = replace(story.steps[0], now="2999-01-01T00:00:00+00:00")
    assert replace(story, steps=(backwards, *story.steps[1:])).replay(loaded) is None


def test_what_a_release_could_break_is_not_proved():
    text = FORMS["limits for ever"].partition("prove:")[0] + 'prove: {p: {always: not saw or used("own") > 0}}'
    assert check(policy(text), seconds=0.7, findings=False).properties["p"].verdict != "proved"


def test_a_read_may_end_under_totals_that_would_not_admit_it():
    text = """
        context: {team: str}
        shared: {key: team, state: {paid: int = 0}}
        state: {saw: int = 0}
        tools:
          pay: {after: paid += 1}
          look: {effect: EFFECT, require: {quiet: used("pays") == 0}, after: saw = paid}
        limits: {pays: {count: pay, max: 9}}
        prove: {p: {always: saw == 0}}
    """
    assert check(policy(text.replace("EFFECT", "write")), findings=False).ok
    assert not check(policy(text.replace("EFFECT", "read")), seconds=0.7, findings=False).ok


def test_a_story_gives_the_words_and_the_facts_that_it_needs():
    report = check(
        policy("""
        facts:
          listed: {args: {to: str}, returns: bool}
          open: {returns: bool}
        tools:
          pay: {args: {to: str}, require: {r: said(args.to) and (listed(args.to) or open())}}
        prove:
          p: {whenever: pay, always: not listed(args.to)}
        """),
        findings=False,
    )
    assert report.properties["p"].story.lines()[:2] == [
        'The user says "to-1".',
        '1. pay(to="to-1")  [listed("to-1") is true]',
    ]


def test_included_rules_and_properties_count(tmp_path):
    entry = "tools:\n  pay:\n    args: {n: %s}\n    require: {cap: %s}\nprove:\n  small: {whenever: pay, always: %s}\n"
    (tmp_path / "base.yaml").write_text("endstop: 1\nname: base\n" + entry % ("decimal", "args.n < 9", "args.n < 5"))
    own = "endstop: 1\nname: own\ninclude: [base.yaml]\n" + entry % ("int", "args.n < 99", "args.n <= 8")
    (tmp_path / "own.yaml").write_text(own)
    report = check(load_policy(tmp_path / "own.yaml"))
    assert {name: it.verdict for name, it in report.properties.items()} == {"small": "proved", "base/small": "refuted"}


@pytest.mark.parametrize(
    ("rule", "warns"),
    [
        ('args.path.startswith("drafts/")', True),
        ('args.x.lower().startswith("/srv")', True),
        ('matches(args.x, "/srv/.*")', True),
        ("args.path.startswith(root)", True),
        ('args.x.startswith("https://corp.com")', True),
        ('path(args.path, "/").startswith("/srv")', True),
        ('path(args.path, "/").startswith("/srv/")', False),
        ('url(args.x).path.startswith("/v1/")', False),
        ('args.x.startswith("https://")', False),
        ('args.x.startswith("DE")', False),
        ('args.branch.startswith("feature/")', False),
        ('under(args.path, "drafts")', False),
    ],
)
def test_a_prefix_test_on_a_path_or_a_url_is_warned_of(rule, warns):
    text = "context: {root: str}\ntools:\n  t:\n    args: {path: str, x: str, branch: str}\n    require:\n      r: "
    assert [each.subject for each in prefix_tests(policy(text + rule))] == ["t.r"] * warns


def test_a_rule_of_many_tools_is_reported_once_and_only_if_it_is_idle_in_all():
    report = check(
        policy("""
        every:
          require: {idle: count(a) >= 0}
        tools:
          a: {}
          "b_*":
            args: {n: int, path: str}
            require:
              inside: under(args.path, "/srv")
          "c_*": {require: {never: "False"}}
        limits: {few: {count: a, max: 3}}
        """)
    )
    assert [(each.kind, each.subject) for each in report.findings] == [("dead-tool", "c_*"), ("never-fails", "a.idle")]
