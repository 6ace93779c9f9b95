"""Code actions (Wang et al., 2024): the model calls tools by writing programs, and reads what they print.

A model also quotes code in an answer, as a recap or as advice. So a program that could write runs only when the reply
holds nothing else. Otherwise the model is asked to send the block alone, or to answer without it.
"""

import re
from textwrap import dedent

from endstop.core.codec import Json
from endstop.core.messages import correction
from endstop.core.model import DEFAULT_OPTIONS, Options
from endstop.core.reply_parsing import code_blocks
from endstop.kernel.run import Run
from endstop.patterns.graph_notes import new_graph
from endstop.patterns.programs import from_program, prose_lines, python_blocks, record_program, signatures
from endstop.patterns.prompts import TRIES, BadReply, Prompts, Wording, may_write, said
from endstop.sandbox.execution import Sandbox, function_name, importable

PROMPTS = Prompts(
    act="You act by writing Python. I run it, and show you what it printed. Each program starts afresh, with no files "
    "and no network, and can import only {modules}. These functions are already defined:\n{functions}\n\n"
    "Task: {task}\n\nTo call a function, reply with one ```python block and nothing else, and print what you need to "
    "see. Once you have the answer, reply with it and with no code.",
    result="Output:\n{output}",
)

_UNCLEAR = (
    "That code would change something, and you may only be quoting it. To run it now, send the block alone. "
    "To answer, leave it out, or fence it as ```text."
)
_REPEATED = (
    "That program has already run. Only if its changes must be made once more, send the block alone again. "
    "To answer, leave it out."
)


async def code_actions(
    run: Run, task: str, *, sandbox: Sandbox | None = None, options: Options = DEFAULT_OPTIONS, prompts: Wording = None
) -> Json:
    """The model writes a program and reads its output in turn, until it gives an answer that is accepted."""
    say, box, graph = PROMPTS.replaced(prompts), sandbox or Sandbox(), await new_graph(run, "programs")
    messages = run.prompt(say("act", task=task, functions=signatures(run.tools), modules=importable(box)))
    programs: list[str] = []
    failures, problem = 0, ""
    while failures < TRIES:
        reply = await run.ask(messages, options=options)
        messages += [said(reply)]
        try:
            whole = "" if reply.problem else reply.text
            code, is_alone = _program(run, whole, programs, was_asked=problem == _REPEATED)
            problem = reply.problem
        except ValueError as error:
            problem = str(error)
        failures = failures + 1 if problem else 0
        if problem:
            messages += [correction(f"{problem} Nothing was run.")]
        elif code:
            done = await box.execute(run if is_alone else run.scope(read_only=True), code)  # eval can hide a name
            await record_program(graph, len(programs), code, done)
            programs.append(code)
            messages += [from_program(say("result", output=done.text))]
        elif objection := (checked := await run.finish(reply.text.strip())).objection:
            messages += [correction(f"That answer was not accepted. {objection}")]
        else:
            return checked.value
    raise BadReply(f"The model gave no usable reply in {TRIES} tries. The last time: {problem}")


def _program(run: Run, reply: str, earlier: list[str], *, was_asked: bool) -> tuple[str, bool]:
    """The code that a reply asks to have run, if any, and whether it stands alone. Raises `ValueError` if in doubt."""
    blocks = python_blocks(reply) or [each for each in code_blocks(reply) if each.language in ("", "tool_code")]
    code, is_alone = "\n".join(dedent(block.code) for block in blocks), not prose_lines(reply, blocks)
    names = set(re.findall(r"\w+", code))
    named = [spec.name for spec in run.tools if function_name(spec.name) in names]
    if not python_blocks(reply):
        if named and is_alone:
            raise ValueError("To run that code, fence it as ```python. To give it as your answer, fence it as ```text.")
        return "", is_alone
    if any(may_write(run, name) for name in named):
        if code in earlier and any(call.wrote for call in run.calls) and not (is_alone and was_asked):
            raise ValueError(_REPEATED)
        if not is_alone:
            raise ValueError(_UNCLEAR)
    return code, is_alone
