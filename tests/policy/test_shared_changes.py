"""Shared state as changes and excerpts: a run that sees only those goes as one that holds all the state."""

import random

import pytest

from endstop.core.codec import dumps, loads
from endstop.policy import Change, Machine
from endstop.policy.changes import SharedState
from tests.policy.helpers import attempt, machine, state
from tests.support import policy

STORE = """
types:
  Order: {paid: int, note: str | None}
  Made: {id: str}
shared:
  key: '"all"'
  state:
    done: set[str] = {"a"}
    stock: 'dict[str, int] = {"a": 2, "b": 2}'
    orders: dict[str, Order] = {}
    tags: dict[str, set[str]] = {}
    log: list[int] = []
    latest: str = "a"
    rows: list[Order] = []
    held: set[Order] = set()
tools:
  shuffle:
    args: {k: str, n: int}
    after: |
      rows = [{"paid": args.n, "note": x.note} if x.note == args.k else x for x in rows[-4:]]
      rows = rows[1:] + [{"paid": args.n, "note": args.k}] + rows[:1]
      for x in held:
        if x.note == args.k or x.paid == args.n:
          held.discard(x)
      held.add({"paid": args.n, "note": args.k})
  mark:
    args: {k: str}
    require: {once: args.k not in done}
    before: log += [1]
    after: done.add(args.k)
  unmark:
    args: {k: str}
    after: |
      done.discard(args.k)
      latest = args.k
  take:
    args: {k: str, n: int}
    require:
      left: all(stock.get(x, 0) >= args.n for x in [args.k, "a"])
    after: |
      for x in [args.k, "a"]:
        stock[x] -= args.n
  restock:
    args: {k: str}
    after: stock[latest] = stock.get(args.k, 0) + 3
  order:
    args: {k: str, n: int}
    returns: Made
    ensure: {fresh: result.id not in done}
    after: |
      orders[result.id] = {"paid": args.n, "note": None}
  drop:
    args: {k: str}
    after: del orders[args.k]
  tag:
    args: {k: str}
    require:
      few: args.k not in tags or "x" not in tags[args.k] or len(done) > 1
    after: |
      if args.k not in tags:
        tags[args.k] = set()
      tags[args.k].add("x" if len(orders) > 1 else args.k)
  trim:
    args: {n: int}
    after: log = [args.n] + [x if x != 2 else 3 for x in log if x != args.n] + [args.n + 1]
"""


def journalled(changes):
    return [Change(op, tuple(path), value) for op, path, value in loads(dumps([list(each) for each in changes]))]


@pytest.mark.parametrize("seed", range(5))
def test_runs_that_see_only_excerpts_and_changes_agree_with_one_that_holds_everything(seed):
    rng, rules = random.Random(seed), policy(STORE)
    whole, reader, stored = Machine(rules), Machine(rules), SharedState()
    for _ in range(150):
        call = attempt(rng.choice(list(rules.tools)), k=rng.choice("abcd"), n=rng.randint(0, 2))
        result, fresh = {"id": rng.choice("abcd")}, Machine(rules)
        fresh.load_shared(fresh.excerpt(stored, call))
        assert (ruling := fresh.check(call)) == whole.check(call)
        if ruling.breaches:
            continue
        assert fresh.begin(call) == whole.begin(call) == ()
        stored.apply(journalled(fresh.changes))
        fresh.load_shared(fresh.excerpt(stored, call, result))
        assert fresh.succeed(call, result) == whole.succeed(call, result)
        stored.apply(journalled(fresh.changes))
        reader.load_shared(stored.json())
        assert state(reader) == state(whole)


def test_a_change_and_an_excerpt_hold_only_the_entries_that_the_call_touches():
    stored = SharedState({"done": list(map(str, range(1000))), "log": [0] * 1000, "stock": {"a": 1}})
    run = machine(STORE)
    assert run.excerpt(stored, attempt("mark", k="7")) == {"done": ["7"], "log": []}
    run.load_shared(run.excerpt(stored, call := attempt("mark", k="new")))
    run.begin(call)
    assert run.changes == (("extend", ("log",), [1]),)
    run.succeed(call, None)
    assert run.changes == (("add", ("done",), "new"),)


