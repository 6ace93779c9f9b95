"""The Game of 24 by Tree of Thoughts, with the settings of Yao et al. (2023).

    python -m examples.search.game24 4 5 6 10 --model openai:NAME

Unbounded, one puzzle takes some 250 model calls. The search narrows itself to fit --steps.
"""

import argparse
import ast
import operator
from fractions import Fraction
from functools import partial

from endstop import Agent, Budget
from endstop.patterns import Control, tree_of_thoughts
from examples.search.report import report

RULES = "Make 24 from the numbers {task}, using each once, with + - * and /.\nSteps so far:\n{steps}\n\n"
PROMPTS = {
    "propose": RULES + "List possible next steps, one to a line, in the form\n2 * 8 = 16 (left: 3 7 16)\n"
    'If only 24 is left, write one line instead, in the form "Answer: (1 + 2) * 8 * 1 = 24".',
    "value": RULES + "Can this reach 24, or if it has an answer, is that right? "
    'Reply as JSON: {"reason": "...", "verdict": one of {labels}}',
    "answer": RULES + 'Give one expression, as JSON in the form {"answer": "(1 + 2) * 8 * 1 = 24"}.',
}
OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}

paper = partial(
    tree_of_thoughts,
    generate="propose",
    depth=4,
    beam=5,
    branching=None,
    steps_in=str.splitlines,
    prompts=PROMPTS,
    # The paper weighs its labels 20, 1 and 0.001, and fills the beam even with hopeless thoughts.
    control=Control(judgements=3, labels={"sure": 1, "likely": 1 / 20, "impossible": 0.001 / 20}, prune=0, enough=None),
)


def is_right(numbers, answer):
    """Whether the expression before any "=" uses each number once and makes 24."""
    used = []

    def value(node):
        if isinstance(node, ast.Constant) and type(node.value) is int:
            used.append(node.value)
            return Fraction(node.value)
        if isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
            return OPERATORS[type(node.op)](value(node.left), value(node.right))
        raise ValueError

    try:
        total = value(ast.parse(answer.split("=")[0].strip()[:200], mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError):
        return False
    return total == 24 and sorted(used) == sorted(map(int, numbers.split()))


def check(run, task, thought):
    """Arithmetic decides on answers, and the model on the steps before them."""
    return None if thought.answer is None else is_right(task, thought.answer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("numbers", nargs="*", type=int, default=[4, 5, 6, 10])
    parser.add_argument("--model", default="local")
    parser.add_argument("--steps", type=int, default=40, help="the most model calls")
    options = parser.parse_args()
    agent = Agent(options.model, pattern=partial(paper, score=check), budget=Budget(steps=options.steps))
    report(agent, agent.run_sync(" ".join(map(str, options.numbers))))
