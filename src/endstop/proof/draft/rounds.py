"""The loop: a model writes the file, and what the loader and the solver find goes back to it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from endstop.core.budget import Budget
from endstop.core.codec import restore
from endstop.core.errors import UsageError, suggestion
from endstop.core.messages import assistant, correction
from endstop.core.model import Model, Options
from endstop.core.outcome import Outcome, Why
from endstop.journal import Journal
from endstop.kernel.run import Run
from endstop.memory.documents import Sentence, printable, read_sentences
from endstop.proof.claims.verdicts import check_seconds
from endstop.proof.draft.guides import EXAMPLES, opening
from endstop.proof.draft.review import Review, review
from endstop.runtime.agent import Agent
from endstop.runtime.engine.session import Observer
from endstop.runtime.threads import blocking

SHOWN_PROBLEMS = 10


@dataclass(frozen=True)
class Draft:
    """A drafted policy or rulebook.

    `text` is the file, marked as a draft, or empty if the model wrote none. `outcome` is that of the run. No `problems`
    means that it loads, passes the checks and cites its sentences, and not that it is faithful.
    """

    text: str
    problems: tuple[str, ...]
    notes: tuple[str, ...]
    uncited: tuple[str, ...]
    outcome: Outcome[Any]


async def draft(
    document: str | os.PathLike[str],
    model: Model | str,
    *,
    kind: Literal["policy", "rulebook"] = "policy",
    rounds: int = 4,
    max_tokens: int | None = None,
    seconds: float = 20,
    budget: Budget | None = None,
    journal: Journal | None = None,
    on_event: Observer | None = None,
) -> Draft:
    """Have a model draft a policy or a rulebook from a document.

    Each round is one model call of up to `max_tokens`, and a check of up to `seconds`.
    """
    check_seconds(seconds)
    if kind not in EXAMPLES:
        raise UsageError(f"A draft cannot be a {kind!r}. {suggestion(str(kind), EXAMPLES)}")
    if rounds < 1 or (max_tokens is not None and max_tokens < 1):
        raise UsageError(f"Rounds and max_tokens count from 1, and are {rounds} and {max_tokens}.")
    sentences = read_sentences(path := Path(document))
    agent: Agent[Review] = Agent(
        model,
        pattern=partial(_rounds, kind=kind, rounds=rounds, options=Options(max_tokens=max_tokens), seconds=seconds),
        budget=budget or Budget(steps=rounds),
        journal=journal,
        name="draft",
    )
    numbered = "\n".join(f"[{number}] {sentence.text}" for number, sentence in enumerate(sentences, 1))
    outcome = await agent.run(numbered, on_event=on_event)
    stopped = () if outcome.why is Why.DONE else (f"The run stopped as {outcome.why}. {outcome.detail}".strip(),)
    if (best := outcome.value) is None:
        return Draft("", stopped or ("The model wrote nothing.",), (), (), outcome)
    cited = {number for numbers in best.citations for number in numbers}
    uncited = tuple(_quoted(sentences, number) for number in range(1, len(sentences) + 1) if number not in cited)
    found = Draft("", (*best.problems, *stopped), best.notes, uncited, outcome)
    origin = f"The model {model if isinstance(model, str) else model.name} wrote it from {path.name}"
    return replace(found, text=_file(found, best, sentences, origin))


draft_sync = blocking(draft)


async def _rounds(run: Run, task: str, *, kind: str, rounds: int, options: Options, seconds: float) -> Review | None:
    messages = first = opening(kind, task)
    best: Review | None = None
    claimed: list[tuple[str, str]] = []
    for _ in range(rounds):
        reply = await run.ask(messages, options=options)
        if not reply.text.strip():
            messages += [correction("The reply held no file. Reply with the whole YAML file.")]
            continue
        found = restore(Review, await run.step("review", review, reply.text, kind, task.count("\n") + 1, seconds))
        if reply.problem:  # a file that was cut short may still load, without its last rules
            found = replace(found, loads=False, problems=(f"{reply.problem} The file is incomplete.",))
        claimed += found.claims.items()
        if changed := sorted({name for name, text in claimed if found.loads and found.claims.get(name) != text}):
            found = replace(found, notes=(*found.notes, f"The model changed or dropped: {', '.join(changed)}."))
        if best is None or (not found.loads, len(found.problems)) <= (not best.loads, len(best.problems)):
            run.offer(best := found)
        if not found.problems:
            break
        # Only the latest attempt is shown, so the prompt does not grow. One that was cut would be copied as if whole.
        shown = [] if reply.problem else [assistant(reply.text)]
        listed = "\n".join(found.problems[:SHOWN_PROBLEMS])
        messages = first + [*shown, correction(f"{listed}\nReply with the whole file, mended.")]
    return best


def _quoted(sentences: Sequence[Sentence], number: int) -> str:
    """The words come from the document, so a model cannot misquote it."""
    return f"[{number}] {sentences[number - 1].place}: {sentences[number - 1].text}"


def _comments(title: str, items: Sequence[str]) -> list[str]:
    lines = [f"#   {printable(line)}" for item in items for line in item.split("\n")]
    return ["", f"# {title}", *lines] if items else []


def _file(found: Draft, best: Review, sentences: Sequence[Sentence], origin: str) -> str:
    lines = [
        f"# DRAFT FOR REVIEW. {printable(origin)}.",
        "# Read each rule against its sentence, and the sentences that no rule cites. Then remove this notice.",
    ]
    if found.problems:
        lines.append("# IT HAS PROBLEMS, which are listed at the end.")
    for line, numbers in zip(best.source.split("\n"), best.citations, strict=False):
        indent = " " * (len(line) - len(line.lstrip()))
        lines += [*(f"{indent}# {_quoted(sentences, number)}" for number in numbers), line]
    lines += _comments("Problems (their line numbers do not count the comments added here):", found.problems)
    lines += _comments("Notes:", found.notes)
    lines += _comments("Sentences that no rule cites:", found.uncited)
    return "\n".join(lines) + "\n"
