"""The 14 failure modes of MAST (Cemri et al., 2025, arXiv:2503.13657), and what in Endstop prevents each."""

from typing import NamedTuple


class Mode(NamedTuple):
    """One failure mode. `question` is what a judge is asked, and `guard` is the advice for what a judge finds."""

    name: str
    question: str
    guard: str


MODES = {
    "1.1": Mode(
        "Disobey task specification",
        "Did an agent break a requirement or a constraint that the task or its instructions set?",
        "a policy's `require` rule that states the constraint",
    ),
    "1.2": Mode(
        "Disobey role specification",
        "Did an agent do work that belongs to another role, or go beyond its own?",
        "`run.scope(actor=..., tools=...)`, or a `require` rule on `actor`",
    ),
    "1.3": Mode(
        "Step repetition",
        "Did an agent needlessly do again a step that was already done?",
        "the `NoProgress` guard, or a `require` rule on `count(...)`",
    ),
    "1.4": Mode(
        "Loss of conversation history",
        "Did an agent act as if it had forgotten something said earlier?",
        "the fact kept in a policy's `state`, where `require` rules check calls against it",
    ),
    "1.5": Mode(
        "Unaware of termination conditions",
        "Did the agents carry on after the point where they should have stopped?",
        "a `Budget`, and a `require` rule that denies calls once the work is done",
    ),
    "2.1": Mode(
        "Conversation reset",
        "Did an agent start the conversation or the work afresh, dropping the progress made?",
        '`Watch("stop")`, or a `Budget` on the scope that plans',
    ),
    "2.2": Mode(
        "Fail to ask for clarification",
        "Did an agent guess at something unclear or missing, where it should have asked?",
        "`run.question`, or an `approve` rule on the call that acts on the guess",
    ),
    "2.3": Mode(
        "Task derailment",
        "Did an agent turn to work that does not serve the task?",
        "`run.scope(tools=..., budget=...)` around each sub-task",
    ),
    "2.4": Mode(
        "Information withholding",
        "Did an agent keep to itself something that it knew and that another needed, such as an error?",
        "a `finish` rule on `failures(...)`",
    ),
    "2.5": Mode(
        "Ignored other agent's input",
        "Did an agent disregard what another agent or the user had told it?",
        "an `approve` rule, so that the call waits for whoever objected",
    ),
    "2.6": Mode(
        "Reasoning-action mismatch",
        "Did an agent do something other than what it had just reasoned or announced?",
        "a `finish` rule on `called(...)`",
    ),
    "3.1": Mode(
        "Premature termination",
        "Did the run end before the task was done?",
        "a `finish` rule that states what done means",
    ),
    "3.2": Mode(
        "No or incomplete verification",
        "Was a result accepted without being checked, or checked only in part?",
        "a `require` or `finish` rule that the check was `called(...)`",
    ),
    "3.3": Mode(
        "Incorrect verification",
        "Did a check pass something that was wrong?",
        "an `ensure` rule on the result, and a `finish` rule that the check succeeded",
    ),
}
