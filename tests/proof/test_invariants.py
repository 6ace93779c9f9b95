"""Properties whose proofs need more than the policy says, and fair turns among them. Names end as in `test_check`."""

import pytest

from endstop.proof import check
from tests.marks import heavy
from tests.proof.random_policies import assert_named_verdicts
from tests.support import policy

KINDS = {
    "a window over times": """
        state:
          times: list[datetime] = []
        tools:
          send:
            require:
              rate: len([t for t in times if now - t < hours(1)]) < 5
            after: times += [now]
        prove:
          five-proved:
            always: len([t for t in times if now - t < hours(1)]) <= 5
          half-proved:
            always: len([t for t in times if now - t < hours(0.5)]) <= 5
          four-5:
            always: len([t for t in times if now - t < hours(1)]) <= 4
          two-6:
            always: len([t for t in times if now - t < hours(2)]) <= 5
    """,
    "windows over amounts": """
        types:
          Pay: {at: datetime, amount: decimal}
        context: {customer: str}
        shared:
          key: customer
          state:
            pays: list[Pay] = []
        define:
          week: sum(p.amount for p in pays if now - p.at < days(7))
          day: sum(p.amount for p in pays if now - p.at < days(1))
        tools:
          pay:
            args: {amount: decimal}
            require:
              pos: 0 < args.amount <= 400
              week: week + args.amount <= 2000
              day: day + args.amount <= 500
            after: |
              pays = [p for p in pays if now - p.at < days(7)]
              pays += [{"at": now, "amount": args.amount}]
        prove:
          week-proved: {always: week <= 2000}
          day-proved: {always: 0 <= day <= 500}
          each-proved: {always: all(p.amount <= 400 for p in pays)}
          tight-3: {always: week <= 900}
    """,
    "the last items of a list": """
        state:
          recent: list[int] = []
          log: list[int] = []
        tools:
          dose:
            args: {mg: int}
            require:
              size: 1 <= args.mg <= 50
              three: sum(recent[-2:]) + args.mg <= 100
            after: recent = (recent + [args.mg])[-3:]
          step:
            args: {n: int}
            require:
              size: 0 <= args.n
              three: sum(log[-4:]) + args.n <= 30
            after: log += [args.n]
        prove:
          len-proved: {always: len(recent) <= 3}
          sum-proved: {always: sum(recent) <= 100}
          log-proved:
            always: sum(log[-5:]) <= 30
          log3-proved:
            always: sum(log[-3:]) <= 30
          log6-6:
            always: sum(log[-6:]) <= 30
    """,
    "a time some calls back": """
        state:
          times: list[datetime] = []
        tools:
          send:
            require:
              rate: len(times) < 3 or now - times[-3] >= hours(1)
            after: times += [now]
        prove:
          three-proved:
            always: len([t for t in times if now - t < hours(1)]) <= 3
    """,
    "what a loop fills": """
        types:
          Row: {id: str, vip: bool, n: int}
        state:
          seen: set[str] = set()
          vips: set[str] = set()
          nvip: int = 0
          stock: dict[str, int] = {}
          units: int = 0
          fresh: int = 0
        tools:
          page:
            returns: list[Row]
            require: {few: count(page) < 4}
            ensure:
              page: len(result) <= 20 and all(0 <= r.n <= 7 for r in result)
            after: |
              for r in result:
                if r.id not in seen:
                  fresh += 1
                seen.add(r.id)
                if r.vip:
                  vips.add(r.id)
                  nvip += 1
                stock[r.id] = stock.get(r.id, 0) + r.n
                units += r.n
          forget:
            args:
              ids: list[str]
            after: |
              for i in args.ids:
                vips.discard(i)
          mail:
            args:
              to: set[str]
            require:
              known: all(t in vips for t in args.to)
        prove:
          eighty-proved: {always: len(seen) <= 80}
          vips-proved: {always: len(vips) <= nvip}
          keys-proved: {always: len(stock) <= 20 * count(page)}
          books-proved: {always: sum(stock.values()) == units}
          fresh-proved: {always: fresh == len(seen)}
          mail-proved: {whenever: mail, always: len(args.to) <= nvip}
    """,
    "progressions": """
        state:
          delay: int = 1
          level: Literal["none", "low", "mid", "high"] = "none"
          price: decimal = 100
        tools:
          retry:
            require: {cap: delay < 60}
            after: delay = delay * 2
          raise_level:
            require: {top: level != "high"}
            after: level = "low" if level == "none" else "mid" if level == "low" else "high"
          cut:
            args: {to: decimal}
            require: {step: price * 0.8 <= args.to < price}
            after: price = args.to
        prove:
          retries-proved: {always: count(retry) <= 6}
          delay-proved: {always: delay <= 64}
          levels-proved: {always: count(raise_level) <= 3}
          high-proved: {always: level != "high" or count(raise_level) == 3}
          half-proved: {always: price >= 50 or count(cut) >= 4}
          half-4: {always: price >= 50 or count(cut) >= 5}
    """,
    "a progression for each key": """
        state:
          pct: dict[str, int] = {}
        tools:
          promote:
            args: {svc: str, to: int}
            require:
              step: pct.get(args.svc, 5) < args.to <= min(100, 2 * pct.get(args.svc, 5))
            after: pct[args.svc] = args.to
        prove:
          all-proved:
            always: all(p < 100 or count(promote) >= 5 for p in pct.values())
          each-proved:
            whenever: promote
            always: args.to < 100 or count(promote, svc=args.svc) >= 4
    """,
    "lower case": """
        state:
          names: set[str] = set()
        tools:
          mail:
            args: {to: str}
            require:
              r: args.to.lower().endswith("@corp.com")
          sql:
            args: {q: str}
            require:
              r: '"drop table" not in args.q.lower() and args.q.lower().startswith("select")'
          tag:
            args: {t: str}
            require:
              r: matches(args.t, "[A-Z]{3}-[0-9]+")
          role:
            args: {r: str}
            require:
              r: args.r.lower() in {"viewer", "editor"}
          host:
            args: {h: str}
            require:
              r: matches(args.h.lower(), "[a-z]+[.]corp[.]com")
            after: names.add(args.h.lower())
        prove:
          at-proved: {whenever: mail, always: '"@" in args.to and len(args.to) >= 9'}
          evil-proved: {whenever: mail, always: not args.to.endswith("@evil.com")}
          case-1: {whenever: mail, always: args.to.endswith("@corp.com") or args.to.endswith("@CORP.COM")}
          drop-proved: {whenever: sql, always: '"DROP TABLE" not in args.q'}
          del-proved: {whenever: sql, always: not args.q.startswith("DELETE")}
          del-1: {whenever: sql, always: '"DELETE" not in args.q'}
          tag-proved:
            whenever: tag
            always: matches(args.t.lower(), "[a-z]+-[0-9]+")
          role-proved: {whenever: role, always: len(args.r) == 6 and args.r != "Admin"}
          slash-proved: {whenever: host, always: '"/" not in args.h'}
          kept-proved: {always: all(n.endswith(".com") for n in names)}
    """,
}


@pytest.mark.parametrize("kind", [kind if kind == "a time some calls back" else heavy(kind) for kind in KINDS])
def test_verdicts_and_shortest_stories(kind):
    assert_named_verdicts(policy(KINDS[kind]))


class Enough(Exception):
    pass


@pytest.mark.heavy
def test_a_verdict_arrives_while_a_hopeless_property_is_still_open():
    hopeless = policy("""
        state: {a: int = 1, b: int = 1, c: int = 1, picks: int = 0}
        tools:
          pick:
            args: {x: int, y: int, z: int}
            require: {positive: args.x > 0 and args.y > 0 and args.z > 0}
            after: |
              a = args.x
              b = args.y
              c = args.z
              picks += 1
        prove:
          fermat: {always: a * a * a + b * b * b != c * c * c}
          counted: {always: picks == count(pick) and a > 0}
          deep: {always: count(pick) < 12}
    """)
    arrived = {}

    def note(name, result):
        arrived[name] = result.verdict
        if len(arrived) == 2:
            raise Enough

    with pytest.raises(Enough):
        check(hopeless, seconds=600, on_verdict=note)
    assert arrived == {"counted": "proved", "deep": "refuted"}
