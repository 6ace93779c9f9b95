"""Facts, `before`, explanations, previews, and calls that an earlier version of the policy admitted."""

from itertools import product

import pytest

from endstop import PolicyError
from endstop.core.model import ToolSpec
from endstop.policy import Unavailable
from endstop.policy.facts import MAX_FACTS
from endstop.policy.guided_decoding import narrow
from endstop.policy.plan_preview import PlanPreview
from tests.policy.helpers import NOW, attempt, failed, machine, state

FACTS = """
facts:
  owner: {args: {id: str}, returns: str}
  on_list: {args: {who: str}, returns: bool}
tools:
  pay:
    args:
      ids: list[str]
      n: int
    returns: str
    require:
      listed: all(on_list(who=owner(id)) for id in args.ids)
      small: args.n < 10
    ensure:
      receipt: on_list(result)
"""


def fetching(judge, call, answer):
    fetched = []
    while (ruling := judge(call)).needs:
        assert ruling.decision == "deny"
        fetched += [(each.name, each.arguments) for each in ruling.needs]
        call = call._replace(facts={**call.facts, **{each: answer(each) for each in ruling.needs}})
    return ruling, fetched


def honest(fact):
    return "ada" if fact.name == "owner" else fact.arguments["who"] == "ada"


def test_a_ruling_asks_for_each_fact_once_and_for_none_if_the_call_is_denied_anyway():
    run = machine(FACTS)
    ruling, fetched = fetching(run.check, attempt("pay", ids=["a", "b", "a"], n=1), honest)
    assert ruling.decision == "allow"
    assert fetched == [("owner", {"id": "a"}), ("on_list", {"who": "ada"}), ("owner", {"id": "b"})]
    ruling, fetched = fetching(run.check, attempt("pay", ids=["a"], n=10), honest)
    assert (failed(ruling.breaches), fetched) == (["small"], [])


@pytest.mark.parametrize("answer", [Unavailable("secret"), None, 1])
def test_a_fact_that_fails_or_has_another_type_denies(answer):
    ruling, _ = fetching(machine(FACTS).check, attempt("pay", ids=["a"], n=1), lambda _: answer)
    assert failed(ruling.breaches) == ["listed"]
    assert "secret" not in ruling.breaches[0].say


def test_one_check_fetches_a_bounded_number_of_facts():
    ruling, fetched = fetching(machine(FACTS).check, attempt("pay", ids=list(map(str, range(500))), n=1), honest)
    assert (ruling.decision, len(fetched)) == ("deny", MAX_FACTS)


def test_ensure_may_need_a_fact_and_the_fold_never_does():
    run, call = machine(FACTS), attempt("pay", ids=[], n=1)
    assert failed(fetching(lambda each: run.review(each, "eve"), call, honest)[0].breaches) == ["receipt"]
    assert run.succeed(call, "eve", ensure=False) == ()
    with pytest.raises(PolicyError, match="only known in rules"):
        machine(f"{FACTS}    after: who = owner(result)\nstate: {{who: str = ''}}")


def test_guidance_hides_nothing_on_account_of_a_fact_and_follows_what_was_said():
    run = machine("""
        facts: {is_open: {returns: bool}}
        tools:
          "pay_*":
            args: {to: str}
            require: {open: is_open(), named: said(args.to)}
    """)
    run.hear("Pay Ann.")
    spec = ToolSpec("pay_now", "", {"properties": {"to": {"enum": ["ann", "eve"]}}})
    assert narrow(spec, run, NOW, "agent").parameters["properties"]["to"]["enum"] == ["ann"]
    assert narrow(ToolSpec("other", "", {}), run, NOW, "agent") is None


TRIES = """
state:
  left: 'dict[str, int] = {"a": 2}'
  tries: int = 0
tools:
  t:
    args:
      k: str
      xs: list[int]
    returns: int
    require:
      some: tries < 2 and len(args.xs) < 3
    approve:
      boss: args.xs[0] > 5
    before: |
      tries += 1
      left[args.k] -= 1
"""


def test_before_runs_on_admission_and_denies_if_it_cannot():
    run = machine(TRIES)
    assert failed(run.check(attempt("t", k="b", xs=[1])).breaches) == ["before"]
    assert run.check(call := attempt("t", k="a", xs=[1])).decision == "allow"
    assert state(run) == {"left": {"a": 2}, "tries": 0}
    assert run.begin(call) == run.fail(call) == ()
    assert state(run) == {"left": {"a": 1}, "tries": 1}


def test_a_preview_with_nothing_unknown_is_the_gates_own_ruling():
    run = machine(TRIES)
    plan_preview = PlanPreview(run)
    for k, xs in product(["b", 7, "a"], [[], [1, 2, 3], [1], [9], [1]]):
        assert (ruling := plan_preview.check(call := attempt("t", k=k, xs=xs), ())) == run.check(call)
        if not ruling.breaches:
            plan_preview.assume(call, ())
            run.begin(call)
    assert state(run)["tries"] == 2


def test_a_preview_is_uncertain_only_where_an_unknown_value_could_decide():
    plan_preview = PlanPreview(machine(TRIES))
    assert plan_preview.check(attempt("t", k="a"), ["xs"]).uncertain
    for _ in range(2):
        plan_preview.assume(attempt("t", k="a"), ["xs"])
    assert failed(plan_preview.check(attempt("t", k="a"), ["xs"]).breaches) == ["some"]


def test_an_explanation_gives_each_rule_with_the_values_that_it_saw():
    some, boss = machine(TRIES).explain(attempt("t", k="a", xs=list(range(30))))
    assert (some.verdict, some.values["tries"], some.values["len(args.xs)"]) == ("fails", 0, 30)
    assert some.values["args.xs"][-2:] == [19, "and 10 more"]
    assert (boss.kind, boss.verdict, boss.values["args.xs[0]"]) == ("approve", "does not ask", 0)
    assert machine(TRIES).explain(attempt("t", k="a", xs=[]))[1].cause == "a key or an item is missing"
    assert machine(TRIES).explain(attempt("t", k="b", xs=[1]))[-1].kind == "before"


def test_an_old_call_needs_only_the_arguments_and_the_result_that_are_used():
    run = machine("""
        tools:
          send:
            args: {amount: int, memo: str}
            returns: int
            require: {cap: total(send.amount) + failures(send) < 5}
    """)
    old = attempt("send", amount=4)
    assert run.review(old, 1).breaches == run.succeed(old, "text", ensure=False) == run.fail(old) == ()
    assert failed(run.check(attempt("send", amount=0, memo="")).breaches) == ["cap"]
    assert failed(run.succeed(attempt("send"), 1, ensure=False)) == ["args"]
