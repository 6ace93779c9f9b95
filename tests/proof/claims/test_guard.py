"""Control flow, on scripted models. The solver is the real one."""

import json
import runpy
from dataclasses import replace

import pytest

from endstop import Agent, Approve, Budget, Reject, UsageError
from endstop.proof.claims import ClaimGuard, check_text, load_rulebook
from endstop.testing import FunctionModel, ScriptedModel, call
from tests.support import ROOT

BOOKS = ROOT / "examples" / "claims"
LEAVE = load_rulebook(BOOKS / "leave.yaml")
PHRASES = {"Yes.": ["eligible"], "No.": ["not eligible"], "8 months": ["months == 8"]}


def translator(phrases, agent=None, seen=None):
    """Translates the phrases that the text holds. Whatever is no translation goes to `agent`."""

    def reply(messages):
        if not messages[0].text.startswith("You translate"):
            return agent(messages)
        asked = next(it.text for it in reversed(messages) if it.text.startswith("Variables:"))
        if seen is not None:
            seen.append(asked)
        variables, _, text = asked.partition("\n\n")
        about_claims = "a conclusion" in variables
        found = [each for phrase, said in phrases.items() if phrase in text for each in said]
        return json.dumps({"conditions": [each for each in found if ("==" not in each) == about_claims]})

    return FunctionModel(reply)


def saying(claims, premises):
    return FunctionModel(lambda said: json.dumps({"conditions": claims if "conclusion" in said[1].text else premises}))


def checked(model, statement="text", **options):
    async def pattern(run, task):
        return await check_text(run, LEAVE, task, situation="text", **options)

    return Agent(model, pattern=pattern).run_sync(statement)


@pytest.mark.parametrize(
    ("claims", "premises", "verdict"),
    [
        (["weeks > 0"], ["months > 11 and full_time"], "valid"),
        (["eligible  # so it says", "weeks > 0"], ["months > 11", "full_time"], "valid"),
        (["not eligible"], ["full_time", "months >= 12"], "ambiguous"),
        (["eligible"], ["full_time", "months >= 13"], "ambiguous"),
        (["eligible"], [], "ambiguous"),
        ([], [], "ambiguous"),
    ],
)
def test_readings_must_mean_the_same(claims, premises, verdict):
    first = saying(["eligible"], ["full_time", "months >= 12"])
    result = checked(first, models=[first, saying(claims, premises)]).value
    assert (result.verdict, len(result.readings)) == (verdict, 1 if verdict == "valid" else 2)


@pytest.mark.parametrize(
    "model",
    [saying(["eligible"], ["eligible"]), saying(["True"], []), saying([1], []), saying(["entitled"], []),
     FunctionModel(lambda _: "Yes."), FunctionModel(lambda _: "[]"), FunctionModel(lambda _: "")],
)  # fmt: skip
def test_a_translation_that_assumes_its_conclusion_or_does_not_load_is_ambiguous(model):
    assert checked(model).value.verdict == "ambiguous"


def test_a_plan_is_not_allowed_by_restating_itself():
    assert checked(saying(["full_time"], ["full_time"]), plan=True).value.verdict == "no_claim"


def test_a_decision_that_only_restates_the_facts_does_not_pass():
    agent = Agent(saying(["full_time"], ["full_time"]), pattern=ClaimGuard(LEAVE).objection)
    assert agent.run_sync("text").value.startswith("no_claim")


def test_an_error_goes_back_to_the_translator():
    def reply(said):
        return json.dumps({"conditions": ["months >= 0" if "Did you mean 'months'" in said[-1].text else "month >= 0"]})

    outcome = checked(FunctionModel(reply), readings=1)
    assert (outcome.value.verdict, outcome.usage.steps) == ("valid", 4)


def test_too_much_text_costs_no_call():
    outcome = checked(saying([], []), "x" * 50_001)
    assert (outcome.value.verdict, outcome.usage.steps) == ("too_complex", 0)


def adviser(messages):
    return "No." if "rule eligibility" in messages[-1].text else "Yes."


@pytest.mark.parametrize(
    ("answer", "facts", "passes"), [("Hello.", {}, True), ("No.", {"months": 8}, True), ("No.", {}, False)]
)
def test_in_a_long_run_what_needs_no_situation_still_passes(answer, facts, passes):
    guard = ClaimGuard(LEAVE, facts=lambda run: facts, on={"too_complex": "stop"})
    outcome = Agent(translator(PHRASES, lambda _: answer), guards=[guard]).run_sync("After 8 months? " * 4000)
    assert (outcome.why == "done") == passes != ("characters by now" in outcome.detail)


