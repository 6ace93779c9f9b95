rulebook: 1
name: mortgage

facts:
  credit_score:
    type: int
    means: The applicant's credit score.
  debt_ratio:
    type: decimal
    means: Monthly debt payments as a fraction of monthly income, so 30% is 0.3.

conclusions:
  approved:
    type: bool
    means: The applicant gets the standard mortgage.

# Between these two rules, the decision is left to an underwriter.
rules:
  ranges: 300 <= credit_score <= 850 and debt_ratio >= 0
  standard:
    when: credit_score >= 700 and debt_ratio < 0.36
    check: approved
    say: A score from 700 with debts under 36% of income qualifies.
  declined:
    when: credit_score < 620 or debt_ratio > 0.5
    check: not approved
    say: A score under 620, or debts over half of income, does not.
