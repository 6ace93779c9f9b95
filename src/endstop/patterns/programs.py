"""Patterns in which the model writes Python, and a sandbox runs it.

PAL (Gao et al., 2023) has a program work the answer out. With code actions (Wang et al., 2024), a program is how the
model calls tools. Both show the model its error traces, and record each program in the graph `programs`.
"""

import ast
import re
from collections.abc import Iterable, Sequence
from textwrap import dedent

from endstop.core.codec import Json
from endstop.core.messages import Message, Text, assistant, correction, user
from endstop.core.model import DEFAULT_OPTIONS, Options, ToolSpec
from endstop.core.outcome import Stop, Why
from endstop.core.transcript import Transcript
from endstop.kernel.run import Run
from endstop.patterns.prompts import Prompts, Wording, aside, ask_text, at_least, conclude, said
from endstop.sandbox.execution import Execution, Sandbox, function_name
from endstop.sandbox.skills import parse

PAL_PROMPTS = Prompts(
    program="{task}\n\nWrite a Python function `solution()` that returns the answer. Reply with the code alone.",
    repair="That program failed:\n{error}\n\nWrite the whole program again, mended.",
)
ACTION_PROMPTS = Prompts(
    act="You act by writing Python in a ```python block. I run it, and show you what it printed. Each program starts "
    "afresh, with no files and no network. These functions are defined:\n{functions}\n"
    "When you have the answer, reply with it and with no code.\n\nTask: {task}",
    result="Output:\n{output}",
)
SHOTS = (
    (
        "A baker makes 14 trays of 6 rolls and sells 50. How many are left?",
        "def solution():\n    made = 14 * 6\n    sold = 50\n    return made - sold",
    ),
)

_BLOCK = re.compile(r"^[ \t]*```([^\n`]*)\n(.*?)(?:^[ \t]*```|```[ \t]*$|(\Z))", re.DOTALL | re.MULTILINE)
_PYTHON = ("python", "python3", "py")
# Checked inside the program, since outside it NaN is only the text "NaN". It uses no name that code could have rebound.
_FINITE = "assert answer == answer and answer not in (1e999, -1e999), f'The answer is {answer}, which is not finite.'"
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "array": "list", "object": "dict"}


def blocks(text: str, languages: Sequence[str] = _PYTHON) -> list[str]:
    """The code in each fenced block. One that is never closed may be half a program, so it raises `ValueError`."""
    found = [block for block in _BLOCK.finditer(text) if block[1].strip().lower() in languages]
    if any(block[3] is not None for block in found):
        raise ValueError("The block of code has no closing ```.")
    return [dedent(block[2]).strip("\n") for block in found]


def program_in(text: str) -> str:
    """The first block of a reply that was asked for code alone, or else all of it."""
    return next(iter(blocks(text, _PYTHON) or blocks(text, [""])), text)


def signatures(tools: Iterable[ToolSpec]) -> str:
    lines = []
    for spec in tools:
        parameters, required = [], spec.parameters.get("required", ())
        for name, schema in spec.parameters.get("properties", {}).items():
            known = schema if isinstance(schema, dict) else {}
            kind = " | ".join(map(repr, known.get("enum", ()))) or _TYPES.get(str(known.get("type")), "object")
            parameters.append(f"{name}: {kind}" + ("" if name in required else f" = {known.get('default')!r}"))
        lines.append(f"{function_name(spec.name)}({', '.join(parameters)})  # {' '.join(spec.description.split())}")
    return "\n".join(lines) or "(none)"


def from_program(text: str) -> Message:
    """What a program gave may hold a tool's words, so it is not trusted."""
    return Message("user", (Text(text, source="program", trusted=False),))


async def _record(run: Run, name: str, number: int, code: str, done: Execution) -> None:
    node = {"id": f"{name}.{number}", "parents": [f"{name}.{number - 1}"] if number else [], "label": code}
    await run.note("programs", node | {"status": "passed" if done.ok else "failed", "result": done.text})


