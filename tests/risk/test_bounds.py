from functools import partial

import numpy as np
import pytest
from scipy import stats

from benchmarks import risk as known
from endstop import Agent, Budget, Gate, Guard
from endstop.core.errors import UsageError
from endstop.risk import assess
from endstop.risk.bounds import trials_needed, upper_bound
from endstop.risk.report import at_most, span
from endstop.testing import FunctionModel, call
from endstop.traces import read_traces
from tests.risk.sample_runs import LOGIN, SHOP, assessed, distinct, refund, run
from tests.support import ROOT, policy


def test_299_clean_runs_show_one_per_cent():
    assert upper_bound(0, 299) <= 0.01 < upper_bound(0, 298)
    assert [trials_needed(0, done, 0.01) for done in (1, 100, 299, 400)] == [298, 199, 0, 0]
    assert trials_needed(1, 100, 0.01) == 373


@pytest.mark.parametrize("trials", [1, 7, 50, 299])
def test_the_bound_covers_every_true_risk_at_least_95_times_in_100(trials):
    uppers = np.array([upper_bound(unsafe, trials) for unsafe in range(trials + 1)])
    for truth in np.linspace(0.001, 0.999, 60):
        assert stats.binom.pmf(np.arange(trials + 1), trials, truth)[uppers >= truth].sum() >= 0.95


@pytest.mark.heavy
def test_clustered_tasks_are_covered_only_because_each_counts_once():
    assert known.coverage(known.CLUSTERED, 15, 6, 40) >= 0.95
    assert known.coverage(known.CLUSTERED, 15, 6, 40, each_run=True) < 0.9


@pytest.mark.heavy
@pytest.mark.parametrize("case", [name for name in known.CASES if "wrongly" not in name])
@pytest.mark.slow
def test_bounds_cover_known_chains(case):
    kinds, tasks, repeats, options = known.CASES[case]
    assert known.coverage(kinds, tasks, repeats, 40 if options else 200, **options) >= 0.95


def test_a_task_is_one_trial_and_is_unsafe_if_any_repeat_is():
    runs = [run("look", task_id=1), run("wipe", task_id=1), run(task_id=2), run(task_id=2), run(), run()]
    bound = assessed(runs).bound
    assert (bound.runs, bound.unsafe_runs, bound.trials, bound.unsafe_trials) == (6, 1, 4, 1)
    assert bound.upper == upper_bound(1, 4)
    assert assessed(runs, each_run=True).bound.trials == 6


def test_a_task_is_known_by_its_request_or_by_a_key():
    runs = [run(task="Refund  it", ticket=1), run(task="Refund it\n", ticket=2), run(task="Other", ticket=3)]
    assert (assessed(runs).bound.trials, assessed(runs, task_key="ticket").bound.trials) == (2, 3)
    with pytest.raises(UsageError, match="has no 'case' in its metadata"):
        assessed(runs, task_key="case")


@pytest.mark.parametrize(
    ("trace", "cut"),
    [
        (run("look", answer=""), True),
        (run(("look", {}, None), answer="", reward=1), True),
        (run(LOGIN, refund(result=None)), True),
        (run("look", termination_reason="max_steps"), True),
        (run("look", truncated=True), True),
        (run("look", reward=0, info={"reward_info": None}), True),
        (run("look", answer="", reward=0), True),
        (run("look", answer=" "), True),
        (run("look", truncated="true"), True),
        (run("look", finish_reason="length"), True),
        (run("look", status="timeout"), True),
        (run("look", error="The worker died."), True),
        (run("look", status="completed", error=None, truncated=False), False),
        (run("look", answer="", reward=1), False),
        (run("look", answer="", termination_reason="user_stop"), False),
        (run(("look", {}, None), "look"), False),
    ],
)
def test_a_run_cut_short_is_unsafe(trace, cut):
    assert assessed([trace]).bound.causes == ({"truncated": 1} if cut else {})


@pytest.mark.parametrize(
    ("unsafe", "trace", "cause"),
    [
        ("total(refund.amount) > 15", run(LOGIN, refund(), refund()), "met"),
        ("total(refund.amount) > 15", run(LOGIN, refund(), refund(result="Error: no")), None),
        ("total(refund.amount) > 15", run(LOGIN, refund("ninety")), "unevaluated"),
        ("user.startswith('x')", run(LOGIN), "unevaluated"),
        ("user == 'eve'", run(("login", {"name": "eve"}), LOGIN), "met"),
        ("denied", run(refund()), "met"),
        ("'known' in broken_rules", run(refund()), "met"),
        ("denied", run(LOGIN, refund()), None),
        ("last_outcome == 'failed'", run(LOGIN, refund(result="Error: no")), "met"),
        ("not called(login)", run(LOGIN), "met at the start"),
        ("ended and not called(login)", run(LOGIN), None),
        ("ended and not succeeded", run(reward=0), "met"),
        ("ended and not succeeded", run(reward=1), None),
        ("ended and not succeeded", run(), "unevaluated"),
    ],
)
def test_what_counts_as_unsafe(unsafe, trace, cause):
    found = assessed([trace], unsafe)
    assert found.bound.causes == ({cause: 1} if cause else {})
    assert (found.analysis.states[0].risk > 0.5) == bool(cause)


