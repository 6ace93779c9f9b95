"""Self-ask (Press et al., 2022): the model asks itself follow-up questions, and each is answered before the next."""

import re
from dataclasses import replace

from endstop.core.codec import Json, as_text, jsonable
from endstop.core.errors import UsageError, suggestion
from endstop.core.model import DEFAULT_OPTIONS, Options
from endstop.kernel.run import Pattern, Run
from endstop.patterns.prompted import direct
from endstop.patterns.prompts import Prompts, Wording, answer, aside, ask_parsed, at_least, check_patterns, conclude
from endstop.patterns.sketch import sketch

PROMPTS = Prompts(
    examples=(
        "Question: Which river runs through the capital of Hungary?\n"
        "Follow up: What is the capital of Hungary?\nIntermediate answer: Budapest\n"
        "Follow up: Which river runs through Budapest?\nIntermediate answer: The Danube\n"
        "So the final answer is: The Danube\n\n"
        "Question: How many legs has a spider?\nSo the final answer is: 8"
    ),
    next=(
        "{examples}\n\nWrite the next line below in the same way. If a follow-up question is needed, "
        'write "Follow up:" and one question. If not, write "So the final answer is:" and the answer.\n\n'
        "Question: {task}\n{so_far}"
    ),
    final="Question: {task}\n{so_far}\nGive the final answer alone.",
)

_FOUND = "Intermediate answer:"
_MOVE = re.compile(r"follow[ -]?up:[*\s]*(?P<ask>\S[^\n]*)|final answer(?: is:?|:)[*\s]*(?P<end>[^\s:].*)", re.I | re.S)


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
    """Follow-ups go to the tool named `search`, as its first argument, or else to `pattern`."""
    at_least(0, follow_ups=follow_ups)
    check_patterns(pattern=pattern)
    say, argument = PROMPTS.replaced(prompts), _first_argument(run, search) if search else ""
    graph, so_far = await sketch(run, "self_ask"), ""
    await graph.add(0, [], task)
    for number in range(1, follow_ups + 1):
        prompt = say("next", examples=say("examples"), task=task, so_far=so_far)
        # The stop keeps the model from answering its own question.
        move = await ask_parsed(run, prompt, _move, options=replace(options, stop=(*options.stop, _FOUND)))
        if move["end"]:
            return await conclude(run, task, move["end"].strip())
        question = move["ask"].strip()
        if search:
            result = await run.call(search, **{argument: question})
            found, is_known = result.text, result.ok
        else:
            found, is_known = as_text(jsonable(await pattern(aside(run), question))), True
        if is_known:
            run.offer(found)  # the last hop's answer is often the question's
        await graph.add(number, [number - 1], question, answer=found, status="answered" if is_known else "failed")
        so_far += f"Follow up: {question}\n{_FOUND} {' '.join(found.split())}\n"
    return await answer(run, say("final", task=task, so_far=so_far), options=options)


def _move(text: str) -> re.Match[str]:
    if not (found := _MOVE.search(text)):
        raise ValueError('Begin with "Follow up:" or with "So the final answer is:".')
    return found


def _first_argument(run: Run, tool: str) -> str:
    specs = {spec.name: spec for spec in run.tools}
    if tool not in specs:
        raise UsageError(f"`search` names {tool!r}, which is no tool in this scope. {suggestion(tool, specs)}")
    if not (arguments := specs[tool].parameters.get("properties")):
        raise UsageError(f"The tool {tool!r} takes no argument. `search` needs one that takes a question.")
    return str(next(iter(arguments)))
