"""The default back end: pydantic-monty, an interpreter for a subset of Python that has no I/O of its own.

Each program gets a new process. Whatever it asks of the system comes here, and all but the clock is refused.
"""

import os
import random
import signal
import string
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from endstop.core.codec import MAX_DEPTH, Json, as_text, jsonable
from endstop.core.errors import CodecError
from endstop.sandbox.backend import MAX_CLOCK_READINGS, MAX_OUTPUT_CHARS, MAX_VALUE_CHARS, Job, Process, ended, stopped

# Those of Monty's modules that are of use in a program with no files, which is what a model is told it can import.
MODULES = (
    "base64", "bisect", "collections", "copy", "csv", "dataclasses", "datetime", "decimal", "functools", "hashlib",
    "itertools", "json", "math", "random", "re", "statistics", "string", "time", "typing", "unicodedata",
)  # fmt: skip

_CLOCKS: dict[str, Callable[[float, Any], object]] = {
    "time.time": lambda now, _: now,
    "date.today": lambda now, _: datetime.fromtimestamp(now, UTC).date(),
    "datetime.now": lambda now, zone: datetime.fromtimestamp(now, zone or UTC).replace(tzinfo=zone),
}
_SLEEPS = ("time.sleep", "asyncio.sleep")
# Monty has no `string` module, and what programs mostly want from it is its constants.
_ALPHABETS = {name: value for name, value in vars(string).items() if name[0] != "_" and isinstance(value, str)}
_MAX_ENTROPY = 1 << 16


class _TooLarge(Exception):
    pass


class _Printed:
    """Ends the process once it has printed too much. Monty's own cap would let it print on until its time is up."""

    def __init__(self, process: int | None) -> None:
        self.output, self._process = "", process

    def __call__(self, stream: str, text: str) -> None:
        if len(self.output) <= MAX_OUTPUT_CHARS:
            self.output += text
            if len(self.output) > MAX_OUTPUT_CHARS and self._process:
                with suppress(ProcessLookupError):
                    os.kill(self._process, signal.SIGTERM)


def run_in_monty(job: Job) -> Process:
    import pydantic_monty as monty

    limits: monty.ResourceLimits = {
        "max_feed_duration_secs": job.seconds,
        "max_memory": job.memory_mb << 20,
        "max_suspensions": 100 * (job.calls + MAX_CLOCK_READINGS),  # looking up a tool's name is one, too
    }
    system: monty.OSPolicy = {"datetime": "call_host", "sleep": "call_host", "random_start": {"seed": job.seed}}
    modules = {"string": monty.ExternalModule(_ALPHABETS)}
    on_cpu = sys.platform == "linux"
    with (
        monty.Monty(
            max_processes=1, request_timeout=job.wall_seconds, execution_clock="cpu" if on_cpu else "wall"
        ) as pool,
        pool.checkout(script_name="program.py", limits=limits, os_policy=system, external_modules=modules) as session,
    ):
        printed = _Printed(session.worker_pid)
        try:
            entropy = random.Random(job.seed + 1)
            names = {name: _stub(name) for name in job.functions}
            code = job.code.encode(errors="replace").decode()
            paused: Any = session.feed_start(code, external_lookup=names, print_callback=printed)
            while not isinstance(paused, monty.MontyComplete):
                name = paused.function_name if isinstance(paused, monty.FunctionSnapshot) else ""
                if name in names and not paused.is_os_function:
                    args, kwargs = _plain([paused.args, paused.kwargs], exact=True)
                    call = {"ask": "call", "name": name, "args": args, "kwargs": kwargs}
                    answer = yield call | {"output": printed.output}
                    raised = {"exc_type": answer.get("raise"), "message": _valid(answer.get("text"))}
                    paused = paused.resume(raised if "raise" in answer else {"return_value": _valid(answer["value"])})
                elif name in _CLOCKS:
                    answer = yield {"ask": "clock", "output": printed.output}
                    paused = paused.resume(
                        {"return_value": _CLOCKS[name](answer["value"], next(iter(paused.args), None))}
                    )
                elif name in _SLEEPS:
                    yield {"ask": "sleep", "seconds": _plain(paused.args[0]), "output": printed.output}
                    paused = paused.resume({"return_value": None})
                elif name == "os.urandom" and 0 <= paused.args[0] <= _MAX_ENTROPY:
                    paused = paused.resume({"return_value": entropy.randbytes(paused.args[0])})
                else:
                    paused = paused.resume_auto()  # with no mount and no handler, this refuses
            last = ended(printed.output, value=_plain(paused.output))
        except _TooLarge:
            last = stopped(job, "output", printed.output)
        except CodecError as error:
            last = ended(printed.output, error=f"A value cannot leave the sandbox: {error}.")
        except monty.MontyError as error:
            last = _failed(job, error, printed.output)
    yield stopped(job, "output", printed.output) if len(printed.output) > MAX_OUTPUT_CHARS else last


def _failed(job: Job, error: Any, output: str) -> dict[str, Json]:
    if not hasattr(error, "traceback"):
        timed_out = getattr(error, "timed_out", False)
        return stopped(job, "time", output) if timed_out else ended(output, error=f"The interpreter failed: {error}")
    summary = error.display("type-msg")
    if summary.startswith("TimeoutError: feed time limit"):
        return stopped(job, "time", output)
    if summary.startswith("MemoryError"):
        return stopped(job, "memory", output)
    return ended(output, error=error.display().replace("<python-input-0>", "program.py"))


def _stub(name: str) -> Callable[..., None]:
    """What a tool's name stands for, so that a program can pass it around. A call pauses, and never reaches this."""

    def function(*args: object, **kwargs: object) -> None:
        raise RuntimeError(f"{name} cannot be called here")

    function.__name__ = name
    return function


def _valid(value: Json) -> Json:
    """A value with its lone surrogates replaced. Monty's strings hold no lone surrogate."""
    if isinstance(value, dict):
        return {_valid(key): _valid(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_valid, value))
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _plain(value: object, *, exact: bool = False) -> Json:
    """Convert a value to JSON.

    The size is counted on the way, since a small value whose parts are shared can unfold without bound.

    Any other object is shown by its name, unless it must be `exact`: no tool is called with a stand-in.
    """
    room = MAX_VALUE_CHARS

    def walk(part: object, depth: int) -> Json:
        nonlocal room
        room -= 2 + (len(part) if isinstance(part, str | bytes) else part.bit_length() // 3 if type(part) is int else 0)
        if room < 0:
            raise _TooLarge
        if depth > MAX_DEPTH - 10:
            raise CodecError("it is nested too deep, or holds itself")
        if isinstance(part, dict):
            return {as_text(walk(key, depth + 1)): walk(item, depth + 1) for key, item in part.items()}
        if isinstance(part, list | tuple | set | frozenset):
            items = [walk(item, depth + 1) for item in part]
            return sorted(items, key=repr) if isinstance(part, set | frozenset) else items
        if part is None or isinstance(part, str | int | float | Decimal) or hasattr(part, "isoformat"):
            return jsonable(part)
        if isinstance(part, complex | timedelta) or (isinstance(part, bytes) and not exact):
            return str(part)
        if exact:
            raise CodecError("a tool takes only numbers, text, lists and dicts")
        return f"<{getattr(part, 'name', type(part).__name__)}>"

    return walk(value, 0)