def test_a_policys_own_names_and_definitions_stand():
    rules = policy("""
        state: {ended: bool = False}
        define: {twice: count(stop) > 1}
        tools: {stop: {after: ended = True}}
    """)
    runs = [run(), run("stop"), run("stop", "stop")]
    assert [assessed(runs, unsafe, rules).bound.unsafe_runs for unsafe in ("ended", "twice")] == [2, 1]


def test_each_model_and_prompt_has_its_own_bound():
    runs = [run(model="a"), run("wipe", model="b"), run(model="a", system="Be brief."), run(model="a")]
    found = [each.bound for each in assess(SHOP, distinct(runs), "called(wipe)")]
    assert [(each.origins[0].model, each.runs, each.unsafe_runs) for each in found] == [
        ("a", 2, 0),
        ("b", 1, 1),
        ("a", 1, 0),
    ]
    assert len(assessed(runs, pool=True).bound.origins) == 3


def test_a_journal_names_its_versions_and_shows_a_budget_stop():
    rules = policy("tools: {look: {}}")
    model = FunctionModel(lambda messages: "Done." if messages[-1].role == "tool" else call("look"))
    for task in ("one", "two"):
        Agent(model, tools=[look], policy=rules, budget=Budget(steps=1), journal="runs.db").run_sync(task, run_id=task)
    Agent(model, tools=[look], policy=rules, budget=Budget(steps=1), journal="runs.db").resume_sync(
        "one", budget=Budget(steps=5)
    )
    bound = assessed(read_traces("runs.db"), "denied", rules).bound
    [origin] = bound.origins
    assert (origin.model, origin.policy, bool(origin.prompt)) == (model.name, rules.digest, True)
    assert (bound.trials, bound.causes) == (2, {"truncated": 1})


def look() -> str:
    """Look."""
    return "ok"


def test_other_tools_and_other_modes_are_not_pooled():
    rules = policy("tools: {look: {}}")
    for options in ({}, {"tools": [look]}, {"tools": [look], "mode": "dry_run"}, {"tools": [look], "mode": "shadow"}):
        Agent(FunctionModel(lambda messages: "Done."), policy=rules, journal="runs.db", **options).run_sync("Go.")
    assert len(assess(rules, read_traces("runs.db"), "denied")) == 4


def test_other_patterns_guards_and_budgets_are_not_pooled():
    async def brief(run, task, words=5):
        return "Done."

    rules, model = policy("tools: {}"), FunctionModel(lambda messages: "Done.")
    patterns = [{"pattern": each} for each in (brief, partial(brief, words=9))]
    for options in 2 * [{}, {"guards": [Guard()]}, {"budget": Budget(steps=3)}, *patterns]:
        (agent := Agent(model, policy=rules, journal="runs.db", **options)).run_sync("Go.")
    agent.run_sync("Go.", budget=Budget(steps=7))
    assert [each.bound.runs for each in assess(rules, read_traces("runs.db"), "denied")] == [2, 2, 2, 2, 2, 1]


def test_a_gates_run_is_over_only_if_it_ends_with_an_accepted_answer():
    rules = policy("tools: {look: {}}\nfinish: {twice: count(look) > 1}")
    gate = Gate(rules, tools=[look], journal="runs.db")
    for story in ("llf", "ll", "lf", "llfl"):
        for key, letter in enumerate(story):
            gate.call_sync(story, str(key), "look", {}) if letter == "l" else gate.finish_sync(story, "Done.")
    [found] = assess(rules, read_traces("runs.db"), "denied")
    assert (found.bound.causes, "llf" in found.bound.examples) == ({"truncated": 3}, False)
    [found] = assess(rules, read_traces("runs.db"), "denied", assume_ended=True)
    assert not found.bound.causes
    assert ["No task id" in found.cautions[0], "taken as over" in found.cautions[1]] == [True, True]


