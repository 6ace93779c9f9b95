"""Code actions (Wang et al., 2024): the model calls tools by writing programs, and reads what they print.

A model also quotes code in an answer, as a recap or as advice. So a program that could write runs only when the reply
holds nothing else. Otherwise the model is asked to send the block alone, or to answer without it.
"""

import re
from textwrap import dedent

from endstop.core.codec import Json
from endstop.core.messages import correction
from endstop.core.model import DEFAULT_OPTIONS, Options
from endstop.kernel.run import Run
from endstop.patterns.graph_notes import new_graph
from endstop.patterns.programs import from_program, python_blocks, record_program, signatures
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
            code = "" if reply.problem else _program(run, reply.text, programs, was_asked=problem == _REPEATED)
            problem = reply.problem
        except ValueError as error:
            code, problem = "", str(error)
        failures = failures + 1 if problem else 0
        if problem:
            messages += [correction(f"{problem} Nothing was run.")]
        elif code:
            done = await box.execute(run, code)
            await record_program(graph, len(programs), code, done)
            programs.append(code)
            messages += [from_program(say("result", output=done.text))]
        elif objection := (checked := await run.finish(reply.text.strip())).objection:
            messages += [correction(f"That answer was not accepted. {objection}")]
        else:
            return checked.value
    raise BadReply(f"The model gave no usable reply in {TRIES} tries. The last time: {problem}")


def _program(run: Run, reply: str, earlier: list[str], *, was_asked: bool) -> str:
    """The code that a reply asks to have run, if any. Raises `ValueError` if that is not clear."""
    blocks = python_blocks(reply)
    code = "\n".join(dedent(block.code) for block in blocks)
    names = set(re.findall(r"\w+", code))
    if not any(function_name(spec.name) in names and may_write(run, spec.name) for spec in run.tools):
        return code
    lines = enumerate(reply.split("\n"))
    has_prose = any(line.strip() and not any(at in block.lines for block in blocks) for at, line in lines)
    if code in earlier and any(call.wrote for call in run.calls) and (has_prose or not was_asked):
        raise ValueError(_REPEATED)
    if has_prose:
        raise ValueError(_UNCLEAR)
    return code