def test_an_old_version_keeps_the_fields_and_variables_that_it_does_not_know():
    stored = SharedState({"orders": {"a": {"paid": 1, "note": None, "refunded": True}}, "newer": 5})
    old = machine(STORE)
    old.load_shared(stored.json())
    old.succeed(attempt("order", k="", n=9), {"id": "b"})
    stored.apply(old.changes)
    old.succeed(attempt("unmark", k="a"), None)
    old.succeed(attempt("order", k="", n=9), {"id": "a"})
    stored.apply(old.changes)
    assert stored.json()["orders"]["a"] == {"paid": 9, "note": None, "refunded": True}
    assert stored.json()["newer"] == 5


def test_editing_a_list_leaves_the_unknown_fields_of_its_other_items():
    run = machine("""
        types: {Item: {n: int}}
        shared: {key: '1', state: {items: "list[Item] = []"}}
        tools:
          edit:
            after: |
              items = [{"n": 0}] + [each for each in items if each.n != 2]
    """)
    stored = SharedState({"items": [{"n": n, "newer": True} for n in (1, 2, 3)]})
    run.load_shared(stored.json())
    run.succeed(attempt("edit"), None)
    stored.apply(run.changes)
    assert stored.json() == {"items": [{"n": 0}, {"n": 1, "newer": True}, {"n": 3, "newer": True}]}


EDITS = {
    "in place": ("list", 'xs = [{"KEY": x.KEY, "n": 9} if x.KEY == "a" else x for x in xs]'),
    "in two statements": ("list", 'xs = [x for x in xs if x.KEY != "a"]; xs += [{"KEY": "a", "n": 9}]'),
    "and moved": ("list", 'xs = [xs[1], {"KEY": "a", "n": 9}]'),
    "in a set": ("set", 'xs.discard({"KEY": "a", "n": 1}); xs.add({"KEY": "a", "n": 9})'),
    "in a whole set": ("set", 'xs = {{"KEY": "a", "n": 9}, {"KEY": "b", "n": 1}}'),
}


def after(kind, statements, key, records, more=""):
    """What is stored once a version that knows only `key`, `n` and `more` has run these statements."""
    run = machine(f"""
        types: {{Item: {{{key}: str, n: int{more}}}}}
        shared: {{key: '1', state: {{xs: "{kind}[Item] = {"[]" if kind == "list" else "set()"}"}}}}
        tools:
          edit:
            after: |
              {statements.replace("KEY", key)}
    """)
    stored = SharedState({"xs": records})
    run.load_shared(run.excerpt(stored, attempt("edit")))
    assert not run.succeed(attempt("edit"), None)
    stored.apply(journalled(run.changes))
    return sorted(stored.json()["xs"], key=lambda each: each[key])


@pytest.mark.parametrize("key", ["id", "order_id", "name"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_record_keeps_the_fields_that_a_newer_version_gave_it(edit, key):
    a, b = ({key: name, "n": 1, "newer": name} for name in "ab")
    assert after(*EDITS[edit], key, [a, b]) == [{**a, "n": 9}, b]


@pytest.mark.parametrize("key", ["id", "name"])
def test_another_record_inherits_nothing(key):
    new = 'xs = [{"KEY": "c", "n": 1}]'
    assert after("list", new, key, [{key: "a", "n": 1, "newer": True}]) == [{key: "c", "n": 1}]


def test_either_version_discards_a_member_that_the_other_added():
    assert after("set", 'xs.discard({"id": "a", "n": 1})', "id", [{"id": "a", "n": 1, "newer": True}]) == []
    discard = 'xs.discard({"id": "a", "n": 1, "newer": None})'
    assert after("set", discard, "id", [{"id": "a", "n": 1}], ", newer: bool | None") == []


def test_a_member_is_discarded_however_its_time_is_written():
    run = machine("""
        shared: {key: '1', state: {slots: "set[datetime] = set()"}}
        tools:
          hold: {args: {at: datetime}, after: slots.add(args.at)}
          free: {args: {at: datetime}, after: slots.discard(args.at)}
    """)
    stored = SharedState()
    for tool, at in (("hold", "2027-01-01T10:00:00+01:00"), ("free", "2027-01-01T09:00:00Z")):
        run.succeed(attempt(tool, at=at), None)
        stored.apply(run.changes)
    assert stored.json() == {"slots": []}


def test_a_trial_gives_its_changes_and_a_failure_gives_none():
    run = machine(STORE)
    before = state(run)
    assert not run.review(attempt("mark", k="z"), None).breaches
    assert run.changes == (("set", ("done",), ["a", "z"]),)
    assert run.succeed(attempt("drop", k="z"), None)
    assert (run.changes, state(run)) == ((), before)