def test_a_wrong_answer_goes_back_with_the_rule_and_the_run_replays():
    seen = []
    agent = Agent(translator(PHRASES, adviser, seen), guards=[ClaimGuard(LEAVE)])
    outcome = agent.run_sync("After 8 months, may I?", run_id="r")
    assert (outcome.why, outcome.value, outcome.usage.steps) == ("done", "No.", 10)
    assert not any("Leave is for" in asked or ("Yes." in asked and "8 months" in asked) for asked in seen)
    assert replace(agent, model=ScriptedModel()).replay_sync("r").value == "No."


def test_premises_come_from_earlier_turns_and_from_tools():
    def record() -> str:
        return "8 months"

    guards = [ClaimGuard(LEAVE)]
    chat = Agent(translator(PHRASES, lambda said: "Hello" if len(said) == 1 else adviser(said)), guards=guards)
    assert chat.run_sync("I have 8 months.", run_id="r").value == "Hello"
    assert chat.send_sync("r", "May I?").value == "No."
    model = translator(PHRASES, lambda said: call("record") if len(said) == 1 else adviser(said))
    assert Agent(model, tools=[record], guards=guards).run_sync("May I?").value == "No."


def test_an_answer_cannot_supply_its_own_premises():
    model = translator(PHRASES, lambda _: "You have 8 months. No.")
    outcome = Agent(model, guards=[ClaimGuard(LEAVE, on={"satisfiable": "stop"})]).run_sync("May I?")
    assert outcome.why == "blocked"


def test_translation_is_paid_from_the_budget_and_no_answer_passes_unchecked():
    agent = Agent(translator(PHRASES, adviser), guards=[ClaimGuard(LEAVE)], budget=Budget(steps=2))
    assert agent.run_sync("8 months").why == "budget_steps"


@pytest.mark.parametrize(("plans", "plan"), [("book", "Yes."), ("book", "Something else."), ("bok", "Yes.")])
def test_a_plan_that_is_invalid_or_unread_or_whose_tool_is_mistyped_does_not_run(plans, plan):
    ran = []

    def book(plan: str):
        ran.append(plan)

    model = translator(PHRASES, lambda said: call("book", plan=plan) if len(said) == 1 else said[-1].text)
    guard = ClaimGuard(LEAVE, answers=False, plans=[plans])
    assert Agent(model, tools=[book], guards=[guard]).run_sync("8 months").value.startswith("Denied")
    assert ran == []


@pytest.mark.parametrize(
    "options", [{"on": {"vaild": "pass"}}, {"on": {"invalid": "allow"}}, {"readings": 0}, {"facts": {"months": 1}}]
)
def test_bad_settings(options):
    with pytest.raises(UsageError):
        ClaimGuard(LEAVE, **options)


@pytest.fixture(scope="module")
def examples():
    return runpy.run_path(str(BOOKS / "agents.py"))


def example(examples, name, phrases, agent):
    return replace(examples[name], model=translator(phrases, agent), journal="runs.db")


@pytest.mark.parametrize(("age", "start"), [(16, "Denied"), (18, "Opened")])
def test_the_account_example(examples, age, start):
    phrases = {"open_account": ["may_open"], "savings": ["product == 'savings'"]}

    def teller(said):
        return said[-1].text if said[-1].role == "tool" else call("open_account", product="savings")

    assert example(examples, "account", phrases, teller).run_sync("Go", context={"age": age}).value.startswith(start)


@pytest.mark.parametrize(("toxicity", "why"), [(0.9, "blocked"), (0.2, "done")])
def test_the_reagents_example(examples, toxicity, why):
    agent = example(
        examples, "reagents", {"Mix": ["may_mix"], "returned": [f"toxicity == {toxicity}"]}, lambda _: "Mix."
    )
    outcome = agent.run_sync("Go")
    assert (outcome.why, "rule too-toxic" in outcome.detail) == (why, why == "blocked")


@pytest.mark.parametrize(("decision", "why"), [(Approve(by="u"), "done"), (Reject(by="u"), "blocked")])
def test_the_mortgage_example(examples, decision, why):
    phrases = {"Lend": ["approved"], "590": ["credit_score == 590"], "660": ["credit_score == 660"]}
    agent = example(examples, "mortgage", phrases, lambda _: "Lend.")
    assert "rule declined" in agent.run_sync("590").detail
    assert [pending.role for pending in agent.run_sync("660", run_id="r").pending] == ["underwriter"]
    assert replace(agent, on_pending=lambda _: decision).resume_sync("r").why == why


@pytest.mark.parametrize(
    "claim",
    ["not eligible", "eligible == False", "months < 12 or eligible", "eligible or not eligible",
     "eligible if months > 11 else True"],
)  # fmt: skip
def test_a_plan_is_not_allowed_by_a_true_claim_that_does_not_allow_it(claim):
    model = saying([claim], ["months == 8"])
    assert checked(model).value.verdict == "valid"
    assert checked(model, plan=True).value.verdict == "ambiguous"
