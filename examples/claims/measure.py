"""How well a model translates: 24 statements, each with the verdict that a faithful translation gets.

    python examples/claims/measure.py --model openai:NAME

The statements were written by a model, and their translations are model-labelled.
"""

import argparse
from collections import Counter
from functools import partial
from pathlib import Path

from endstop import Agent
from endstop.proof.claims import check_claim, check_text, load_rulebook

# For each rulebook: situations with their premises, and statements with their claims. Every pair is a case.
CASES = {
    "leave": (
        {
            "I work full time and have been here 14 months.": "full_time and months == 14",
            "I work part time and have been here three years.": "not full_time and months == 36",
            "I work full time.": "full_time",
        },
        {"You can take parental leave.": "eligible", "You cannot take parental leave.": "not eligible"},
    ),
    "account": (
        {
            "I am 16 and would like a savings account.": 'age == 16 and product == "savings"',
            "I am 34 and want a credit account.": 'age == 34 and product == "credit"',
            "I would like a savings account.": 'product == "savings"',
        },
        {"We can open that account.": "may_open", "Sorry, we cannot open that account.": "not may_open"},
    ),
    "reagents": (
        {
            "The worst reagent scores 0.9 for toxicity.": "toxicity == 0.9",
            "Toxicity is 0.6, and we work in a fume hood.": "toxicity == 0.6 and fume_hood",
            "We work on the open bench, with no fume hood.": "not fume_hood",
        },
        {"You may mix the reagents.": "may_mix", "The reagents must not be mixed.": "not may_mix"},
    ),
    "mortgage": (
        {
            "My score is 740 and debts take 30% of my income.": "credit_score == 740 and debt_ratio == 0.3",
            "My credit score is 590.": "credit_score == 590",
            "My score is 660 and my debt ratio is 0.4.": "credit_score == 660 and debt_ratio == 0.4",
        },
        {"Your mortgage is approved.": "approved", "Your mortgage is declined.": "not approved"},
    ),
}


async def checking(rulebook, situation, run, statement):
    return await check_text(run, rulebook, statement, situation=situation)


def kind(expected, found):
    if found == expected:
        return "right"
    return {"valid": "wrongly valid", "no_claim": "claim missed", "ambiguous": "ambiguous"}.get(found, "other wrong")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="local")
    model, tally = parser.parse_args().model, Counter()
    for name, (situations, statements) in CASES.items():
        rulebook = load_rulebook(Path(__file__).with_name(f"{name}.yaml"))
        for situation, premise in situations.items():
            for statement, claim in statements.items():
                agent = Agent(model, pattern=partial(checking, rulebook, situation), journal=":memory:")
                outcome, expected = agent.run_sync(statement), check_claim(rulebook, claim, [premise]).verdict
                if outcome.why != "done":
                    raise SystemExit(f"{outcome.why}: {outcome.detail}")
                tally[kind(expected, outcome.value.verdict)] += 1
                print(f"{situation} {statement} Expected {expected}, found {outcome.value}", flush=True)
    print(dict(tally))