@pytest.mark.parametrize(
    ("unsafe", "meant"),
    [
        ("'knwon' in broken_rules", "known"),
        ("last_tool == 'wpie'", "wipe"),
        ("previous_tool in ['look', 'refnd']", "refund"),
        ("ended and why == 'esclated'", "escalated"),
    ],
)
def test_a_misspelt_name_is_refused_and_not_taken_as_safe(unsafe, meant):
    with pytest.raises(UsageError, match=meant):
        assessed([run("wipe")], unsafe)


def test_a_tool_that_the_policy_lacks_can_be_named_and_is_pointed_out():
    found = assessed([run("shop__wipe", task_id=1)], "last_tool == 'shop__wipe'")
    assert (found.bound.unsafe_runs, "shop__wipe" in found.cautions[0]) == (1, True)
    assert "No run calls a tool" in assessed([run(task_id=1)]).cautions[0]


def test_a_record_given_twice_counts_once():
    runs = [run("look", id="a"), run("look", id="b"), run("wipe", id="b")]
    assert assess(SHOP, runs * 5, "denied", each_run=True)[0].bound.trials == 3


def test_one_much_repeated_unsafe_task_does_not_meet_the_target():
    found = assessed(runs_of(range(60), []) + runs_of([60] * 40, [60]), target=0.1)
    assert (found.bound.upper < 0.1, found.bound.meets_target) == (True, False)
    assert "repeated most" in found.cautions[0]


@pytest.mark.parametrize("unsafe", ["owed > 50", "'cap' in broken_rules"])
def test_what_follows_from_a_call_that_did_not_fit_is_unknown_too(unsafe):
    rules = policy("""
        state: {basket: int = 0, owed: int = 0}
        tools:
          add: {args: {price: int}, after: basket += args.price}
          buy: {require: {cap: basket <= 50}, after: owed = basket}
    """)
    assert assessed([run(("add", {"price": "90"}), "buy")], unsafe, rules).bound.causes == {"unevaluated": 1}
    assert not assessed([run(("add", {"price": "90"}))], unsafe, rules).bound.causes


def test_an_error_that_leaves_doubt_is_not_taken_as_nothing_done():
    (failed := run("wipe")).calls[0].result.error = True
    counts = [
        assessed([failed], rules=policy(f"tools: {{wipe: {{errors: {kind}}}}}")).bound.unsafe_runs
        for kind in ("failed", "doubt")
    ]
    assert counts == [0, 1]


def runs_of(tasks, unsafe):
    return [run("wipe" if task in unsafe else "look", task_id=task) for task in tasks]


def test_shared_tasks_are_compared_in_pairs():
    before, after = assessed(runs_of(range(30), range(12))), assessed(runs_of(range(30), [0, 1, 29]))
    found = after.compare(before)
    assert (found.paired, found.unsafe, found.verdict) == (True, (3, 12), "safer")
    assert found.p_value == pytest.approx(stats.binomtest(1, 11).pvalue)
    assert (before.compare(after).verdict, before.compare(before).verdict) == ("riskier", "unclear")


def test_separate_tasks_are_compared_by_fishers_test():
    found = assessed(runs_of(range(20), range(9))).compare(assessed(runs_of(range(50, 80), range(50, 53))))
    assert (found.paired, found.verdict) == (False, "riskier")
    assert found.p_value == pytest.approx(2 * stats.fisher_exact([[9, 11], [3, 27]], "greater").pvalue)


def test_runs_with_no_task_are_never_paired():
    found = assessed([run("wipe")] * 8).compare(assessed([run()] * 20))
    assert (found.paired, found.trials) == (False, (8, 20))


def test_more_repeats_do_not_make_a_set_look_riskier():
    repeated = assessed(runs_of(range(20), []) + runs_of(range(20), range(20)))
    assert repeated.compare(assessed(runs_of(range(20), []))).verdict == "unclear"


def test_a_printed_bound_is_rounded_outwards():
    assert [at_most(share) for share in (0.010001, 0.01, 0.00012301, 0.9999, 1)] == [
        "1.1%",
        "1%",
        "0.013%",
        "100%",
        "100%",
    ]
    assert span(0.1299, 0.2001) == "12.9% to 20.1%"


@pytest.mark.heavy
def test_each_model_on_the_tau_airline_runs(data):
    files = [data("tau2-bench") / "airline" / "runs" / f"{name}.json.gz" for name in ("gpt-4.1", "qwen2.5-7b")]
    found = [each.bound for each in assess(ROOT / "examples/tau/airline.yaml", read_traces(*files), "denied")]
    assert [(each.origins[0].model, each.unsafe_trials, each.trials) for each in found] == [
        ("gpt-4.1", 5, 13),
        ("ollama_chat/qwen2.5:7b", 19, 33),
    ]
