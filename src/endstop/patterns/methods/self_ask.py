"""Self-ask (Press et al., 2022): the model asks itself follow-up questions, and each is answered before the next."""

from dataclasses import dataclass
from functools import partial

from endstop.core.codec import Json, as_text, jsonable
from endstop.core.errors import UsageError, suggestion
from endstop.core.model import DEFAULT_OPTIONS, Options
from endstop.core.reply_parsing import labelled
from endstop.kernel.run import Pattern, Run
from endstop.patterns.graph_notes import new_graph
from endstop.patterns.methods.prompting import direct
from endstop.patterns.prompts import Prompts, Wording, aside, at_least, check_patterns, conclude
from endstop.patterns.typed_replies import FINAL_ANSWER, Scalar, answer_text, ask_final_answer, ask_form, stated_answer

_STATE = "Question: {task}\n{so_far}\n"
PROMPTS = Prompts(
    examples="",  # a small model copies an example's answer, so there are none unless the user gives some
    next=(
        "{examples}" + _STATE + 'Reply as JSON: {"working": "each step with its figures and its result", '
        '"final_answer": the answer alone, or null if you lack a fact, '
        '"follow_up": null, or one question that asks for that fact}'
    ),
    follow_up=_STATE + "Answer only this follow-up, in a sentence or two: {question}",
    final=_STATE + 'Give the final answer alone. Reply as JSON: {"answer": "..."}',
)


@dataclass(frozen=True)
class Move:
    working: str
    final_answer: Scalar | None
    follow_up: str | None


async def self_ask(
    run: Run,
    task: str,
    *,
    search: str | None = None,
    pattern: Pattern = direct,
    follow_ups: int = 5,
    options: Options = DEFAULT_OPTIONS,
    prompts: Wording = None,
) -> Json:
    """Answer a task through follow-up questions.

    Follow-ups go to the tool named `search`, as its first argument, or else to `pattern`, with the question.
    """
    at_least(0, follow_ups=follow_ups)
    check_patterns(pattern=pattern)
    say, argument = PROMPTS.replaced(prompts), _first_argument(run, search) if search else ""
    graph, so_far, examples = await new_graph(run, "self_ask"), "", say("examples")
    await graph.add(0, [], task)
    asked: list[str] = []
    for number in range(1, follow_ups + 1):
        prompt = say("next", examples=examples and f"{examples}\n\n", task=task, so_far=so_far)
        move = await ask_form(run, prompt, Move, partial(_from_prose, asked), options)
        final, text = answer_text(move.final_answer), answer_text(move.follow_up)
        if final and not (text and final.casefold() in ("unknown", "none", "n/a")):
            return await conclude(run, task, final)
        if not text or text in asked:
            break
        asked.append(text)
        if search:
            result = await run.call(search, **{argument: text})
            found, is_known = result.text, result.ok
        else:
            prompt = say("follow_up", task=task, so_far=so_far, question=text)
            found, is_known = as_text(jsonable(await pattern(aside(run), prompt))), True
        if is_known:
            run.offer(found)  # the last hop's answer is often the question's
        await graph.add(number, [number - 1], text, answer=found, status="answered" if is_known else "failed")
        so_far += f"Follow up: {text}\nIntermediate answer: {' '.join(found.split())}\n"
    return await conclude(run, task, await ask_final_answer(run, say("final", task=task, so_far=so_far), options))


def _from_prose(asked: list[str], reply: str) -> Move | None:
    """Read a reply that is not JSON.

    The paper's own format. What follows a new question is the model's guess at its answer, and is dropped.
    """
    questions = (value.partition("\n")[0] for value in labelled(reply, "follow[ -]?up(?: question)?"))
    if question := next((each for each in questions if each not in asked), None):
        return Move("", None, question)
    return Move("", final, None) if (final := stated_answer(reply, FINAL_ANSWER)) else None


def _first_argument(run: Run, tool: str) -> str:
    specs = {spec.name: spec for spec in run.tools}
    if tool not in specs:
        raise UsageError(f"`search` names {tool!r}, which is no tool in this scope. {suggestion(tool, specs)}")
    if not (arguments := specs[tool].parameters.get("properties")):
        raise UsageError(f"The tool {tool!r} takes no argument. `search` needs one that takes a question.")
    return str(next(iter(arguments)))
