"""Self-refine (Madaan et al., 2023): one model drafts, gives itself feedback, and revises, until it has no more."""

from dataclasses import dataclass

from endstop.core.codec import Json, as_text, jsonable
from endstop.core.messages import assistant, user
from endstop.core.model import DEFAULT_OPTIONS, Options
from endstop.kernel.run import Pattern, Run
from endstop.patterns.graph_notes import new_graph
from endstop.patterns.methods.prompting import direct
from endstop.patterns.prompts import Prompts, Wording, answer, ask_typed, at_least, check_patterns, conclude

PROMPTS = Prompts(
    feedback=(
        "Task: {task}\n\nAnswer: {answer}\n\nGive feedback on this answer. Point to each part that is wrong or weak, "
        'and say how to mend it. Reply as JSON: {"feedback": "...", "needs_change": true or false}'
    ),
    refine="Feedback on that answer: {feedback}\n\nGive the improved answer alone, in full.",
)


@dataclass(frozen=True)
class Feedback:
    feedback: str
    needs_change: bool


async def self_refine(
    run: Run,
    task: str,
    *,
    pattern: Pattern = direct,
    rounds: int = 3,
    options: Options = DEFAULT_OPTIONS,
    prompts: Wording = None,
) -> Json:
    """Draft an answer, and revise it on the model's own feedback.

    `pattern` writes the first draft. Each revision sees every earlier draft with its feedback.
    """
    at_least(0, rounds=rounds)
    check_patterns(pattern=pattern)
    say, graph = PROMPTS.replaced(prompts), await new_graph(run, "self_refine")
    draft, history = jsonable(await pattern(run, task)), run.prompt(task)
    run.offer(draft)
    await graph.add(0, [], as_text(draft))
    for number in range(rounds):
        review = await ask_typed(run, say("feedback", task=task, answer=draft), Feedback, options=options)
        status = "revised" if review.needs_change else "chosen"
        await graph.update(number, status=status, feedback=review.feedback)
        if not review.needs_change:
            break
        history += [
            assistant(as_text(draft) or "(no answer)"),
            user(say("refine", task=task, feedback=review.feedback)),
        ]
        earlier, draft = draft, await answer(run, history, options=options)
        run.offer(draft)
        await graph.add(number + 1, [number], as_text(draft))
        if draft == earlier:
            break
    return await conclude(run, task, draft)
