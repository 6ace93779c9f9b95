"""Runs a program as part of a run, so that it survives a crash.

Each stretch of the program, up to the next thing that it asks for, is a journalled step. What it asks for is an effect
like any other: a gated call, the clock, a sleep. So a replay needs no interpreter. A resume in mid-program starts a new
process, and feeds it the recorded answers. If it then asks for anything else than it did, it is ended.
"""

import inspect
import json
import keyword
import math
import random
import re
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import KW_ONLY, dataclass
from importlib.util import find_spec
from typing import Any, Literal

from endstop.core.codec import Json, as_text, digest, dumps, jsonable
from endstop.core.errors import ToolError, UsageError, missing_extra, suggestion
from endstop.core.messages import Call
from endstop.core.model import ToolSpec
from endstop.core.results import ToolResult
from endstop.kernel.run import Run
from endstop.sandbox.backend import MAX_CLOCK_READINGS, MAX_CODE_CHARS, Job, Limit, Packet, Process, ended, stopped
from endstop.sandbox.cpython import check_confinement, run_in_cpython
from endstop.sandbox.monty import MODULES, run_in_monty

_BACKENDS = {"monty": run_in_monty, "cpython": run_in_cpython}
_SHOWN = 4000
_NOT_REPEATED = (
    "The program was interrupted, and on a second run it did not ask for the same things, so it was ended. "
    "The calls that it had made stand, and none was repeated."
)


