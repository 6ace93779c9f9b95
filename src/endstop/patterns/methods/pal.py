"""PAL (Gao et al., 2023): the model writes a program that works the answer out, and mends it from its error traces."""

import ast
from collections.abc import Sequence

from endstop.core.codec import Json
from endstop.core.messages import assistant, user
from endstop.core.model import DEFAULT_OPTIONS, Options
from endstop.core.outcome import Stop, Why
from endstop.core.transcript import Transcript
from endstop.kernel.run import Run
from endstop.patterns.graph_notes import new_graph
from endstop.patterns.programs import from_program, program_in, record_program
from endstop.patterns.prompts import Prompts, Wording, aside, ask_text, at_least, conclude
from endstop.sandbox.execution import Execution, Sandbox, importable
from endstop.sandbox.skills import parse

PROMPTS = Prompts(
    program="{task}\n\nWrite a Python function `solution()` that returns the answer. Reply with the code alone.",
    modules=" It can import only {modules}.",
    repair="That program failed:\n{error}\n\nWrite the whole program again, mended.",
)
SHOTS = (
    (
        "A baker makes 14 trays of 6 rolls and sells 50. How many are left?",
        "def solution():\n    made = 14 * 6\n    sold = 50\n    return made - sold",
    ),
)

# Checked inside the program, since outside it NaN is only the text "NaN". It uses no name that code could have rebound.
_FINITE = "assert answer == answer and answer not in (1e999, -1e999), f'The answer is {answer}, which is not finite.'"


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
    say, box, graph = PROMPTS.replaced(prompts), sandbox or Sandbox(), await new_graph(run, "programs")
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
        await record_program(graph, number, code, done)
        if done.ok:
            run.offer(found)
            return await conclude(run, task, found)
        # Only now, since a small model that is first shown the modules imports them all.
        repair = say("repair", error=done.text) + say("modules", modules=importable(box))
        messages += [assistant(reply), from_program(repair)]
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
