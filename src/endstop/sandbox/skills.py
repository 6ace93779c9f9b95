"""A skill is a function that once did its job, with what must hold before and after it. Here it is only parsed."""

import ast
import builtins
from collections.abc import Callable, Collection, Iterable
from dataclasses import KW_ONLY, dataclass
from textwrap import indent
from typing import Any

from endstop.core.codec import Json, digest
from endstop.sandbox.backend import MAX_CODE_CHARS
from endstop.sandbox.execution import Sandbox

Simulation = Callable[[Json], Iterable[Callable[..., Any]]]  # from a state, the tools of a copy of the world in it

_CHECKED = """
def {name}():
{code}
    before = {observe}()
    if not ({pre}):
        raise ValueError({unmet!r})
    try:
        result = {name}()
    except PermissionError:
        raise
    except (Exception, SystemExit) as error:
        raise RuntimeError("The skill {name} failed: " + str(error))
    after = {observe}()
    try:
        met = {post}
    except Exception:
        met = False
    if not met:
        raise RuntimeError({broken!r})
    return result
"""


@dataclass(frozen=True)
class Skill:
    """A stored function. `code` defines the function `name`, which takes no arguments.

    `pre` is an expression over the state `before`, and `post` over that and `after`. `tests` are states from which
    the skill has worked, and `uses` the skills that it calls. `failures` counts those since its last success.
    `retired` is why this version is no longer in use.
    """

    name: str
    description: str
    code: str
    _: KW_ONLY
    pre: str = "True"
    post: str = "True"
    tests: tuple[Json, ...] = ()
    uses: tuple[str, ...] = ()
    version: int = 0
    successes: int = 0
    failures: int = 0
    last_used: float = 0.0
    retired: str = ""

    def checked(self, observe: str) -> str:
        """Its source, with the conditions checked on each call. `observe` is the function that gives the state."""
        return _CHECKED.format(
            name=self.name,
            code=indent(self.code, "    "),
            observe=observe,
            pre=self.pre,
            post=self.post,
            unmet=f"The skill {self.name} cannot start: it needs {self.pre}",
            broken=f"The skill {self.name} failed: it did not bring about {self.post}",
        )

    @property
    def shape(self) -> str:
        """A fingerprint of the code that leaves out its own name, its docstrings and its layout."""
        tree = parse(self.code)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                node.body = node.body[1:] if ast.get_docstring(node) is not None else node.body
                node.name = "" if node.name == self.name else node.name
        return digest(ast.dump(tree))

    def failed_test(self, needed: Iterable["Skill"], sandbox: Sandbox, simulate: Simulation, observe: str) -> str:
        """The error from the first of its tests that fails in a simulation, or nothing. `needed` are those it calls."""
        program = "".join(skill.checked(observe) for skill in (*needed, self)) + f"\n{self.name}()"
        for state in self.tests:
            if error := sandbox.evaluate(program, simulate(state)).error:
                return f"From the state {state}: {error.splitlines()[-1]}"
        return ""


def parse(code: str) -> ast.Module:
    """Parse a skill's code. Raises `ValueError` with what a model needs to mend the text."""
    if len(code) > MAX_CODE_CHARS:
        raise ValueError(f"The program has {len(code)} characters, and the limit is {MAX_CODE_CHARS}.")
    try:
        return ast.parse(code)
    except SyntaxError as error:
        raise ValueError(f"SyntaxError: {error.msg}, in line {error.lineno}: {(error.text or '').strip()}") from None
    except (RecursionError, MemoryError):
        raise ValueError("The program is nested too deep.") from None


def _source(tree: ast.AST) -> str:
    try:
        return ast.unparse(tree)
    except RecursionError:
        raise ValueError("The program is nested too deep.") from None


def condition(text: str) -> str:
    """One expression, on one line."""
    match parse(text.strip()).body:
        case [ast.Expr(value)]:
            return _source(value)
    raise ValueError(f"A condition must be one Python expression, unlike {text!r}.")


def definition(code: str, taken: Collection[str]) -> tuple[str, str]:
    """The name of the last function, and the code less whatever would act when it is loaded."""
    tree = parse(code)
    tree.body = [statement for statement in tree.body if _is_inert(statement)]
    functions = [statement for statement in tree.body if isinstance(statement, ast.FunctionDef)]
    if not functions:
        raise ValueError("Expected a function, and found none.")
    if any(
        isinstance(node, ast.Global) or (isinstance(node, ast.alias) and node.name == "*") for node in ast.walk(tree)
    ):
        raise ValueError("A skill runs inside other programs, so it cannot use `global` or `import *`.")
    name, arguments = functions[-1].name, functions[-1].args
    if len(arguments.posonlyargs + arguments.args) > len(arguments.defaults) or None in arguments.kw_defaults:
        raise ValueError(f"The last function, {name}, must take no arguments.")
    if name in taken or name in ("before", "after", "result", "met", "error") or hasattr(builtins, name):
        raise ValueError(f"The name {name} is taken. Give the function another.")
    return name, _source(tree)


def _is_inert(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return not any(isinstance(node, ast.Call) for node in ast.walk(statement))
    return isinstance(statement, ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom)


def free_names(code: str) -> list[str]:
    """The names that the code reads and does not define. Some may be skills."""
    nodes = list(ast.walk(parse(code)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    return sorted({node.id for node in nodes if isinstance(node, ast.Name)} - own)