@dataclass(frozen=True)
class Execution:
    """The result of running a program.

    `value` is the last expression's, `error` is a traceback or a reason, and `limit` names one that was reached.
    """

    value: Json = None
    output: str = ""
    error: str = ""
    limit: Limit = ""
    calls: tuple[ToolResult, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.error

    @property
    def text(self) -> str:
        """What a model reads."""
        parts = [self.output.rstrip(), "" if self.value is None else as_text(self.value), self.error]
        if self.error and (made := [result.tool for result in self.calls if result.happened]):
            parts.append(f"Before that, these calls went through, and they stand: {', '.join(made)}.")
        parts += dict.fromkeys(f"[Note: {note}]" for result in self.calls for note in result.notes)
        return "\n".join(map(_shortened, filter(None, parts))) or "(The program printed nothing.)"


def _shortened(text: str) -> str:
    half = _SHOWN // 2
    return text if len(text) <= _SHOWN else f"{text[:half]}\n[{len(text) - _SHOWN} characters cut]\n{text[-half:]}"


@dataclass(frozen=True)
class Sandbox:
    """Runs programs within limits.

    A program gets a new process, `seconds` of CPU time and as many of sleep, `memory_mb`, and `calls` to tools.
    """

    backend: Literal["monty", "cpython"] = "monty"
    _: KW_ONLY
    seconds: float = 5
    memory_mb: int = 256
    calls: int = 100

    def __post_init__(self) -> None:
        if self.backend not in _BACKENDS:
            raise UsageError(f"There is no sandbox {self.backend!r}. {suggestion(str(self.backend), _BACKENDS)}")
        for name, least, most in (("seconds", 0.01, 86_400), ("memory_mb", 32, 1 << 20), ("calls", 0, 100_000)):
            value = getattr(self, name)
            if type(value) not in ((int, float) if name == "seconds" else (int,)) or not least <= value <= most:
                raise UsageError(f"The sandbox's {name} is {value!r}. Give a number from {least} to {most}.")
        if self.backend == "cpython":
            check_confinement()
        elif not find_spec("pydantic_monty"):
            raise missing_extra("sandbox", "Running a model's code")

    async def execute(self, run: Run, code: str) -> Execution:
        """Run `code`, in which each tool of `run` is a function. Its failure is a result, not an exception."""
        tools = {function_name(spec.name): spec for spec in run.tools}
        results: list[ToolResult] = []
        if len(tools) < len(run.tools):
            raise UsageError("Two tools have names that differ only in . - or _, so code cannot tell them apart.")
        with closing(_Program(self, code, tuple(tools), int(await run.random() * 2**53))) as program:
            answer: Packet = {"value": digest(code)}  # the program ignores its first answer, and a replay compares it
            while True:
                asked = program.admit(answer, await run.step("program", program.advance, answer))
                if asked["ask"] == "clock":
                    answer = {"value": (await run.now()).timestamp()}
                elif asked["ask"] == "sleep":
                    await run.sleep(float(asked["seconds"]))
                    answer = {"value": None}
                elif asked["ask"] == "end":
                    return _execution(asked, results)
                elif isinstance(call := _bound(tools, asked), str):
                    answer = {"raise": "TypeError", "text": call}
                else:
                    results.append(await run.call(call))
                    answer = _answer(results[-1])

    def evaluate(self, code: str, functions: Iterable[Callable[..., Any]] = ()) -> Execution:
        """Run `code` outside any run. It calls `functions` directly, with no gate: give it only simulations."""
        known = {function_name(function.__name__): function for function in functions}
        with closing(_Program(self, code, tuple(known), random.SystemRandom().getrandbits(53))) as program:
            answer: Packet = {}
            while (asked := program.admit(answer, program.advance(answer)))["ask"] != "end":
                if asked["ask"] == "call":
                    answer = _called(known, asked)
                elif asked["ask"] == "clock":
                    answer = {"value": time.time()}
                else:
                    time.sleep(float(asked["seconds"]))
                    answer = {"value": None}
            return _execution(asked, [])


class _Program:
    """A running program.

    `advance` runs on a thread, and only live. `admit` runs in the pattern, and on a replay too.
    """

    def __init__(self, sandbox: Sandbox, code: str, functions: tuple[str, ...], seed: int) -> None:
        self._job = Job(code, functions, seed, sandbox.seconds, sandbox.memory_mb, sandbox.calls)
        self._backend = _BACKENDS[sandbox.backend]
        self._process: Process | None = None
        self._history: list[tuple[Packet, str]] = []  # each answer, and the fingerprint of what was asked next
        self._busy, self._closed = threading.Lock(), False
        self._spent = {"call": 0.0, "clock": 0.0, "sleep": 0.0}

    def admit(self, answer: Packet, asked: Packet) -> Packet:
        self._history.append((answer, asked["digest"]))
        self._spent["call" if asked["ask"] == "call" else "clock"] += 1
        self._spent["sleep"] += float(asked["seconds"]) if asked["ask"] == "sleep" else 0
        return asked

    def _within_limits(self, asked: Packet) -> Packet:
        """Hold what a program asks for to the limits.

        Judged inside the step, so that a resume under other limits keeps to what was recorded.
        """
        job, spent, kind = self._job, self._spent, asked["ask"]
        if kind == "end":
            return asked
        output = asked.pop("output")  # journalled once, at the end
        if spent["call"] >= job.calls if kind == "call" else spent["clock"] >= MAX_CLOCK_READINGS:
            return stopped(job, "calls", output)
        if kind == "sleep" and not (_is_number(asked["seconds"]) and asked["seconds"] >= 0):
            return ended(output, error=f"ValueError: a sleep needs seconds from 0, not {asked['seconds']!r}")
        if kind == "sleep" and asked["seconds"] > job.seconds - spent["sleep"]:
            return stopped(job, "time", output)
        return asked

    def advance(self, answer: Packet) -> Packet:
        try:
            with self._busy:
                asked = self._within_limits(self._next(answer))
                return asked | {"digest": digest(asked)}  # taken here, before secrets are scrubbed from the step
        finally:
            if self._closed:
                self.close()

    def _next(self, answer: Packet) -> Packet:
        if self._process:
            return self._process.send(answer)
        if (size := len(self._job.code)) > MAX_CODE_CHARS:
            return ended(error=f"The program has {size} characters, and the limit is {MAX_CODE_CHARS}.")
        self._process = self._backend(self._job)
        asked, answers = next(self._process), [*(given for given, _ in self._history), answer][1:]
        for (_, recorded), given in zip(self._history, answers, strict=True):
            del asked["output"]
            if digest(asked) != recorded:
                return ended(error=_NOT_REPEATED)
            asked = self._process.send(given)
        return asked

    def close(self) -> None:
        """End the program.

        A stretch that was abandoned runs on, within its limits, and then ends the process itself.
        """
        self._closed = True
        if self._busy.acquire(blocking=False):
            try:
                if self._process:
                    self._process.close()
            finally:
                self._busy.release()


def _is_number(value: Json) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _execution(end: Packet, calls: list[ToolResult]) -> Execution:
    return Execution(end["value"], end["output"], end["error"], end["limit"], tuple(calls))


def importable(sandbox: Sandbox) -> str:
    """What a program can import, in words for a model."""
    return ", ".join(MODULES) if sandbox.backend == "monty" else "the standard library"


def function_name(tool: str) -> str:
    """What a program calls a tool."""
    name = re.sub(r"\W|^(?=\d)", "_", tool)
    return f"{name}_" if keyword.iskeyword(name) else name


def _bound(tools: dict[str, ToolSpec], asked: Packet) -> Call | str:
    """The call with its arguments named, or what is wrong with it. The gate checks the rest."""
    name, args, kwargs = asked["name"], asked["args"], asked["kwargs"]
    if name not in tools:
        return f"There is no tool {name!r}."
    names = list(tools[name].parameters.get("properties", ()))
    if len(args) > len(names):
        return f"{name}() takes at most {len(names)} arguments, and was given {len(args)}."
    if twice := [each for each in names[: len(args)] if each in kwargs]:
        return f"{name}() was given {twice[0]!r} twice."
    return Call(tools[name].name, dict(zip(names, args, strict=False)) | kwargs)


def _answer(result: ToolResult) -> Packet:
    if result.ok:
        return {"value": json.loads(dumps(result.value))}  # a number that no float spells out is rounded to one
    return {"raise": "RuntimeError" if result.status == "failed" else "PermissionError", "text": result.text}


def _called(functions: dict[str, Callable[..., Any]], asked: Packet) -> Packet:
    try:
        value = functions[asked["name"]](*asked["args"], **asked["kwargs"])
    except (ToolError, TypeError, ValueError, LookupError) as error:
        return _answer(ToolResult(asked["name"], "failed", reason=str(error)))
    if inspect.iscoroutine(value):
        value.close()
        raise UsageError(f"{asked['name']} is async, and `evaluate` calls only plain functions.")
    return _answer(ToolResult(asked["name"], value=jsonable(value)))