async def new_series(run: Run) -> str:
    """A name that no other use of these patterns in the run has, in parallel branches too."""
    return f"{int(await run.random() * 2**32):08x}"


async def pal(
    run: Run,
    task: str,
    *,
    sandbox: Sandbox | None = None,
    repairs: int = 2,
    tests: str = "",
    examples: Sequence[tuple[str, str]] = SHOTS,
    options: Options = DEFAULT_OPTIONS,
    prompts: Wording = None,
) -> Json:
    """The value of a program that has no tools. `tests` is code that runs after it, and sees that value as `answer`."""
    at_least(0, repairs=repairs)
    say, box, series = PAL_PROMPTS.replaced(prompts), sandbox or Sandbox(), await new_series(run)
    *earlier, asked = (author := aside(run)).prompt(say("program", task=task))
    for question, program in examples:
        earlier += [user(say("program", task=question)), assistant(f"```python\n{program}\n```")]
    messages = Transcript([*earlier, asked])
    for number in range(repairs + 1):
        code = reply = await ask_text(author, messages, options=options)
        try:
            whole = _answering(code := program_in(reply), tests)
        except ValueError as error:
            done = Execution(error=str(error))
        else:
            done = await box.execute(run.scope(tools=[]), whole)
        printed = "" if tests else done.output.strip().rpartition("\n")[2]  # tests see only what is returned
        found = printed if done.value is None else done.value
        if done.ok and found == "":
            done = Execution(error="It gave no answer. Return one from `solution()`.")
        await _record(run, series, number, code, done)
        if done.ok:
            run.offer(found)
            return await conclude(run, task, found)
        messages += [assistant(reply), from_program(say("repair", error=done.text))]
    raise Stop(Why.NO_ANSWER, f"No program worked in {repairs + 1} tries. The last one: {done.error}")


def _answering(code: str, tests: str) -> str:
    """The program, made to end with its answer: `solution()`, or else its last expression, or else `answer`."""
    body = parse(code).body
    assigned = [node for each in body if isinstance(each, ast.Assign | ast.AnnAssign) for node in ast.walk(each)]
    if any(isinstance(each, ast.FunctionDef) and each.name == "solution" for each in body):
        code += "\nanswer = solution()"
    elif body and isinstance(last := body[-1], ast.Expr):
        lines = code.encode(errors="replace").splitlines(keepends=True)
        start = sum(map(len, lines[: last.lineno - 1])) + last.col_offset
        match value := last.value:
            case ast.Call(ast.Name("print"), [printed]):
                value = printed
        code = f"{b''.join(lines)[:start].decode()}answer = ({ast.get_source_segment(code, value)})"
    elif not any(isinstance(node, ast.Name) and node.id == "answer" for node in assigned):
        code += "\nanswer = None"
    return f"{code}\n{_FINITE}\n{tests}\nanswer"


async def code_actions(
    run: Run, task: str, *, sandbox: Sandbox | None = None, options: Options = DEFAULT_OPTIONS, prompts: Wording = None
) -> Json:
    """The model writes a program and reads its output in turn, until it gives an answer that is accepted."""
    say, box, series = ACTION_PROMPTS.replaced(prompts), sandbox or Sandbox(), await new_series(run)
    messages, number = run.prompt(say("act", task=task, functions=signatures(run.tools))), 0
    while True:
        reply = await run.ask(messages, options=options)
        messages += [said(reply)]
        try:
            problem, code = reply.problem, "\n".join(blocks(reply.text))
        except ValueError as error:
            problem = reply.problem or str(error)
        if problem:
            messages += [correction(f"{problem} Nothing was run. Try again.")]
        elif code:
            done = await box.execute(run, code)
            await _record(run, series, number, code, done)
            messages, number = messages + [from_program(say("result", output=done.text))], number + 1
        elif objection := (checked := await run.finish(reply.text.strip())).objection:
            messages += [correction(f"That answer was not accepted. {objection}")]
        else:
            return checked.value
