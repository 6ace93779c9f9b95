"""The patterns that differ only in their prompt: direct, few-shot, chain of thought and plan-and-solve.

Few-shot is from Brown et al. (2020), and with worked examples from Wei et al. (2022). Chain of thought (Kojima et al.,
2022) and plan-and-solve (Wang et al., 2023) take two calls: one for the reasoning, and one that draws the answer out.
"""

from collections.abc import Sequence
from functools import partial

from endstop.core.codec import Json, as_text, jsonable
from endstop.core.errors import UsageError
from endstop.core.messages import Message, assistant, user
from endstop.core.model import DEFAULT_OPTIONS, Options
from endstop.core.transcript import Transcript
from endstop.kernel.run import Run
from endstop.patterns.prompts import Prompts, Wording, answer, conclude, said, working
from endstop.patterns.typed_replies import ask_final_answer

Examples = Sequence[tuple[str, object]]

PROMPTS = Prompts(
    question="{task}",
    think="{task}\n\nLet's think step by step.",
    plan=(
        "{task}\n\nFirst understand the problem, note what is given, and devise a plan. "
        "Then carry the plan out step by step, working out each intermediate result."
    ),
    extract="So what is the final answer? Give it alone, with no explanation.{form}",
)
_FORM = ' Reply as JSON: {"answer": "..."}'


async def _prompted(
    run: Run,
    task: str,
    *,
    reasoning: str | None = None,
    examples: Examples = (),
    options: Options = DEFAULT_OPTIONS,
    prompts: Wording = None,
) -> Json:
    """Answer a task with one prompt.

    `reasoning` names the prompt that asks for it, if any. `examples` are pairs of a task and the reply to it.
    """
    say = PROMPTS.replaced(prompts)
    wording = partial(say, reasoning or "question")
    shown: list[Message] = []
    for example in examples:
        if not isinstance(example, tuple | list) or len(example) != 2:
            raise UsageError(f"An example is a pair of a task and its reply, not {example!r}.")
        shown += [user(wording(task=example[0])), assistant(as_text(jsonable(example[1])))]
    messages = _with(shown, run.prompt(wording(task=task)))
    if not reasoning:
        return await answer(run, messages, options=options)
    # Reasoning that was cut short is neither run nor given as the answer, so it still serves.
    thought = await run.ask(_with(shown, working(run, wording(task=task))), options=options)
    if not thought.problem:
        run.offer(thought.text)
    messages += [said(thought), user(say("extract", task=task, form="" if run.output else _FORM))]
    if run.output:
        return await answer(run, messages, options=options)
    return await conclude(run, task, await ask_final_answer(run, messages, options))


def _with(examples: list[Message], messages: Transcript) -> Transcript:
    """The prompt with the examples in it.

    Examples go right after the instructions, where a provider's prefix cache keeps them from task to task.
    """
    head = int(messages[0].role == "system")
    return Transcript([*messages[:head], *examples, *messages[head:]]) if examples else messages


async def few_shot(
    run: Run, task: str, *, examples: Examples, options: Options = DEFAULT_OPTIONS, prompts: Wording = None
) -> Json:
    return await _prompted(run, task, examples=examples, options=options, prompts=prompts)


async def direct(
    run: Run, task: str, *, examples: Examples = (), options: Options = DEFAULT_OPTIONS, prompts: Wording = None
) -> Json:
    return await _prompted(run, task, examples=examples, options=options, prompts=prompts)


async def chain_of_thought(
    run: Run, task: str, *, examples: Examples = (), options: Options = DEFAULT_OPTIONS, prompts: Wording = None
) -> Json:
    return await _prompted(run, task, reasoning="think", examples=examples, options=options, prompts=prompts)


async def plan_and_solve(
    run: Run, task: str, *, examples: Examples = (), options: Options = DEFAULT_OPTIONS, prompts: Wording = None
) -> Json:
    return await _prompted(run, task, reasoning="plan", examples=examples, options=options, prompts=prompts)
