"""The patterns on GSM8K (Cobbe et al., 2021), through `endstop eval`.

    python benchmarks/gsm8k.py test.jsonl [--limit 30] [--model NAME] [any other option of `endstop eval`]

`test.jsonl` is from github.com/openai/grade-school-math. The same command carries an interrupted run on.

Each problem has one greedy trial, with an integer answer and at most 320 tokens a reply. All patterns but `direct`
are shown the same three examples, with their working if the pattern reasons.
"""

import os
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import Field

from endstop import Agent, Budget, Options, patterns

GREEDY = Options(temperature=0, max_tokens=320)


@dataclass
class Answer:
    answer: Annotated[int, Field(ge=-(10**7), le=10**7)]  # with no bound, a small model may write digits for ever


# Written for this script, so that no problem of the data set is shown to the model. Left to itself the embedded model
# is so wordy that its reasoning is cut, and worked examples are what keeps it short.
EXAMPLES = [
    (
        "A crate holds 12 melons. A shop gets 4 crates and sells 30 melons. How many melons are left?",
        "Find the melons delivered, then take away those sold.",
        "The shop gets 4 * 12 = 48 melons. It has 48 - 30 = 18 left.",
        18,
    ),
    (
        "Tickets cost $9 for adults and $5 for children. What do 2 adults and 3 children pay?",
        "Find what the adults pay and what the children pay, then add.",
        "The adults pay 2 * 9 = 18. The children pay 3 * 5 = 15. Together they pay 18 + 15 = 33.",
        33,
    ),
    (
        "A cyclist rides 45 km in 3 hours. At that speed, how many km does she ride in 5 hours?",
        "Find her speed, then the distance.",
        "She rides 45 / 3 = 15 km an hour. In 5 hours she rides 5 * 15 = 75 km.",
        75,
    ),
]
ANSWERED = [(task, Answer(result)) for task, _, _, result in EXAMPLES]
WORKED = [(task, f"{steps} The answer is {result}.") for task, _, steps, result in EXAMPLES]
PLANNED = [(task, f"Plan: {plan}\nSolution: {steps} The answer is {result}.") for task, plan, steps, result in EXAMPLES]

direct = partial(patterns.direct, options=GREEDY)
few_shot = partial(patterns.few_shot, examples=ANSWERED, options=GREEDY)
chain_of_thought = partial(patterns.chain_of_thought, examples=WORKED, options=GREEDY)
plan_and_solve = partial(patterns.plan_and_solve, examples=PLANNED, options=GREEDY)

agent = Agent("local", output=Answer, budget=Budget(steps=4), journal=".endstop/gsm8k.db")

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    names = ("direct", "few_shot", "chain_of_thought", "plan_and_solve")
    command = [Path(sys.executable).with_name("endstop"), "eval", "gsm8k:agent", "--limit=30", "--concurrency=1"]
    command += [f"--pattern=gsm8k:{name}" for name in names]
    sys.exit(subprocess.call([*command, *sys.argv[1:]], env={**os.environ, "PYTHONPATH": str(Path(__file__).parent)}))
