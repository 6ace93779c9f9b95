"""Toolformer's call rate and accuracy on word problems, before and after tuning.

python benchmarks/toolformer.py FOLDER    # FOLDER keeps the data and the tuned model, and a second run reuses them

The model annotates 180 one-step problems from 12 templates, with four demonstrations, three samples a place and a
threshold of 0.5. Each question then has three replies of at most 64 tokens, without the prompt `tools`.
"""

import argparse
import asyncio
import math
import re
import sys
import time
from functools import partial
from pathlib import Path

from endstop import Agent, Budget, Options
from endstop.models.local import LocalModel
from endstop.patterns.methods.toolformer import toolformer
from endstop.tools.ready import calculator
from endstop.training import annotate, export, tune

sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "toolformer"))
from problems import SHOTS, TRAINING, UNSEEN, problems

NO_ARITHMETIC = [
    ("What is the capital of France?", "Paris"),
    ("What is the capital of Japan?", "Tokyo"),
    ("What colour is grass?", "green"),
    ("Who wrote Hamlet?", "Shakespeare"),
    ("Which planet is the largest?", "Jupiter"),
    ("What do bees make?", "honey"),
    ("How many days are in a week?", "7|seven"),
    ("How many legs does a spider have?", "8|eight"),
    ("In which year did World War 2 end?", "1945"),
    ("Who commanded Apollo 11?", "Armstrong"),
]


def share(hits, total):
    """With Wilson's 95% interval."""
    p, z = hits / total, 1.96
    middle, half = p + z * z / (2 * total), z * math.sqrt(p * (1 - p) / total + z * z / (4 * total * total))
    low, high = (abs(middle + sign * half) / (1 + z * z / total) for sign in (-1, 1))
    return f"{hits}/{total} ({low:.0%} to {high:.0%})"


async def measure(model, shots, questions):
    """A reply is right if the answer stands anywhere in its text, outside the calls, even if it is cut short."""
    called, right = set(), 0

    async def pattern(run, task):
        watched = partial(toolformer, examples=shots, tuned=True, options=Options(temperature=0, max_tokens=64))
        try:
            return await watched(run.scope(budget=Budget(steps=3)), task)
        finally:
            if run.calls:
                called.add(run.id)

    agent = Agent(model, tools=[calculator], pattern=pattern, journal=":memory:")
    for question, answer in questions:
        text = re.sub(r"(?<=\d),(?=\d{3})", "", (await agent.run(question)).value or "")
        right += bool(re.search(rf"(?<![\w.-])({answer})(?!\w|\.\d*[1-9])", text, re.IGNORECASE))
    return f"{share(len(called), len(questions))} | {share(right, len(questions))}"


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--texts", type=int, default=180)
    parser.add_argument("--questions", type=int, default=24)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    data, tuned, base = given.folder / "data.jsonl", given.folder / "tuned", LocalModel(given.model)

    def say(text):
        print(f"[{time.process_time():4.0f} CPU s] {text}", flush=True)

    corpus = problems(TRAINING, given.texts, seed=0)
    if not data.exists():
        texts = [problem[:2] for problem in corpus]
        made = await annotate(base, texts, tools=[calculator], examples=SHOTS, where=r"\d", samples=3, threshold=0.5)
        exact = sum(one.result == str(p[2]) for example, p in zip(made, corpus, strict=True) for one in example.kept)
        tried = sum(len(example.tried) for example in made)
        say(f"{len(made)} texts, {tried} distinct calls ran, {export(made, data)} kept, {exact} of them exactly right")
    if not tuned.exists():
        losses = tune(given.model, data, tuned)
        say(f"{len(losses)} steps, loss from {losses[0]:.2f} to {losses[-1]:.2f}")
    known = {problem[0] for problem in corpus}
    fresh = [problem for problem in problems(TRAINING, 2 * given.questions, seed=1) if problem[0] not in known]
    sets = {
        "new numbers": [(question, number) for question, _, number in fresh[: given.questions]],
        "new wordings": [(question, number) for question, _, number in problems(UNSEEN, given.questions, seed=2)],
        "no arithmetic": NO_ARITHMETIC,
    }
    say("model | questions | made a call | right")
    for name, model, shots in (("tuned", LocalModel(tuned), ()), ("base", base, ()), ("base, 4 shots", base, SHOTS)):
        for kind, questions in sets.items():
            say(f"{name} | {kind} | {await measure(model, shots, questions)}")


if __name__ == "__main__":
    asyncio.run(main())
